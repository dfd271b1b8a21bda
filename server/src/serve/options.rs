//! The flags of `chancery serve`. The CLI gives each its environment variable.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use chancery_api::duration;
use chancery_net::Port;
use chancery_store::Config;
use clap::value_parser;

use super::logs::LogFormat;
use super::security::SecurityOptions;
use crate::api;
use crate::controllers::BalanceOptions;

#[derive(Clone, Debug, clap::Args)]
pub struct ServeOptions {
    /// This member's name, unique in its cluster
    #[arg(long)]
    pub name: String,
    /// Where this member keeps its data; created if missing
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where proxies connect
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:18000")]
    pub xds_addr: SocketAddr,
    /// Where the REST API, probes and metrics are served
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:18080")]
    pub admin_addr: SocketAddr,
    /// Where the other members connect
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:18100")]
    pub peer_addr: SocketAddr,
    /// The founding members, this one included; without it or --join, a cluster of one
    #[arg(long, value_name = "NAME=HOST:PORT,...", value_delimiter = ',', value_parser = member)]
    pub initial_cluster: Vec<(String, String)>,
    /// Peer addresses of a running cluster, which this member joins if its data folder is empty
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub join: Vec<String>,
    /// Join without a vote, and stay so until promoted
    #[arg(long, requires = "join")]
    pub learner: bool,
    /// Where the other members reach this one [default: its entry in --initial-cluster, else --peer-addr]
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise_peer_addr: Option<String>,
    /// The region that this member runs in
    #[arg(long)]
    pub region: Option<String>,
    /// How long a removed cluster stays for listeners that drain; match Envoy's --drain-time-s
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    pub retire_after: Duration,
    /// How logs are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// What is logged: a level, or directives such as info,chancery_xds=debug
    #[arg(long, value_name = "FILTER", default_value = "info")]
    pub log_level: String,
    /// Stop when standard input closes
    #[arg(long, hide = true)]
    pub exit_with_stdin: bool,
    #[command(flatten, next_help_heading = "Security")]
    pub(super) security: SecurityOptions,
    #[command(flatten, next_help_heading = "Storage")]
    storage: StorageOptions,
    #[command(flatten, next_help_heading = "Admission")]
    admission: AdmissionOptions,
}

#[derive(Clone, Debug, clap::Args)]
struct StorageOptions {
    /// How many versions of each snapshot are kept
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(default_value_t = chancery_catalog::Settings::default().history_limit)]
    history_limit: u32,
    /// The most that the store may hold, history included
    #[arg(long, value_name = "BYTES", default_value_t = Config::DEFAULT_QUOTA_BYTES)]
    quota_bytes: u64,
    /// The memory that this replica may take, such as its container's limit; the store and requests get shares of it
    #[arg(long, value_name = "BYTES", default_value_t = Config::DEFAULT_MEMORY_BYTES)]
    memory_bytes: u64,
    /// How much log is written between checkpoints
    #[arg(long, value_name = "BYTES", default_value_t = Config::DEFAULT_CHECKPOINT_BYTES)]
    checkpoint_bytes: u64,
}

#[derive(Clone, Debug, clap::Args)]
struct AdmissionOptions {
    /// Threads that serve proxies; by default all cores but one
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    #[arg(default_value_t = xds().threads as u16)]
    xds_threads: u16,
    /// The least time between two pushes of a snapshot's clusters, listeners and routes; changes in between merge
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    #[arg(default_value = shown(xds().push_interval))]
    push_interval: Duration,
    /// The longest that such a push is held back by endpoint pushes
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    #[arg(default_value = shown(xds().push_max_delay))]
    push_max_delay: Duration,
    /// How many such pushes are under way at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(default_value_t = xds().push_concurrency as u32)]
    push_concurrency: u32,
    /// The most xDS streams that this replica holds
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(default_value_t = xds().max_streams as u32)]
    max_streams: u32,
    /// New xDS streams admitted a second; the default follows the number of cores
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(default_value_t = xds().stream_rate)]
    stream_rate: u32,
    /// The longest that a new stream waits to be admitted; beyond it the proxy is sent elsewhere
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    #[arg(default_value = shown(xds().stream_max_wait))]
    stream_max_wait: Duration,
    /// The share of its streams that a replica ends each second to even them out after another returns; 0 for none
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=100))]
    #[arg(default_value_t = 3)]
    rebalance_percent: u8,
    /// The most writes under way or queued; further ones get 429
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(default_value_t = api::Limits::default().writes as u32)]
    max_writes: u32,
    /// Room beyond --max-writes that only endpoint writes may use
    #[arg(long, value_name = "N", default_value_t = api::Limits::default().endpoint_writes as u32)]
    max_endpoint_writes: u32,
}

fn xds() -> chancery_xds::Options {
    chancery_xds::Options::default()
}

fn shown(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

fn member(text: &str) -> Result<(String, String), String> {
    let (name, address) =
        text.split_once('=').ok_or("expected NAME=HOST:PORT, such as a=10.0.0.1:18100")?;
    Ok((name.trim().to_owned(), address.trim().to_owned()))
}

impl ServeOptions {
    /// `bound` is the peer address as bound, which differs from the flag's if that asked for any port.
    pub(super) fn store(&self, bound: SocketAddr, port: Port) -> Result<Config> {
        let listed = self.initial_cluster.iter().find(|(name, _)| *name == self.name);
        let advertise = self.advertise_peer_addr.clone().or(listed.map(|(_, addr)| addr.clone()));
        ensure!(
            advertise.is_some()
                || (!self.initial_cluster.is_empty() && self.join.is_empty())
                || !bound.ip().is_unspecified(),
            "other members could not reach {bound}: give --advertise-peer-addr"
        );
        Ok(Config {
            region: self.region.clone().unwrap_or_default(),
            initial_cluster: self.initial_cluster.clone(),
            join: self.join.iter().map(|address| address.trim().to_owned()).collect(),
            learner: self.learner,
            port,
            keys: self.security.keys()?,
            quota_bytes: self.storage.quota_bytes,
            memory_bytes: self.storage.memory_bytes,
            checkpoint_bytes: self.storage.checkpoint_bytes,
            ..Config::new(&self.name, &self.data_dir, advertise.unwrap_or(bound.to_string()))
        })
    }

    pub(super) fn catalog(&self) -> chancery_catalog::Settings {
        chancery_catalog::Settings {
            history_limit: self.storage.history_limit,
            retire_after: self.retire_after,
        }
    }

    pub(super) fn write_limits(&self) -> api::Limits {
        api::Limits {
            writes: self.admission.max_writes as usize,
            endpoint_writes: self.admission.max_endpoint_writes as usize,
            ..api::Limits::within(self.storage.memory_bytes)
        }
    }

    pub(super) fn balance(&self) -> BalanceOptions {
        BalanceOptions {
            region: self.region.clone().unwrap_or_default(),
            joins: !self.join.is_empty(),
            percent: self.admission.rebalance_percent.into(),
        }
    }

    pub(super) fn xds(&self) -> chancery_xds::Options {
        let admission = &self.admission;
        chancery_xds::Options {
            threads: admission.xds_threads.into(),
            retire_after: self.retire_after,
            push_interval: admission.push_interval,
            push_max_delay: admission.push_max_delay,
            push_concurrency: admission.push_concurrency as usize,
            max_streams: admission.max_streams as usize,
            stream_rate: admission.stream_rate,
            stream_max_wait: admission.stream_max_wait,
        }
    }
}
