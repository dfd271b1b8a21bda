//! The less common resource types and ways of naming them.

use std::time::Duration;

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{
    CLUSTER, Client, ENDPOINTS, EXTENSION, RESOURCE, RUNTIME, SCOPED_ROUTES, VIRTUAL_HOST,
};
use chancery_chaos_tests::*;
use serde_json::{Value, json};

on_both_envoys!(
    runtime_layers,
    extension_configurations,
    scoped_routes,
    virtual_hosts_on_demand,
    clusters_on_demand,
    a_ttl_is_kept_alive_by_heartbeats_and_expires_without_them,
    xdstp_names,
);
in_both_modes!(explicit_and_legacy_wildcards);

fn with_runtime_layer(bootstrap: &mut Value) {
    let layer = json!({"name": "xds", "rtds_layer": {"name": "flags", "rtds_config": ads()}});
    bootstrap["layered_runtime"] = json!({"layers": [layer]});
}

fn runtime(layer: Value) -> Value {
    json!({"@type": RUNTIME, "name": "flags", "layer": layer})
}

fn on_demand_filter(fields: Value) -> Value {
    extension(
        "envoy.filters.http.on_demand",
        "envoy.extensions.filters.http.on_demand.v3.OnDemand",
        fields,
    )
}

/// On-demand discovery exists only in delta, so a proxy whose aggregated stream is not delta opens another.
fn delta_source(flavor: Flavor) -> Value {
    if flavor.mode == Mode::Delta { ads() } else { grpc_source("DELTA_GRPC") }
}

async fn runtime_layers(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let mut shifted = route("/", "b");
    shifted["match"]["runtime_fraction"] =
        json!({"default_value": {"numerator": 0}, "runtime_key": "shift"});
    let parts = [
        rds_listener(port),
        route_table("routes", &[shifted, route("/", "a")]),
        runtime(json!({"shift": 100})),
    ];
    let clusters = [static_cluster("a", a.addr), static_cluster("b", b.addr)];
    cluster.rest().apply("edge", resources(parts.into_iter().chain(clusters))).await;
    let envoy =
        Envoy::builder(flavor, "edge", &cluster.xds_addrs()).edit(with_runtime_layer).start().await;
    wait_for_backend(port, "b").await;

    cluster.rest().upsert("edge", [runtime(json!({"shift": 0}))]).await;
    wait_for_backend(port, "a").await;
    assert_eq!(envoy.runtime("shift").await.as_deref(), Some("0"));
}

async fn extension_configurations(flavor: Flavor) {
    const MESSAGE: &str = "envoy.extensions.filters.http.header_mutation.v3.HeaderMutation";
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let stamp = |value: &str| {
        let mutations = json!({"response_mutations": [{"append": {"header": {"key": "x-stamp", "value": value}}}]});
        with(
            extension("stamp", MESSAGE, json!({"mutations": mutations})),
            json!({"@type": EXTENSION}),
        )
    };
    let filter = json!({"name": "stamp", "config_discovery": {"config_source": ads(), "type_urls": [type_url(MESSAGE)]}});
    let mut parts = site_parts(port, "web", &a);
    parts[0] =
        listener("web", port, with(rds("routes"), json!({"http_filters": [filter, router()]})));
    cluster.rest().apply("edge", resources(parts.into_iter().chain([stamp("one")]))).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;
    let stamped = async || {
        get(port, "/", &[]).await.unwrap().header("x-stamp").unwrap_or_default().to_owned()
    };
    assert_eq!(stamped().await, "one");

    cluster.rest().upsert("edge", [stamp("two")]).await;
    eventually_eq("the filter's header", "two", stamped).await;
    assert_eq!(envoy.stat("listener_manager.listener_modified").await, 0);
}

async fn scoped_routes(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let scopes = json!({"scoped_routes": {
        "name": "tenants",
        "scope_key_builder": {"fragments": [{"header_value_extractor": {"name": "x-tenant", "index": 0}}]},
        "rds_config_source": ads(),
        "scoped_rds": {"scoped_rds_config_source": ads()},
    }});
    let tenant = |name: &str, backend: &Backend| {
        let key = json!({"fragments": [{"string_key": name}]});
        let scope = json!({"@type": SCOPED_ROUTES, "name": name, "route_configuration_name": name, "key": key});
        [scope, routes(name, name), static_cluster(name, backend.addr)]
    };
    let web = listener("web", port, scopes);
    let answer = async |tenant| answered_by(port, "/", &[("x-tenant", tenant)]).await;
    cluster
        .rest()
        .apply("edge", resources(tenant("red", &a).into_iter().chain([web.clone()])))
        .await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    eventually_eq("red's backend", "a", async || answer("red").await).await;
    assert_eq!(answer("blue").await, "404");

    cluster.rest().apply("edge", resources(tenant("blue", &b).into_iter().chain([web]))).await;
    eventually_eq("blue's backend", "b", async || answer("blue").await).await;
    eventually_eq("red's answer", "404", async || answer("red").await).await;
    envoy.wait_for_clusters(&["blue"]).await;
    assert_eq!(envoy.rejections().await, 0);
}

