//! The xDS port: discovery streams straight on `h2`, and everything else through an axum router.
//!
//! tonic would copy each response once for each stream and give each stream a task. Here one task serves a whole
//! connection, and hands `h2` the very buffer that every other stream sends.

mod connection;
mod discovery;
mod framing;
mod identify;
mod keepalive;
mod lifetime;
mod lrs;
mod maintenance;
mod scheduler;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use chancery_net::{Http, Identity, Port};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::lrs::SERVICE as LOAD_SERVICE;
use self::workers::Workers;
use crate::gate::{Barrier, Gate};
use crate::hub::{Hub, Line};
use crate::services;
pub use crate::wire::methods::service_names;

/// Sent by a proxy that prefers the replicas of a region, with that region's name.
pub const HOME_HEADER: &str = "chancery-home-region";
const MAX_HOME_BYTES: usize = 253;
/// How long dismissed connections get to close by themselves.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

struct Server {
    hub: Arc<Hub>,
    gate: Gate,
    port: Port,
    router: axum::Router,
    http1: Http,
}

struct Client {
    address: SocketAddr,
    line: Arc<Line>,
    /// There whenever the port has TLS.
    identity: Option<Arc<Identity>>,
}

/// Starts the server's threads. The result accepts connections until `shutdown`, and ends once the proxies have been
/// sent elsewhere.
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
        shutdown.run_until_cancelled(accept(listener, &server, &workers, &connections)).await;
        hub.stopping.cancel();
        maintenance::dismiss_all(&hub).await;
        connections.close();
        let _ = tokio::time::timeout(CLOSE_GRACE, connections.wait()).await;
    })
}

async fn accept(
    listener: TcpListener,
    server: &Arc<Server>,
    workers: &Workers,
    connections: &TaskTracker,
) {
    for number in 0.. {
        let (socket, address) = server.port.next(&listener).await;
        if let Ok(socket) = socket.into_std() {
            connections
                .spawn_on(connection::serve(server.clone(), socket, address), workers.nth(number));
        }
    }
}
