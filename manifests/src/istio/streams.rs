//! A VirtualService's rules for whole connections at one place.

use super::context::{Overrides, RouteContext};
use super::rules;
use crate::model::{Origin, StreamRoute};
use crate::objects::Object;
use crate::objects::istio::{StreamMatch, VirtualService, subnet, weight};
use crate::status::{Statuses, shadowed};

/// Those under `tls` if `is_tls`, else those under `tcp`, in order.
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
    for (rule, written) in
        spec.stream_rules().filter(|(field, _)| field.starts_with("tls") == is_tls)
    {
        let numbered = written
            .r#match
            .iter()
            .enumerate()
            .map(|(at, written)| (format!("{rule}.match[{at}]"), written));
        let cases = numbered.chain(written.r#match.is_empty().then(|| (rule.clone(), &any)));
        for (field, case) in cases.filter(|(_, written)| context.admits(object, &written.scope)) {
            let mut subnets: Vec<_> =
                case.destination_subnets.iter().filter_map(|text| subnet(text)).collect();
            let mut is_closed = rules::unsupported_scope(&case.scope).is_some();
            if !subnets.is_empty() && context.gateway.is_some() {
                statuses.note(
                    &object.id,
                    rules::fails_closed(&field, "destinationSubnets at a gateway"),
                );
                subnets.clear();
                is_closed = true;
            }
            if !overrides.allows((&case.destination_subnets, &case.sni_hosts), false, &case.scope) {
                continue;
            }
            let shares = written
                .route
                .iter()
                .map(|weighted| (weighted, weight(&written.route, weighted)))
                .filter(|entry| entry.1 > 0 && !is_closed);
            streams.push(StreamRoute {
                origin: Origin { object: object.id.clone(), field: field.into() },
                subnets,
                server_names: case.sni_hosts.iter().map(|it| it.to_ascii_lowercase()).collect(),
                backends: shares
                    .map(|(weighted, weight)| {
                        context.backend(object, &weighted.destination, weight, statuses)
                    })
                    .collect(),
            });
        }
    }
    streams
}

/// `what` names the connections that both would take.
pub fn note_shadowed(stream: &Origin, by: &Origin, what: &str, statuses: &mut Statuses) {
    if stream != by {
        let message =
            format!("{stream} is hidden for {what}: {by} comes first and takes those connections");
        statuses.note(&stream.object, shadowed(message));
    }
}
