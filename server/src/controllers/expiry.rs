//! Reports when the first certificate that is served to proxies expires.

use std::time::Duration;

use prometheus::{IntGaugeVec, Opts, Registry};

use super::frame::{self, Context};
use crate::metrics::register;

const PERIOD: Duration = Duration::from_secs(1);

pub fn gauge(registry: &Registry) -> IntGaugeVec {
    let help = "When the first certificate in a live secret or in a version expires, in Unix time.";
    let options = Opts::new("chancery_served_certificate_expiry_seconds", help);
    register(registry, IntGaugeVec::new(options, &["source"]))
}

pub async fn run(Context { catalog, .. }: Context, gauge: IntGaugeVec) {
    frame::every(PERIOD, || async {
        let Ok(first) = catalog.secrets().first_expiry().await else { return };
        for (source, expires_ms) in [("live", first.live), ("version", first.in_versions)] {
            match expires_ms {
                Some(ms) => gauge.with_label_values(&[source]).set((ms / 1000) as i64),
                None => _ = gauge.remove_label_values(&[source]),
            }
        }
    })
    .await;
}
