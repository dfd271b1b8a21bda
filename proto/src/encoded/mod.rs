//! Reads and edits resources that are already encoded, so that serving them needs no schema.

mod assembler;
mod fields;
mod hosts;
mod locality;
mod notes;
pub(crate) mod region;
mod served;
mod splice;

pub use assembler::{Assembler, LAST_RESORT_PRIORITY, frame_of};
pub use hosts::{Host, hosts};
pub use locality::{LOCALITY_SETTING, Locality, LocalityRule, Preference, pattern_covers};
pub use notes::{MANUAL_ORIGIN, ORIGIN_NOTE, without_notes};
pub(crate) use region::{NAMESPACE, REGION_SETTING};
pub use region::{prefers_own_region, regions, with_region_first};
pub use served::{MAX_PRIORITY, as_served, for_grpc, has_expiry};
pub use splice::{Splice, spliced};
