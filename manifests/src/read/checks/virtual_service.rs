//! Checks of a VirtualService.

use super::lists::check_subnets;
use crate::istio::{HttpRules, check_weights};
use crate::objects::istio::{StreamRule, VirtualService};
use crate::objects::{FieldErrors, covers};

pub fn check(spec: &VirtualService, errors: &mut FieldErrors) {
    let parsed = HttpRules::new(spec);
    errors.0.extend(parsed.errors.0);
    let has_streams = spec.stream_rules().next().is_some();
    if spec.http.is_empty() && !has_streams {
        errors.add("spec", "needs at least one rule under http, tls or tcp");
    }
    let delegates = spec.http.iter().any(|rule| rule.delegate.is_some());
    if spec.is_delegate() && (!spec.gateways.is_empty() || has_streams || delegates) {
        let message =
            "is required; only a delegate has none, and it has no gateways, tls, tcp or delegate";
        errors.add("spec.hosts", message);
    }
    if spec.is_for_mesh() && spec.hosts.iter().any(|host| host == "*") {
        errors.add("spec.hosts", "cannot have `*` in the mesh; name a Gateway under `gateways`");
    }
    for (rule, StreamRule { r#match, route }) in spec.stream_rules() {
        check_weights(route, &format!("spec.{rule}"), errors);
        for (at, matcher) in r#match.iter().enumerate() {
            let field = format!("spec.{rule}.match[{at}]");
            let subnets = &matcher.destination_subnets;
            check_subnets(subnets, &format!("{field}.destinationSubnets"), errors);
            let is_own = |name: &String| {
                let name = name.to_ascii_lowercase();
                spec.hosts.iter().any(|host| covers(&host.to_ascii_lowercase(), &name))
            };
            if let Some(at) = matcher.sni_hosts.iter().position(|name| !is_own(name)) {
                errors.add(format!("{field}.sniHosts[{at}]"), "is not among spec.hosts");
            }
        }
    }
    refuse_matches(spec, &parsed.undecidable, errors);
}

fn refuse_matches(spec: &VirtualService, undecidable: &[(String, &str)], errors: &mut FieldErrors) {
    let mut refuse = |field: &str, what: &str, fix: &str| {
        let message = format!(
            "{what} is not supported, and without this match its traffic would go to a later rule; {fix}"
        );
        errors.add(format!("spec.{field}"), message);
    };
    for (field, what) in undecidable {
        refuse(field, what, "remove it, or match on something else");
    }
    let names_gateway = |names: &[String]| names.iter().any(|name| name != "mesh");
    for (rule, streams) in spec.stream_rules().filter(|_| names_gateway(&spec.gateways)) {
        for (at, matcher) in streams.r#match.iter().enumerate() {
            let gateways = &matcher.scope.gateways;
            let is_for_gateway = gateways.is_empty() || names_gateway(gateways);
            if is_for_gateway && !matcher.destination_subnets.is_empty() {
                let field = format!("{rule}.match[{at}]");
                refuse(&field, "destinationSubnets at a gateway", "give it `gateways: [mesh]`");
            }
        }
    }
}
