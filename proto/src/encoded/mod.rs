//! Reads and edits resources that are already encoded, so that serving them needs no schema.

mod fields;
mod hosts;
pub(crate) mod region;
mod served;

pub use hosts::{Host, hosts};
pub(crate) use region::{NAMESPACE, REGION_SETTING};
pub use region::{prefers_own_region, regions, with_region_first};
pub use served::{as_served, for_grpc, has_expiry};
