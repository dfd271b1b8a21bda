//! The xDS port: discovery streams straight on `h2`, and everything else through an axum router.
//!
//! tonic would copy each response once for each stream and give each stream a task. Here one task serves a whole
//! connection, and hands `h2` the very buffer that every other stream sends.

mod call;
mod connection;
mod framing;
mod methods;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub use self::methods::service_names;
use crate::admission::{self, Barrier, Gate};
use crate::hub::Hub;
use crate::services;

/// How long dismissed connections get to close by themselves.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

struct Server {
    gate: Gate,
    router: axum::Router,
}

/// Serves until `shutdown`, and then until the proxies have been sent elsewhere.
pub async fn serve(
    hub: Arc<Hub>,
    listener: TcpListener,
    barrier: Arc<dyn Barrier>,
    shutdown: CancellationToken,
) {
    let gate = Gate::new(hub.clone(), barrier.clone());
    let (health, router) = services::router(hub.clone(), gate.clone());
    let _pump = AbortOnDropHandle::new(tokio::spawn(admission::pump(hub.clone())));
    let _upkeep = AbortOnDropHandle::new(tokio::spawn(upkeep::run(hub.clone(), barrier, health)));
    let server = Arc::new(Server { gate, router });
    let connections = TaskTracker::new();

    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, address)) => {
                drop(connections.spawn(connection::serve(server.clone(), socket, address)))
            }
            Err(error) => {
                // Usually no file descriptors are left. Open streams carry on, and retrying at once would spin.
                tracing::warn!(%error, "cannot accept an xDS connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }

    drop(listener);
    hub.stopping.cancel();
    upkeep::dismiss_all(&hub).await;
    connections.close();
    let _ = tokio::time::timeout(CLOSE_GRACE, connections.wait()).await;
}
