//! Istio's kinds, typed, with the rules that its admission webhook has.

mod destination_rule;
mod gateway;
mod service_entry;
mod values;
mod virtual_service;

pub use self::destination_rule::{
    ClientTlsMode, ClientTlsSettings, ConnectionPool, ConsistentHash, Cookie, DestinationRule,
    LoadBalancer, OutlierDetection, RetryBudget, Subset, TrafficPolicy,
};
pub use self::gateway::{
    CIPHERS, Gateway, PortProtocol, ServerSpec, ServerTlsMode, ServerTlsSettings,
};
pub use self::service_entry::{EntryPort, Resolution, ServiceEntry, WorkloadEntry};
pub use self::values::{Export, Percent, given, subnet};
pub use self::virtual_service::{
    CorsPolicy, Delegate, Destination, DirectResponse, FaultSpec, HeaderOperations, Headers,
    HttpMatch, HttpRule, Injection, RedirectSpec, Retries, RewriteSpec, Scope, StreamMatch,
    StreamRule, StringMatch, VirtualService, Weighted, gateway_named, weight,
};
