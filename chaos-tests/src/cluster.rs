//! Real `chancery serve` processes that form a cluster.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::path::PathBuf;
use std::process::ExitStatus;

use crate::{Cli, Output, Process, Rest, Scratch, eventually, free_addr, programs};

/// A cluster is indexed by position. The replicas are named `a`, `b`, `c`, and lie in the regions `region-a` and so on.
pub struct Cluster {
    // Declared first, so the processes are gone before their folder is.
    pub replicas: Vec<Replica>,
    pub scratch: Scratch,
}

pub struct Replica {
    pub name: String,
    pub xds: SocketAddr,
    pub admin: SocketAddr,
    pub peer: SocketAddr,
    pub data_dir: PathBuf,
    pub rest: Rest,
    /// The binary that its next start runs.
    pub program: PathBuf,
    flags: Vec<String>,
    log: PathBuf,
    process: Option<Process>,
    frozen: bool,
}

impl Cluster {
    pub async fn one() -> Cluster {
        Cluster::start(1, &[]).await
    }

    pub async fn three() -> Cluster {
        Cluster::start(3, &[]).await
    }

    /// Returns once every replica is ready and knows the leader. `flags` go to each `serve`.
    pub async fn start(size: u8, flags: &[&str]) -> Cluster {
        Cluster::of_program(programs::chancery(), size, flags).await
    }

    pub async fn of_program(program: PathBuf, size: u8, flags: &[&str]) -> Cluster {
        let scratch = Scratch::new();
        let replicas = (b'a'..)
            .take(size.into())
            .map(|name| Replica::new(char::from(name), program.clone(), &scratch))
            .collect();
        let mut cluster = Cluster { replicas, scratch };
        let members: Vec<_> = cluster
            .replicas
            .iter()
            .map(|replica| format!("{}={}", replica.name, replica.peer))
            .collect();
        for replica in &mut cluster.replicas {
            replica.flags.extend(flags.iter().map(ToString::to_string));
            if size > 1 {
                replica.flags.push(format!("--initial-cluster={}", members.join(",")));
            }
        }
        cluster.restart_all().await;
        cluster
    }

    /// Starts every replica that is down, and waits for a leader.
    pub async fn restart_all(&mut self) {
        for replica in self.replicas.iter_mut().filter(|replica| replica.process.is_none()) {
            replica.spawn();
        }
        for replica in &mut self.replicas {
            replica.wait_until_ready().await;
        }
        self.leader().await;
    }

    /// Waits until the running replicas agree on one of themselves as the leader, and gives its position.
    pub async fn leader(&self) -> usize {
        let leader = eventually("the replicas agree on a leader", async || {
            let mut named = Vec::new();
            for replica in self.running() {
                named.push(replica.rest.leader().await);
            }
            let agreed = self
                .running()
                .find(|replica| named.iter().all(|name| name.as_ref() == Some(&replica.name)));
            agreed.ok_or(named)
        })
        .await;
        self.position(&leader.name)
    }

    pub async fn follower(&self) -> usize {
        self.other_than(self.leader().await)
    }

    /// The position of the next running replica after this one.
    pub fn other_than(&self, position: usize) -> usize {
        let size = self.replicas.len();
        let other =
            (1..size).map(|step| (position + step) % size).find(|&other| self[other].is_running());
        other.expect("another replica is running")
    }

    pub fn position(&self, name: &str) -> usize {
        let position = self.replicas.iter().position(|replica| replica.name == name);
        position.unwrap_or_else(|| panic!("no replica is named {name:?}"))
    }

    /// The position of the running replica on which a proxy is synced.
    pub async fn replica_of(&self, proxy: &str) -> usize {
        self.position(&self.rest().wait_until_synced(proxy).await.replica)
    }

    /// The admin API of the first running replica.
    pub fn rest(&self) -> &Rest {
        &self.running().next().expect("a replica is running").rest
    }

    pub fn xds_addrs(&self) -> Vec<SocketAddr> {
        self.replicas.iter().map(|replica| replica.xds).collect()
    }

    /// A value for `--server` that lists every replica.
    pub fn servers(&self) -> String {
        self.replicas.iter().map(Replica::url).collect::<Vec<_>>().join(",")
    }

    /// A client command, with `CHANCERY_SERVER` naming this cluster.
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        Cli::new(args).env("CHANCERY_SERVER", self.servers())
    }

    /// Runs a client command in the scratch folder. The line is split at each space.
    pub async fn run(&self, line: &str) -> Output {
        self.cli(line.split(' ')).current_dir(self.scratch.path()).run().await
    }

    fn running(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.is_running())
    }
}

impl Index<usize> for Cluster {
    type Output = Replica;
    fn index(&self, position: usize) -> &Replica {
        &self.replicas[position]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, position: usize) -> &mut Replica {
        &mut self.replicas[position]
    }
}

impl Replica {
    fn new(name: char, program: PathBuf, scratch: &Scratch) -> Replica {
        let (xds, admin, peer) = (free_addr(), free_addr(), free_addr());
        let data_dir = scratch.join(name.to_string());
        let flags = vec![
            format!("--name={name}"),
            format!("--data-dir={}", data_dir.display()),
            format!("--xds-addr={xds}"),
            format!("--admin-addr={admin}"),
            format!("--peer-addr={peer}"),
            format!("--region=region-{name}"),
        ];
        let (rest, log) = (Rest::new(admin), scratch.join(format!("{name}.log")));
        Replica {
            name: name.into(),
            xds,
            admin,
            peer,
            data_dir,
            rest,
            program,
            flags,
            log,
            process: None,
            frozen: false,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.admin)
    }

    /// Everything that the replica has logged, across restarts.
    pub fn log(&self) -> String {
        crate::scratch::read_text(&self.log)
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some() && !self.frozen
    }

    /// kill -9.
    pub fn kill(&mut self) {
        self.process().assert_running();
        self.process = None;
        self.frozen = false;
    }

    /// SIGTERM; returns once it has ended.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.process().signal("TERM");
        let status = self.process().wait().await;
        self.process = None;
        status
    }

    /// SIGSTOP: its connections stay open, and nothing answers on them.
    pub fn freeze(&mut self) {
        self.process().signal("STOP");
        self.frozen = true;
    }

    pub fn thaw(&mut self) {
        self.process().signal("CONT");
        self.frozen = false;
    }

    /// Starts it again with the same command line, and waits for `/readyz`, which needs no quorum.
    pub async fn restart(&mut self) {
        assert!(self.process.is_none(), "replica {} is still running", self.name);
        self.spawn();
        self.wait_until_ready().await;
    }

    fn spawn(&mut self) {
        self.process = Some(Process::spawn(
            programs::command_of(self.program.clone()).arg("serve").args(&self.flags),
            &self.log,
        ));
    }

    async fn wait_until_ready(&mut self) {
        eventually(&format!("replica {} is ready", self.name), async || {
            self.process().assert_running();
            match self.rest.get("/readyz").try_send().await {
                Ok(reply) if reply.is_ok() => Ok(()),
                other => Err(other),
            }
        })
        .await;
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap_or_else(|| panic!("replica {} is down", self.name))
    }
}
