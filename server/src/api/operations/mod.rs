//! Work for which a handler needs more than one call to the catalog, the fleet or the store.

pub mod cluster_health;
pub mod delivery;
pub mod membership;
pub mod rejections;
pub mod verdict;
