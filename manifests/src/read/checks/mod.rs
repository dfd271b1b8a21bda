//! The rules that the schema cannot express, such as those that span fields. They apply to files and never to stored
//! objects, so a later release may make them stricter.
//!
//! They also refuse the unsupported fields without which traffic would go to the wrong place, or nowhere. If an earlier
//! release stored such a field, the translators deny the traffic that it covers.

mod destination_rule;
mod gateway;
mod istio_gateway;
mod kube;
mod lists;
mod route;
mod service_entry;
mod virtual_service;

use serde_json::Value;

use self::destination_rule::check_destination_rule;
use self::gateway::{check_gateway, check_tls_policy};
use self::istio_gateway::check_istio_gateway;
use self::kube::{check_endpoint_slice, check_endpoints, check_service};
use self::route::check_route;
use self::service_entry::{check_service_entry, check_workload_entry};
use self::virtual_service::check_virtual_service;
use crate::objects::{FieldErrors, Kind, parse, parse_kind};

/// `json` is a whole object that has passed its schema. The result is an error if it does not fit its kind's type.
pub fn check(kind: Kind, json: &Value, errors: &mut FieldErrors) -> serde_json::Result<()> {
    match kind {
        Kind::Gateway => check_gateway(&parse(json)?, errors),
        Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute | Kind::TcpRoute => {
            check_route(&parse(json)?, kind, errors)
        }
        Kind::BackendTlsPolicy => check_tls_policy(&parse(json)?, errors),
        Kind::IstioGateway => check_istio_gateway(&parse(json)?, errors),
        Kind::VirtualService => check_virtual_service(&parse(json)?, errors),
        Kind::DestinationRule => check_destination_rule(&parse(json)?, errors),
        Kind::ServiceEntry => check_service_entry(&parse(json)?, errors),
        Kind::WorkloadEntry => check_workload_entry(&parse(json)?, errors),
        Kind::Service => check_service(&parse(json)?, errors),
        Kind::EndpointSlice => check_endpoint_slice(&parse(json)?, errors),
        Kind::Endpoints => check_endpoints(&parse(json)?, errors),
        _ => _ = parse_kind(kind, json)?,
    }
    Ok(())
}
