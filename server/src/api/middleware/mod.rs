//! What every request passes, from the outside in: `telemetry`, `drain_body`, and `auth` with `origin` and `redact`.

pub mod auth;
pub mod drain_body;
mod origin;
mod redact;
pub mod telemetry;
