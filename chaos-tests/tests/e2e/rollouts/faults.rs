//! A rollout while replicas die and come back stale, and its proxies keep hopping between them.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chancery_api::rollouts::{Rollout, RolloutState};
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{CLUSTER, Client};
use chancery_chaos_tests::*;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tonic::transport::Endpoint;

use super::{ROLLOUT, until};

/// Outlasts the second for which a replica waits for a leader.
const STAY: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, Default)]
struct ProxyLog {
    /// Whether each response held the staged content, and its revision.
    accepted: Vec<(bool, u64)>,
    /// How often a replica has said that it is behind this proxy.
    turned_away: usize,
}

fn version(mark: &str) -> Value {
    resources([with(static_cluster("c", loopback(1)), json!({"alt_stat_name": mark}))])
}

/// Accepts everything, and moves on to the next replica with what it holds.
async fn hop(id: String, mode: Mode, replicas: Vec<SocketAddr>, log: Arc<Mutex<ProxyLog>>) {
    let mut earlier = None;
    for replica in replicas.iter().cycle() {
        let channel = Endpoint::from_shared(format!("http://{replica}")).unwrap().connect_lazy();
        let mut client = Client::aggregated(&channel, mode, &id).in_cluster("edge");
        if let Some(earlier) = earlier.take() {
            client = client.resuming(earlier);
        }
        client.subscribe_to_all(CLUSTER);
        let leaves = Instant::now() + STAY;
        while let Some(next) =
            client.try_next_within(leaves.saturating_duration_since(Instant::now())).await
        {
            let mut log = log.lock().unwrap();
            let Ok(response) = next.inspect_err(|status| {
                log.turned_away += usize::from(status.message().contains("is behind"))
            }) else {
                break;
            };
            let is_staged = response.resources["c"].body.windows(6).any(|bytes| bytes == b"staged");
            log.accepted
                .push((is_staged, response.version.split('-').nth(1).unwrap().parse().unwrap()));
            client.ack(&response);
        }
        earlier = Some(client);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn no_proxy_goes_backwards_or_gets_a_version_before_its_wave() {
    let mut cluster = Cluster::three().await;
    cluster.rest().apply("edge", version("good")).await;
    let (mut tasks, logs) = (JoinSet::new(), [(); 8].map(|()| Arc::<Mutex<ProxyLog>>::default()));
    for (n, log) in logs.iter().enumerate() {
        let mut replicas = cluster.xds_addrs();
        replicas.rotate_left(n % 3);
        tasks.spawn(hop(n.to_string(), [Mode::Sotw, Mode::Delta][n % 2], replicas, log.clone()));
    }
    let log = |n: usize| logs[n].lock().unwrap().clone();
    let hold = async |proxies: &[usize], is_staged: bool| {
        let holds =
            |n: &usize| log(*n).accepted.last().is_some_and(|&(staged, _)| staged == is_staged);
        eventually("the proxies hold their version", async || proxies.iter().all(holds)).await;
    };
    // Leaves only replica c, as it was when it died, until it has turned these proxies away.
    let offer_stale_replica = async |cluster: &mut Cluster, proxies: &[usize]| {
        (0..2).for_each(|n| cluster[n].kill());
        let before: Vec<_> = proxies.iter().map(|n| log(*n).turned_away).collect();
        cluster[2].restart().await;
        let all = || proxies.iter().zip(&before).all(|(n, before)| log(*n).turned_away > *before);
        eventually("the stale replica turns them away", async || all()).await;
        cluster.restart_all().await;
    };
    let members = |rollout: &Rollout, wave: usize| -> Vec<usize> {
        rollout.waves[wave].sample.iter().map(|id| id.parse().unwrap()).collect()
    };
    hold(&[0, 1, 2, 3, 4, 5, 6, 7], false).await;

    // A stall of the machine must not pass for proxies that have vanished.
    let path = "/v1/snapshots/edge?rollout=1,5&bake=1h&tolerate=99%25";
    cluster.rest().put(path, version("staged")).await.ok();
    until(&cluster[2].rest, "the first wave opens", |rollout| rollout.wave == 1).await;
    cluster[2].kill();
    cluster.leader().await;
    cluster.rest().post(&format!("{ROLLOUT}/promote?next=true"), "").await.ok();
    let rollout = until(cluster.rest(), "the second wave opens", |rollout| rollout.wave == 2).await;
    let touched = [members(&rollout, 0), members(&rollout, 1)].concat();
    hold(&touched, true).await;
    offer_stale_replica(&mut cluster, &members(&rollout, 1)).await;

    until(&cluster[2].rest, "the rollout goes on", |rollout| {
        rollout.wave == 2 && rollout.state == RolloutState::Running
    })
    .await;
    cluster[2].kill();
    cluster.leader().await;
    cluster.rest().post(&format!("{ROLLOUT}/abort"), "").await.ok();
    hold(&touched, false).await;
    offer_stale_replica(&mut cluster, &touched).await;

    assert!(tasks.try_join_next().is_none() && (2..=5).contains(&touched.len()), "{rollout:#?}");
    for n in 0..logs.len() {
        let ProxyLog { accepted, .. } = log(n);
        assert!(accepted.is_sorted_by_key(|&(_, revision)| revision), "{n}: {accepted:?}");
        let mut contents: Vec<_> = accepted.iter().map(|&(is_staged, _)| is_staged).collect();
        contents.dedup();
        let expected = if touched.contains(&n) { &[false, true, false][..] } else { &[false] };
        assert_eq!(contents, expected, "{n}: {accepted:?}");
    }
}
