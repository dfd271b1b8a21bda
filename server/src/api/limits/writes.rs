//! Write admission: bounds the writes that a replica holds, and the bytes of their bodies.
//!
//! A write is admitted before its body is read, and refused before anything is applied. Bytes count as they arrive.
//! Endpoint writes may use headroom beyond the bounds, so a flood of configuration cannot keep a dead host in service.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::CONTENT_LENGTH;
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

use super::Limits;
use crate::api::error::ApiError;
use crate::metrics::register;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteClass {
    Configuration,
    Endpoints,
}

#[derive(Clone, Copy, Default)]
struct Load {
    writes: usize,
    bytes: usize,
}

pub struct WriteLimiter {
    limits: Limits,
    /// Indexed by [`WriteClass`].
    held: Mutex<[Load; 2]>,
    queued: IntGauge,
    shed: [IntCounter; 2],
}

impl WriteLimiter {
    pub fn new(limits: Limits, registry: &Registry) -> Arc<WriteLimiter> {
        let shed = Opts::new("chancery_writes_shed_total", "Writes refused with 429");
        let shed = register(registry, IntCounterVec::new(shed, &["class"]));
        let shed = ["configuration", "endpoints"].map(|class| shed.with_label_values(&[class]));
        let queued = IntGauge::new("chancery_writes_queued", "Writes admitted and not yet done");
        let queued = register(registry, queued);
        Arc::new(WriteLimiter { limits, held: Mutex::default(), queued, shed })
    }

    /// Takes a permit for the request, and reads its body.
    pub async fn admit(
        self: &Arc<Self>,
        class: WriteClass,
        request: Request,
    ) -> Result<(WritePermit, Bytes), ApiError> {
        let Limits { body_bytes: limit, body_timeout, .. } = self.limits;
        let header = request.headers().get(CONTENT_LENGTH);
        let header = header.and_then(|value| value.to_str().ok()?.parse().ok());
        let declared = header.unwrap_or_else(|| request.body().size_hint().lower());
        if declared > limit as u64 {
            return Err(ApiError::BodyTooLarge { limit });
        }
        self.reserve(class, Load { writes: 1, bytes: 0 })?;
        let mut permit = WritePermit { limiter: self.clone(), class, bytes: 0 };
        let body = tokio::time::timeout(body_timeout, permit.read(request.into_body())).await;
        Ok((permit, body.map_err(|_| ApiError::BodyTooSlow(body_timeout))??))
    }

    fn reserve(&self, class: WriteClass, more: Load) -> Result<(), ApiError> {
        let Limits { writes, endpoint_writes, bytes, endpoint_bytes, .. } = self.limits;
        let mut held = self.held.lock();
        let mut after = *held;
        after[class as usize].writes += more.writes;
        after[class as usize].bytes += more.bytes;
        // Endpoint writes fill their headroom first, so that steady churn takes no room from configuration.
        let [configuration, endpoints] = after;
        let exhausted =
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
        Err(ApiError::Overloaded(exhausted))
    }
}

/// A write's share of the limits. Drop it as soon as the write is done, before any wait for delivery.
pub struct WritePermit {
    limiter: Arc<WriteLimiter>,
    class: WriteClass,
    bytes: usize,
}

impl WritePermit {
    /// Gives up any claim to the endpoints' headroom.
    pub fn into_configuration(self) -> Result<WritePermit, ApiError> {
        let (limiter, class, bytes) = (self.limiter.clone(), WriteClass::Configuration, self.bytes);
        if self.class == class {
            return Ok(self);
        }
        drop(self);
        limiter.reserve(class, Load { writes: 1, bytes })?;
        Ok(WritePermit { limiter, class, bytes })
    }

    /// `arrived` is the size of the body so far.
    fn reserve_bytes(&mut self, arrived: usize) -> Result<(), ApiError> {
        let bytes = arrived.saturating_sub(self.limiter.limits.small_bytes);
        if bytes > self.bytes {
            self.limiter.reserve(self.class, Load { writes: 0, bytes: bytes - self.bytes })?;
            self.bytes = bytes;
        }
        Ok(())
    }

    async fn read(&mut self, body: Body) -> Result<Bytes, ApiError> {
        let Limits { body_bytes: limit, stall_timeout, .. } = self.limiter.limits;
        let stalled = |_| ApiError::BodyStalled(stall_timeout);
        let mut chunks = body.into_data_stream();
        let mut whole = Vec::new();
        while let Some(chunk) =
            tokio::time::timeout(stall_timeout, chunks.next()).await.map_err(stalled)?
        {
            let cut_short =
                |error| ApiError::bad_request("body", format!("was cut short: {error}"));
            let chunk = chunk.map_err(cut_short)?;
            if whole.len() + chunk.len() > limit {
                return Err(ApiError::BodyTooLarge { limit });
            }
            self.reserve_bytes(whole.len() + chunk.len())?;
            whole.extend_from_slice(&chunk);
        }
        whole.shrink_to_fit();
        Ok(whole.into())
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        let held = &mut self.limiter.held.lock()[self.class as usize];
        held.writes -= 1;
        held.bytes -= self.bytes;
        self.limiter.queued.dec();
    }
}
