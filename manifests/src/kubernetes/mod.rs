//! The objects that Kubernetes clusters bring: how one is read, which cluster's copy is in effect, and the status that
//! goes back.

mod brought;
mod copies;
mod outline;
mod report;

pub use self::brought::{Brought, identify};
pub use self::copies::{in_effect, is_alike, is_same, is_shared};
pub use self::outline::Outline;
pub use self::report::{Objection, Reporter, has_status};
pub use crate::objects::provenance::{
    CLUSTER as CLUSTER_ANNOTATION, TARGET_PORTS as TARGET_PORTS_ANNOTATION,
};
