//! What the handler of a request can reach: the server, and the client that sent it.

use std::net::SocketAddr;
use std::sync::Arc;

use chancery_net::{Http, Identity, Port};

use crate::gate::Gate;
use crate::hub::{ConnectionState, Hub};

pub struct Server {
    pub hub: Arc<Hub>,
    pub gate: Gate,
    pub port: Port,
    pub router: axum::Router,
    pub http1: Http,
}

pub struct Client {
    pub address: SocketAddr,
    pub connection: Arc<ConnectionState>,
    /// Set whenever the port has TLS.
    pub identity: Option<Arc<Identity>>,
}
