//! Is it live? Proxy status, waiting for delivery, dry runs and CSDS.

use chancery_api::proxies::{ProxyList, SyncState};
use chancery_api::snapshots::{SnapshotWritten, VersionDiff};
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::messages::{
    self, ClientStatusRequest, ClientStatusResponse, NodeMatcher, StringMatcher,
};
use chancery_chaos_tests::xds::{CLUSTER, Client, ENDPOINTS, LISTENER, ROUTES};
use chancery_chaos_tests::*;
use serde_json::json;

mod waiting;

in_both_modes!(
    proxies_are_listed_from_all_replicas,
    wait_returns_once_every_proxy_has_answered,
    wait_is_ended_by_a_later_version,
    csds_shows_each_resource,
);

pub const FETCH: &str = "/envoy.service.status.v3.ClientStatusDiscoveryService/FetchClientStatus";
const STREAM: &str = "/envoy.service.status.v3.ClientStatusDiscoveryService/StreamClientStatus";

/// A scripted proxy of snapshot `edge` that has accepted its clusters.
async fn synced_client(replica: &Replica, mode: Mode, id: &str) -> Client {
    let mut client = Client::connect(replica.xds, mode, id).await.in_cluster("edge");
    client.subscribe_to_all(CLUSTER);
    client.accept(CLUSTER).await;
    replica.rest.wait_until_synced(id).await;
    client
}

fn ids(list: &ProxyList) -> Vec<String> {
    list.proxies.iter().map(|proxy| proxy.id.clone()).collect()
}

async fn proxies_are_listed_from_all_replicas(flavor: Flavor) {
    let (mut cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let rest = cluster[0].rest.clone();
    let revision = rest.apply("edge", site(port, "web", &a)).await.revision;
    let builder =
        Envoy::builder(flavor, "real", &[cluster[1].xds]).node_cluster("edge").region("north");
    let _envoy = builder.without_timeouts().start().await;
    let mut clients = Vec::new();
    for (replica, id, state) in [
        (0, "s-pending", SyncState::Pending),
        (2, "s-rejected", SyncState::Rejected),
        (2, "s-waiting", SyncState::Waiting),
    ] {
        let snapshot = if id == "s-waiting" { "none" } else { "edge" };
        let mut client =
            Client::connect(cluster[replica].xds, flavor.mode, id).await.in_cluster(snapshot);
        client.subscribe_to_all(CLUSTER);
        if id == "s-rejected" {
            let response = client.expect(CLUSTER).await;
            client.nack(&response, "not today");
        }
        rest.wait_for_proxy(id, state).await;
        clients.push(client);
    }
    wait_for_backend(port, "a").await;

    rest.wait_until_synced("real").await;
    // Untyped, to pin the JSON field names of a proxy.
    let real = rest.get("/v1/proxies?id=real").await.json()["proxies"][0].take();
    assert_eq!((&real["id"], &real["version"]), (&json!("real"), &json!(1)), "{real}");
    let protocol = if flavor.mode == Mode::Delta { "delta" } else { "sotw" };
    for (field, value) in
        [("snapshot", "edge"), ("replica", "b"), ("region", "north"), ("protocol", protocol)]
    {
        assert_eq!(real[field], value, "{real}");
    }
    assert!(real["envoy_version"].as_str().unwrap().starts_with("1."), "{real}");
    let types = real["types"].as_object().unwrap();
    assert!(types.len() == 4 && types.values().all(|status| status["state"] == "synced"), "{real}");
    let rejected = rest.get("/v1/proxies?id=s-rejected").await.json()["proxies"][0].take();
    assert_eq!(rejected["state"], "rejected");
    assert!(rejected["error"].as_str().unwrap().contains("not today"), "{rejected}");

    let all = ["real", "s-pending", "s-rejected", "s-waiting"];
    for replica in &cluster.replicas {
        let list: ProxyList = replica.rest.get("/v1/proxies").await.parse();
        assert_eq!(ids(&list), all);
        assert_eq!(list.unreachable, [""; 0]);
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
            ids(&rest.get(&format!("/v1/proxies?{filter}")).await.parse()),
            expected,
            "{filter}"
        );
    }
    let first: ProxyList = rest.get("/v1/proxies?limit=3").await.parse();
    let cursor: String =
        first.next.as_ref().unwrap().bytes().map(|byte| format!("%{byte:02X}")).collect();
    let second: ProxyList = rest.get(&format!("/v1/proxies?limit=3&after={cursor}")).await.parse();
    assert_eq!([ids(&first), ids(&second)], [&all[..3], &all[3..]]);
    assert_eq!(second.next, None);

    // None of this went through the log: the next write takes the next revision.
    let next = rest.apply("other", site(port, "web", &a)).await.revision;
    assert_eq!(next, revision + 1);

    cluster[2].kill();
    let list: ProxyList = rest.get("/v1/proxies").await.parse();
    assert_eq!(ids(&list), all[..2]);
    assert_eq!(list.unreachable, ["c"]);
    drop(clients);
    eventually_eq("the proxies", ["real"], async || ids(&rest.get("/v1/proxies").await.parse()))
        .await;
}

