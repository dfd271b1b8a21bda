//! The four kinds of route. They share one form, of which each kind's schema allows a part.

use std::sync::OnceLock;
use std::time::Duration;

use serde::Deserialize;

use super::filter::{Filter, check_filters};
use super::gateway::Scope;
use super::reference::{ParentRef, Target};
use super::{distinct, fault};
use crate::gateway::{Plan, matching};
use crate::objects::kind::Kind;
use crate::objects::object::Object;
use crate::objects::spec::{Fault, Spec};

const MAX_MATCHES: usize = 128;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RouteSpec {
    pub parent_refs: Vec<ParentRef>,
    pub use_default_gateways: Scope,
    pub hostnames: Vec<String>,
    pub rules: Vec<Rule>,
    #[serde(skip)]
    plan: OnceLock<Plan>,
}

macro_rules! route_kinds {
    ($($kind:ident),+) => {$(
        #[derive(Deserialize)]
        pub struct $kind(pub RouteSpec);

        impl Spec for $kind {
            const KIND: Kind = Kind::$kind;

            fn check(&self, faults: &mut Vec<Fault>) {
                self.0.check(Self::KIND, faults);
            }
        }
    )+};
}

route_kinds!(HttpRoute, GrpcRoute, TlsRoute, TcpRoute);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rule {
    pub name: Option<String>,
    pub matches: Vec<RouteMatch>,
    pub filters: Vec<Filter>,
    pub backend_refs: Vec<BackendRef>,
    pub timeouts: Timeouts,
    pub retry: Option<RetryRule>,
    pub session_persistence: Option<Persistence>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RouteMatch {
    pub path: Option<PathMatch>,
    pub method: Option<Method>,
    pub headers: Vec<ValueMatch>,
    pub query_params: Vec<ValueMatch>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum MatchType {
    Exact,
    PathPrefix,
    RegularExpression,
}

#[derive(Deserialize)]
pub struct PathMatch {
    pub r#type: MatchType,
    pub value: String,
}

#[derive(Deserialize)]
pub struct ValueMatch {
    pub r#type: MatchType,
    pub name: String,
    pub value: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Method {
    Http(String),
    /// An empty part takes anything.
    Grpc {
        r#type: MatchType,
        #[serde(default)]
        service: String,
        #[serde(default)]
        method: String,
    },
}

#[derive(Deserialize)]
pub struct BackendRef {
    #[serde(flatten)]
    pub target: Target,
    pub weight: u32,
    #[serde(default)]
    pub filters: Vec<Filter>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Timeouts {
    pub request: Span,
    pub backend_request: Span,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RetryRule {
    pub codes: Vec<u32>,
    pub attempts: Option<u32>,
    pub backoff: Span,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Persistence {
    pub session_name: Option<String>,
    pub absolute_timeout: Option<Span>,
    pub r#type: PersistenceType,
    pub cookie_config: Option<CookieConfig>,
}

#[derive(PartialEq, Deserialize)]
pub enum PersistenceType {
    Cookie,
    Header,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CookieConfig {
    pub lifetime_type: Lifetime,
}

#[derive(PartialEq, Deserialize)]
pub enum Lifetime {
    Permanent,
    Session,
}

/// Zero if it was not given.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Span, Self::Error> {
        chancery_proto::parse_duration(&text).map(Span).ok_or("expected a duration such as 1m30s")
    }
}

impl RouteSpec {
    /// `None` unless it is a route.
    pub fn of(object: &Object) -> Option<&RouteSpec> {
        match object.id.kind {
            Kind::HttpRoute => object.spec::<HttpRoute>().map(|it| &it.0),
            Kind::GrpcRoute => object.spec::<GrpcRoute>().map(|it| &it.0),
            Kind::TlsRoute => object.spec::<TlsRoute>().map(|it| &it.0),
            _ => object.spec::<TcpRoute>().map(|it| &it.0),
        }
    }

    /// `object` is the one that this is the spec of.
    pub fn plan(&self, object: &Object) -> &Plan {
        self.plan.get_or_init(|| Plan::new(&object.id, &self.rules))
    }

    fn check(&self, kind: Kind, faults: &mut Vec<Fault>) {
        distinct(
            faults,
            "spec.parentRefs",
            "parent, sectionName and port",
            &self.parent_refs,
            Some,
        );
        distinct(faults, "spec.rules", "name", &self.rules, |it| it.name.as_ref());
        let matches: usize = self.rules.iter().map(|it| it.matches.len()).sum();
        if matches > MAX_MATCHES {
            fault(
                faults,
                "spec.rules",
                format!("has {matches} matches in all; the most is {MAX_MATCHES}"),
            );
        }
        for (index, rule) in self.rules.iter().enumerate() {
            let field = format!("spec.rules[{index}]");
            rule.check(faults, &field);
            rule.check_guarded_matches(kind, faults, &field);
        }
    }
}

impl Rule {
    fn all_filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters.iter().chain(self.backend_refs.iter().flat_map(|it| &it.filters))
    }

    pub fn has_external_auth(&self) -> bool {
        self.all_filters().any(|it| it.external_auth.is_some())
    }

    /// An unusable match drops its rule. If the rule keeps requests out, they would then reach a wider one unchecked.
    fn check_guarded_matches(&self, kind: Kind, faults: &mut Vec<Fault>, field: &str) {
        if !self.has_external_auth() && self.all_filters().all(|it| it.extension_ref.is_none()) {
            return;
        }
        for (index, written) in self.matches.iter().enumerate() {
            if let Err(why) = matching::translate(written, kind == Kind::GrpcRoute) {
                let message =
                    format!("{why}; the requests that it means would pass the rule's filters by");
                fault(faults, format!("{field}.matches[{index}]"), message);
            }
        }
    }

    fn check(&self, faults: &mut Vec<Fault>, field: &str) {
        for (index, RouteMatch { path, method, .. }) in self.matches.iter().enumerate() {
            if let Some(message) = path.as_ref().and_then(PathMatch::fault) {
                fault(faults, format!("{field}.matches[{index}].path.value"), message);
            }
            if let Some(message) = method.as_ref().and_then(Method::fault) {
                fault(faults, format!("{field}.matches[{index}].method"), message);
            }
        }
        let has_one_prefix = match &self.matches[..] {
            [only] => only.path.as_ref().is_some_and(|it| it.r#type == MatchType::PathPrefix),
            _ => false,
        };
        check_filters(faults, &format!("{field}.filters"), &self.filters, has_one_prefix);
        if !self.backend_refs.is_empty()
            && self.filters.iter().any(|it| it.request_redirect.is_some())
        {
            fault(faults, format!("{field}.backendRefs"), "a rule that redirects has no backends");
        }
        for (index, backend) in self.backend_refs.iter().enumerate() {
            let field = format!("{field}.backendRefs[{index}]");
            if backend.target.lacks_port() {
                fault(faults, format!("{field}.port"), "is required for a Service");
            }
            check_filters(faults, &format!("{field}.filters"), &backend.filters, has_one_prefix);
        }
        if let Some((member, message)) =
            self.session_persistence.as_ref().and_then(Persistence::fault)
        {
            fault(faults, format!("{field}.sessionPersistence.{member}"), message);
        }
        let Timeouts { request: Span(request), backend_request: Span(each) } = self.timeouts;
        if !request.is_zero() && each > request {
            fault(
                faults,
                format!("{field}.timeouts.backendRequest"),
                "is longer than timeouts.request",
            );
        }
    }
}

impl Persistence {
    fn fault(&self) -> Option<(&'static str, &'static str)> {
        let lifetime = &self.cookie_config.as_ref()?.lifetime_type;
        if self.r#type != PersistenceType::Cookie {
            Some(("cookieConfig", "is only for the type Cookie"))
        } else {
            (*lifetime == Lifetime::Permanent && self.absolute_timeout.is_none())
                .then_some(("absoluteTimeout", "is required for a Permanent cookie"))
        }
    }
}

impl PathMatch {
    fn fault(&self) -> Option<&'static str> {
        let path = &*self.value;
        let is_plain =
            |byte: u8| byte.is_ascii_alphanumeric() || b"-/._~!$&'()*+,;=:@%".contains(&byte);
        let is_escape = |rest: &str| {
            rest.get(..2).is_some_and(|it| it.bytes().all(|it| it.is_ascii_hexdigit()))
        };
        if self.r#type == MatchType::RegularExpression {
            None
        } else if !path.starts_with('/') {
            Some("must start with `/`")
        } else if !path.bytes().all(is_plain) || !path.split('%').skip(1).all(is_escape) {
            Some(
                "has a character that a path cannot hold; percent-encode it, or use RegularExpression",
            )
        } else if ["//", "%2f", "%2F"].iter().any(|part| path.contains(part))
            || path.split('/').any(|segment| matches!(segment, "." | ".."))
        {
            Some("must not hold `//`, `%2F`, or a segment `.` or `..`")
        } else {
            None
        }
    }
}

impl Method {
    fn fault(&self) -> Option<&'static str> {
        let Method::Grpc { r#type, service, method } = self else { return None };
        let is_identifier = |text: &str| {
            text.starts_with(|first: char| !first.is_ascii_digit())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let mut packages = service.strip_prefix('.').unwrap_or(service).split('.');
        if service.is_empty() && method.is_empty() {
            Some("needs a service, a method or both")
        } else if *r#type != MatchType::Exact {
            None
        } else if !service.is_empty() && !packages.all(is_identifier) {
            Some("service must be a name like shop.v1.Orders")
        } else {
            (!method.is_empty() && !is_identifier(method))
                .then_some("method must be a name like GetOrder")
        }
    }
}
