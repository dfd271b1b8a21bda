//! The settings of widely used extensions.

use std::collections::HashSet;

use super::collector::Rejections;
use crate::document::envoy::milliseconds;
use crate::message::{Message, Path};
use crate::problem::quote;

const MIN_FILL_MILLISECONDS: i128 = 50;

pub(super) fn token_bucket(limit: &Message<'_>, rejections: &mut Rejections) {
    if let Some(bucket) = limit.child_having("token_bucket", "max_tokens")
        && let Some(..MIN_FILL_MILLISECONDS) = milliseconds(bucket, "fill_interval")
    {
        let text = "must be at least 0.05s; add more tokens_per_fill instead";
        rejections.add(bucket, "fill_interval", text);
    }
}

pub(super) fn jwt_providers(filter: &Message<'_>, rejections: &mut Rejections) {
    let providers: HashSet<&str> =
        filter.children("providers").map(|entry| entry.string("key")).collect();
    filter.walk(&mut Path::default(), &mut |inner, _| {
        let name = inner.string("provider_name");
        let names_provider = inner.has("provider_name") && inner.ty.name.contains(".jwt_authn.");
        if names_provider && !providers.contains(name) {
            let text = format_args!("{} is not among the filter's providers", quote(name));
            rejections.add(inner, "provider_name", text);
        }
        true
    });
}

pub(super) fn zipkin(tracer: &Message<'_>, rejections: &mut Rejections) {
    let text = "is required: HTTP_JSON or HTTP_PROTO";
    rejections.require(tracer, "collector_endpoint_version", text);
}
