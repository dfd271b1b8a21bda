//! Translates a VirtualService's `tcp` and `tls` rules for one context.

use super::context::{Overrides, RouteContext};
use super::rules;
use crate::model::{Backend, Origin, StreamRoute};
use crate::objects::Object;
use crate::objects::istio::{StreamMatch, StreamRule, VirtualService, subnet, weight};
use crate::status::{Statuses, shadowed};

/// The routes under `tls` if `is_tls`, else those under `tcp`, in order.
pub fn streams(
    context: RouteContext<'_>,
    object: &Object,
    spec: &VirtualService,
    is_tls: bool,
    statuses: &mut Statuses,
) -> Vec<StreamRoute> {
    let (mut streams, any) = (Vec::new(), StreamMatch::default());
    let context = RouteContext { is_passthrough: is_tls, ..context };
    let mut overrides = Overrides::default();
    let of_kind = spec.stream_rules().filter(|(field, _)| field.starts_with("tls") == is_tls);
    for (rule, StreamRule { r#match, route }) in of_kind {
        let numbered = r#match.iter().enumerate();
        let matches = numbered.map(|(at, written)| (format!("{rule}.match[{at}]"), written));
        for (field, written) in matches.chain(r#match.is_empty().then(|| (rule.clone(), &any))) {
            let StreamMatch { sni_hosts, destination_subnets, scope } = written;
            if !context.admits(object, scope) {
                continue;
            }
            let mut subnets: Vec<_> =
                destination_subnets.iter().filter_map(|text| subnet(text)).collect();
            let mut is_denied = rules::unsupported_scope(scope).is_some();
            if !subnets.is_empty() && context.gateway.is_some() {
                let fault = rules::fails_closed(&field, "destinationSubnets at a gateway");
                statuses.note(&object.id, fault);
                subnets.clear();
                is_denied = true;
            }
            if !overrides.allows((destination_subnets, sni_hosts), false, scope) {
                continue;
            }
            let mut backends = Vec::new();
            for share in route.iter().filter(|share| weight(route, share) > 0 && !is_denied) {
                let cluster = context.cluster(object, &share.destination, statuses);
                backends.push(Backend::new(cluster, weight(route, share)));
            }
            let server_names = sni_hosts.iter().map(|name| name.to_ascii_lowercase()).collect();
            let origin = Origin::new(&object.id, field);
            streams.push(StreamRoute { origin, subnets, server_names, backends });
        }
    }
    streams
}

/// `what` describes the connections that both routes match.
pub fn note_shadowed(stream: &Origin, by: &Origin, what: &str, statuses: &mut Statuses) {
    if stream != by {
        let message =
            format!("{stream} is hidden for {what}: {by} comes first and takes those connections");
        statuses.note(&stream.object, shadowed(message));
    }
}
