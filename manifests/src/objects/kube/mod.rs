//! Kubernetes' own kinds.

mod keys;
mod service;
mod slice;

pub use self::keys::{AUTHORITIES, CHAIN, ConfigMap, KEY, REVOKED, Secret, revocation_fault};
pub use self::service::{NAMESPACE_LABEL, Namespace, Pod, Service, ServicePort, TargetPort};
pub use self::slice::{EndpointSlice, Endpoints};
