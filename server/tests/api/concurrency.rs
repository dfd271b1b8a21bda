//! Writers that race, through the three replicas of one cluster.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use chancery_api::cluster::Cluster;
use chancery_api::endpoints::EndpointsList;
use chancery_api::proxies::ProxyList;
use chancery_api::snapshots::{SnapshotWritten, VersionList};
use futures_util::future::join_all;

use crate::files::{cluster, file, hosts, listener, variant};
use crate::harness::{Replica, Setup};

const WEB: &str = "/v1/snapshots/web";

async fn three() -> Vec<Replica> {
    let replicas = Setup::default().cluster(&["a", "b", "c"]).await;
    replicas[0].put(WEB, variant(1)).expect(201).await;
    replicas
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_patches_all_succeed_and_lose_nothing() {
    let replicas = three().await;
    let through = |n: usize| &replicas[n % 3];
    let patches = (0..45).map(|n| {
        through(n).patch(WEB, file([cluster(&format!("c{n}"), 1)])).parse::<SnapshotWritten>()
    });
    let additions = (1..=30).map(|n| {
        through(n).patch("/v1/endpoints/a", format!("add: ['127.0.0.1:{n}']")).expect(200)
    });
    let (patched, _) = tokio::join!(join_all(patches), join_all(additions));
    let versions: BTreeSet<_> = patched.iter().map(|reply| reply.version).collect();
    assert_eq!(versions, (2..=46).collect());
    for replica in &replicas {
        assert_eq!(replica.snapshot(WEB).await.resources.len(), 46);
        let list: EndpointsList = replica.get("/v1/endpoints").parse().await;
        assert_eq!(Vec::from_iter(list.endpoints.iter().map(|service| service.hosts)), [30]);
    }

    // Using a cluster and removing it: whichever comes second must be refused.
    for n in 0..6 {
        let name = format!("c{n}");
        let using = through(n).patch(WEB, file([listener(&name, 1000 + n, &name)])).send();
        let removing =
            through(n + 1).patch(WEB, format!("remove: [{{type: cluster, name: {name}}}]")).send();
        let (using, removing) = tokio::join!(using, removing);
        assert_eq!(BTreeSet::from([using.status, removing.status]), BTreeSet::from([200, 422]));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_gets_its_turn_while_the_leader_writes_without_pause() {
    let mut replicas = three().await;
    let leader = replicas[0].get("/v1/cluster").parse::<Cluster>().await.leader.unwrap();
    replicas.sort_by_key(|replica| leader != replica.store.name());
    let done = AtomicBool::new(false);
    let flood = async |writer: u32| {
        for n in (1..).take_while(|_| !done.load(SeqCst)) {
            replicas[0].patch(WEB, file([cluster(&format!("busy{writer}"), n)])).expect(200).await;
        }
    };
    let follower = async {
        for n in 0..6 {
            replicas[1 + n % 2]
                .patch(WEB, file([cluster(&format!("quiet{n}"), 1)]))
                .expect(200)
                .await;
        }
        done.store(true, SeqCst);
    };
    tokio::join!(join_all((0..4).map(flood)), follower);
    assert_eq!(replicas[2].snapshot(WEB).await.resources.len(), 11);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_racing_copies_and_racing_conditions_one_is_applied() {
    let replicas = three().await;
    let racers = || replicas.iter().cycle().zip(2..8);
    let conditional =
        racers().map(|(replica, n)| replica.put(WEB, variant(n)).header("if-match", "1").send());
    let mut statuses: Vec<_> =
        join_all(conditional).await.iter().map(|answer| answer.status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 412, 412, 412, 412, 412]);

    let rollback = format!("{WEB}/rollback");
    let copies = racers().map(|(replica, _)| {
        replica.post(&rollback, "").header("idempotency-key", "undo").expect(200)
    });
    let replies = join_all(copies).await;
    assert!(
        replies.iter().all(|reply| *reply == replies[0] && reply["version"] == 3),
        "{replies:?}"
    );
    assert_eq!(replicas[1].snapshot(WEB).await.version.version, 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_a_quorum_stale_reads_and_status_still_answer() {
    let replicas = three().await;
    let api = &replicas[0];
    api.get(WEB).expect(200).await;
    replicas[1].store.shutdown().await;
    replicas[2].store.shutdown().await;

    let (read, write, blind) = tokio::join!(
        api.get(WEB).expect(503),
        api.put(WEB, variant(2)).expect(503),
        api.put("/v1/endpoints/a", hosts([1])).send(),
    );
    assert_eq!([&read["type"], &write["type"]], ["urn:chancery:problem:unavailable"; 2]);
    assert!(matches!(blind.status, 503 | 504), "{}", blind.text());
    assert_eq!(api.snapshot(&format!("{WEB}?stale=true")).await.version.version, 1);
    let history: VersionList = api.get(&format!("{WEB}/versions?stale=true")).parse().await;
    assert_eq!(Vec::from_iter(history.versions.iter().map(|listed| listed.version.version)), [1]);
    assert_eq!(api.get("/readyz").send().await.status, 200);
    assert_eq!(api.get("/v1/proxies").parse::<ProxyList>().await.unreachable, ["b", "c"]);
    let members = api.get("/v1/cluster").parse::<Cluster>().await.members;
    assert_eq!(Vec::from_iter(members.iter().map(|member| member.reachable)), [true, false, false]);
}
