//! Refuses the unsupported fields without which traffic would go to the wrong place, or nowhere.
//!
//! If an earlier release stored such a field, the translators deny the traffic that it covers.

use crate::istio::HttpRules;
use crate::objects::FieldErrors;
use crate::objects::istio::{
    ClientTlsMode, DestinationRule, Gateway, MatchScope, ServerTlsMode, VirtualService,
};

const ISTIO_MUTUAL: &str = "ISTIO_MUTUAL is not supported, because Chancery issues no certificates; use MUTUAL or \
    SIMPLE with your own";

pub fn refuse_matches(spec: &VirtualService, parsed: &HttpRules, errors: &mut FieldErrors) {
    let mut refuse = |field: &str, what: &str, fix: &str| {
        let message = format!(
            "{what} is not supported, and without this match its traffic would go to a later rule; {fix}"
        );
        errors.add(format!("spec.{field}"), message);
    };
    for (field, what) in &parsed.undecidable {
        refuse(field, what, "remove it, or match on something else");
    }
    let names_gateway = |names: &[String]| names.iter().any(|name| name != "mesh");
    let is_for_gateway = |scope: &MatchScope| {
        names_gateway(&spec.gateways)
            && (scope.gateways.is_empty() || names_gateway(&scope.gateways))
    };
    for (rule, streams) in spec.stream_rules() {
        for (at, matcher) in streams.r#match.iter().enumerate() {
            if !matcher.destination_subnets.is_empty() && is_for_gateway(&matcher.scope) {
                let field = format!("{rule}.match[{at}]");
                refuse(&field, "destinationSubnets at a gateway", "give it `gateways: [mesh]`");
            }
        }
    }
}

pub fn refuse_policies(rule: &DestinationRule, errors: &mut FieldErrors) {
    if rule.selects_clients() && rule.begins_tls() {
        let message = "is not supported, and without this rule the proxies would send plain text; remove it, and \
            narrow the rule with exportTo";
        errors.add("spec.workloadSelector", message);
    }
    for (field, policy) in rule.policies() {
        if let Some(name) = policy.preamble() {
            let message =
                "is not supported, and a host that expects it would misread what it is sent";
            errors.add(format!("{field}.{name}"), message);
        }
        let Some(tls) = &policy.tls else { continue };
        if tls.mode == ClientTlsMode::IstioMutual {
            errors.add(format!("{field}.tls.mode"), ISTIO_MUTUAL);
        } else if tls.mode != ClientTlsMode::Disable && !tls.ca_crl.is_empty() {
            let message = "is not supported, so a revoked certificate could not be told";
            errors.add(format!("{field}.tls.caCrl"), message);
        }
    }
}

pub fn refuse_servers(gateway: &Gateway, errors: &mut FieldErrors) {
    for (at, server) in gateway.servers.iter().enumerate() {
        let message = match server.tls.as_ref().map(|it| it.mode) {
            Some(ServerTlsMode::IstioMutual) => ISTIO_MUTUAL,
            Some(ServerTlsMode::AutoPassthrough) => {
                "AUTO_PASSTHROUGH is not supported; use PASSTHROUGH with `tls` rules"
            }
            _ => continue,
        };
        errors.add(format!("spec.servers[{at}].tls.mode"), message);
    }
}