async fn virtual_hosts_on_demand(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    // The oldest Envoy cannot take virtual hosts from the aggregated stream.
    let source = if flavor.release == Release::Oldest {
        grpc_source("DELTA_GRPC")
    } else {
        delta_source(flavor)
    };
    let host = |domain: &str, cluster: &str| {
        with(
            virtual_host(&format!("routes/{domain}"), domain, &[route("/", cluster)]),
            json!({"@type": VIRTUAL_HOST}),
        )
    };
    let snapshot = resources([
        listener(
            "web",
            port,
            with(rds("routes"), json!({"http_filters": [on_demand_filter(json!({})), router()]})),
        ),
        json!({"@type": xds::ROUTES, "name": "routes", "vhds": {"config_source": source}}),
        host("one.test", "a"),
        host("two.test", "b"),
        static_cluster("a", a.addr),
        static_cluster("b", b.addr),
    ]);
    cluster.rest().apply("edge", snapshot).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    let answer = async |host| answered_by(port, "/", &[("host", host)]).await;
    eventually_eq("the backend of one.test", "a", async || answer("one.test").await).await;
    assert_eq!(answer("two.test").await, "b");
    // The request waits until the server says that there is no such host.
    assert_eq!(answer("three.test").await, "404");

    cluster.rest().upsert("edge", [host("one.test", "b"), host("three.test", "a")]).await;
    eventually_eq("the backend of one.test", "b", async || answer("one.test").await).await;
    eventually_eq("the backend of three.test", "a", async || answer("three.test").await).await;
    assert_eq!(envoy.rejections().await, 0);
    assert_eq!(envoy.stat_sum("init_fetch_timeout").await, 0);
}

async fn clusters_on_demand(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let filter =
        on_demand_filter(json!({"odcds": {"source": delta_source(flavor), "timeout": "600s"}}));
    let snapshot = resources([
        listener("web", port, with(rds("routes"), json!({"http_filters": [filter, router()]}))),
        route_table(
            "routes",
            &[json!({"match": {"prefix": "/"}, "route": {"cluster_header": "x-cluster"}})],
        ),
        eds_cluster("one"),
        assignment("one", &[a.addr]),
        static_cluster("two", b.addr),
    ]);
    cluster.rest().apply("edge", snapshot).await;
    let no_wildcard = |bootstrap: &mut Value| {
        bootstrap["dynamic_resources"].as_object_mut().unwrap().remove("cds_config");
    };
    let envoy =
        Envoy::builder(flavor, "edge", &cluster.xds_addrs()).edit(no_wildcard).start().await;
    eventually("Envoy is ready", async || envoy.admin.get("/ready").await.is_ok()).await;
    eventually("the listener is open", async || Connection::open(port).await).await;
    assert_eq!(envoy.clusters().await, [""; 0]);

    let answer = async |cluster| answered_by(port, "/", &[("x-cluster", cluster)]).await;
    assert_eq!(answer("one").await, "a");
    assert_eq!(envoy.clusters().await, ["one"]);
    // Outside the aggregated stream, the oldest Envoy acknowledges any further cluster and then ignores it.
    if flavor == (Flavor { mode: Mode::Sotw, release: Release::Oldest }) {
        return;
    }
    assert_eq!(answer("two").await, "b");
    // Envoy's own timeout is too long to end this request, so the 503 shows that the server answered.
    assert_eq!(answer("three").await, "503");

    cluster.rest().upsert("edge", [static_cluster("two", a.addr)]).await;
    eventually_eq("the backend of two", "a", async || answer("two").await).await;
}

async fn a_ttl_is_kept_alive_by_heartbeats_and_expires_without_them(flavor: Flavor) {
    const TTL: Duration = Duration::from_secs(4);
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let with_ttl = |resource: Value| json!({"@type": RESOURCE, "name": resource["name"], "ttl": format!("{}s", TTL.as_secs()), "resource": resource});
    let expiring =
        [with_ttl(runtime(json!({"fault": "on"}))), with_ttl(static_cluster("mortal", a.addr))];
    cluster
        .rest()
        .apply("edge", resources(site_parts(port, "web", &a).into_iter().chain(expiring)))
        .await;
    let relay = Relay::to(cluster[0].xds).await;
    let envoy = Envoy::builder(flavor, "edge", &[relay.addr])
        .without_timeouts()
        .edit(with_runtime_layer)
        .start()
        .await;
    wait_for_backend(port, "a").await;
    let held = async || (envoy.runtime("fault").await.is_some(), envoy.clusters().await.len());
    stays_eq("the runtime key and the clusters", (true, 2), TTL * 3 / 2, held).await;
    assert_eq!(envoy.stat("cluster_manager.cluster_removed").await, 0);

    relay.cut();
    eventually_eq("the runtime key and the clusters", (false, 1), held).await;
    assert_eq!(served_by(port).await, "a");

    relay.redirect(cluster[1].xds);
    eventually_eq("the runtime key and the clusters", (true, 2), held).await;
    assert_eq!(envoy.rejections().await, 0);
}

