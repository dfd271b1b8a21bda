//! Enum values, type names and accessors of Envoy's API that several checks share.

use crate::message::{Message, time};

// `Cluster.DiscoveryType`.
pub(super) const STATIC: i128 = 0;
pub(super) const STRICT_DNS: i128 = 1;
pub(super) const LOGICAL_DNS: i128 = 2;
pub(super) const EDS: i128 = 3;
pub(super) const ORIGINAL_DST: i128 = 4;

pub(super) const SDS_TYPE: &str = "envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig";

pub(super) fn is_static(cluster: &Message<'_>) -> bool {
    cluster.int("type") == STATIC && !cluster.has("cluster_type")
}

/// The message in an extension's `typed_config`.
pub(super) fn typed_config<'m, 's>(extension: &'m Message<'s>) -> Option<&'m Message<'s>> {
    extension.descendant(&["typed_config", "value"])
}

/// The content of the `DataSource` in `field`, if that is inline.
pub(super) fn inline_data<'m>(message: &'m Message<'_>, field: &str) -> Option<&'m [u8]> {
    let source = message.child(field)?;
    source.get("inline_string").or_else(|| source.get("inline_bytes"))?.as_bytes()
}

/// A duration, as Envoy rounds it.
pub(super) fn milliseconds(message: &Message<'_>, field: &str) -> Option<i128> {
    message.child(field).map(|duration| time::nanoseconds(duration) / 1_000_000)
}
