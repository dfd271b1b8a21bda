//! Kubernetes' own kinds.

mod endpoints;
mod keys;
mod labelled;
mod service;
mod slice;

pub use self::endpoints::{Endpoints, Subset};
pub use self::keys::{AUTHORITIES, CHAIN, ConfigMap, KEY, REVOKED, Secret, revocation_fault};
pub use self::labelled::{NAMESPACE_LABEL, Namespace, Pod};
pub use self::service::{Service, ServicePort, TargetPort};
pub use self::slice::EndpointSlice;
