//! The xDS port. Discovery streams run directly on `h2`, and other requests go through an axum router.
//!
//! tonic would give each stream a task and a copy of each response. Here one task serves a whole connection, and all
//! streams pass the same buffer to `h2`.

mod axum_bridge;
mod coalesce;
mod connection;
mod context;
mod discovery;
mod framing;
mod grpc;
mod identify;
mod keepalive;
mod lifetime;
mod lrs;
mod maintenance;
mod scheduler;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use chancery_net::{Http, Port};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::context::Server;
pub use self::discovery::HOME_HEADER;
use self::workers::Workers;
use crate::gate::{Barrier, Gate};
use crate::hub::Hub;
use crate::services;

/// How long dismissed connections get to close by themselves.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// Starts the server's threads. The returned future accepts connections until `shutdown`, and ends once the proxies
/// have been sent elsewhere.
pub fn serve(
    hub: Arc<Hub>,
    listener: TcpListener,
    port: Port,
    barrier: Arc<dyn Barrier>,
    shutdown: CancellationToken,
) -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    let workers = Workers::start(hub.options.threads)?;
    let gate = Gate::new(hub.clone(), barrier.clone());
    let (health, router) = services::router(hub.clone(), gate.clone(), port.idle());
    workers.nth(0).spawn(scheduler::run(hub.clone()));
    workers.nth(0).spawn(maintenance::run(hub.clone(), barrier, health));
    let http1 = Http::new(port.clone(), router.clone());
    let server = Arc::new(Server { hub: hub.clone(), gate, port, router, http1 });

    Ok(async move {
        let connections = TaskTracker::new();
        let accept = async {
            // The listener moves in here, so that the port closes before the proxies are sent away.
            let listener = listener;
            for number in 0.. {
                let (socket, address) = server.port.next(&listener).await;
                let Ok(socket) = socket.into_std() else { continue };
                let connection = connection::serve(server.clone(), socket, address);
                connections.spawn_on(connection, workers.nth(number));
            }
        };
        shutdown.run_until_cancelled(accept).await;
        hub.stopping.cancel();
        maintenance::dismiss_all(&hub).await;
        connections.close();
        let _ = tokio::time::timeout(CLOSE_GRACE, connections.wait()).await;
    })
}
