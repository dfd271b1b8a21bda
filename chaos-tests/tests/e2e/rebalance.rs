//! A replica that returns gets its share of stock Envoys again.

use std::net::SocketAddr;

use chancery_api::proxies::SyncState;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const PROXIES: usize = 6;

#[tokio::test]
async fn with_the_address_of_each_replica() {
    let cluster = Cluster::three().await;
    let addresses = cluster.xds_addrs();
    proxies_are_evened_out(cluster, Mode::Sotw, &addresses).await;
}

#[tokio::test]
async fn behind_one_load_balancer_address() {
    let (cluster, address) = (Cluster::three().await, free_addr());
    let listener = TcpListener::bind(address).await.unwrap();
    let balancer = balance_connections(listener, cluster.xds_addrs());
    tokio::select! {
        () = proxies_are_evened_out(cluster, Mode::Delta, std::slice::from_ref(&address)) => {}
        () = balancer => {}
    }
}

/// Round robin over the replicas that accept a connection.
async fn balance_connections(listener: TcpListener, replicas: Vec<SocketAddr>) {
    let (mut turns, mut connections) = (replicas.iter().cycle(), JoinSet::new());
    loop {
        let (mut client, _) = listener.accept().await.unwrap();
        for replica in turns.by_ref().take(replicas.len()) {
            let Ok(mut server) = TcpStream::connect(replica).await else { continue };
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
            break;
        }
    }
}

async fn synced_by_replica(cluster: &Cluster) -> [usize; 3] {
    let mut proxies = cluster.rest().proxies().await;
    proxies.retain(|proxy| proxy.state == SyncState::Synced);
    ["a", "b", "c"].map(|name| proxies.iter().filter(|proxy| proxy.replica == name).count())
}

async fn proxies_are_evened_out(mut cluster: Cluster, mode: Mode, addresses: &[SocketAddr]) {
    let (port, a) = (free_port(), Backend::http1("a").await);
    cluster.rest().apply("edge-0", site(port, "one", &a)).await;
    cluster.rest().apply("edge", resources([static_cluster("one", a.addr)])).await;
    cluster[2].kill();
    let mut envoys = Vec::new();
    for number in 0..PROXIES {
        let envoy = Envoy::builder(mode, &format!("edge-{number}"), addresses).node_cluster("edge");
        envoys.push(envoy.without_timeouts().start().await);
    }
    wait_for_backend(port, "a").await;
    eventually_eq("synced proxies", PROXIES, async || {
        synced_by_replica(&cluster).await.iter().sum::<usize>()
    })
    .await;

    let load = Load::start(port);
    load.wait_for_backend("a").await;
    cluster[2].restart().await;
    eventually_eq("proxies by replica", [2, 2, 2], async || synced_by_replica(&cluster).await)
        .await;
    load.stop().await.assert_no_failures(&["a"]);
}
