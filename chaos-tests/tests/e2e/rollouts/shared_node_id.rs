//! Rollouts to real Envoys that share a node id and a host.

use chancery_api::proxies::ProxyList;
use chancery_api::rollouts::Rollout;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;

use super::{Proxy, ROLLOUT, ended, until, version};

#[tokio::test]
async fn a_wave_takes_processes_and_keeps_them_when_they_move() {
    let mut cluster = Cluster::three().await;
    let (a, failing) = (Backend::http1("a").await, Backend::http1("failing").await);
    failing.set_healthy(false);
    cluster.rest().apply("edge", version(&[route("/", "one")], &[("one", &[a.addr])])).await;
    let mut fleet = Vec::new();
    for mode in [Mode::Sotw, Mode::Delta, Mode::Delta] {
        let (flavor, xds) = (Flavor::from(mode), cluster.xds_addrs());
        let proxy = Proxy::start(flavor, "twin".into(), free_port(), &xds).await;
        fleet.push((Load::light(proxy.port), proxy));
    }
    let touched = async || {
        let mut count = 0;
        for (_, proxy) in &fleet {
            count += usize::from(proxy.envoy.clusters().await.contains(&"two".to_owned()));
        }
        count
    };
    let canaries = async |rest: &Rest| {
        let mut list = rest.get("/v1/proxies?state=synced").await.parse::<ProxyList>().proxies;
        let are_all_there = list.len() == 3;
        list.retain(|proxy| proxy.wave == Some(1) && are_all_there);
        list
    };

    // Only the canary's own load reports show this fault.
    let mut to_failing = route("/", "two");
    to_failing["route"]["prefix_rewrite"] = "/healthz".into();
    let bad = version(&[to_failing], &[("two", &[failing.addr])]);
    cluster.rest().put("/v1/snapshots/edge?rollout=1&bake=1h", bad).await.ok();
    let rollout = ended(cluster.rest()).await;
    assert_eq!(rollout.cause.as_deref(), Some("errors"), "{rollout:#?}");
    assert_eq!(fleet.iter().filter(|(load, _)| load.stats().failed() > 0).count(), 1);
    eventually_eq("the Envoys with the bad version", 0, &touched).await;

    let good = version(&[route("/", "two")], &[("two", &[a.addr])]);
    cluster.rest().put("/v1/snapshots/edge?rollout=1&bake=1h", good).await.ok();
    let is_baking = |rollout: &Rollout| rollout.waiting_for.as_deref() == Some("wave 1 to bake");
    until(cluster.rest(), "the canary has the version", is_baking).await;
    let before =
        eventually("one is in the wave", async || canaries(cluster.rest()).await.pop()).await;
    let home = cluster.position(&before.replica);
    cluster[home].kill();
    let after = eventually("it is back", async || canaries(cluster.rest()).await.pop()).await;
    assert_ne!(before.process, after.process);
    until(cluster.rest(), "it is recognised", is_baking).await;
    assert_eq!(touched().await, 1);

    cluster.rest().post(&format!("{ROLLOUT}/promote"), "").await.ok();
    let wait = ["rollout", "status", "edge", "--wait", "--min-proxies=3", "--retry-for=60s"];
    cluster.cli(wait).run().await.success();
    assert_eq!(touched().await, 3);
}