async fn explicit_and_legacy_wildcards(flavor: Flavor) {
    let (cluster, a) = (Cluster::three().await, Backend::http1("a").await);
    let add = async |name: &str| cluster.rest().upsert("edge", [eds_cluster(name)]).await;
    cluster
        .rest()
        .apply(
            "edge",
            resources([eds_cluster("one"), eds_cluster("two"), assignment("one", &[a.addr])]),
        )
        .await;
    let mut clients = Vec::new();
    for (names, expected) in
        [(&[][..], &["one", "two"][..]), (&["*"], &["one", "two"]), (&["two"], &["two"])]
    {
        let mut client = Client::connect(cluster[1].xds, flavor.mode, "edge").await;
        client.subscribe(CLUSTER, names);
        assert_eq!(client.accept(CLUSTER).await.names(), expected, "subscribed to {names:?}");
        clients.push(client);
    }
    let [legacy, explicit, named] = &mut clients[..] else { unreachable!() };

    // For assignments, no names means none.
    legacy.subscribe_to_all(ENDPOINTS);
    // Once a client has named something, no names means none for clusters too.
    named.subscribe_to_all(CLUSTER);
    add("three").await;
    assert!(legacy.accept(CLUSTER).await.names().contains(&"three"));
    assert!(explicit.accept(CLUSTER).await.names().contains(&"three"));
    tokio::join!(legacy.expect_silence(), named.expect_silence());

    explicit.subscribe(CLUSTER, &["four"]);
    add("five").await;
    add("four").await;
    loop {
        let response = explicit.accept(CLUSTER).await;
        if response.resources.get("four").is_some_and(|four| !four.body.is_empty()) {
            assert_eq!(response.names(), ["four"], "the wildcard was given up");
            break;
        }
    }
}

async fn xdstp_names(flavor: Flavor) {
    const ROUTES: &str = "xdstp://chancery/envoy.config.route.v3.RouteConfiguration/main";
    const SERVICE: &str = "xdstp://chancery/envoy.config.endpoint.v3.ClusterLoadAssignment/web";
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let snapshot = |backend: &Backend| {
        resources([
            // Envoy subscribes with the context parameters sorted, yet wants them in the body as they are here.
            listener("web", port, rds(&format!("{ROUTES}?zone=1&app=2"))),
            routes(&format!("{ROUTES}?zone=1&app=2"), "web"),
            with(
                eds_cluster("web"),
                json!({"eds_cluster_config": {"eds_config": ads(), "service_name": SERVICE}}),
            ),
            assignment(SERVICE, &[backend.addr]),
        ])
    };
    cluster.rest().apply("edge", snapshot(&a)).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;
    cluster.rest().apply("edge", snapshot(&b)).await;
    wait_for_backend(port, "b").await;
    assert_eq!(envoy.rejections().await, 0);
}

/// Envoy takes glob collections only in delta.
mod xdstp_globs {
    flavor!(xdstp_globs, delta, Delta, Newest);
    flavor!(xdstp_globs, delta_oldest, Delta, Oldest);
}

async fn xdstp_globs(flavor: Flavor) {
    const CLUSTERS: &str = "xdstp://chancery/envoy.config.cluster.v3.Cluster";
    const LISTENERS: &str = "xdstp://chancery/envoy.config.listener.v3.Listener";
    let (cluster, port, other_port) = (Cluster::three().await, free_port(), free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let (one, two, web) = (
        format!("{CLUSTERS}/edge/one"),
        format!("{CLUSTERS}/edge/two"),
        format!("{LISTENERS}/edge/web"),
    );
    let snapshot = |name: &str, backend: &Backend| {
        resources([
            listener(&web, port, rds("routes")),
            routes("routes", name),
            static_cluster(name, backend.addr),
            listener(&format!("{LISTENERS}/elsewhere/web"), other_port, rds("routes")),
            static_cluster(&format!("{CLUSTERS}/elsewhere/one"), backend.addr),
        ])
    };
    cluster.rest().apply("edge", snapshot(&one, &a)).await;
    let collections = |bootstrap: &mut Value| {
        bootstrap["dynamic_resources"]["cds_resources_locator"] =
            format!("{CLUSTERS}/edge/*").into();
        bootstrap["dynamic_resources"]["lds_resources_locator"] =
            format!("{LISTENERS}/edge/*").into();
    };
    let envoy =
        Envoy::builder(flavor, "edge", &cluster.xds_addrs()).edit(collections).start().await;
    wait_for_backend(port, "a").await;
    assert_eq!((envoy.clusters().await, envoy.listeners().await), (vec![one], vec![web.clone()]));
    let load = Load::start(port);
    load.wait_for_backend("a").await;

    cluster.rest().apply("edge", snapshot(&two, &b)).await;
    load.wait_for_backend("b").await;
    envoy.wait_for_clusters(&[&two]).await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}
