//! What the handler of a request can reach.

use std::sync::Arc;

use chancery_net::{Http, Port};

use crate::gate::Gate;
use crate::hub::Hub;

pub struct Server {
    pub hub: Arc<Hub>,
    pub gate: Gate,
    pub port: Port,
    pub router: axum::Router,
    pub http1: Http,
}
