//! Endpoints: the older list of a Service's hosts. It has its Service's name.

use serde::Deserialize;

use super::slice::{Endpoint, EndpointSlice, Port, TargetRef};
use crate::objects::kind::Kind;
use crate::objects::names::Labels;
use crate::objects::spec::Spec;

const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const CONTROLLERS: [&str; 2] =
    ["endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"];

#[derive(Deserialize)]
pub struct Endpoints {
    #[serde(default)]
    pub subsets: Vec<Subset>,
}

/// A subset's ready addresses, as the EndpointSlice that Kubernetes would make of them.
#[derive(Deserialize)]
#[serde(from = "WrittenSubset")]
pub struct Subset(pub EndpointSlice);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WrittenSubset {
    pub addresses: Vec<Address>,
    pub ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Address {
    pub ip: String,
    pub target_ref: TargetRef,
}

impl From<WrittenSubset> for Subset {
    fn from(WrittenSubset { addresses, ports }: WrittenSubset) -> Subset {
        let endpoint = |Address { ip, target_ref }| Endpoint {
            addresses: vec![ip],
            target_ref,
            ..Endpoint::default()
        };
        let endpoints = addresses.into_iter().map(endpoint).collect();
        Subset(EndpointSlice { endpoints, ports, ..EndpointSlice::default() })
    }
}

impl Endpoints {
    /// Whether an EndpointSlice of the same Service replaces this Endpoints object. Only the slice then counts, so that
    /// a stale copy brings no removed host back.
    pub fn is_superseded(labels: &Labels, slice_labels: &Labels) -> bool {
        labels.get(SKIP_MIRROR).is_some_and(|value| value == "true")
            || slice_labels
                .get(MANAGED_BY)
                .is_some_and(|value| CONTROLLERS.contains(&value.as_str()))
    }
}

impl Spec for Endpoints {
    const KIND: Kind = Kind::Endpoints;
}
