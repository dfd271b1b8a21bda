//! Admits new streams: limits their rate and number, and then waits until the replica is current.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use crate::admission::Refusal;
use crate::hub::Hub;
use crate::model::Position;
use crate::stream::Freshness;

/// How long to wait for the world of a revision that the leader has confirmed.
const PUBLISH_WAIT: Duration = Duration::from_secs(5);

/// A read barrier. It is all that this crate knows of replication.
pub trait Barrier: Send + Sync + 'static {
    /// Returns an epoch and revision that include everything committed before the call, or `None` if no leader answers
    /// in time.
    fn confirm(&self) -> BoxFuture<'static, Option<(u64, u64)>>;

    /// Whether the replica has heard from a leader lately.
    fn in_touch(&self) -> bool;
}

/// Counts one stream against `max_streams` until it is dropped.
pub struct StreamPermit(Arc<Hub>);

impl StreamPermit {
    pub fn hub(&self) -> &Arc<Hub> {
        &self.0
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.0.permits.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone)]
pub struct Gate {
    pub hub: Arc<Hub>,
    pub barrier: Arc<dyn Barrier>,
}

impl Gate {
    /// Call it before anything is sent on the stream, because any message would reset Envoy's backoff.
    pub async fn admit(&self) -> Result<(StreamPermit, Freshness), Refusal> {
        let hub = &self.hub;
        let (permit, start) = self.reserve().inspect_err(|refusal| hub.note_shed(*refusal))?;
        if start > Instant::now() {
            tokio::time::sleep_until(start).await;
        }
        let mut confirmed = false;
        if let Some((epoch, revision)) = self.barrier.confirm().await {
            let mut worlds = hub.worlds();
            let published =
                worlds.wait_for(|world| world.position() >= Position { epoch, revision });
            confirmed = tokio::time::timeout(PUBLISH_WAIT, published).await.is_ok();
        }
        Ok((permit, Freshness { position: hub.world().position(), confirmed }))
    }

    fn reserve(&self) -> Result<(StreamPermit, Instant), Refusal> {
        let hub = &self.hub;
        if hub.stopping.is_cancelled() {
            return Err(Refusal::Stopping);
        }
        let one_more = |count| (count < hub.options.max_streams).then_some(count + 1);
        hub.permits.fetch_update(Relaxed, Relaxed, one_more).map_err(|_| Refusal::Full)?;
        let permit = StreamPermit(hub.clone());
        let overloaded = hub.overloaded.load(Relaxed);
        let start = hub.limiter.lock().reserve(hub.clock.now(), overloaded);
        let start = start.ok_or(if overloaded { Refusal::Overloaded } else { Refusal::Queue })?;
        Ok((permit, hub.clock.instant(start)))
    }
}
