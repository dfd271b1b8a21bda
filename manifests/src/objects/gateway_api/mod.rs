//! The typed forms of the Gateway API's kinds, and the rules that span their fields.

mod filter;
mod gateway;
mod policy;
mod reference;
mod route;

pub use self::filter::{
    AuthFilter, AuthSettings, CorsFilter, Filter, Header, HeaderFilter, PathModifier,
    RedirectFilter,
};
pub use self::gateway::{
    CONTROLLER_NAME, FromNamespaces, Gateway, GatewayClass, IP_ADDRESS, ListenerSpec, Scope,
    TlsMode,
};
pub use self::policy::{BackendTlsPolicy, PolicyTarget, ReferenceGrant, ServerValidation};
pub use self::reference::{GroupKind, ParentRef, Reference, Target, names_kind, parent_ref};
pub use self::route::{
    BackendRef, GrpcRoute, HttpRoute, Lifetime, MatchType, Method, PathMatch, Persistence,
    PersistenceType, RetryRule, RouteMatch, RouteSpec, Rule, Span, TcpRoute, Timeouts, TlsRoute,
    ValueMatch,
};
use super::spec::Fault;

pub fn fault(faults: &mut Vec<Fault>, field: impl Into<String>, message: impl Into<String>) {
    faults.push(Fault { field: field.into(), message: message.into() });
}

/// Faults each item of the list at `field` whose key an earlier item has. The schema keeps such lists short.
pub fn distinct<'a, T, K: PartialEq>(
    faults: &mut Vec<Fault>,
    field: &str,
    what: &str,
    items: &'a [T],
    key: impl Fn(&'a T) -> Option<K>,
) {
    let keys: Vec<_> = items.iter().map(key).collect();
    for (index, own) in keys.iter().enumerate().filter(|(_, key)| key.is_some()) {
        if let Some(first) = keys[..index].iter().position(|other| other == own) {
            fault(
                faults,
                format!("{field}[{index}]"),
                format!("has the same {what} as item {first}"),
            );
        }
    }
}
