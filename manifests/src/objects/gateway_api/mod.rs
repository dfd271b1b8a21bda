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
    Address, CONTROLLER_NAME, FromNamespaces, Gateway, GatewayClass, IP_ADDRESS, ListenerSpec,
    ListenerTls, Scope, TlsMode,
};
pub use self::policy::{BackendTlsPolicy, PolicyTarget, ReferenceGrant, ServerValidation};
pub use self::reference::{GroupKind, ParentRef, Reference, Target, names_kind, parent_ref};
pub use self::route::{
    BackendRef, GrpcRoute, HttpRoute, Lifetime, MatchType, Method, PathMatch, Persistence,
    PersistenceType, RetryRule, RouteMatch, RouteSpec, Rule, Span, TcpRoute, Timeouts, TlsRoute,
    ValueMatch,
};
