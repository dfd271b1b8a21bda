//! The measurements beside the comparison. Sizes in comments are those of a full run.

mod cluster;
mod isolation;
mod routes;
mod scale;

use anyhow::{Result, bail};
use clap::ValueEnum;

use crate::load::Mode;
use crate::options::Options;
use crate::report::Finding;
use crate::servers::Server;

const KIB_A_MIB: f64 = 1024.0;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Chancery against go-control-plane
    Compare,
    /// Endpoint delay with and without 50 route writes a second
    Lanes,
    /// The cost of an endpoint change with 200 clusters and with 2,000
    Clusters,
    /// The cost of an endpoint change at a quarter, half and all of the proxies
    Linearity,
    /// Memory with a snapshot for each proxy
    Snapshots,
    /// Memory with 100,000 streams
    Streams,
    /// The leader of three replicas is killed under 15,000 proxies
    Failover,
    /// A route change goes to 15,000 proxies on three replicas in four waves
    Rollout,
    /// 100 proxies stop reading
    Stalled,
    /// Durable writes a second on three replicas, against etcd
    Writes,
    /// A 61 KB Node on every request, and mutual TLS
    Overheads,
    /// A 60 MiB write during churn on three replicas
    BigWrite,
    /// From changing one of 500 and of 5,000 HTTPRoutes to traffic, through a real Envoy
    Routes,
    /// Every one of these
    All,
}

impl Scenario {
    /// The forms of the protocol that it runs in. `None` for a scenario without proxies.
    pub fn modes(self, options: &Options) -> Vec<Option<Mode>> {
        match self {
            Scenario::Writes => vec![None],
            // A SotW ACK lists every name, so its cost has to grow with the clusters.
            Scenario::Clusters => vec![Some(Mode::Delta)],
            _ => options.modes().into_iter().map(Some).collect(),
        }
    }

    pub fn title(self, mode: Option<Mode>) -> String {
        let name = self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
        mode.map_or(name.clone(), |mode| format!("{name}, {}", mode.label()))
    }

    pub async fn run(self, options: &Options, mode: Option<Mode>) -> Result<Finding> {
        let finding = Finding::new(self.title(mode));
        match (self, mode) {
            (Scenario::Lanes, Some(mode)) => isolation::lanes(options, mode, finding).await,
            (Scenario::Stalled, Some(mode)) => isolation::stalled(options, mode, finding).await,
            (Scenario::Clusters, Some(mode)) => scale::clusters(options, mode, finding).await,
            (Scenario::Linearity, Some(mode)) => scale::linearity(options, mode, finding).await,
            (Scenario::Snapshots, Some(mode)) => scale::snapshots(options, mode, finding).await,
            (Scenario::Streams, Some(mode)) => scale::streams(options, mode, finding).await,
            (Scenario::Overheads, Some(mode)) => scale::overheads(options, mode, finding).await,
            (Scenario::Failover, Some(mode)) => cluster::failover(options, mode, finding).await,
            (Scenario::Rollout, Some(mode)) => cluster::rollout(options, mode, finding).await,
            (Scenario::BigWrite, Some(mode)) => cluster::big_write(options, mode, finding).await,
            (Scenario::Routes, Some(mode)) => routes::routes(options, mode, finding).await,
            (Scenario::Writes, None) => cluster::writes(options, finding).await,
            _ => bail!("not a scenario of its own"),
        }
    }
}

async fn one_replica(options: &Options) -> Result<[Server; 1]> {
    Ok([Server::chancery(&options.chancery()?).await?])
}
