//! CPU-heavy work, kept off the async threads so that a huge file delays neither Raft nor proxies.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::reservation::Reservation;
use crate::model::Error;

/// Each lane has its own threads, so that a host change or a read never waits for a snapshot to be parsed.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    Configuration,
    Endpoints,
    Reads,
    /// Where reads go that have reserved much memory.
    LargeReads,
}

pub struct Workers {
    lanes: [Arc<Semaphore>; 4],
}

impl Default for Workers {
    fn default() -> Self {
        // Parsing takes many times a body's size in memory, which is the reason for the upper bound.
        let width =
            std::thread::available_parallelism().map_or(2, |cores| (cores.get() / 2).clamp(2, 4));
        Workers { lanes: std::array::from_fn(|_| Arc::new(Semaphore::new(width))) }
    }
}

impl Workers {
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let memory = Reservation::current();
        let lane = match lane {
            Lane::Reads if memory.as_ref().is_some_and(|held| held.is_large()) => Lane::LargeReads,
            lane => lane,
        };
        let permit = self.lanes[lane as usize].clone().acquire_owned().await;
        // The permit and the reservation go with the work, which runs to its end even if the caller gives up.
        let task = tokio::task::spawn_blocking(move || {
            let _held = (permit, memory);
            work()
        });
        task.await.map_err(|error| Error::Internal(format!("a worker failed: {error}")))
    }
}
