//! Istio's kinds, typed, with the rules that its admission webhook has.

mod destination_rule;
mod gateway;
mod service_entry;
mod values;
mod virtual_service;

pub use self::destination_rule::*;
pub use self::gateway::*;
pub use self::service_entry::*;
pub use self::values::*;
pub use self::virtual_service::*;
