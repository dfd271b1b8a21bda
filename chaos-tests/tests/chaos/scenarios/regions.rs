//! Members that are far apart.

use std::time::{Duration, Instant};

use chancery_api::proxies::ProxyList;
use chancery_chaos_tests::{Mode, config, eventually, loopback};

use crate::faults::{crashes, members, partitions};
use crate::lab::{Layout, sandbox};
use crate::run::Run;
use crate::workload::{clients, try_write};

in_sandbox!(
    lossy_wan_and_lost_region,
    stable_leader_and_large_entry,
    cut_off_region,
    preferred_region
);

async fn lossy_wan_and_lost_region() {
    let mut run = Run::start(Layout::FIVE.far_apart(10)).await;
    partitions::lose_region(&mut run).await;
    assert!(run.lab.network.delayed() > 0 && run.lab.network.lost() > 0, "the WAN is perfect");
    run.finish().await;
}

/// An entry of 4 MB takes many round trips, far longer than a heartbeat may.
async fn stable_leader_and_large_entry() {
    let run = Run::start(Layout { checkpoint_bytes: None, ..Layout::THREE.far_apart(0) }).await;
    // A stall of the whole machine can depose any leader, so one quiet period is enough. Wrong timing allows none.
    eventually("a leader keeps its term through ten seconds and a large entry", async || {
        let (leader, began) = (run.lab.leader().await, Instant::now());
        let term = run.lab[leader].metric("raft_term").await;
        let is_written = crashes::grow_log(&run, &[leader], 4_000_000).await;
        run.writes_pass(&run.lab.all()).await;
        tokio::time::sleep(Duration::from_secs(10).saturating_sub(began.elapsed())).await;
        is_written
            && run.lab.leader().await == leader
            && run.lab[leader].metric("raft_term").await == term
    })
    .await;
    let member = &run.lab[0];
    let write = clients::add_entry(&run.shared, &member.rest(), &member.name).await;
    assert!(write.answered - write.sent >= 150_000, "faster than the round trip: {write:?}");
    sandbox::report(format!("a write took {} ms", (write.answered - write.sent) / 1000));
    run.finish().await;
}

/// The region has a voter and a learner.
async fn cut_off_region() {
    let mut run = Run::start(Layout::THREE).await;
    let voters = run.lab.all();
    let learner = members::join(&mut run, "north", &["--learner"]).await;
    let region = run.lab.region("north");
    let (local_port, roaming_port) = (run.add_site("local").await, run.add_site("roaming").await);
    run.writes_pass(&region).await;
    members::expect_voters(&run.lab, &voters).await;
    run.add_envoy("roaming", roaming_port, Mode::Sotw, "in-north", Some("outside-north")).await;
    let is_at_home = async |run: &Run| {
        let reply = run.lab[learner].rest().get("/v1/proxies?id=roaming").await;
        let proxy =
            reply.parse_if_ok::<ProxyList>().and_then(|list| list.proxies.into_iter().next());
        proxy
            .is_some_and(|proxy| region.iter().any(|&member| proxy.replica == run.lab[member].name))
    };
    eventually("the Envoy prefers its region", async || is_at_home(&run).await).await;

    run.note("cut off the north");
    run.lab.isolate(&region);
    run.writes_fail(&region).await;
    // All proxies that can reach a current replica leave for one, also the one that prefers the north.
    run.changes_arrive().await;
    for &member in &region {
        let body = config::assignment("refused", &[loopback(1)]);
        eventually("a write fails fast and clearly", async || {
            let (_, reply) =
                try_write(run.lab[member].rest().put("/v1/endpoints/refused", &body)).await;
            let is_clear = reply.as_ref().is_some_and(|reply| {
                reply.status == 503 && reply.text.contains("has been cut off")
            });
            if is_clear { Ok(()) } else { Err(reply) }
        })
        .await;
    }

    run.note("restart the north, and start an Envoy that can reach nothing else");
    region.iter().for_each(|&member| run.lab[member].kill());
    run.lab.restart(&region).await;
    run.add_envoy("local", local_port, Mode::Delta, "in-north", None).await;
    run.writes_fail(&region).await;
    partitions::heal(&run).await;
    eventually("the Envoy returns to its region", async || is_at_home(&run).await).await;
    run.finish().await;
}

async fn preferred_region() {
    let mut run = Run::start(Layout::THREE.far_apart(0)).await;
    let (_, preferred) = crate::faults::leader_and_other(&mut run).await;
    members::command(&run.lab, &["prefer-region", &run.lab[preferred].region]).await;
    let leads = async |run: &Run| {
        eventually("the preferred region leads", async || run.lab.leader().await == preferred).await
    };
    leads(&run).await;
    partitions::lose_region(&mut run).await;
    leads(&run).await;
    run.finish().await;
}
