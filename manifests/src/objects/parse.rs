//! Parses an object's JSON into the type for its kind.

use std::any::Any;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::kind::Kind;
use super::spec::Spec;
use super::{gateway_api, istio, kube};

pub type AnySpec = Arc<dyn Any + Send + Sync>;

pub fn parse_kind(kind: Kind, json: &Value) -> serde_json::Result<AnySpec> {
    fn of<T: Spec>(json: &Value) -> serde_json::Result<AnySpec> {
        Ok(Arc::new(parse::<T>(json)?))
    }
    let read = match kind {
        Kind::GatewayClass => of::<gateway_api::GatewayClass>,
        Kind::Gateway => of::<gateway_api::Gateway>,
        Kind::HttpRoute => of::<gateway_api::HttpRoute>,
        Kind::GrpcRoute => of::<gateway_api::GrpcRoute>,
        Kind::TlsRoute => of::<gateway_api::TlsRoute>,
        Kind::TcpRoute => of::<gateway_api::TcpRoute>,
        Kind::ReferenceGrant => of::<gateway_api::ReferenceGrant>,
        Kind::BackendTlsPolicy => of::<gateway_api::BackendTlsPolicy>,
        Kind::IstioGateway => of::<istio::Gateway>,
        Kind::VirtualService => of::<istio::VirtualService>,
        Kind::DestinationRule => of::<istio::DestinationRule>,
        Kind::ServiceEntry => of::<istio::ServiceEntry>,
        Kind::WorkloadEntry => of::<istio::WorkloadEntry>,
        Kind::Namespace => of::<kube::Namespace>,
        Kind::Service => of::<kube::Service>,
        Kind::EndpointSlice => of::<kube::EndpointSlice>,
        Kind::Endpoints => of::<kube::Endpoints>,
        Kind::Secret => of::<kube::Secret>,
        Kind::ConfigMap => of::<kube::ConfigMap>,
        Kind::Pod => of::<kube::Pod>,
    };
    read(json)
}

/// Reads an object's `spec`, or the whole object if its kind has none.
pub fn parse<T: DeserializeOwned>(json: &Value) -> serde_json::Result<T> {
    T::deserialize(json.get("spec").unwrap_or(json))
}
