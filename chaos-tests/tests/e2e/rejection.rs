//! Proxies that reject what they are sent, or never answer.

mod restart;

use std::time::Duration;

use chancery_api::proxies::SyncState;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{CLUSTER, Client, ENDPOINTS};
use chancery_chaos_tests::*;
use serde_json::{Value, json};

on_both_envoys!(
    a_rejected_listener_is_not_resent_and_a_rollback_heals,
    a_rejected_route_is_not_resent_and_a_fix_heals,
    a_rollback_heals_a_rejected_new_cluster,
    a_rollback_heals_a_rejected_new_cluster_across_a_reconnect,
    a_rollback_heals_a_half_applied_listener_update_across_a_reconnect,
);
in_both_modes!(a_proxy_that_never_acks_holds_up_only_itself);

/// A proxy behind a relay that serves version 1: cluster `old`, with backend `a`.
struct Fixture {
    envoy: Envoy,
    cluster: Cluster,
    relay: Relay,
    port: u16,
    a: Backend,
    b: Backend,
}

impl Fixture {
    async fn new(flavor: Flavor) -> Fixture {
        let (cluster, port) = (Cluster::three().await, free_port());
        let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
        cluster.rest().apply("edge", site(port, "old", &a)).await;
        let relay = Relay::to(cluster[1].xds).await;
        let envoy = Envoy::builder(flavor, "edge", &[relay.addr]).without_timeouts().start().await;
        wait_for_backend(port, "a").await;
        Fixture { envoy, cluster, relay, port, a, b }
    }

    /// Writes a version that Envoy rejects. It must be sent only once, and the writer must get Envoy's error.
    async fn reject(&self, snapshot: Value, words: &str) {
        let delivery = self.cluster.rest().apply_and_wait("edge", snapshot).await;
        assert_eq!(delivery.rejected[0].id, "edge", "{delivery:?}");
        assert!(delivery.rejected[0].error.contains(words), "{delivery:?}");
        assert!(delivery.synced == 0 && delivery.pending.is_empty(), "{delivery:?}");
        stays_eq("Envoy's rejections", 1, Duration::from_millis(1500), async || {
            self.envoy.rejections().await
        })
        .await;
    }

    async fn assert_healed(&self) {
        assert_eq!(self.cluster.rest().wait_for_version("edge", 3).await.error, None);
        wait_for_backend(self.port, "a").await;
        self.envoy.wait_for_clusters(&["old"]).await;
        eventually_eq("Envoy's listeners", ["web"], async || self.envoy.listeners().await).await;
        assert_eq!(self.envoy.rejections().await, 1, "what was rejected has been sent again");
    }

    async fn roll_back_while_away(&self) {
        self.relay.cut();
        self.cluster.rest().rollback("edge", 1).await;
        self.relay.redirect(self.cluster[2].xds);
    }

    /// Replaces `old` by one cluster that Envoy takes and one that it does not.
    fn with_a_bad_cluster(&self) -> Value {
        let (good, bad) =
            (static_cluster("good", self.b.addr), unacceptable_cluster("bad", self.b.addr));
        resources([rds_listener(self.port), routes("routes", "bad"), good, bad])
    }
}

async fn a_rejected_listener_is_not_resent_and_a_rollback_heals(flavor: Flavor) {
    let fixture = Fixture::new(flavor).await;
    let load = Load::start(fixture.port);
    let mut parts = site_parts(fixture.port, "old", &fixture.a);
    parts[0] = unacceptable_listener(fixture.port);
    fixture.reject(resources(parts), MISSING_FILE).await;

    let proxy = fixture.cluster.rest().wait_for_proxy("edge", SyncState::Rejected).await;
    assert_eq!(proxy.version, Some(1), "{proxy:?}");
    fixture.cluster.rest().rollback("edge", 1).await;
    fixture.assert_healed().await;
    load.stop().await.assert_no_failures(&["a"]);
}

async fn a_rejected_route_is_not_resent_and_a_fix_heals(flavor: Flavor) {
    let fixture = Fixture::new(flavor).await;
    let load = Load::start(fixture.port);
    let mut parts = site_parts(fixture.port, "new", &fixture.b);
    parts[1]["response_headers_to_add"] =
        json!([{"header": {"key": "x-bad", "value": "%NO_SUCH_COMMAND%"}}]);
    fixture.reject(resources(parts), "NO_SUCH_COMMAND").await;
    // The routes in force still use the cluster that this version removes.
    assert_eq!(fixture.envoy.clusters().await, ["new", "old"]);

    fixture.cluster.rest().apply("edge", site(fixture.port, "new", &fixture.b)).await;
    load.wait_for_backend("b").await;
    fixture.envoy.wait_for_clusters(&["new"]).await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}

async fn a_rollback_heals_a_rejected_new_cluster(flavor: Flavor) {
    let fixture = Fixture::new(flavor).await;
    fixture.reject(fixture.with_a_bad_cluster(), MISSING_FILE).await;
    assert_eq!(
        fixture.envoy.clusters().await,
        ["good", "old"],
        "nothing is removed after a rejection"
    );
    fixture.cluster.rest().rollback("edge", 1).await;
    fixture.assert_healed().await;
}

async fn a_rollback_heals_a_rejected_new_cluster_across_a_reconnect(flavor: Flavor) {
    let fixture = Fixture::new(flavor).await;
    fixture.reject(fixture.with_a_bad_cluster(), MISSING_FILE).await;
    fixture.roll_back_while_away().await;
    fixture.assert_healed().await;
}

/// Envoy applies the good parts of an update that it rejects, and afterwards claims versions that it does not hold.
async fn a_rollback_heals_a_half_applied_listener_update_across_a_reconnect(flavor: Flavor) {
    let fixture = Fixture::new(flavor).await;
    let [_, routes, cluster, hosts] = site_parts(fixture.port, "old", &fixture.a);
    let good = listener("good", free_port(), rds("routes"));
    let bad = with(unacceptable_listener(free_port()), json!({"name": "bad"}));
    fixture.reject(resources([good, bad, routes, cluster, hosts]), MISSING_FILE).await;
    fixture.roll_back_while_away().await;
    fixture.assert_healed().await;
}

async fn a_proxy_that_never_acks_holds_up_only_itself(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let rest = cluster.rest();
    let snapshot = |name, backend| {
        resources(site_parts(port, name, backend).into_iter().chain([eds_cluster("live")]))
    };
    rest.apply("edge", snapshot("one", &a)).await;
    let mut silent =
        Client::connect(cluster[0].xds, flavor.mode, "silent").await.in_cluster("edge");
    silent.subscribe_to_all(CLUSTER);
    silent.expect(CLUSTER).await;
    silent.subscribe(ENDPOINTS, &["live"]);
    assert_eq!(silent.expect(ENDPOINTS).await.hosts("live"), 0);
    let envoy = Envoy::start(flavor, "edge", &[cluster[0].xds]).await;
    wait_for_backend(port, "a").await;

    rest.apply("edge", snapshot("two", &b)).await;
    wait_for_backend(port, "b").await;
    envoy.wait_for_clusters(&["live", "two"]).await;
    eventually("only the silent proxy is pending", async || {
        let delivery = rest.delivery("edge").await;
        if delivery.synced == 1 && delivery.pending == ["silent"] { Ok(()) } else { Err(delivery) }
    })
    .await;

    let hosts = [a.addr, b.addr];
    for count in [1, 2, 1] {
        rest.put("/v1/snapshots/edge/endpoints/live", assignment("live", &hosts[..count]))
            .await
            .ok();
        assert_eq!(silent.expect(ENDPOINTS).await.hosts("live"), count);
    }
}
