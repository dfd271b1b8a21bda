//! The API's own metrics.

use chancery_catalog::freeze::Freeze;
use chancery_store::Store;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, PullingGauge, Registry,
};

/// In seconds. The upper buckets are for requests that wait for delivery.
const BUCKETS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

#[derive(Clone)]
pub struct Metrics {
    pub duration: HistogramVec,
    pub queued: IntGauge,
    pub shed: IntCounterVec,
}

impl Metrics {
    pub fn register(registry: &Registry) -> Metrics {
        let duration = HistogramOpts::new(
            "chancery_http_request_duration_seconds",
            "Time to answer an admin request",
        );
        let shed = Opts::new("chancery_writes_shed_total", "Writes refused with 429");
        Metrics {
            duration: register(
                registry,
                HistogramVec::new(duration.buckets(BUCKETS.into()), &["method", "route", "status"]),
            ),
            queued: register(
                registry,
                IntGauge::new("chancery_writes_queued", "Writes admitted and not yet done"),
            ),
            shed: register(registry, IntCounterVec::new(shed, &["class"])),
        }
    }
}

pub fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> C {
    let metric = metric.expect("metric names and labels are constants");
    if let Err(error) = registry.register(Box::new(metric.clone())) {
        tracing::warn!(%error, "a metric of the admin API is not exported");
    }
    metric
}

pub fn register_frozen(registry: &Registry, store: &Store) {
    let views = store.watch();
    let read = move || f64::from(Freeze::of(&views.borrow()).is_some());
    let help = "1 while configuration is frozen";
    register(registry, PullingGauge::new("chancery_frozen", help, Box::new(read)));
}
