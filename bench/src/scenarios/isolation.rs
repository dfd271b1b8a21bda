//! Whether one kind of load delays another.

use anyhow::Result;

use crate::load::{FleetConfig, Mode};
use crate::mesh::Kind;
use crate::options::Options;
use crate::report::{KIB_PER_MIB, ScenarioReport};
use crate::servers::{Server, term};
use crate::trial::Trial;

pub async fn lanes(
    options: &Options,
    mode: Mode,
    report: ScenarioReport,
) -> Result<ScenarioReport> {
    const ROUTE_RATE: u32 = 50;
    let (server, length) = ([Server::chancery(&options.chancery()?).await?], options.run_length());
    let first_term = term(&server).await?;
    let trial = Trial::start(&server, FleetConfig::new(mode, options.proxies())).await?;
    let alone = trial.churn(0, length).await?;
    trial.server.process.settle().await?;
    let beside = trial.churn(ROUTE_RATE, length).await?;
    let elections = term(&server).await? - first_term;

    let routes = beside.delays.of(Kind::Routes);
    let route_writes = routes.count() as f64 / options.proxies() as f64;
    let route_rate = route_writes / beside.writing.max(length.churn).as_secs_f64();
    let ratio = beside.endpoint_p99_ms() / alone.endpoint_p99_ms();
    Ok(report
        .figure("proxies", options.proxies())
        .figure("endpoint_p99_ms_alone", alone.endpoint_p99_ms())
        .figure("endpoint_p99_ms_beside_routes", beside.endpoint_p99_ms())
        .figure("ratio", ratio)
        .figure("route_writes_that_reached_every_proxy", route_writes)
        .figure("route_writes_a_second", route_rate)
        .figure("route_p50_ms", routes.millis(0.5))
        .figure("route_p99_ms", routes.millis(0.99))
        .figure("elections", elections)
        .target("endpoint p99 within 2x", ratio <= 2.0)
        .target("route writes kept 90% of their rate", route_rate >= 0.9 * f64::from(ROUTE_RATE))
        .target("no election", elections == 0.0))
}

pub async fn stalled(
    options: &Options,
    mode: Mode,
    report: ScenarioReport,
) -> Result<ScenarioReport> {
    let count = options.scaled(100);
    let without = churn_beside_stalled(options, mode, 0).await?;
    let with = churn_beside_stalled(options, mode, count).await?;
    let kib_each = (with.growth_kib - without.growth_kib) / count as f64;
    let ratio = with.p99_ms / without.p99_ms;
    Ok(report
        .figure("proxies", options.proxies())
        .figure("stalled_proxies", count)
        .figure("rss_growth_mib_without", without.growth_kib / KIB_PER_MIB)
        .figure("rss_growth_mib_with", with.growth_kib / KIB_PER_MIB)
        .figure("kib_a_stalled_proxy", kib_each)
        .figure("endpoint_p99_ms_without", without.p99_ms)
        .figure("endpoint_p99_ms_with", with.p99_ms)
        .figure("ratio", ratio)
        .target("under 512 KiB a stalled proxy", kib_each < 512.0)
        .target("the others' p99 within 1.5x", ratio <= 1.5))
}

struct Outcome {
    growth_kib: f64,
    p99_ms: f64,
}

/// The route writes are there to make a backlog large: queueing all of a full run's churn takes 2 MiB a proxy.
async fn churn_beside_stalled(options: &Options, mode: Mode, count: usize) -> Result<Outcome> {
    const ROUTE_RATE: u32 = 10;
    let server = [Server::chancery(&options.chancery()?).await?];
    let trial = Trial::start(&server, FleetConfig::new(mode, options.proxies())).await?;
    // With a large window, the kernel's socket buffers would take the backlog and RSS would not show it.
    let config = FleetConfig { name: "stalled", window: 64 << 10, ..FleetConfig::new(mode, count) };
    let mut stalled = Trial::connect(&server, config).await?;
    stalled.fleet.stall();
    let before = trial.server.process.rss_kib()?;
    let p99_ms = trial.churn(ROUTE_RATE, options.run_length()).await?.endpoint_p99_ms();
    Ok(Outcome { growth_kib: trial.server.process.rss_kib()? - before, p99_ms })
}
