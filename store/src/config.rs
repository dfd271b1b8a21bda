//! A member's settings, and their validation.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use chancery_net::{Port, Ports};
use tonic::transport::Uri;

use crate::{Keys, OpenError, format::MemberInfo};

/// The leader sends every write to every member, so their number is bounded.
pub(crate) const MAX_MEMBERS: usize = 1024;
pub(crate) const MAX_VOTERS: usize = 64;

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    pub data_dir: PathBuf,
    pub region: String,
    /// `HOST:PORT` at which the others reach this member.
    pub advertise: String,
    /// Names and addresses of the founding members, this one included. Empty means a cluster of one.
    pub initial_cluster: Vec<(String, String)>,
    /// Peer addresses of members of a cluster that exists. With any, an empty folder joins that cluster and
    /// never founds one.
    pub join: Vec<String>,
    /// A member that joins is promoted to voter only on request.
    pub learner: bool,
    /// The peer port's TLS and time-outs. With TLS, members are called with it too.
    pub port: Port,
    /// With keys, bodies are encrypted in the data folder and in backups. All members need the same.
    pub keys: Option<Keys>,
    /// The leader's value is the one in force.
    pub quota_bytes: u64,
    /// The memory of the whole process, of which the store takes fixed shares. The leader's value sets the
    /// memory quota.
    pub memory_bytes: u64,
    /// A checkpoint is taken after this much log.
    pub checkpoint_bytes: u64,
    /// A checkpoint is also taken after this many log entries.
    pub checkpoint_entries: u64,
    /// Also a heartbeat's deadline, so it must be longer than the round trip between members.
    pub heartbeat: Duration,
    /// A follower campaigns after 1.6 to 2 times this much silence. At least twice the heartbeat.
    pub election_timeout: Duration,
    /// How long a write waits while no leader with a quorum is heard from.
    pub leader_wait: Duration,
    /// How long a write is retried in all. Large writes get longer.
    pub write_deadline: Duration,
}

impl Config {
    pub const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
    pub const DEFAULT_MEMORY_BYTES: u64 = 2 << 30;
    pub const DEFAULT_CHECKPOINT_BYTES: u64 = 64 << 20;

    pub fn new(
        name: impl Into<String>,
        data_dir: impl Into<PathBuf>,
        advertise: impl Into<String>,
    ) -> Config {
        Config {
            name: name.into(),
            data_dir: data_dir.into(),
            region: String::new(),
            advertise: advertise.into(),
            initial_cluster: Vec::new(),
            join: Vec::new(),
            learner: false,
            port: Ports::default().peer,
            keys: None,
            quota_bytes: Config::DEFAULT_QUOTA_BYTES,
            memory_bytes: Config::DEFAULT_MEMORY_BYTES,
            checkpoint_bytes: Config::DEFAULT_CHECKPOINT_BYTES,
            checkpoint_entries: 100_000,
            heartbeat: Duration::from_millis(250),
            election_timeout: Duration::from_millis(800),
            leader_wait: Duration::from_millis(3500),
            write_deadline: Duration::from_secs(10),
        }
    }

    pub(crate) fn memory_quota(&self) -> u64 {
        self.memory_bytes / 4
    }

    /// The most log that a leader holds, in memory as on disk.
    pub(crate) fn log_limit(&self) -> u64 {
        (self.memory_bytes / 8).min(self.quota_bytes / 3).max(4 << 20)
    }

    /// How much log follows a checkpoint of that size before the next. A large state is not rewritten for little log.
    pub(crate) fn log_per_checkpoint(&self, size: u64) -> u64 {
        self.checkpoint_bytes.max(size / 8).min(self.log_limit() / 2)
    }

    /// The founding members. Ids follow the order of the names, so that all members agree on them.
    pub(crate) fn founders(&self) -> Vec<MemberInfo> {
        let mut members = self.initial_cluster.clone();
        if members.is_empty() {
            members.push((self.name.clone(), self.advertise.clone()));
        }
        members.sort();
        let founder = |(id, (name, addr))| MemberInfo { id, name, addr, ..MemberInfo::default() };
        (1..).zip(members).map(founder).collect()
    }

