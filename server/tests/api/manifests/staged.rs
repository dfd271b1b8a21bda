//! What the proxies that a rollout holds back are left with when services change.

use std::time::Duration;

use chancery_catalog::{Catalog, Settings};
use chancery_store::Key;

use super::*;
use crate::harness::{replica, until};

const STAGED: &str = "/v1/manifests?rollout=1";

#[tokio::test]
async fn a_port_that_only_the_last_good_version_has_still_follows_its_hosts() {
    let api = replica().await;
    apply(&api, shop()).await;
    let moved =
        (service("shop/cart") + &route("shop/cart", "/cart")).replace("port: 80", "port: 81");
    api.post(STAGED, moved + &slice("shop/cart", [1, 2])).expect(200).await;
    assert_eq!(host_count(&api).await, 2);

    // The sweep notes that it is in use, and must not lose what it follows from.
    let settings = Settings { retire_after: Duration::ZERO, ..Settings::default() };
    tokio::spawn(Catalog::new(api.store.clone(), settings).manifests().upkeep(Vec::new));
    until(async || {
        let workloads = api.store.view().records[&Key::new("manifests", "workloads")].clone();
        workloads.item("orphan", "@outbound|80||cart.shop.svc.cluster.local").unwrap().meta == "0"
    })
    .await;
    apply(&api, slice("shop/cart", [1, 2, 3])).await;
    assert_eq!(host_count(&api).await, 3);

    api.post(&format!("{EDGE}/rollout/abort"), "").expect(200).await;
    apply(&api, slice("shop/cart", [4])).await;
    assert_eq!(host_count(&api).await, 1);
    api.delete("/v1/manifests/endpointslice/shop/cart").expect(200).await;
    assert_eq!(host_count(&api).await, 1);
}

#[tokio::test]
async fn a_service_that_only_the_last_good_version_uses_is_in_use() {
    let api = replica().await;
    apply(&api, shop()).await;
    let elsewhere = route("shop/cart", "/cart").replace("{name: cart, port", "{name: next, port");
    api.post(STAGED, elsewhere + &service("shop/next")).expect(200).await;
    let reply = apply(&api, slice("shop/cart", [2])).await;
    assert_eq!(reply.snapshots[0].name, "@gateway/infra/edge");
    api.post(APPLY, service("shop/cart").replace("[{port:", "[{name: web, port:"))
        .expect(409)
        .await;
    api.post(&format!("{EDGE}/rollout/promote"), "").expect(200).await;
    assert!(apply(&api, slice("shop/cart", [3])).await.snapshots.is_empty());
}

#[tokio::test]
async fn only_the_objects_of_a_rollout_wait_for_it_or_fail_with_it() {
    let api = replica().await;
    apply(&api, shop()).await;
    let staged_and_undone = async |file: String| {
        let snapshot = api.post(APPLY, file).expect(200).await["snapshots"][0].take();
        assert!(snapshot.is_object());
        (snapshot["staged"] == true, snapshot["undone"].is_string())
    };
    let (new, old) = (|| route("bank/pay", "/pay"), shop);
    api.post(STAGED, new()).expect(200).await;
    assert_eq!(
        [staged_and_undone(new()).await, staged_and_undone(old()).await],
        [(true, false), (false, false)]
    );
    api.post(&format!("{EDGE}/rollout/abort"), "").expect(200).await;
    assert_eq!(
        [staged_and_undone(new()).await, staged_and_undone(old()).await],
        [(false, true), (false, false)]
    );
    // It takes the undone route along.
    apply(&api, route("shop/more", "/more")).await;
    assert_eq!(
        [staged_and_undone(new()).await, staged_and_undone(old()).await],
        [(true, false), (false, false)]
    );
}

#[tokio::test]
async fn a_gateway_that_goes_in_waves_says_how_to_stop_its_proxies() {
    let api = replica().await;
    apply(&api, shop()).await;
    let reply = api.delete("/v1/manifests/gateway/infra/edge?rollout=1").parse().await;
    assert!(warns(&reply, &["emptied in waves", "--force --rollout none"]), "{reply:?}");
    api.post(&format!("{EDGE}/rollout/abort"), "").expect(200).await;
    api.post(&format!("{APPLY}?force=true&rollout=none"), service("shop/cart")).expect(200).await;
    assert!(api.snapshot(EDGE).await.resources.is_empty());
}

#[tokio::test]
async fn a_service_does_not_lose_its_hosts_behind_the_back_of_a_rollout() {
    let api = replica().await;
    apply(&api, shop()).await;
    let named = |file: String| file.replace("[{port:", "[{name: web, port:");
    let renamed = || named(service("shop/cart"));
    api.post(STAGED, renamed() + &route("shop/cart", "/new"))
        .expect_problem(409, r#"a port named "web""#)
        .await;
    api.put(&format!("{EDGE}/rollout/policy"), "waves: 1").expect(200).await;
    api.post(APPLY, renamed()).expect(409).await;
    assert_eq!((version(&api).await, host_count(&api).await), (1, 1));

    let both = apply(&api, renamed() + &named(slice("shop/cart", [1, 2]))).await;
    assert!(warns(&both, &["cart.shop", "on all proxies at once"]), "{both:?}");
    assert_eq!(apply(&api, renamed() + &named(slice("shop/cart", [3]))).await.warnings, [""; 0]);
    api.post(&format!("{APPLY}?force=true"), service("shop/cart")).expect(200).await;
    assert_eq!(host_count(&api).await, 0);
}
