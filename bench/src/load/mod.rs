//! The load generator. It does not know which server it talks to.

mod checker;
mod config;
mod connection;
mod fleet;
mod proxy;
#[cfg(test)]
mod tests;
pub mod wire;

pub use self::checker::Delays;
pub use self::config::{FleetConfig, Mode, proxy_id};
pub use self::connection::grpc_call;
pub use self::fleet::Fleet;
