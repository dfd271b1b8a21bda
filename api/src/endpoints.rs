//! Live endpoints. An assignment itself is Envoy's `ClusterLoadAssignment`.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::delivery::{Delivery, Wait};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EndpointsWriteParams {
    /// Allow hiding shared hosts from a snapshot, or leaving a service that is in use without hosts.
    pub force: bool,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject the change.
    #[param(value_type = Option<String>)]
    pub wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    pub min_proxies: Option<usize>,
}

/// The body of a `PATCH`, for clients. The server reads it against Envoy's schema, to give line numbers in errors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EndpointsPatch {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<Host>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<SocketAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub address: IpAddr,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// 0 is the highest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u32>,
    /// One of Envoy's `HealthStatus` names, such as `DRAINING`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_status: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndpointsWritten {
    pub service: String,
    /// The revision of the change; if nothing changed, that of the current assignment.
    pub revision: u64,
    pub changed: bool,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted: Option<bool>,
    /// Present with `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndpointsSummary {
    pub service: String,
    pub revision: u64,
    pub hosts: usize,
    /// The hosts that are not marked as unhealthy, draining or timed out.
    #[serde(default)]
    #[schema(required)]
    pub healthy: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndpointsList {
    pub endpoints: Vec<EndpointsSummary>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}
