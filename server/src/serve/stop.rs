//! The signals that stop a replica.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub struct Stop {
    terminate: Signal,
    interrupt: Signal,
    orphaned: CancellationToken,
}

impl Stop {
    pub fn listen(exit_with_stdin: bool) -> Result<Stop> {
        let orphaned = CancellationToken::new();
        if exit_with_stdin {
            let orphaned = orphaned.clone();
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                orphaned.cancel();
            });
        }
        // Log rotation and closed terminals send it. Certificates are reloaded without being asked.
        let mut hangups = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                tracing::info!("SIGHUP has no effect");
            }
        });
        let (terminate, interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Stop { terminate, interrupt, orphaned })
    }

    pub async fn signalled(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    pub async fn requested(&mut self) {
        self.orphaned.clone().run_until_cancelled(self.signalled()).await;
    }
}