    /// The other members' addresses in `--join`. Whose they are is not known, so their id is 0.
    pub(crate) fn join_targets(&self) -> Vec<MemberInfo> {
        let others = self.join.iter().filter(|addr| **addr != self.advertise);
        others.map(|addr| MemberInfo { addr: addr.clone(), ..MemberInfo::default() }).collect()
    }

    pub(crate) fn check(&self) -> Result<(), OpenError> {
        let founders = self.founders();
        let mut problems = Vec::new();
        let (mut names, mut addrs) = (HashSet::new(), HashSet::new());
        for MemberInfo { name, addr, .. } in &founders {
            problems.extend(check_name(name).err());
            if !is_address(addr) {
                problems.push(format!("the address {addr:?} of member {name:?} is not HOST:PORT"));
            }
            if !names.insert(name) {
                problems.push(format!("--initial-cluster has the name {name:?} twice"));
            }
            if !addrs.insert(addr) {
                problems.push(format!("--initial-cluster has the address {addr:?} twice"));
            }
        }
        if !addrs.contains(&self.advertise) {
            problems.extend(check_address(&self.advertise).err());
        }
        if !names.contains(&self.name) && self.join.is_empty() {
            problems.push(format!("--initial-cluster does not list this member, {:?}", self.name));
        }
        if founders.len().max(self.join.len()) > MAX_VOTERS {
            problems.push(format!("--initial-cluster and --join may list {MAX_VOTERS} members"));
        }
        let joins = self.join.iter().filter_map(|addr| check_address(addr).err());
        problems.extend(joins.map(|problem| format!("in --join, {problem}")));
        if !self.join.is_empty() && self.join.iter().all(|addr| *addr == self.advertise) {
            problems.push("--join names only this member's own address".into());
        }
        if self.learner && self.join.is_empty() {
            problems.push("--learner needs --join: founding members are voters".into());
        }
        problems.extend(check_region(&self.region).err());
        if self.data_dir.as_os_str().is_empty() || self.data_dir.to_str().is_none() {
            problems.push("--data-dir must be a path in UTF-8".into());
        }
        if self.quota_bytes == 0 || self.checkpoint_bytes == 0 || self.checkpoint_entries == 0 {
            problems.push("the quota and the checkpoint thresholds must be above 0".into());
        }
        if self.memory_bytes < 256 << 20 {
            problems.push("--memory-bytes must be at least 256 MiB".into());
        }
        if self.heartbeat < Duration::from_millis(10) || self.election_timeout / 2 < self.heartbeat
        {
            problems
                .push("the heartbeat must be between 10 ms and half the election timeout".into());
        }
        let longest = self.election_timeout.max(self.leader_wait).max(self.write_deadline);
        if longest > Duration::from_secs(3600) {
            problems.push("no timeout may be over an hour".into());
        }
        if problems.is_empty() { Ok(()) } else { Err(OpenError::Config(problems.join("; "))) }
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let rule = "must be 1 to 253 bytes without control characters";
    let is_valid = !name.is_empty() && is_label(name);
    is_valid.then_some(()).ok_or_else(|| format!("the member name {name:?} {rule}"))
}

pub(crate) fn check_region(region: &str) -> Result<(), String> {
    let rule = "the region must be at most 253 bytes without control characters";
    is_label(region).then_some(()).ok_or_else(|| rule.into())
}

pub(crate) fn check_address(addr: &str) -> Result<(), String> {
    is_address(addr).then_some(()).ok_or_else(|| format!("the address {addr:?} is not HOST:PORT"))
}

fn is_label(text: &str) -> bool {
    text.len() <= 253 && !text.chars().any(char::is_control)
}

fn is_address(addr: &str) -> bool {
    addr.len() <= 260
        && !addr.contains(['/', '@', '?', '#'])
        && format!("http://{addr}").parse::<Uri>().is_ok_and(|uri| {
            uri.port().is_some() && uri.host().is_some_and(|host| !host.is_empty())
        })
}
