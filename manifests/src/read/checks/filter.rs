//! Checks of a route's filters.

use super::lists::check_distinct;
use crate::objects::FieldErrors;
use crate::objects::gateway_api::{Filter, PathModifier};

/// `has_one_prefix` says whether the rule's only match is a `PathPrefix`.
pub fn check_filters(
    errors: &mut FieldErrors,
    field: &str,
    filters: &[Filter],
    has_one_prefix: bool,
) {
    check_distinct(errors, field, "type", filters, |filter| {
        Some(&*filter.r#type).filter(|type_name| {
            !matches!(*type_name, "RequestMirror" | "ExtensionRef" | "ExternalAuth")
        })
    });
    if filters.iter().any(|it| it.request_redirect.is_some())
        && filters.iter().any(|it| it.url_rewrite.is_some())
    {
        errors.add(field, "RequestRedirect and URLRewrite exclude each other");
    }
    for (index, filter) in filters.iter().enumerate() {
        check_filter(filter, has_one_prefix, &mut |member, message| {
            errors.add(format!("{field}[{index}].{member}"), message);
        });
    }
}

fn check_filter(filter: &Filter, has_one_prefix: bool, report: &mut dyn FnMut(&str, &str)) {
    let members = [
        (
            "RequestHeaderModifier",
            "requestHeaderModifier",
            filter.request_header_modifier.is_some(),
        ),
        (
            "ResponseHeaderModifier",
            "responseHeaderModifier",
            filter.response_header_modifier.is_some(),
        ),
        ("RequestMirror", "requestMirror", filter.request_mirror.is_some()),
        ("RequestRedirect", "requestRedirect", filter.request_redirect.is_some()),
        ("URLRewrite", "urlRewrite", filter.url_rewrite.is_some()),
        ("CORS", "cors", filter.cors.is_some()),
        ("ExternalAuth", "externalAuth", filter.external_auth.is_some()),
        ("ExtensionRef", "extensionRef", filter.extension_ref.is_some()),
    ];
    for (r#type, member, is_set) in members {
        match (filter.r#type == r#type, is_set) {
            (true, false) => report(member, &format!("is required when the type is {type}")),
            (false, true) => report(member, &format!("is only for the type {type}")),
            _ => {}
        }
    }
    if let Some(mirror) = &filter.request_mirror {
        if mirror.backend_ref.lacks_port() {
            report("requestMirror.backendRef.port", "is required for a Service");
        }
        if mirror
            .fraction
            .as_ref()
            .is_some_and(|fraction| fraction.numerator > fraction.denominator)
        {
            report("requestMirror.fraction", "must not be more than 1");
        }
    }
    if let Some(auth) = &filter.external_auth {
        if auth.backend_ref.lacks_port() {
            report("externalAuth.backendRef.port", "is required for a Service");
        }
        match (auth.is_grpc(), &auth.http, &auth.grpc) {
            (true, Some(_), _) => report("externalAuth.http", "is only for the protocol HTTP"),
            (false, _, Some(_)) => report("externalAuth.grpc", "is only for the protocol GRPC"),
            _ => {}
        }
    }
    if let Some(redirect) = &filter.request_redirect {
        if (304..=306).contains(&redirect.status_code) {
            report("requestRedirect.statusCode", "must be 301, 302, 303, 307 or 308");
        }
        if let Some(message) = redirect
            .path
            .as_ref()
            .and_then(|modifier| path_modifier_error(modifier, has_one_prefix))
        {
            report("requestRedirect.path", message);
        }
    }
    let rewrite = filter.url_rewrite.as_ref().and_then(|it| it.path.as_ref());
    if let Some(message) =
        rewrite.and_then(|modifier| path_modifier_error(modifier, has_one_prefix))
    {
        report("urlRewrite.path", message);
    }
    if let Some(cors) = &filter.cors {
        let lists = [
            ("cors.allowOrigins", &cors.allow_origins),
            ("cors.allowMethods", &cors.allow_methods),
            ("cors.allowHeaders", &cors.allow_headers),
        ];
        for (member, list) in lists {
            if list.len() > 1 && list.iter().any(|item| item == "*") {
                report(member, "`*` must stand alone");
            }
        }
    }
}

fn path_modifier_error(modifier: &PathModifier, has_one_prefix: bool) -> Option<&'static str> {
    if modifier.r#type == "ReplaceFullPath" {
        modifier.replace_full_path.is_none().then_some("needs replaceFullPath, as its type says")
    } else if modifier.replace_prefix_match.is_none() {
        Some("needs replacePrefixMatch, as its type says")
    } else {
        (!has_one_prefix)
            .then_some("ReplacePrefixMatch needs a rule whose only match is a PathPrefix")
    }
}