/// The replies are untyped here, to pin the JSON field names of a delivery.
async fn wait_returns_once_every_proxy_has_answered(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let rest = cluster[0].rest.clone();
    let nobody = rest.put("/v1/snapshots/edge?wait=10ms", site(port, "one", &a)).await.json();
    assert_eq!(
        [&nobody["delivery"]["live"], &nobody["delivery"]["lacking"]],
        [&json!(false), &json!(1)]
    );
    let envoy = Envoy::builder(flavor, "edge", &[cluster[1].xds]).without_timeouts().start().await;
    wait_for_backend(port, "a").await;

    // When the wait ends, Envoy has the change: no polling here.
    let reply = rest.put("/v1/snapshots/edge?wait=60s", site(port, "two", &b)).await.json();
    assert_eq!(
        reply["delivery"],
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
        .json();
    assert_eq!(hosts["delivery"]["pending"], json!([]), "{hosts}");

    let mut slow = synced_client(&cluster[2], flavor.mode, "slow").await;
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
    let delivery = waiting.await.unwrap().json()["delivery"].take();
    assert_eq!(
        (&delivery["synced"], &delivery["rejected"][0]["id"]),
        (&json!(1), &json!("slow")),
        "{delivery}"
    );

    // Running out of time is no error: the write is committed.
    let reply = add("more", "2s").await.json();
    assert!(reply["delivery"]["pending"].as_array().unwrap().contains(&json!("slow")), "{reply}");

    cluster[2].kill();
    let reply = add("last", "2s").await.json();
    assert!(reply["delivery"]["unreachable"].as_array().unwrap().contains(&json!("c")), "{reply}");
}

async fn wait_is_ended_by_a_later_version(flavor: Flavor) {
    let (cluster, a) = (Cluster::three().await, Backend::http1("a").await);
    let with_timeout = |timeout: &str| {
        resources([with(static_cluster("web", a.addr), json!({"connect_timeout": timeout}))])
    };
    cluster.rest().apply("edge", with_timeout("1s")).await;
    let mut slow = synced_client(&cluster[2], flavor.mode, "slow").await;
    cluster.rest().apply("edge", with_timeout("2s")).await;
    let second = slow.expect(CLUSTER).await;

    // The proxy is still busy with version 2, so it never sees version 3.
    let waiting = tokio::spawn(
        cluster.rest().put("/v1/snapshots/edge?wait=60s", with_timeout("3s")).into_future(),
    );
    eventually_eq("the version", 3, async || cluster[2].rest.current("edge").await.version).await;
    cluster[2].rest.apply("edge", with_timeout("4s")).await;
    slow.ack(&second);
    slow.accept(CLUSTER).await;
    let delivery = waiting.await.unwrap().parse::<SnapshotWritten>().delivery.unwrap();
    assert!(delivery.synced == 1 && delivery.pending.is_empty(), "{delivery:?}");
}

#[tokio::test]
async fn a_dry_run_tells_what_would_happen() {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let (rest, file) = (cluster.rest(), envoy_yaml(port, a.addr.port()));
    rest.apply("edge", &file).await;
    let _envoy =
        Envoy::builder(Mode::Delta, "edge", &[cluster[1].xds]).without_timeouts().start().await;
    let _client = synced_client(&cluster[2], Mode::Sotw, "scripted").await;
    wait_for_backend(port, "a").await;

    let slower = file.replace("connect_timeout: 30s", "connect_timeout: 40s");
    let dry: SnapshotWritten =
        rest.put("/v1/snapshots/edge?dry_run=true", &slower).await.expect_status(200).parse();
    assert_eq!((dry.dry_run, dry.version, dry.proxies), (Some(true), 2, Some(2)));
    let diff = dry.diff.unwrap();
    assert_eq!(diff.draining_listeners, [""; 0]);
    let timeout = json!({"path": "connect_timeout", "old": "30s", "new": "40s"});
    let mut fields = diff.changes.iter().flat_map(|change| &change.fields);
    assert!(fields.any(|field| json!(field) == timeout), "{diff:?}");

    let renamed = file.replace("stat_prefix: web", "stat_prefix: other");
    let dry: SnapshotWritten = rest.put("/v1/snapshots/edge?dry_run=true", &renamed).await.parse();
    let foreseen = dry.diff.unwrap();
    assert_eq!(foreseen.draining_listeners, ["web"]);
    assert_eq!(rest.current("edge").await.version, 1);

    assert_eq!(rest.apply("edge", &renamed).await.hash, dry.hash);
    let stored: VersionDiff = rest.get("/v1/snapshots/edge/diff").await.parse();
    assert_eq!((stored.diff.changes, stored.proxies), (foreseen.changes, 2));
}

async fn csds_shows_each_resource(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    cluster.rest().apply("edge", site(port, "web", &a)).await;
    let _envoy = Envoy::builder(flavor, "edge", &[cluster[0].xds]).without_timeouts().start().await;
    let _client = synced_client(&cluster[0], flavor.mode, "scripted").await;
    wait_for_backend(port, "a").await;
    cluster.rest().wait_until_synced("edge").await;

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
    let seen: Vec<_> = synced
        .iter()
        .map(|resource| (&*resource.type_url, &*resource.name, resource.config_status))
        .collect();
    let expected = [(CLUSTER, "web"), (ENDPOINTS, "web"), (LISTENER, "web"), (ROUTES, "routes")];
    assert_eq!(seen, expected.map(|(type_url, name)| (type_url, name, messages::SYNCED)));
    assert!(
        synced
            .iter()
            .all(|resource| resource.xds_config.is_some() && !resource.version_info.is_empty()),
        "{synced:?}"
    );

    cluster.rest().upsert("edge", [unacceptable_listener(port)]).await;
    cluster.rest().wait_for_proxy("edge", SyncState::Rejected).await;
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
