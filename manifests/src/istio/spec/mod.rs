//! Istio's kinds, typed, with the rules that its admission webhook has.

mod destination_rule;
mod service_entry;
mod values;

pub use self::destination_rule::*;
pub use self::service_entry::*;
pub use self::values::*;
