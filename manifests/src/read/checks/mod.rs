//! The rules that the schema cannot express, such as those that span fields. They apply to files and never to stored
//! objects, so a later release may make them stricter.

mod destination_rule;
mod gateway;
mod istio_gateway;
mod kube;
mod lists;
mod route;
mod service_entry;
mod unenforced;
mod virtual_service;

use serde_json::Value;

use self::destination_rule::check_destination_rule;
use self::gateway::{check_gateway, check_tls_policy};
use self::istio_gateway::check_istio_gateway;
use self::kube::{check_endpoint_slice, check_endpoints, check_service};
use self::route::check_route;
use self::service_entry::{check_service_entry, check_workload_entry};
use self::unenforced::{refuse_matches, refuse_policies, refuse_servers};
use self::virtual_service::check_virtual_service;
use crate::istio::HttpRules;
use crate::objects::{FieldErrors, Kind, parse, parse_kind};

/// `json` is a whole object that has passed its schema. The result is an error if it does not fit its kind's type.
pub fn check(kind: Kind, json: &Value, errors: &mut FieldErrors) -> serde_json::Result<()> {
    match kind {
        Kind::Gateway => check_gateway(&parse(json)?, errors),
        Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute | Kind::TcpRoute => {
            check_route(&parse(json)?, kind, errors)
        }
        Kind::BackendTlsPolicy => check_tls_policy(&parse(json)?, errors),
        Kind::IstioGateway => {
            let gateway = parse(json)?;
            check_istio_gateway(&gateway, errors);
            refuse_servers(&gateway, errors);
        }
        Kind::VirtualService => {
            let spec = parse(json)?;
            let parsed = HttpRules::new(&spec);
            check_virtual_service(&spec, &parsed, errors);
            refuse_matches(&spec, &parsed, errors);
        }
        Kind::DestinationRule => {
            let rule = parse(json)?;
            check_destination_rule(&rule, errors);
            refuse_policies(&rule, errors);
        }
        Kind::ServiceEntry => check_service_entry(&parse(json)?, errors),
        Kind::WorkloadEntry => check_workload_entry(&parse(json)?, errors),
        Kind::Service => check_service(&parse(json)?, errors),
        Kind::EndpointSlice => check_endpoint_slice(&parse(json)?, errors),
        Kind::Endpoints => check_endpoints(&parse(json)?, errors),
        _ => _ = parse_kind(kind, json)?,
    }
    Ok(())
}
