//! Is it live? Proxy status, waiting for delivery, dry runs and CSDS.

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::messages::{
    self, ClientStatusRequest, ClientStatusResponse, NodeMatcher, StringMatcher,
};
use chancery_chaos_tests::xds::{CLUSTER, Client, ENDPOINTS, LISTENER, ROUTES};
use chancery_chaos_tests::*;
use serde_json::{Value, json};

mod waiting;

in_both_modes!(
    proxies_are_listed_from_all_replicas,
    wait_returns_once_every_proxy_has_answered,
    wait_is_ended_by_a_later_version,
    a_dry_run_tells_what_would_happen,
    csds_shows_each_resource,
);

pub const FETCH: &str = "/envoy.service.status.v3.ClientStatusDiscoveryService/FetchClientStatus";
const STREAM: &str = "/envoy.service.status.v3.ClientStatusDiscoveryService/StreamClientStatus";

/// A scripted proxy of snapshot `edge` that has accepted its clusters.
async fn follower_of_clusters(replica: &Replica, mode: Mode, id: &str) -> Client {
    let mut client = Client::connect(replica.xds, mode, id).await.in_cluster("edge");
    client.subscribe_to_all(CLUSTER);
    client.accept(CLUSTER).await;
    replica.rest.wait_for_proxy(id, "synced").await;
    client
}

fn ids(list: &Value) -> Vec<String> {
    list["proxies"]
        .as_array()
        .unwrap()
        .iter()
        .map(|proxy| proxy["id"].as_str().unwrap().to_owned())
        .collect()
}

