//! A cluster to test with.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use chancery_store::{
    Change, ChangeError, Committed, Condition, Config, Key, NewVersion, Op, OpenError, Put, Store,
    Txn, View, WriteError,
};
use prometheus::Registry;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::relay::Relay;

/// Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Node {
    pub config: Config,
    pub relay: Option<Relay>,
    /// Bound but not listening: the port stays ours, and refuses connections while the member is down.
    port: TcpSocket,
    running: Option<(Store, Registry)>,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Ports that members have moved away from, held so that they keep refusing connections.
    old_ports: Vec<TcpSocket>,
    folder: TempDir,
}

fn bind(addr: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(addr).unwrap();
    socket
}

/// Port 0 with SO_REUSEPORT could be one that another test holds, so the option is set after binding.
fn reserve_port() -> TcpSocket {
    let port = TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    port.set_reuseport(true).unwrap();
    port
}

impl Cluster {
    /// With a `delay`, every call to a member goes through a relay that holds each direction up for so long.
    pub async fn plan(size: usize, delay: Option<Duration>) -> Cluster {
        // Shown when a test fails.
        let ours = Targets::new().with_target("chancery_store", tracing::Level::DEBUG);
        let _ = tracing_subscriber::fmt()
            .with_test_writer()
            .with_ansi(false)
            .finish()
            .with(ours)
            .try_init();
        let mut cluster =
            Cluster { nodes: Vec::new(), old_ports: Vec::new(), folder: TempDir::new().unwrap() };
        for name in ["a", "b", "c", "d", "e"].into_iter().take(size) {
            cluster.add_node(name, delay).await;
        }
        let members: Vec<_> = cluster
            .nodes
            .iter()
            .map(|node| (node.config.name.clone(), node.config.advertise.clone()))
            .collect();
        cluster.with(|config| config.initial_cluster = members.clone())
    }

    /// A member with a port and an empty folder of its own, not yet started.
    pub async fn add_node(&mut self, name: &str, delay: Option<Duration>) -> usize {
        let (n, port) = (self.nodes.len(), reserve_port());
        let mut addr = port.local_addr().unwrap();
        let mut relay = None;
        if let Some(delay) = delay {
            addr = relay.insert(Relay::start(addr, delay).await).addr;
        }
        let host = if name == "b" { "localhost" } else { "127.0.0.1" };
        let folder = self.scratch(&format!("{name}-{n}"));
        let mut config = Config::new(name, folder, format!("{host}:{}", addr.port()));
        config.region = format!("region-{name}");
        self.nodes.push(Node { config, relay, port, running: None });
        n
    }

    /// A member that will join through member `through`.
    pub async fn add_joiner(&mut self, name: &str, through: usize) -> usize {
        let n = self.add_node(name, None).await;
        self.nodes[n].config.join = vec![self.nodes[through].config.advertise.clone()];
        n
    }

    /// Gives a stopped member another address. The old one refuses connections from then on.
    pub fn move_node(&mut self, n: usize) {
        let port = reserve_port();
        self.nodes[n].config.advertise = port.local_addr().unwrap().to_string();
        self.old_ports.push(std::mem::replace(&mut self.nodes[n].port, port));
    }

    /// Moves a stopped member to the same port of another loopback address, and tells nobody.
    pub fn move_host(&mut self, n: usize, host: [u8; 4]) {
        let port = bind((host, self.nodes[n].port.local_addr().unwrap().port()).into());
        self.old_ports.push(std::mem::replace(&mut self.nodes[n].port, port));
    }

