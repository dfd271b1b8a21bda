//! Write admission: bounds the writes that a replica holds, and the bytes of their bodies.
//!
//! A write is admitted before its body is read, and refused before anything is applied. Bytes count as they arrive.
//! Endpoint writes may use headroom beyond the bounds, so a flood of configuration cannot keep a dead host in service.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_LENGTH;
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};

use super::Services;
use super::observe::Metrics;
use super::problem::Failure;
use crate::catalog::manifests::SMALL_BODY_BYTES;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Writes that may be in flight or queued at once.
    pub writes: usize,
    /// Further writes that only endpoint writes may be.
    pub endpoint_writes: usize,
    /// Bytes of bodies that admitted writes may hold together.
    pub bytes: usize,
    /// Further bytes that only endpoint writes may hold.
    pub endpoint_bytes: usize,
    /// The largest body.
    pub body_bytes: usize,
    /// How long a body may take to arrive.
    pub body_timeout: Duration,
    /// How long a body may pause.
    pub stall_timeout: Duration,
    /// A body up to this size is never refused for the bytes that others hold.
    pub small_bytes: usize,
    /// Bytes of large replies that clients have yet to take.
    pub reply_bytes: usize,
}

impl Limits {
    /// For a replica with so much memory.
    pub fn within(memory_bytes: u64) -> Limits {
        let (memory, body_bytes) = (memory_bytes as usize, chancery_proto::MAX_INPUT_BYTES);
        Limits {
            writes: 256,
            endpoint_writes: 2048,
            bytes: body_bytes.max(memory / 16),
            endpoint_bytes: memory / 64,
            body_bytes,
            body_timeout: Duration::from_secs(120),
            stall_timeout: Duration::from_secs(10),
            small_bytes: 16 << 10,
            reply_bytes: memory / 16,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Limits::within(chancery_store::Config::DEFAULT_MEMORY_BYTES)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Configuration,
    Endpoints,
}

#[derive(Clone, Copy, Default)]
struct Load {
    writes: usize,
    bytes: usize,
}

pub struct Gate {
    limits: Limits,
    /// By [`Class`].
    held: Mutex<[Load; 2]>,
    queued: IntGauge,
    shed: [IntCounter; 2],
}

impl Gate {
    pub fn new(limits: Limits, metrics: &Metrics) -> Arc<Gate> {
        let shed =
            ["configuration", "endpoints"].map(|class| metrics.shed.with_label_values(&[class]));
        Arc::new(Gate { limits, held: Mutex::default(), queued: metrics.queued.clone(), shed })
    }

    fn take(&self, class: Class, more: Load) -> Result<(), Failure> {
        let Limits { writes, endpoint_writes, bytes, endpoint_bytes, .. } = self.limits;
        let mut held = self.held.lock();
        let mut after = *held;
        after[class as usize].writes += more.writes;
        after[class as usize].bytes += more.bytes;
        // Endpoint writes fill their headroom first, so that steady churn takes no room from configuration.
        let [configuration, endpoints] = after;
        let full =
            if configuration.writes + endpoints.writes.saturating_sub(endpoint_writes) > writes {
                "writes"
            } else if configuration.bytes + endpoints.bytes.saturating_sub(endpoint_bytes) > bytes
                && more.bytes > 0
            {
                "bytes of request bodies"
            } else {
                *held = after;
                self.queued.add(more.writes as i64);
                return Ok(());
            };
        self.shed[class as usize].inc();
        Err(Failure::Overloaded(full))
    }
}

/// A write's share of the gate. Drop it as soon as the write is done, before any wait for delivery.
pub struct Slot {
    gate: Arc<Gate>,
    class: Class,
    bytes: usize,
}

impl Slot {
    /// Gives up any claim to the endpoints' headroom.
    pub fn into_configuration(self) -> Result<Slot, Failure> {
        let (gate, class, bytes) = (self.gate.clone(), Class::Configuration, self.bytes);
        if self.class == class {
            return Ok(self);
        }
        drop(self);
        gate.take(class, Load { writes: 1, bytes })?;
        Ok(Slot { gate, class, bytes })
    }

    /// For a body of which so much has arrived.
    fn hold(&mut self, arrived: usize) -> Result<(), Failure> {
        let bytes = arrived.saturating_sub(self.gate.limits.small_bytes);
        if bytes > self.bytes {
            self.gate.take(self.class, Load { writes: 0, bytes: bytes - self.bytes })?;
            self.bytes = bytes;
        }
        Ok(())
    }

    async fn read(&mut self, body: Body) -> Result<Bytes, Failure> {
        let Limits { body_bytes: limit, stall_timeout, .. } = self.gate.limits;
        let stalled = |_| Failure::BodyStalled(stall_timeout);
        let mut chunks = body.into_data_stream();
        let mut whole = Vec::new();
        while let Some(chunk) =
            tokio::time::timeout(stall_timeout, chunks.next()).await.map_err(stalled)?
        {
            let chunk =
                chunk.map_err(|error| Failure::bad("body", format!("was cut short: {error}")))?;
            if whole.len() + chunk.len() > limit {
                return Err(Failure::BodyTooLarge { limit });
            }
            self.hold(whole.len() + chunk.len())?;
            whole.extend_from_slice(&chunk);
        }
        whole.shrink_to_fit();
        Ok(whole.into())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let held = &mut self.gate.held.lock()[self.class as usize];
        held.writes -= 1;
        held.bytes -= self.bytes;
        self.gate.queued.dec();
    }
}

async fn admit(gate: &Arc<Gate>, class: Class, request: Request) -> Result<(Slot, Bytes), Failure> {
    let Limits { body_bytes: limit, body_timeout, .. } = gate.limits;
    let header =
        request.headers().get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let declared = header.unwrap_or_else(|| request.body().size_hint().lower());
    if declared > limit as u64 {
        return Err(Failure::BodyTooLarge { limit });
    }
    gate.take(class, Load { writes: 1, bytes: 0 })?;
    let mut slot = Slot { gate: gate.clone(), class, bytes: 0 };
    let body = tokio::time::timeout(body_timeout, slot.read(request.into_body())).await;
    Ok((slot, body.map_err(|_| Failure::BodyTooSlow(body_timeout))??))
}

/// An admitted write of a snapshot or a descriptor set, and its body.
pub struct ConfigurationWrite(pub Slot, pub Bytes);

/// An admitted write of live endpoints, and its body.
pub struct EndpointWrite(pub Slot, pub Bytes);

/// An admitted write of manifests. Until a small one is read it counts as one of endpoints, which it may be.
pub struct ManifestWrite(pub Slot, pub Bytes);

impl FromRequest<Arc<Services>> for ManifestWrite {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<Services>) -> Result<Self, Failure> {
        let size = request.body().size_hint().upper();
        let is_small = size.is_some_and(|bytes| bytes <= SMALL_BODY_BYTES as u64);
        let class = if is_small { Class::Endpoints } else { Class::Configuration };
        admit(&app.gate, class, request).await.map(|(slot, body)| ManifestWrite(slot, body))
    }
}

impl FromRequest<Arc<Services>> for ConfigurationWrite {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<Services>) -> Result<Self, Failure> {
        admit(&app.gate, Class::Configuration, request)
            .await
            .map(|(slot, body)| ConfigurationWrite(slot, body))
    }
}

impl FromRequest<Arc<Services>> for EndpointWrite {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<Services>) -> Result<Self, Failure> {
        admit(&app.gate, Class::Endpoints, request)
            .await
            .map(|(slot, body)| EndpointWrite(slot, body))
    }
}
