//! The filters of HTTPRoutes and GRPCRoutes.

use serde::Deserialize;

use super::reference::{Reference, Target};
use super::{distinct, fault};
use crate::objects::spec::Fault;

/// Exactly the member that `type` names is set.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    pub r#type: String,
    pub request_header_modifier: Option<HeaderFilter>,
    pub response_header_modifier: Option<HeaderFilter>,
    pub request_mirror: Option<MirrorFilter>,
    pub request_redirect: Option<RedirectFilter>,
    pub url_rewrite: Option<RewriteFilter>,
    pub cors: Option<CorsFilter>,
    pub external_auth: Option<AuthFilter>,
    pub extension_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HeaderFilter {
    pub set: Vec<Header>,
    pub add: Vec<Header>,
    pub remove: Vec<String>,
}

#[derive(Deserialize)]
pub struct Header {
    pub name: String,
    pub value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MirrorFilter {
    pub backend_ref: Target,
    pub percent: Option<u64>,
    pub fraction: Option<Fraction>,
}

#[derive(Deserialize)]
pub struct Fraction {
    pub numerator: u64,
    pub denominator: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RedirectFilter {
    pub scheme: Option<String>,
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
    pub port: Option<u16>,
    pub status_code: u16,
}

#[derive(Deserialize)]
pub struct RewriteFilter {
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PathModifier {
    r#type: String,
    pub replace_full_path: Option<String>,
    pub replace_prefix_match: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CorsFilter {
    pub allow_origins: Vec<String>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<String>,
    pub allow_headers: Vec<String>,
    pub expose_headers: Vec<String>,
    pub max_age: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthFilter {
    protocol: String,
    pub backend_ref: Target,
    pub grpc: Option<AuthSettings>,
    pub http: Option<AuthSettings>,
    #[serde(default)]
    pub forward_body: ForwardBody,
}

/// gRPC has only the allowed headers.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AuthSettings {
    pub path: String,
    pub allowed_headers: Vec<String>,
    pub allowed_response_headers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ForwardBody {
    pub max_size: u16,
}

impl AuthFilter {
    pub fn is_grpc(&self) -> bool {
        self.protocol == "GRPC"
    }
}

/// `has_one_prefix` says whether the rule's only match is a `PathPrefix`.
pub fn check_filters(
    faults: &mut Vec<Fault>,
    field: &str,
    filters: &[Filter],
    has_one_prefix: bool,
) {
    distinct(faults, field, "type", filters, |it| {
        Some(&*it.r#type)
            .filter(|it| !matches!(*it, "RequestMirror" | "ExtensionRef" | "ExternalAuth"))
    });
    if filters.iter().any(|it| it.request_redirect.is_some())
        && filters.iter().any(|it| it.url_rewrite.is_some())
    {
        fault(faults, field, "RequestRedirect and URLRewrite exclude each other");
    }
    for (index, filter) in filters.iter().enumerate() {
        filter.check(has_one_prefix, &mut |member, message| {
            fault(faults, format!("{field}[{index}].{member}"), message);
        });
    }
}

impl Filter {
    fn check(&self, has_one_prefix: bool, fault: &mut dyn FnMut(&str, &str)) {
        let members = [
            (
                "RequestHeaderModifier",
                "requestHeaderModifier",
                self.request_header_modifier.is_some(),
            ),
            (
                "ResponseHeaderModifier",
                "responseHeaderModifier",
                self.response_header_modifier.is_some(),
            ),
            ("RequestMirror", "requestMirror", self.request_mirror.is_some()),
            ("RequestRedirect", "requestRedirect", self.request_redirect.is_some()),
            ("URLRewrite", "urlRewrite", self.url_rewrite.is_some()),
            ("CORS", "cors", self.cors.is_some()),
            ("ExternalAuth", "externalAuth", self.external_auth.is_some()),
            ("ExtensionRef", "extensionRef", self.extension_ref.is_some()),
        ];
        for (r#type, member, is_set) in members {
            match (self.r#type == r#type, is_set) {
                (true, false) => fault(member, &format!("is required when the type is {type}")),
                (false, true) => fault(member, &format!("is only for the type {type}")),
                _ => {}
            }
        }
        if let Some(mirror) = &self.request_mirror {
            if mirror.backend_ref.lacks_port() {
                fault("requestMirror.backendRef.port", "is required for a Service");
            }
            if mirror.fraction.as_ref().is_some_and(|it| it.numerator > it.denominator) {
                fault("requestMirror.fraction", "must not be more than 1");
            }
        }
        if let Some(auth) = &self.external_auth {
            if auth.backend_ref.lacks_port() {
                fault("externalAuth.backendRef.port", "is required for a Service");
            }
            match (auth.is_grpc(), &auth.http, &auth.grpc) {
                (true, Some(_), _) => fault("externalAuth.http", "is only for the protocol HTTP"),
                (false, _, Some(_)) => fault("externalAuth.grpc", "is only for the protocol GRPC"),
                _ => {}
            }
        }
        if let Some(redirect) = &self.request_redirect {
            if (304..=306).contains(&redirect.status_code) {
                fault("requestRedirect.statusCode", "must be 301, 302, 303, 307 or 308");
            }
            if let Some(message) = redirect.path.as_ref().and_then(|it| it.fault(has_one_prefix)) {
                fault("requestRedirect.path", message);
            }
        }
        let rewrite = self.url_rewrite.as_ref().and_then(|it| it.path.as_ref());
        if let Some(message) = rewrite.and_then(|it| it.fault(has_one_prefix)) {
            fault("urlRewrite.path", message);
        }
        if let Some(cors) = &self.cors {
            let lists = [
                ("cors.allowOrigins", &cors.allow_origins),
                ("cors.allowMethods", &cors.allow_methods),
                ("cors.allowHeaders", &cors.allow_headers),
            ];
            for (member, list) in lists {
                if list.len() > 1 && list.iter().any(|it| it == "*") {
                    fault(member, "`*` must stand alone");
                }
            }
        }
    }
}

impl PathModifier {
    fn fault(&self, has_one_prefix: bool) -> Option<&'static str> {
        if self.r#type == "ReplaceFullPath" {
            self.replace_full_path.is_none().then_some("needs replaceFullPath, as its type says")
        } else if self.replace_prefix_match.is_none() {
            Some("needs replacePrefixMatch, as its type says")
        } else {
            (!has_one_prefix)
                .then_some("ReplacePrefixMatch needs a rule whose only match is a PathPrefix")
        }
    }
}