async fn proxies_are_listed_from_all_replicas(flavor: Flavor) {
    let (mut cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let rest = cluster[0].rest.clone();
    let revision = rest.apply("edge", site(port, "web", &a)).await["revision"].take();
    let builder =
        Envoy::builder(flavor, "real", &[cluster[1].xds]).node_cluster("edge").region("north");
    let _envoy = builder.patient().start().await;
    let mut clients = Vec::new();
    for (replica, id) in [(0, "s-pending"), (2, "s-rejected"), (2, "s-waiting")] {
        let snapshot = if id == "s-waiting" { "none" } else { "edge" };
        let mut client =
            Client::connect(cluster[replica].xds, flavor.mode, id).await.in_cluster(snapshot);
        client.subscribe_to_all(CLUSTER);
        if id == "s-rejected" {
            let response = client.expect(CLUSTER).await;
            client.nack(&response, "not today");
        }
        rest.wait_for_proxy(id, &id[2..]).await;
        clients.push(client);
    }
    wait_for_backend(port, "a").await;

    let real = rest.wait_for_proxy("real", "synced").await;
    let protocol = if flavor.mode == Mode::Delta { "delta" } else { "sotw" };
    for (field, value) in
        [("snapshot", "edge"), ("replica", "b"), ("region", "north"), ("protocol", protocol)]
    {
        assert_eq!(real[field], value, "{real}");
    }
    assert!(real["envoy_version"].as_str().unwrap().starts_with("1."), "{real}");
    let types = real["types"].as_object().unwrap();
    assert!(types.len() == 4 && types.values().all(|status| status["state"] == "synced"), "{real}");
    let rejected = rest.wait_for_proxy("s-rejected", "rejected").await;
    assert!(rejected["error"].as_str().unwrap().contains("not today"), "{rejected}");

    let all = ["real", "s-pending", "s-rejected", "s-waiting"];
    for replica in &cluster.replicas {
        let list = replica.rest.get("/v1/proxies").await.ok();
        assert_eq!(ids(&list), all);
        assert_eq!(list["unreachable"], json!([]));
    }
    for (filter, expected) in [
        ("snapshot=edge", &all[..3]),
        ("state=rejected", &["s-rejected"]),
        ("region=north", &["real"]),
        ("replica=c", &all[2..]),
        ("id=s-", &all[1..]),
        ("snapshot=edge&replica=c", &["s-rejected"]),
        ("snapshot=nothing", &[]),
    ] {
        assert_eq!(
            ids(&rest.get(&format!("/v1/proxies?{filter}")).await.ok()),
            expected,
            "{filter}"
        );
    }
    let first = rest.get("/v1/proxies?limit=3").await.ok();
    let cursor: String =
        first["next"].as_str().unwrap().bytes().map(|byte| format!("%{byte:02X}")).collect();
    let second = rest.get(&format!("/v1/proxies?limit=3&after={cursor}")).await.ok();
    assert_eq!([ids(&first), ids(&second)], [&all[..3], &all[3..]]);
    assert!(second["next"].is_null(), "{second}");

    // None of this went through the log: the next write takes the next revision.
    let next = rest.apply("other", site(port, "web", &a)).await["revision"].take();
    assert_eq!(next, revision.as_u64().unwrap() + 1);

    cluster[2].kill();
    let list = rest.get("/v1/proxies").await.ok();
    assert_eq!(ids(&list), all[..2]);
    assert_eq!(list["unreachable"], json!(["c"]));
    drop(clients);
    eventually_eq("the proxies", ["real"], async || ids(&rest.get("/v1/proxies").await.ok())).await;
}

async fn wait_returns_once_every_proxy_has_answered(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let rest = cluster[0].rest.clone();
    let nobody = rest.put("/v1/snapshots/edge?wait=10ms", site(port, "one", &a)).await.ok();
    assert_eq!(
        [&nobody["delivery"]["live"], &nobody["delivery"]["lacking"]],
        [&json!(false), &json!(1)]
    );
    let envoy = Envoy::builder(flavor, "edge", &[cluster[1].xds]).patient().start().await;
    wait_for_backend(port, "a").await;

    // When the wait ends, Envoy has the change: no polling here.
    let delivery = rest.apply_and_wait("edge", site(port, "two", &b)).await;
    assert_eq!(
        delivery,
        json!({"live": true, "synced": 1, "pending": [], "rejected": [], "unreachable": []})
    );
    let routes = envoy.config_dump("dynamic_route_configs").await;
    assert_eq!(
        routes[0]["route_config"]["virtual_hosts"][0]["routes"][0]["route"]["cluster"],
        "two"
    );
    let hosts = rest
        .put(
            "/v1/snapshots/edge/endpoints/spare?wait=60s&min_proxies=0",
            assignment("spare", &[a.addr]),
        )
        .await
        .ok();
    assert_eq!(hosts["delivery"]["pending"], json!([]), "{hosts}");

    let mut slow = follower_of_clusters(&cluster[2], flavor.mode, "slow").await;
    let add = |name: &str, wait: &str| {
        rest.patch(
            &format!("/v1/snapshots/edge?wait={wait}"),
            resources([static_cluster(name, a.addr)]),
        )
    };
    let waiting = tokio::spawn(add("extra", "60s").into_future());
    let response = slow.expect(CLUSTER).await;
    slow.expect_silence().await;
    assert!(!waiting.is_finished(), "the wait ended before every proxy had answered");
    slow.nack(&response, "not today");
    let delivery = waiting.await.unwrap().ok()["delivery"].take();
    assert_eq!(
        (&delivery["synced"], &delivery["rejected"][0]["id"]),
        (&json!(1), &json!("slow")),
        "{delivery}"
    );

    // Running out of time is no error: the write is committed.
    let reply = add("more", "2s").await.ok();
    assert!(reply["delivery"]["pending"].as_array().unwrap().contains(&json!("slow")), "{reply}");

    cluster[2].kill();
    let reply = add("last", "2s").await.ok();
    assert!(reply["delivery"]["unreachable"].as_array().unwrap().contains(&json!("c")), "{reply}");
}

async fn wait_is_ended_by_a_later_version(flavor: Flavor) {
    let (cluster, a) = (Cluster::three().await, Backend::http1("a").await);
    let with_timeout = |timeout: &str| {
        resources([with(static_cluster("web", a.addr), json!({"connect_timeout": timeout}))])
    };
    cluster.rest().apply("edge", with_timeout("1s")).await;
    let mut slow = follower_of_clusters(&cluster[2], flavor.mode, "slow").await;
    cluster.rest().apply("edge", with_timeout("2s")).await;
    let second = slow.expect(CLUSTER).await;

    // The proxy is still busy with version 2, so it never sees version 3.
    let waiting = tokio::spawn(
        cluster.rest().put("/v1/snapshots/edge?wait=60s", with_timeout("3s")).into_future(),
    );
    eventually_eq("the version", 3, async || {
        cluster[2].rest.get("/v1/snapshots/edge").await.ok()["version"].take()
    })
    .await;
    cluster[2].rest.apply("edge", with_timeout("4s")).await;
    slow.ack(&second);
    slow.accept(CLUSTER).await;
    let delivery = waiting.await.unwrap().ok()["delivery"].take();
    assert_eq!((&delivery["synced"], &delivery["pending"]), (&json!(1), &json!([])), "{delivery}");
}

async fn a_dry_run_tells_what_would_happen(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let (rest, file) = (cluster.rest(), envoy_yaml(port, a.addr.port()));
    rest.apply("edge", &file).await;
    let _envoy = Envoy::builder(flavor, "edge", &[cluster[1].xds]).patient().start().await;
    let _client = follower_of_clusters(&cluster[2], flavor.mode, "scripted").await;
    wait_for_backend(port, "a").await;

    let slower = file.replace("connect_timeout: 30s", "connect_timeout: 40s");
    let reply = rest.put("/v1/snapshots/edge?dry_run=true", &slower).await.expect_status(200);
    assert_eq!(
        [&reply["dry_run"], &reply["version"], &reply["proxies"]],
        [&json!(true), &json!(2), &json!(2)],
        "{reply}"
    );
    assert_eq!(reply["diff"]["draining_listeners"], json!([]));
    let mut fields = reply["diff"]["changes"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|change| change["fields"].as_array());
    let timeout = json!({"path": "connect_timeout", "old": "30s", "new": "40s"});
    assert!(fields.any(|fields| fields.contains(&timeout)), "{reply}");

    let renamed = file.replace("stat_prefix: web", "stat_prefix: other");
    let dry = rest.put("/v1/snapshots/edge?dry_run=true", &renamed).await.ok();
    assert_eq!(dry["diff"]["draining_listeners"], json!(["web"]), "{dry}");
    assert_eq!(rest.get("/v1/snapshots/edge").await.ok()["version"], 1);

    assert_eq!(rest.apply("edge", &renamed).await["hash"], dry["hash"]);
    let diff = rest.get("/v1/snapshots/edge/diff").await.ok();
    assert_eq!((&diff["changes"], &diff["proxies"]), (&dry["diff"]["changes"], &json!(2)));
}

async fn csds_shows_each_resource(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    cluster.rest().apply("edge", site(port, "web", &a)).await;
    let _envoy = Envoy::builder(flavor, "edge", &[cluster[0].xds]).patient().start().await;
    let _client = follower_of_clusters(&cluster[0], flavor.mode, "scripted").await;
    wait_for_backend(port, "a").await;
    cluster.rest().wait_for_proxy("edge", "synced").await;

    let channel = xds::connect(cluster[0].xds).await;
    let mut stream = xds::Call::open(&channel, STREAM);
    stream.send(Vec::new());
    let everyone: ClientStatusResponse =
        prost::Message::decode(stream.receive(DEADLINE).await.unwrap().unwrap()).unwrap();
    assert_eq!(everyone.config.len(), 2);

    let only_envoy = NodeMatcher { node_id: Some(StringMatcher { exact: "edge".into() }) };
    let request = ClientStatusRequest { node_matchers: vec![only_envoy] };
    let fetch = async || {
        let mut status: ClientStatusResponse = xds::unary(&channel, FETCH, &request).await.unwrap();
        assert_eq!(status.config.len(), 1);
        let mut resources = status.config.remove(0).generic_xds_configs;
        resources.sort_by(|left, right| left.type_url.cmp(&right.type_url));
        resources
    };
    let synced = fetch().await;
    let seen: Vec<_> =
        synced.iter().map(|it| (&*it.type_url, &*it.name, it.config_status)).collect();
    let expected = [(CLUSTER, "web"), (ENDPOINTS, "web"), (LISTENER, "web"), (ROUTES, "routes")];
    assert_eq!(seen, expected.map(|(type_url, name)| (type_url, name, messages::SYNCED)));
    assert!(
        synced.iter().all(|it| it.xds_config.is_some() && !it.version_info.is_empty()),
        "{synced:?}"
    );

    cluster.rest().patch("/v1/snapshots/edge", resources([unacceptable_listener(port)])).await.ok();
    cluster.rest().wait_for_proxy("edge", "rejected").await;
    let listener = fetch().await.remove(2);
    assert_eq!(listener.config_status, messages::ERROR);
    assert!(listener.error_state.unwrap().details.contains(MISSING_FILE));
}

#[tokio::test]
async fn csds_does_not_show_a_key_inside_a_listener() {
    let (cluster, a) = (Cluster::one().await, Backend::http1("a").await);
    let certificate = Certificate { chain: "public chain".into(), key: "private key".into() };
    let certificates = json!([certificate_secret("s", &certificate)["tls_certificate"]]);
    let mut parts = site_parts(free_port(), "web", &a);
    parts[0]["filter_chains"][0]["transport_socket"] =
        tls("Downstream", json!({"common_tls_context": {"tls_certificates": certificates}}));
    cluster.rest().apply("edge", resources(parts)).await;
    let mut client = Client::connect(cluster[0].xds, Mode::Delta, "edge").await;
    client.subscribe_to_all(LISTENER);
    let sent = client.accept(LISTENER).await;
    assert!(String::from_utf8_lossy(&sent.resources["web"].body).contains(&certificate.key));

    let mut call = xds::Call::open(&xds::connect(cluster[0].xds).await, STREAM);
    call.send(Vec::new());
    let shown = call.receive(DEADLINE).await.unwrap().unwrap();
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains(&certificate.chain) && !shown.contains(&certificate.key), "{shown}");
}
