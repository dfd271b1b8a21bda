//! What a write of manifests pushes, what proxies say back, and the roles that they ask for.

use chancery_api::manifests::ManifestsWritten;
use chancery_api::proxies::SyncState;
use chancery_api::snapshots::SnapshotList;
use chancery_chaos_tests::xds::{CLUSTER, Client};
use chancery_chaos_tests::*;
use serde_json::json;

use super::*;

in_both_modes!(a_change_pushes_only_the_types_that_it_affects);

pub const EDGE: &str = "--gateway=shop/edge";

pub fn edge(listener: &str) -> String {
    gateway_class() + &gateway("shop/edge", &format!("listeners: [{{name: web, {listener}}}]"))
}

pub fn route(name: &str, path: &str, backend: &str) -> String {
    let rule = format!(
        "{{matches: [{{path: {{value: {path}}}}}], backendRefs: [{{name: {backend}, port: 80}}]}}"
    );
    api(
        "HTTPRoute",
        &format!("shop/{name}"),
        &format!("{{parentRefs: [{{name: edge}}], rules: [{rule}]}}"),
    )
}

/// The lane and type of each push that an apply causes.
async fn pushes(world: &World, file: &str) -> Vec<String> {
    const METRIC: &str = "chancery_xds_commit_to_send_seconds_count";
    let series = async || world.cluster.rest().get("/metrics").await.series(METRIC);
    let before = series().await;
    let reply: ManifestsWritten =
        world.cluster.rest().post("/v1/manifests?wait=60s", file).await.parse();
    assert_eq!(reply.delivery.unwrap().synced, 1);
    let after = series().await.into_iter();
    after
        .filter(|(labels, n)| before.get(labels).unwrap_or(&0) < n)
        .map(|(labels, _)| labels)
        .collect()
}

