//! One `chancery serve` on a host of its own.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use chancery_api::cluster::Cluster as ClusterStatus;
use chancery_chaos_tests::{Process, Rest, eventually, programs};

use super::dns::DOMAIN;
use super::{Disk, Host, Layout, SyscallFault, sandbox, tunnel};
use crate::workload::try_request;

pub const XDS_PORT: u16 = 18000;
pub const ADMIN_PORT: u16 = 18080;
pub const PEER_PORT: u16 = 18100;

pub struct Member {
    pub name: String,
    pub region: String,
    pub host: Host,
    pub disk: Option<Disk>,
    pub data_dir: PathBuf,
    pub flags: Vec<String>,
    /// Whether the member is meant to be in the cluster. Only such members get clients and must converge.
    pub in_cluster: bool,
    process: Option<Process>,
    frozen: bool,
    /// The file that says how far its wall clock is off.
    clock: Option<PathBuf>,
    _tunnel: Option<Process>,
}

impl Member {
    pub(super) fn new(name: &str, region: &str, host: Host, layout: &Layout) -> Member {
        let disk = layout.disks.then(|| Disk::new(name));
        let data_dir =
            disk.as_ref().map_or_else(sandbox::folder, |disk| disk.root.clone()).join(name);
        let (_tunnel, flags) = layout.tls.then(|| tunnel::start(name, &host)).unzip();
        let flags = flags.unwrap_or_else(|| {
            vec![
                format!("--xds-addr=0.0.0.0:{XDS_PORT}"),
                format!("--admin-addr=0.0.0.0:{ADMIN_PORT}"),
            ]
        });
        let clock = layout.clocks.then(|| sandbox::folder().join(format!("{name}.clock")));
        let (name, region) = (name.to_owned(), region.to_owned());
        let member = Member {
            name,
            region,
            host,
            disk,
            data_dir,
            flags,
            in_cluster: true,
            process: None,
            frozen: false,
            clock,
            _tunnel,
        };
        if layout.clocks {
            member.set_clock(0);
        }
        member
    }

    /// Puts its wall clock so many seconds ahead of the true one. A running member notices within a second.
    pub fn set_clock(&self, seconds: i64) {
        let file = self.clock.as_ref().expect("the layout has clocks");
        let new = file.with_extension("new");
        let written = fs::write(&new, format!("{seconds:+}\n"));
        written.and_then(|()| fs::rename(new, file)).expect("the folder is writable");
    }

    /// The most memory that it has held since the last call.
    pub fn take_peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()));
        let status = status.expect("the member runs");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        fs::write(format!("/proc/{}/clear_refs", self.id()), "5").expect("the peak can be reset");
        peak.and_then(|kib| kib.trim().parse::<u64>().ok()).expect("the member runs") << 10
    }

    pub fn peer_addr(&self) -> String {
        format!("{}.{DOMAIN}:{PEER_PORT}", self.name)
    }

    pub fn admin_addr(&self) -> SocketAddr {
        (self.host.ip, ADMIN_PORT).into()
    }

    pub fn rest(&self) -> Rest {
        Rest::new(self.admin_addr())
    }

    pub fn disk(&self) -> &Disk {
        self.disk.as_ref().expect("the layout has disks")
    }

    pub fn id(&self) -> u32 {
        self.process.as_ref().expect("the member runs").id()
    }

    pub fn is_down(&self) -> bool {
        self.process.is_none()
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen
    }

    /// Everything that the member has logged, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap_or_default()).into_owned()
    }

    /// Raft's log files, oldest first.
    pub fn wal_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.data_dir.join("log")).expect("the member has a log");
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
        files.sort();
        files
    }

    pub fn wal_holds(&self, text: &str) -> bool {
        let mut contents = self.wal_files().into_iter().filter_map(|path| fs::read(path).ok());
        contents.any(|content| String::from_utf8_lossy(&content).contains(text))
    }

    /// The cluster's status as this member sees it; `None` if it does not answer.
    pub async fn status(&self) -> Option<ClusterStatus> {
        try_request(self.rest().get("/v1/cluster")).await?.parse_if_ok()
    }

    pub async fn known_leader(&self) -> Option<String> {
        self.status().await?.leader
    }

    /// Whether one of its warnings contains `words`; `None` if it does not answer.
    pub async fn warns_of(&self, words: &str) -> Option<bool> {
        Some(self.status().await?.warnings.iter().any(|warning| warning.contains(words)))
    }

    /// A metric without labels, named without its prefix.
    pub async fn metric(&self, name: &str) -> u64 {
        eventually(&format!("{} shows {name}", self.name), async || {
            try_request(self.rest().get("/metrics"))
                .await?
                .series(&format!("chancery_{name}"))
                .remove("")
        })
        .await
    }

    pub fn spawn(&mut self) {
        assert!(self.is_down(), "{} is still running", self.name);
        let mut command = programs::chancery_command();
        command
            .args(["serve", "--name", &self.name, "--region", &self.region])
            .args(["--data-dir", sandbox::path_str(&self.data_dir)])
            .arg(format!("--peer-addr=0.0.0.0:{PEER_PORT}"))
            .args(["--advertise-peer-addr", &self.peer_addr()])
            .args(&self.flags)
            .env("CHANCERY_INSECURE", "true");
        if let Some(file) = &self.clock {
            command.env("FAKETIME_TIMESTAMP_FILE", file).envs([
                ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
                ("FAKETIME_CACHE_DURATION", "1"),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ]);
        }
        self.process = Some(Process::spawn(&mut self.host.enter(&command), &self.log_file()));
    }

    /// Waits for `/readyz`, which needs no quorum.
    pub async fn ready(&mut self) {
        eventually(&format!("{} is ready", self.name), async || {
            self.process().assert_running();
            try_request(self.rest().get("/readyz")).await.is_some_and(|reply| reply.is_ok())
        })
        .await;
    }

    pub async fn start(&mut self) {
        self.spawn();
        self.ready().await;
    }

    /// kill -9. A member that has ended by itself fails the test here, or at its end.
    pub fn kill(&mut self) {
        self.process().assert_running();
        (self.process, self.frozen) = (None, false);
    }

    /// kill -9, before the held threads can take another step.
    pub fn kill_at(&mut self, fault: SyscallFault) {
        self.signal("KILL");
        // Only once its tracer is gone can the member be waited for.
        drop(fault);
        self.process = None;
    }

    pub fn signal(&mut self, name: &str) {
        self.process().signal(name);
    }

    /// Waits until the process exits by itself, and returns whether its status was 0.
    pub async fn wait_for_exit(&mut self) -> bool {
        let status = self.process().wait().await;
        self.process = None;
        status.success()
    }

    pub fn freeze(&mut self) {
        self.signal("STOP");
        self.frozen = true;
    }

    pub fn thaw(&mut self) {
        self.signal("CONT");
        self.frozen = false;
    }

    pub fn assert_alive(&mut self) {
        self.process().assert_running();
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap_or_else(|| panic!("{} is down", self.name))
    }

    fn log_file(&self) -> PathBuf {
        sandbox::folder().join(format!("{}.log", self.name))
    }
}
