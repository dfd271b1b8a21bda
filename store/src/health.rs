//! Whether the member runs, and why not.

use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Hand leadership over, and let the writes in flight finish.
    Clean,
    /// Stop at once, as a crash would.
    Abrupt,
}

#[derive(Default)]
pub struct Health {
    exit: OnceLock<Exit>,
    failure: OnceLock<String>,
    pub stopping: CancellationToken,
    /// All threads have ended and the data folder is unlocked.
    pub stopped: CancellationToken,
    failed: CancellationToken,
}

impl Health {
    /// The first request decides how the member stops.
    pub fn stop(&self, exit: Exit) {
        self.exit.get_or_init(|| exit);
        self.stopping.cancel();
    }

    /// Stops the member for good. The first reason is kept: later ones are its consequences.
    pub fn fail(&self, reason: impl ToString) {
        let reason = reason.to_string();
        if self.failure.set(reason.clone()).is_ok() {
            tracing::error!(%reason, "the store has stopped");
        }
        self.stop(Exit::Abrupt);
        self.failed.cancel();
    }

    pub fn is_clean(&self) -> bool {
        self.exit.get() == Some(&Exit::Clean) && self.failure.get().is_none()
    }

    pub async fn failure(&self) -> String {
        self.failed.cancelled().await;
        self.why_stopped()
    }

    pub fn why_stopped(&self) -> String {
        self.failure.get().cloned().unwrap_or_else(|| "this member is shutting down".into())
    }
}
