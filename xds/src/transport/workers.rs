//! The threads that serve connections.
//!
//! Each runs a single-threaded runtime, whose queue is strictly first in, first out. A work-stealing runtime favours
//! the tasks woken last when thousands are ready, which makes the slowest proxies wait several times longer.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// The threads end when this is dropped.
pub struct Workers {
    handles: Vec<Handle>,
    _alive: Vec<oneshot::Sender<()>>,
}

impl Workers {
    pub fn start(count: usize) -> io::Result<Workers> {
        let start_one = |_| {
            // Tasks that another thread wakes wait in a queue of their own, which gets every second turn.
            let runtime =
                Builder::new_current_thread().enable_all().global_queue_interval(2).build()?;
            let (handle, (alive, dropped)) = (runtime.handle().clone(), oneshot::channel());
            std::thread::Builder::new().name("xds".into()).spawn(move || {
                let _ = runtime.block_on(dropped);
                runtime.shutdown_background();
            })?;
            Ok((handle, alive))
        };
        let (handles, _alive) = (0..count.max(1)).map(start_one).collect::<io::Result<_>>()?;
        Ok(Workers { handles, _alive })
    }

    /// Picks a thread round-robin.
    pub fn nth(&self, number: usize) -> &Handle {
        &self.handles[number % self.handles.len()]
    }
}
