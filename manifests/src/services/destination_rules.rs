//! Which DestinationRules apply to a service, and what they say together.

use super::request::{Side, Target};
use super::service::Service;
use crate::objects::hostnames::patterns_over;
use crate::objects::istio::{
    ClientTlsMode, ClientTlsSettings, ConnectionPool, DestinationRule, LoadBalancer,
    OutlierDetection, RetryBudget, Subset, TrafficPolicy,
};
use crate::objects::{Kind, Object, Objects};

/// Its rules are the defaults of every namespace.
pub const ROOT_NAMESPACE: &str = "istio-system";

pub type Rule<'a> = (&'a Object, &'a DestinationRule);

/// The rules of all namespaces for each pattern over a host, from the most specific pattern on.
pub fn covering<'a>(objects: &'a Objects, host: &str) -> Vec<Vec<Rule<'a>>> {
    if objects.of_kind(Kind::DestinationRule).next().is_none() {
        return Vec::new();
    }
    let of_pattern = |pattern| {
        let mut rules = objects.links.to::<DestinationRule>(pattern);
        rules.retain(|(_, rule)| !rule.selects_clients());
        rules
    };
    patterns_over(host).map(of_pattern).filter(|rules| !rules.is_empty()).collect()
}

/// The rules that the proxies of `client` follow, oldest first. They are of one host and one namespace: the client's
/// own, else the service's, else the root. No other namespace has a say.
pub fn chosen<'a>(
    covering: &[Vec<Rule<'a>>],
    service: &Service<'_>,
    client: &str,
) -> Vec<Rule<'a>> {
    // What the root exports is a default even for its own proxies, or it would hide each service's subsets.
    let steps =
        [(client, client == ROOT_NAMESPACE), (service.namespace(), false), (ROOT_NAMESPACE, false)];
    for (namespace, must_be_private) in steps {
        let applies = |(object, rule): &&Rule<'a>| {
            *object.id.namespace == *namespace
                && rule.export_to.reaches(namespace, client)
                && !(must_be_private && rule.export_to.is_public())
        };
        for rules in covering {
            let mut found: Vec<_> = rules.iter().filter(applies).copied().collect();
            if !found.is_empty() {
                found.sort_by_key(|(object, _)| object.seniority());
                return found;
            }
        }
    }
    Vec::new()
}

/// The same for a target. A gateway's proxies mostly run in the root namespace, wherever their Gateway is, so TLS that
/// is asked of that namespace is asked of them.
pub fn followed<'a>(
    covering: &[Vec<Rule<'a>>],
    service: &Service<'_>,
    target: &Target,
) -> Vec<Rule<'a>> {
    let own = chosen(covering, service, &target.client);
    if target.side == Side::Sidecar || demands_tls(&own, target) {
        return own;
    }
    Some(chosen(covering, service, ROOT_NAMESPACE))
        .filter(|it| demands_tls(it, target))
        .unwrap_or(own)
}

fn demands_tls(rules: &[Rule<'_>], target: &Target) -> bool {
    let subset = rules.iter().find_map(|&(object, rule)| {
        Some((object, rule.subsets.iter().find(|it| it.name == target.subset)?))
    });
    let tls = Policy::new(rules, subset, target.port).tls;
    tls.is_some_and(|(_, it)| it.mode != ClientTlsMode::Disable)
}

/// A rule that asks some of the target's clients for TLS, by their labels. No proxy can tell whether it is one of them.
pub fn selective_tls<'a>(
    objects: &'a Objects,
    service: &Service<'_>,
    target @ Target { side, client, host, .. }: &Target,
) -> Option<&'a Object> {
    objects.of_kind(Kind::DestinationRule).next()?;
    // It is for the Pods of its own namespace, and a gateway's need not run where their Gateway is.
    let has_say = |namespace: &str| {
        namespace == client.as_str()
            || (*side == Side::Gateway
                && [service.namespace(), ROOT_NAMESPACE].contains(&namespace))
    };
    patterns_over(host)
        .flat_map(|pattern| objects.links.to::<DestinationRule>(pattern))
        .filter(|(object, rule)| rule.selects_clients() && has_say(&object.id.namespace))
        .find(|rule| demands_tls(&[*rule], target))
        .map(|(object, _)| object)
}

/// The settings for one port of one subset.
#[derive(Default)]
pub struct Policy<'a> {
    pub balancer: Option<&'a LoadBalancer>,
    pub pool: Option<&'a ConnectionPool>,
    pub outliers: Option<&'a OutlierDetection>,
    pub budget: Option<&'a RetryBudget>,
    /// With the rule that has it.
    pub tls: Option<(&'a Object, &'a ClientTlsSettings)>,
    /// See [`TrafficPolicy::preamble`].
    pub preamble: Option<(&'a Object, &'static str)>,
}

impl<'a> Policy<'a> {
    /// A subset inherits each section that it does not set. The settings for a port inherit nothing.
    pub fn new(
        rules: &[Rule<'a>],
        subset: Option<(&'a Object, &'a Subset)>,
        port: u16,
    ) -> Policy<'a> {
        let of_service =
            rules.iter().find_map(|&(object, rule)| Some((object, rule.traffic_policy.as_ref()?)));
        let of_subset =
            subset.and_then(|(object, subset)| Some((object, subset.traffic_policy.as_ref()?)));
        let mut policy = Policy::default();
        for (object, level) in [of_service, of_subset].into_iter().flatten() {
            policy = match level.port_level_settings.iter().find(|it| it.port.number == port) {
                Some(of_port) => Policy::default().under(object, of_port),
                None => policy.under(object, level),
            };
        }
        policy
    }

    fn under(self, object: &'a Object, level: &'a TrafficPolicy) -> Policy<'a> {
        Policy {
            balancer: level.load_balancer.as_ref().or(self.balancer),
            pool: level.connection_pool.as_ref().or(self.pool),
            outliers: level.outlier_detection.as_ref().or(self.outliers),
            budget: level.retry_budget.as_ref().or(self.budget),
            tls: level.tls.as_ref().map(|tls| (object, tls)).or(self.tls),
            preamble: level.preamble().map(|field| (object, field)).or(self.preamble),
        }
    }
}
