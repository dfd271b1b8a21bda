//! The API's own metrics.

use chancery_catalog::freeze::Freeze;
use chancery_store::Store;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, PullingGauge, Registry,
};

use crate::metrics::register;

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
    pub fn register(registry: &Registry, store: &Store) -> Metrics {
        let views = store.watch();
        let read = Box::new(move || f64::from(Freeze::of(&views.borrow()).is_some()));
        let help = "1 while configuration is frozen";
        register(registry, PullingGauge::new("chancery_frozen", help, read));
        let help = "Time to answer an admin request";
        let duration = HistogramOpts::new("chancery_http_request_duration_seconds", help);
        let duration =
            HistogramVec::new(duration.buckets(BUCKETS.into()), &["method", "route", "status"]);
        let queued = IntGauge::new("chancery_writes_queued", "Writes admitted and not yet done");
        let shed = Opts::new("chancery_writes_shed_total", "Writes refused with 429");
        Metrics {
            duration: register(registry, duration),
            queued: register(registry, queued),
            shed: register(registry, IntCounterVec::new(shed, &["class"])),
        }
    }
}
