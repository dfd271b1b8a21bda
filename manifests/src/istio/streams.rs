//! Translates a VirtualService's `tcp` and `tls` rules for one context.

use super::context::{Overrides, RouteContext};
use super::rules;
use crate::model::{Origin, StreamRoute};
use crate::objects::Object;
use crate::objects::istio::{StreamMatch, VirtualService, subnet, weight};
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
    for (rule, written) in
        spec.stream_rules().filter(|(field, _)| field.starts_with("tls") == is_tls)
    {
        let numbered = written
            .r#match
            .iter()
            .enumerate()
            .map(|(at, written)| (format!("{rule}.match[{at}]"), written));
        let matches = numbered.chain(written.r#match.is_empty().then(|| (rule.clone(), &any)));
        for (field, rule_match) in
            matches.filter(|(_, written)| context.admits(object, &written.scope))
        {
            let mut subnets: Vec<_> =
                rule_match.destination_subnets.iter().filter_map(|text| subnet(text)).collect();
            let mut is_denied = rules::unsupported_scope(&rule_match.scope).is_some();
            if !subnets.is_empty() && context.gateway.is_some() {
                statuses.note(
                    &object.id,
                    rules::fails_closed(&field, "destinationSubnets at a gateway"),
                );
                subnets.clear();
                is_denied = true;
            }
            if !overrides.allows(
                (&rule_match.destination_subnets, &rule_match.sni_hosts),
                false,
                &rule_match.scope,
            ) {
                continue;
            }
            let shares = written
                .route
                .iter()
                .map(|weighted| (weighted, weight(&written.route, weighted)))
                .filter(|entry| entry.1 > 0 && !is_denied);
            streams.push(StreamRoute {
                origin: Origin { object: object.id.clone(), field: field.into() },
                subnets,
                server_names: rule_match
                    .sni_hosts
                    .iter()
                    .map(|it| it.to_ascii_lowercase())
                    .collect(),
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

/// `what` describes the connections that both routes match.
pub fn note_shadowed(stream: &Origin, by: &Origin, what: &str, statuses: &mut Statuses) {
    if stream != by {
        let message =
            format!("{stream} is hidden for {what}: {by} comes first and takes those connections");
        statuses.note(&stream.object, shadowed(message));
    }
}
