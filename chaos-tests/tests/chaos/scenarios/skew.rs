//! A write through a member whose clock is behind.

use std::time::Duration;

use chancery_chaos_tests::config::{listener, resources, site_parts, untyped};
use chancery_chaos_tests::{Backend, Connection, Mode, eventually, free_port, wait_for_backend};
use serde_json::json;

use crate::lab::{Lab, Layout};

in_sandbox!(draining_listeners_keep_their_clusters);

async fn draining_listeners_keep_their_clusters() {
    let (lab, port) = (Lab::start(Layout::THREE.with_clocks()).await, free_port());
    let (old, new) = (Backend::http1("old").await, Backend::http1("new").await);
    let site = |backend: &Backend| {
        let [_, routes, cluster, hosts] = site_parts(port, &backend.name, backend);
        resources([listener("web", port, json!({"route_config": untyped(routes)})), cluster, hosts])
    };
    let behind = &lab[lab.leader().await];
    behind.rest().apply("edge", site(&old)).await;
    let _envoy = lab.envoy(Mode::Delta, "edge", "xds", None).await;
    wait_for_backend(port, "old").await;
    let mut idle = Connection::open(port).await.unwrap();
    idle.get("/", &[]).await.unwrap();

    behind.set_clock(-900);
    let is_warned = async || behind.warns_of("behind").await == Some(true);
    eventually("the cluster warns", is_warned).await;
    behind.rest().apply("edge", site(&new)).await;
    wait_for_backend(port, "new").await;
    // Past the second after which an unused cluster goes.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(idle.get("/", &[]).await.unwrap().backend().unwrap(), "old");
}
