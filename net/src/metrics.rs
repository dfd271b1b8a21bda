//! The ports' metrics. Every label has a fixed set of values.

use std::time::SystemTime;

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub timed_out: IntCounterVec,
    pub refused: IntCounterVec,
    // Vectors without labels, so that they are absent until set: a replica without TLS must raise no certificate alert.
    expiry: IntGaugeVec,
    files_usable: IntGaugeVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Metrics> {
        let counter = |name, help, labels| {
            let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let gauge = |name, help| {
            let gauge = IntGaugeVec::new(Opts::new(name, help), &[])?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        Ok(Metrics {
            timed_out: counter(
                "chancery_connections_timed_out_total",
                "Connections and streams ended for being slow or idle.",
                &["port", "stage"],
            )?,
            refused: counter(
                "chancery_tls_handshakes_failed_total",
                "Connections that failed TLS.",
                &["port"],
            )?,
            expiry: gauge(
                "chancery_tls_certificate_expiry_seconds",
                "When this replica's certificate or its CA expires, in Unix time.",
            )?,
            files_usable: gauge(
                "chancery_tls_files_usable",
                "0 while the certificate files cannot be loaded.",
            )?,
        })
    }

    pub fn certificate(&self, expires: SystemTime, files_usable: bool) {
        let seconds = expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        self.expiry.with_label_values(&[""; 0]).set(seconds as i64);
        self.files_usable.with_label_values(&[""; 0]).set(files_usable.into());
    }
}
