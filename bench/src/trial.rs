//! A fleet on a server, and the measurements that can be taken of the two.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::stream::{FuturesUnordered, TryStreamExt};

use crate::load::{Delays, Fleet, FleetConfig};
use crate::mesh::{Id, Kind};
use crate::servers::{CpuMeter, Server};
use crate::stats::Histogram;

/// How long a change may take to reach every proxy before the run fails.
pub const SYNC_LIMIT: Duration = Duration::from_secs(180);
const ENDPOINT_RATE: u32 = 200;

/// How long measurements go on.
#[derive(Clone, Copy)]
pub struct RunLength {
    /// Isolated changes are repeated up to this often, and no new one starts after `repeat_for`.
    pub repeats: usize,
    pub repeat_for: Duration,
    pub churn: Duration,
    /// How long a server has to catch up after churn.
    pub drain: Duration,
}

pub struct Trial<'a> {
    /// The server that takes the writes and is measured.
    pub server: &'a Server,
    pub fleet: Fleet,
    pub config: FleetConfig,
    pub sync: Cost,
    pub sync_seconds: f64,
    idle_kib: f64,
}

/// Microseconds of CPU time per proxy.
#[derive(Clone, Copy)]
pub struct Cost {
    pub server: f64,
    pub generator: f64,
}

pub struct Churn {
    pub delays: Delays,
    /// Whether every write reached every proxy. If not, the delays are lower bounds.
    pub drained: bool,
    /// From the first write being due to the last being answered.
    pub writing: Duration,
    /// From each write being due to its answer.
    pub answers: Histogram,
    pub responses: u64,
    /// In cores.
    pub server_load: f64,
    pub generator_load: f64,
}

impl Churn {
    pub fn endpoint_p99_ms(&self) -> f64 {
        self.delays.of(Kind::Endpoints).millis(0.99)
    }
}

impl<'a> Trial<'a> {
    /// Writes the shared snapshot, and syncs a fleet with it.
    pub async fn start(servers: &'a [Server], config: FleetConfig) -> Result<Trial<'a>> {
        servers[0].admin.put_mesh(config.mesh).await?;
        Trial::connect(servers, config).await
    }

    /// Syncs a fleet, spread over `servers`, with what has been written.
    pub async fn connect(servers: &'a [Server], config: FleetConfig) -> Result<Trial<'a>> {
        let server = &servers[0];
        server.process.settle().await?;
        let (idle_kib, meters) = (server.process.rss_kib()?, Meters::start(server)?);
        let tls = server.tls.as_ref().map(|(tls, _)| tls.clone());
        let fleet = Fleet::dial(config, servers.iter().map(|server| server.xds).collect(), tls)?;
        let sync_seconds = (fleet.synced(SYNC_LIMIT).await? - meters.started).as_secs_f64();
        server.process.settle().await?;
        let sync = meters.micros_per(config.proxies)?;
        Ok(Trial { server, fleet, config, sync, sync_seconds, idle_kib })
    }

    /// The server's RSS above its idle level, per proxy.
    pub fn kib_per_proxy(&self) -> Result<f64> {
        Ok((self.server.process.rss_kib()? - self.idle_kib) / self.config.proxies as f64)
    }

    /// The mean cost of one change while the server does nothing else.
    pub async fn change_cost(&self, kind: Kind, length: RunLength) -> Result<Cost> {
        let meters = Meters::start(self.server)?;
        let mut changes = 0;
        for id in self.config.mesh.ids_of(kind).collect::<Vec<_>>().into_iter().cycle() {
            let generation = self.fleet.record_write(id, Instant::now());
            self.server.admin.change(self.config.mesh, id, generation).await?;
            self.fleet.synced(SYNC_LIMIT).await?;
            self.server.process.settle().await?;
            changes += 1;
            if changes >= length.repeats || meters.started.elapsed() >= length.repeat_for {
                break;
            }
        }
        meters.micros_per(changes * self.config.proxies)
    }

    /// Changes the services' endpoints in turn, with `route_rate` route changes a second beside them. Unlike
    /// [`Trial::churn_bounded`], this fails if the server does not catch up.
    pub async fn churn(&self, route_rate: u32, length: RunLength) -> Result<Churn> {
        let churn =
            self.churn_bounded(route_rate, RunLength { drain: SYNC_LIMIT, ..length }).await?;
        self.fleet.synced(Duration::ZERO).await?;
        ensure!(churn.drained, "the server took more than {SYNC_LIMIT:?} to catch up");
        Ok(churn)
    }

    /// The loop is open: writes are due at fixed times, whatever became of earlier ones. Only writes of one
    /// resource wait for each other, since they could otherwise be applied out of order.
    pub async fn churn_bounded(&self, route_rate: u32, length: RunLength) -> Result<Churn> {
        let (mesh, responses) = (self.config.mesh, self.fleet.responses());
        self.fleet.take_delays();
        let meters = Meters::start(self.server)?;
        let times = |rate: u32| {
            let count = (length.churn.as_secs_f64() * f64::from(rate)) as u32;
            (0..count).map(move |nth| meters.started + Duration::from_secs(nth.into()) / rate)
        };
        let mut schedule = BTreeMap::from([(Id::ROUTES, times(route_rate).collect::<Vec<_>>())]);
        for (nth, due) in times(ENDPOINT_RATE).enumerate() {
            schedule.entry(Id::endpoints(nth % mesh.clusters)).or_default().push(due);
        }
        let writers = schedule.into_iter().map(|(id, times)| async move {
            let mut waits = Vec::new();
            for due in times {
                tokio::time::sleep_until(due.into()).await;
                self.server.admin.change(mesh, id, self.fleet.record_write(id, due)).await?;
                waits.push(due.elapsed());
            }
            anyhow::Ok(waits)
        });
        let waits = writers.collect::<FuturesUnordered<_>>().try_concat().await?;
        let writing = meters.started.elapsed();

        let drained = self.fleet.drain(length.drain).await?.is_some();
        let load = meters.micros_per(meters.started.elapsed().as_micros() as usize)?;
        Ok(Churn {
            delays: self.fleet.take_delays(),
            drained,
            writing,
            answers: waits.into_iter().collect(),
            responses: self.fleet.responses() - responses,
            server_load: load.server,
            generator_load: load.generator,
        })
    }
}

struct Meters {
    started: Instant,
    server: CpuMeter,
    generator: CpuMeter,
}

impl Meters {
    fn start(server: &Server) -> Result<Meters> {
        let (server, generator) = (server.process.cpu()?, CpuMeter::start(std::process::id())?);
        Ok(Meters { started: Instant::now(), server, generator })
    }

    fn micros_per(&self, count: usize) -> Result<Cost> {
        let each = |meter: &CpuMeter| anyhow::Ok(meter.used()?.as_secs_f64() * 1e6 / count as f64);
        Ok(Cost { server: each(&self.server)?, generator: each(&self.generator)? })
    }
}