    /// Waits until member `n` lists these names, sorted, with a `?` behind each learner.
    pub async fn expect_members(&self, n: usize, expected: &str) {
        let started = Instant::now();
        loop {
            let members = self.store(n).status().await.members.into_iter();
            let found: Vec<_> =
                members.map(|member| member.name + if member.voter { "" } else { "?" }).collect();
            if found.join(" ") == expected {
                return;
            }
            assert!(started.elapsed() < TIMEOUT, "the members are {found:?}, not {expected}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn name(&self, n: usize) -> String {
        self.nodes[n].config.name.clone()
    }

    pub async fn of(size: usize) -> Cluster {
        Cluster::plan(size, None).await.started().await
    }

    pub async fn configured(size: usize, change: impl Fn(&mut Config)) -> Cluster {
        Cluster::plan(size, None).await.with(change).started().await
    }

    pub fn with(mut self, change: impl Fn(&mut Config)) -> Cluster {
        self.nodes.iter_mut().for_each(|node| change(&mut node.config));
        self
    }

    pub async fn started(mut self) -> Cluster {
        for n in 0..self.nodes.len() {
            self.start(n).await;
        }
        self.settled().await;
        self
    }

    pub async fn try_start(&mut self, n: usize) -> Result<Store, OpenError> {
        let (node, registry) = (&mut self.nodes[n], Registry::new());
        let listener = bind(node.port.local_addr().unwrap()).listen(128).unwrap();
        let store = Store::open(node.config.clone(), listener, &registry).await?;
        node.running = Some((store.clone(), registry));
        Ok(store)
    }

    pub async fn start(&mut self, n: usize) -> Store {
        self.try_start(n).await.unwrap()
    }

    pub async fn stop(&mut self, n: usize) {
        self.nodes[n].running.take().unwrap().0.shutdown().await;
    }

    pub async fn kill(&mut self, n: usize) {
        self.nodes[n].running.take().unwrap().0.halt().await;
    }

    pub fn store(&self, n: usize) -> &Store {
        &self.nodes[n].running.as_ref().unwrap().0
    }

    pub fn relay(&self, n: usize) -> &Relay {
        self.nodes[n].relay.as_ref().unwrap()
    }

    pub fn dir(&self, n: usize) -> PathBuf {
        self.nodes[n].config.data_dir.clone()
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn running(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.nodes.len()).filter(|n| self.nodes[*n].running.is_some())
    }

    /// A gauge's or counter's value, or a histogram's count.
    pub fn metric(&self, n: usize, name: &str) -> u64 {
        let families = self.nodes[n].running.as_ref().unwrap().1.gather();
        let metric =
            &families.iter().find(|family| family.name() == name).expect(name).get_metric()[0];
        (metric.get_gauge().get_value() + metric.get_counter().get_value()) as u64
            + metric.get_histogram().get_sample_count()
    }

    /// Of the first three: the leader, then the others.
    pub async fn roles(&self) -> [usize; 3] {
        let leader = self.leader().await;
        [0, 1, 2].map(|offset| (leader + offset) % 3)
    }

    pub async fn leader(&self) -> usize {
        let find = || self.running().find(|n| self.metric(*n, "chancery_raft_is_leader") == 1);
        let mut leader = None;
        until("there is a leader", || find().map(|found| leader = Some(found)).is_some()).await;
        leader.unwrap()
    }

    /// Checks that all running members show the same, and returns it.
    pub async fn settled(&self) -> Arc<View> {
        // The version rises without a write, and must not do so between two reads.
        let newest = |n| self.store(n).view().version == chancery_store::NEWEST_VERSION;
        until("the cluster has the newest version", || self.running().all(newest)).await;
        let (mut views, mut hashes) = (Vec::new(), Vec::new());
        for n in self.running() {
            views.push(read(self.store(n)).await);
            hashes.push(self.store(n).state_hash().await.unwrap());
        }
        assert!(hashes.iter().all(|hash| *hash == hashes[0]), "{hashes:?}");
        assert!(views.iter().all(|view| *view == views[0]), "the members differ");
        views.swap_remove(0)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // The members must have let go of their folders before those are deleted.
        for (store, _) in self.nodes.iter_mut().filter_map(|node| node.running.take()) {
            let halt = move || {
                tokio::runtime::Builder::new_current_thread()
                    .build()
                    .unwrap()
                    .block_on(store.halt())
            };
            std::thread::spawn(halt).join().unwrap();
        }
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < TIMEOUT, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn failure(store: &Store) -> String {
    tokio::time::timeout(TIMEOUT, store.failed()).await.expect("the member keeps running")
}

pub fn key(name: &str) -> Key {
    Key::new("test", name)
}

/// A new version of the record, whose one item has that body.
pub fn set(name: &str, body: impl Into<Bytes>) -> Txn {
    let put = Put { group: "g".into(), name: "item".into(), body: body.into(), meta: Bytes::new() };
    let version = Some(NewVersion { keep: 10, ..NewVersion::default() });
    let edit = Op::Edit { key: key(name), puts: vec![put], removes: vec![], meta: None, version };
    Txn { ops: vec![edit], ..Txn::default() }
}

pub fn set_if(name: &str, revision: Option<u64>, body: impl Into<Bytes>) -> Txn {
    Txn { conditions: vec![Condition::Record { key: key(name), revision }], ..set(name, body) }
}

pub fn body(view: &View, name: &str) -> Option<Bytes> {
    Some(view.records.get(&key(name))?.item("g", "item")?.body.clone())
}

pub async fn body_at(store: &Store, name: &str, version: u64) -> Bytes {
    let record = store.record_at(&key(name), version).await.unwrap().unwrap();
    record.item("g", "item").unwrap().body.clone()
}

/// For writes that only prepare a test: on a loaded machine an election may outlast a write's `leader_wait`.
pub async fn write(store: &Store, txn: Txn) -> Committed {
    let started = Instant::now();
    loop {
        match store.write(txn.clone()).await {
            Err(WriteError::NotApplied(_) | WriteError::Overloaded(_))
                if started.elapsed() < TIMEOUT => {}
            outcome => return outcome.unwrap(),
        }
    }
}

/// A member that has been out of touch fails reads at once, until it hears from the others.
pub async fn read(store: &Store) -> Arc<View> {
    let started = Instant::now();
    loop {
        match store.read(TIMEOUT).await {
            Err(_) if started.elapsed() < TIMEOUT => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            outcome => return outcome.unwrap(),
        }
    }
}

/// For a change that must pass: on a loaded machine a member may seem unhealthy for a moment.
pub async fn changed(store: &Store, change: Change) -> bool {
    let started = Instant::now();
    loop {
        match store.change(change.clone()).await {
            Err(ChangeError::NotApplied(_) | ChangeError::Refused(_))
                if started.elapsed() < TIMEOUT =>
            {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            outcome => return outcome.unwrap(),
        }
    }
}

pub async fn assert_change_refused(store: &Store, change: Change, expected: &str) {
    match store.change(change).await {
        Err(ChangeError::Refused(why)) => assert!(why.contains(expected), "{why}"),
        other => panic!("not refused: {other:?}"),
    }
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
