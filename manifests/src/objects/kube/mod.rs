//! Kubernetes' own kinds.

mod endpoints;
mod keys;
mod labelled;
mod service;
mod slice;

pub use self::endpoints::Endpoints;
pub use self::keys::{ConfigMap, Secret};
pub use self::labelled::{Namespace, Pod};
pub use self::service::{Service, ServicePort, TargetPort};
pub use self::slice::EndpointSlice;