async fn a_change_pushes_only_the_types_that_it_affects(flavor: Flavor) {
    let (world, port) = (World::start().await, free_port());
    let (one, two) = (Echo::start("one").await, Echo::start("two").await);
    let [old, new] = ["old", "new"].map(Authority::new);
    let secret = |authority: &Authority| tls_secret("shop/key", &authority.issue(&["shop.test"]));
    let listener =
        format!("protocol: HTTPS, port: {port}, tls: {{certificateRefs: [{{name: key}}]}}");
    let file = edge(&listener)
        + &secret(&old)
        + &route("all", "/", "cart")
        + &service("shop/cart", 80, &one);
    world.apply(&file).await;
    let _envoy = world.proxy(flavor, EDGE).await;
    let call = |authority, path| Call::get(port, "shop.test", path).tls("shop.test", authority);
    call(&old, "/").until("one").await;

    let compilations =
        async || world.cluster.rest().metric("chancery_manifest_compile_seconds_count").await;
    let compiled = compilations().await;
    let moved = pushes(&world, &endpoint_slice("shop/cart", &[("", &two)])).await;
    assert_eq!(moved, [r#"{lane="partial",type="endpoints"}"#]);
    call(&old, "/").until("two").await;
    assert_eq!(compilations().await, compiled);
    assert_eq!(world.cluster.rest().current("%40gateway%2Fshop%2Fedge").await.version, 1);

    assert_eq!(pushes(&world, &secret(&new)).await, [r#"{lane="partial",type="secret"}"#]);
    call(&new, "/").until("two").await;
    assert_eq!(
        pushes(&world, &route("all", "/only", "cart")).await,
        [r#"{lane="full",type="route"}"#]
    );
    call(&new, "/").until("404").await;
}

#[tokio::test]
async fn changing_one_of_5000_routes_fails_no_request() {
    let (world, port) = (World::start().await, free_port());
    let (one, two) = (Echo::start("one").await, Echo::start("two").await);
    let mut file = edge(&format!("protocol: HTTP, port: {port}")) + &service("shop/rest", 80, &one);
    let other = route("rNUMBER", "/rNUMBER", "rest");
    file.extend((1..5000).map(|n| other.replace("NUMBER", &n.to_string())));
    let first = route("root", "/", "one") + &service("shop/one", 80, &one);
    assert_eq!(world.apply(&(file + &first)).await.warnings, [""; 0]);
    let envoy = world.proxy(Mode::Delta, EDGE).await;
    Call::get(port, "test", "/r4999").until("one").await;

    // The route moves to a new Service, and the old one goes while proxies may still send to it.
    let load = Load::start(port);
    load.wait_for_backend("one").await;
    let change = route("root", "/", "two") + &service("shop/two", 80, &two);
    world.cluster.rest().post("/v1/manifests", change).await.ok();
    world.delete_all(&service("shop/one", 80, &one)).await;
    load.wait_for_backend("two").await;
    load.stop().await.assert_no_failures(&["one", "two"]);
    assert_eq!(Call::get(port, "test", "/r2500").outcome().await, "one");
    assert_eq!(envoy.rejections().await, 0);
}

#[tokio::test]
async fn a_rejection_shows_in_status_and_in_the_wait_of_those_it_concerns() {
    let (world, port, backend) = (World::start().await, free_port(), Echo::start("one").await);
    let listener = |port| format!("protocol: HTTP, port: {port}");
    let other = |port| edge(&listener(port)).replace(r#""name":"edge""#, r#""name":"other""#);
    let file =
        edge(&listener(port)) + &route("all", "/", "cart") + &service("shop/cart", 80, &backend);
    world.apply(&(file + &other(free_port()))).await;
    let _envoy = world.proxy(Mode::Delta, EDGE).await;

    let taken = edge(&listener(backend.addr.port()));
    let apply = world.cluster.cli(["apply", "-f", "-", "--wait"]).stdin(taken);
    apply.run().await.fails(1, &["gateway-shop-edge: ", "in use"]);
    for id in ["gateway/shop/edge", "httproute/shop/all"] {
        assert_eq!(world.condition(id, "Programmed").await, "False Rejected");
    }
    world
        .cluster
        .run("get httproute")
        .await
        .prints(&["proxy gateway-shop-edge rejected", "in use"]);
    assert_eq!(world.condition("gateway/shop/other", "Programmed").await, "True Programmed");
    world.apply(&other(free_port())).await;

    world.apply(&edge(&listener(port))).await;
    assert_eq!(world.condition("gateway/shop/edge", "Programmed").await, "True Programmed");
}

#[tokio::test]
async fn a_proxy_gets_the_role_that_it_asks_for_once_objects_have_something_for_it() {
    let cluster = Cluster::three().await;
    let xds = cluster[cluster.follower().await].xds;
    let ask = async |id: &str, role: &str| {
        let mut client = Client::connect(xds, Mode::Delta, id).await.in_cluster(role);
        client.subscribe_to_all(CLUSTER);
        cluster.rest().wait_for_proxy(id, SyncState::Waiting).await;
        client
    };
    let mut sidecar = ask("sidecar", "@sidecar/new").await;
    let mut more = ask("more", "@selector/istio=ingress,zone=a").await;
    let _strangers = [ask("a", "@selector/istio=egress").await, ask("b", "@gateway/no/such").await];
    sidecar.expect_silence().await;

    let server =
        json!({"port": {"number": 8080, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]});
    let spec = json!({"spec": {"selector": {"istio": "ingress"}, "servers": [server]}});
    let file = object("networking.istio.io/v1", "Gateway", "shop/edge", spec);
    cluster.rest().post("/v1/manifests", file).await.ok();
    sidecar.accept(CLUSTER).await;
    more.accept(CLUSTER).await;
    let listed: SnapshotList = cluster.rest().get("/v1/snapshots").await.parse();
    let names: Vec<_> = listed.snapshots.iter().map(|snapshot| &snapshot.name).collect();
    assert_eq!(
        names,
        ["@selector/istio=ingress", "@selector/istio=ingress,zone=a", "@sidecar/new"]
    );

    let status =
        cluster.rest().get("/v1/manifests/istio-gateway/shop/edge").await.json()["status"].take();
    assert_eq!(condition_in(&status, "Accepted").unwrap()["status"], "True");

    // It is kept up to date with nobody connected, until it is deleted.
    drop(sidecar);
    let service = object("v1", "Service", "shop/cart", json!({"spec": {"ports": [{"port": 80}]}}));
    let reply: ManifestsWritten = cluster.rest().post("/v1/manifests", service).await.parse();
    assert!(reply.snapshots.iter().any(|snapshot| snapshot.name == "@sidecar/new"), "{reply:?}");
    cluster.cli(["delete", "@sidecar/new", "--force"]).run().await.success();
}
