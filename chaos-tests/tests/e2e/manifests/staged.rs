//! Rollouts of compiled snapshots.

use std::time::Duration;

use chancery_api::manifests::ManifestsWritten;
use chancery_chaos_tests::*;

use super::delivery::{EDGE, edge, route};
use super::*;

const NAME: &str = "@gateway/shop/edge";
const ESCAPED_NAME: &str = "%40gateway%2Fshop%2Fedge";

async fn apply(world: &World, file: String, flags: &[&str]) -> Output {
    world.cluster.cli(["apply", "-f", "-"]).args(flags).stdin(file).run().await
}

#[tokio::test]
async fn a_policy_stages_a_route_change_and_the_last_good_side_keeps_its_hosts() {
    let (world, port) =
        (World { cluster: Cluster::start(1, &["--retire-after=100ms"]).await }, free_port());
    let (one, two) = (Echo::start("one").await, Echo::start("two").await);
    let services = service("shop/one", 80, &one)
        + &service("shop/two", 80, &two)
        + &service("shop/spare", 80, &two);
    world
        .apply(
            &(edge(&format!("protocol: HTTP, port: {port}"))
                + &route("all", "/", "one")
                + &services),
        )
        .await;
    world.cluster.cli(["rollout", "policy", NAME, "--waves=1", "--bake=1h"]).run().await.success();

    let _envoy = world.proxy(Mode::Delta, EDGE).await;
    let call = Call::get(port, "test", "/");

    apply(&world, route("all", "/", "two"), &[]).await.prints(&["goes out in waves"]);
    call.until("two").await;
    // Applying the same again does not pass for its being live, and new hosts wait for no wave.
    let mut late =
        xds::Client::connect(world.cluster[0].xds, Mode::Delta, "late").await.in_cluster(NAME);
    late.subscribe_to_all(xds::CLUSTER);
    late.accept(xds::CLUSTER).await;
    world.cluster.rest().wait_until_synced("late").await;
    let again = apply(&world, route("all", "/", "two"), &["--wait", "--timeout=1ms", "-ojson"])
        .await
        .expect_code(3);
    assert!(again.stdout.contains(r#""late""#), "{again:?}");
    let again = world.cluster.rest().post("/v1/manifests?wait=1ms", route("all", "/", "two")).await;
    let delivery = again.parse::<ManifestsWritten>().delivery.unwrap();
    assert!(delivery.pending.contains(&"late".into()), "{delivery:?}");
    world.apply(&endpoint_slice("shop/two", &[("", &one)])).await;
    world.apply(&endpoint_slice("shop/two", &[("", &two)])).await;
    drop(late);

    let refused =
        apply(&world, route("other", "/x", "two") + &service("shop/new", 80, &one), &[]).await;
    assert!(refused.expect_code(1).stderr.contains(NAME));
    let rest = world.cluster.rest();
    rest.get("/v1/manifests/service/shop/new").await.expect_status(404);
    // Neither Service is in the staged version, so the rollout lets them go.
    rest.post("/v1/manifests/delete", service("shop/spare", 80, &two)).await.ok();
    rest.delete("/v1/manifests/service/shop/one").await.ok();
    let hosts = async |name| {
        rest.get(&format!("/v1/endpoints/%40outbound%7C80%7C%7C{name}.shop.svc.cluster.local"))
            .await
            .status
    };
    eventually_eq("an unused assignment", 404, async || hosts("spare").await).await;
    stays_eq("the last good side's assignment", 200, Duration::from_millis(500), async || {
        hosts("one").await
    })
    .await;

    world.cluster.cli(["rollout", "abort", NAME]).run().await.success();
    call.until("one").await;
    apply(&world, route("all", "/", "two"), &["--force", "--rollout=none"]).await.success();
    call.until("two").await;
    eventually_eq("the old assignment", 404, async || hosts("one").await).await;
}

#[tokio::test]
async fn what_a_rollout_undid_is_not_released_by_accident() {
    let (world, port, backend) = (World::start().await, free_port(), Echo::start("one").await);
    let listener = |port| edge(&format!("protocol: HTTP, port: {port}"));
    world
        .apply(&(listener(port) + &route("all", "/", "one") + &service("shop/one", 80, &backend)))
        .await;
    let _envoy = world.proxy(Mode::Delta, EDGE).await;

    let taken = || listener(backend.addr.port());
    apply(&world, taken(), &["--rollout=1", "--bake=0s", "--wait"]).await.fails(1, &["reverted"]);
    assert_eq!(world.condition("gateway/shop/edge", "Programmed").await, "False RolloutUndone");
    apply(&world, taken(), &["--wait"]).await.expect_code(1);
    apply(&world, service("shop/unrelated", 80, &backend), &["--wait", "--min-proxies=0"])
        .await
        .success();
    assert_eq!(world.cluster.rest().current(ESCAPED_NAME).await.version, 3);

    let unrelated = apply(&world, route("other", "/x", "one"), &["--wait"]).await;
    unrelated.fails(1, &["in the same waves", "reverted"]);
    Call::get(port, "test", "/").until("one").await;

    apply(&world, listener(port), &["--wait"]).await.success();
    assert_eq!(world.condition("gateway/shop/edge", "Programmed").await, "True Programmed");
    let plain = apply(&world, route("other", "/y", "one"), &["--wait"]).await.success();
    assert!(!plain.stdout.contains("waves"), "{plain:?}");
}
