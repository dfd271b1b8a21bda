//! Sidecars, through their HTTP proxy. Redirected traffic needs root, and is among the chaos scenarios.

use std::fs::File;

use chancery_chaos_tests::Mode;

use super::istio::{istio, selecting_service, workload};
use super::*;

pub const PROXY_PORT: u16 = 15002;

/// Hold it from before a sidecar starts until it has ended. The ports are fixed, and two Envoys would share them
/// without a word.
pub async fn sidecar_ports() -> File {
    let lock = File::create(std::env::temp_dir().join("chancery-test-sidecar")).unwrap();
    tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await.unwrap().unwrap()
}

fn proxied(host: &str, path: &str) -> Call {
    Call::get(PROXY_PORT, host, &format!("http://{host}{path}"))
}

/// The Service `shop/web`, which has `v1`, and `shop/next`, which has `v2`.
fn shop(v1: &Echo, v2: &Echo) -> String {
    let services = selecting_service("shop/web") + &selecting_service("shop/next");
    services + &workload("shop/v1", "{app: web}", v1) + &workload("shop/v2", "{app: next}", v2)
}

/// Sends one path of `shop/web` to `shop/next`.
fn gamma(name: &str, path: &str) -> String {
    let spec = format!(
        "parentRefs: [{{group: '', kind: Service, name: web, namespace: shop}}]
rules: [{{matches: [{{path: {{value: {path}}}}}], backendRefs: [{{name: next, namespace: shop, port: 80}}]}}]"
    );
    api("HTTPRoute", name, &spec)
}

#[tokio::test]
async fn a_virtual_service_carries_traffic_until_it_leaves_its_host_to_a_gamma_route() {
    let (world, v1, v2) = (World::start().await, Echo::start("v1").await, Echo::start("v2").await);
    world.apply(&(shop(&v1, &v2) + &service("shop/bare", 9000, &v2))).await;
    let _ports = sidecar_ports().await;
    let envoy = world.proxy(Mode::Delta, "--sidecar=shop").await;
    for host in ["web", "web:80", "web.shop", "web.shop.svc", "WEB.shop.svc.cluster.local:80"] {
        proxied(host, "/").until("v1").await;
    }
    for host in ["web:81", "bare", "unknown"] {
        assert_eq!(proxied(host, "/").outcome().await, "404", "{host}");
    }
    assert!(!proxied("bare:9000", "/").seen().await.http2);
    assert!(Call::get(PROXY_PORT, "bare:9000", "/a.B/C").grpc().seen().await.http2);

    let rules = "{hosts: [web], http: [
        {match: [{headers: {end-user: {exact: jason}}}], route: [{destination: {host: next}}]},
        {route: [{destination: {host: web}}]}]}";
    world.apply(&istio("VirtualService", "shop/first", rules)).await;
    let jason = proxied("web", "/").header("end-user", "jason");
    jason.until("v2").await;

    let reply = world.apply(&gamma("shop/second", "/new")).await;
    let warning = reply.warnings.join("\n");
    assert!(
        warning.contains("HTTPRoute shop/second") && warning.contains("VirtualService shop/first"),
        "{warning}"
    );
    assert_eq!(
        world.condition("httproute/shop/second", "Conflicted").await,
        "True HostClaimedTwice"
    );
    assert_eq!(proxied("web", "/new").outcome().await, "v1");

    world.delete("virtualservice/shop/first").await;
    proxied("web", "/new").until("v2").await;
    assert_eq!(jason.outcome().await, "404");
    assert_eq!(world.condition("httproute/shop/second", "Conflicted").await, "absent");
    assert_eq!(envoy.rejections().await, 0);
}

#[tokio::test]
async fn a_producers_route_is_for_all_and_a_consumers_for_its_own_namespace() {
    let (world, v1, v2) = (World::start().await, Echo::start("v1").await, Echo::start("v2").await);
    world
        .apply(
            &(shop(&v1, &v2) + &gamma("shop/own", "/producer") + &gamma("buyer/own", "/consumer")),
        )
        .await;
    let _ports = sidecar_ports().await;
    for (namespace, routed, unrouted) in
        [("buyer", "/consumer", "/producer"), ("other", "/producer", "/consumer")]
    {
        let _envoy = world.proxy(Mode::Sotw, &format!("--sidecar={namespace}")).await;
        proxied("web.shop", routed).until("v2").await;
        assert_eq!(proxied("web.shop", unrouted).outcome().await, "404");
        assert_eq!(
            proxied("web", routed).outcome().await,
            "404",
            "the short name is for its own namespace"
        );
    }
}
