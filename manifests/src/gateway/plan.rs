//! A route's rules, translated as far as the route alone decides. A plan lasts as long as its object.

use std::sync::Arc;
use std::time::Duration;

use super::filters::{self, Edits, Entrance, Handling};
use super::matching::{self, Rank};
use super::problem::{Problem, UNSUPPORTED_VALUE};
use super::spec::{BackendRef, RetryRule, RouteMatch, Rule, Span, Target, Timeouts};
use crate::model::{Action, Backend, Cluster, Forward, Match, Mirror, Origin, Retry, Route};
use crate::{Condition, Kind, ObjectId};

const DEFAULT_RETRIES: u32 = 2;
/// `reset` covers a try that timed out, too.
const RETRY_ON: &str = "connect-failure,refused-stream,reset,retriable-status-codes";

/// Gives a reference's cluster, and keeps the problem for the route's status if there is none.
pub type Resolve<'r, 'a> = &'r mut dyn FnMut(&'a Target) -> Result<Arc<Cluster>, Arc<str>>;

pub type Ranked = (Rank, Arc<Route>);

pub struct Plan {
    rules: Vec<RulePlan>,
    /// Says which rules are left out, and why.
    dropped: Option<Problem>,
    /// The filters whose requests are refused.
    pub barriers: Vec<Problem>,
}

struct RulePlan {
    matches: Vec<(Rank, Origin, Match)>,
    /// With their weights. One serves all backends, unless a backend has filters that need a route of their own.
    treatments: Vec<(u32, Treatment)>,
}

#[derive(Default)]
struct Treatment {
    edits: Edits,
    handling: Handling,
    /// Lacks its backends and mirrors.
    forward: Forward,
    backends: Vec<BackendPlan>,
}

struct BackendPlan {
    /// Or why its requests are refused.
    target: Result<Target, Arc<str>>,
    weight: u32,
    edits: Edits,
}

impl Plan {
    pub fn new(id: &ObjectId, written: &[Rule]) -> Plan {
        let (mut rules, mut dropped, mut barriers) = (Vec::new(), Vec::new(), Vec::new());
        for (index, rule) in written.iter().enumerate() {
            let field = format!("rules[{index}]");
            match RulePlan::new(id, &field, rule, &mut barriers) {
                Ok(rule) => rules.push(rule),
                Err(why) => dropped.push(format!("Dropped Rule {field}: {why}")),
            }
        }
        let dropped =
            (!dropped.is_empty()).then(|| Problem::new(UNSUPPORTED_VALUE, dropped.join("; ")));
        Plan { rules, dropped, barriers }
    }

    /// Present if no rule is left.
    pub fn refusal(&self) -> Option<&Problem> {
        self.dropped.as_ref().filter(|_| self.rules.is_empty())
    }

    /// For a route that is accepted.
    pub fn partially_invalid(&self) -> Option<Condition> {
        self.dropped.as_ref().map(|it| it.condition("PartiallyInvalid", true))
    }

    /// How many routes it adds to a virtual host.
    pub fn size(&self) -> usize {
        self.rules.iter().map(|rule| rule.matches.len() * rule.treatments.len()).sum()
    }

    fn treatments(&self) -> impl Iterator<Item = &Treatment> {
        self.rules.iter().flat_map(|rule| &rule.treatments).map(|(_, treatment)| treatment)
    }

    /// Whether [`Plan::routes`] depends on the entrance.
    pub fn redirects(&self) -> bool {
        self.treatments().any(|it| it.handling.redirect.is_some())
    }

    /// In the order in which they were written.
    pub fn routes<'a>(&'a self, entrance: Entrance, resolve: Resolve<'_, 'a>) -> Vec<Ranked> {
        let mut routes = Vec::with_capacity(self.size());
        for RulePlan { matches, treatments } in &self.rules {
            for (rank, origin, matcher) in matches {
                let blank = |action| Route::new(Some(origin.clone()), matcher.clone(), action);
                let mut treat = |it: &'a Treatment| Route {
                    request_headers: it.edits.request.clone(),
                    response_headers: it.edits.response.clone(),
                    cors: it.handling.cors.clone(),
                    ..blank(it.action(entrance, resolve))
                };
                let route = match &treatments[..] {
                    [(_, only)] => treat(only),
                    several => {
                        let mut shares: Vec<_> =
                            several.iter().map(|(weight, it)| (*weight, treat(it))).collect();
                        shares.retain(|(weight, _)| *weight > 0);
                        blank(Action::Split(shares))
                    }
                };
                routes.push((*rank, Arc::new(route)));
            }
        }
        routes
    }

    /// Those of all rules together: rules for whole connections have no match to tell them apart.
    pub fn backends<'a>(&'a self, resolve: Resolve<'_, 'a>) -> Vec<Backend> {
        self.treatments().flat_map(|it| &it.backends).map(|it| it.resolve(resolve)).collect()
    }
}

impl RulePlan {
    fn new(
        id: &ObjectId,
        field: &str,
        rule: &Rule,
        barriers: &mut Vec<Problem>,
    ) -> Result<RulePlan, String> {
        let translate = |field: String, written: &RouteMatch| {
            let (rank, matcher) = matching::translate(written, id.kind == Kind::GrpcRoute)?;
            Ok::<_, String>((rank, Origin { object: id.clone(), field: field.into() }, matcher))
        };
        let mut matches = Vec::new();
        for (index, written) in rule.matches.iter().enumerate() {
            matches.push(translate(format!("{field}.matches[{index}]"), written)?);
        }
        if matches.is_empty() {
            matches.push(translate(field.to_owned(), &RouteMatch::default())?);
        }

        // Whatever else is wrong with this rule, dropping it would hand its requests to a wider one.
        if let Some(barrier) = filters::barrier(&rule.filters, field) {
            let backends = vec![BackendPlan::barred(barrier, 1, barriers)];
            return Ok(RulePlan {
                matches,
                treatments: vec![(1, Treatment { backends, ..Treatment::default() })],
            });
        }
        let backends: Vec<_> = rule.backend_refs.iter().enumerate().collect();
        let splits = (rule.backend_refs.iter().filter(|it| it.weight > 0))
            .any(|it| it.filters.iter().any(filters::needs_route));
        let mut treatments = Vec::new();
        if splits {
            for lone in &backends {
                treatments.push((lone.1.weight, Treatment::new(field, rule, &[*lone], barriers)?));
            }
        } else {
            treatments.push((1, Treatment::new(field, rule, &backends, barriers)?));
        }
        Ok(RulePlan { matches, treatments })
    }
}

impl Treatment {
    /// `backends` come with their places in the rule.
    fn new(
        field: &str,
        rule: &Rule,
        backends: &[(usize, &BackendRef)],
        barriers: &mut Vec<Problem>,
    ) -> Result<Treatment, String> {
        let (mut handling, mut plans) = (Handling::default(), Vec::new());
        let mut edits = filters::translate(&rule.filters, &mut handling)?;
        for (index, BackendRef { target, weight, filters }) in backends {
            let plan = match filters::barrier(filters, &format!("{field}.backendRefs[{index}]")) {
                Some(barrier) => BackendPlan::barred(barrier, *weight, barriers),
                None => {
                    let filters = if *weight > 0 { &filters[..] } else { &[] };
                    let edits = filters::translate(filters, &mut handling)?;
                    BackendPlan { target: Ok(target.clone()), weight: *weight, edits }
                }
            };
            plans.push(plan);
        }
        // A backend that redirects is never reached, so the route has to make its edits.
        if let ([lone], Some(_)) = (&mut plans[..], &handling.redirect) {
            edits.response.set.append(&mut lone.edits.response.set);
            edits.response.add.append(&mut lone.edits.response.add);
        }
        let forward = Forward {
            host: edits.host.take(),
            path: handling.path.take(),
            ..timing(&rule.timeouts, rule.retry.as_ref())
        };
        Ok(Treatment { edits, handling, forward, backends: plans })
    }

    fn action<'a>(&'a self, entrance: Entrance, resolve: Resolve<'_, 'a>) -> Action {
        let mut forward = self.forward.clone();
        forward.backends = self.backends.iter().map(|it| it.resolve(resolve)).collect();
        for (target, share) in &self.handling.mirrors {
            let cluster = resolve(target).ok().filter(|_| share.millionths() > 0);
            forward.mirrors.extend(cluster.map(|cluster| Mirror { cluster, share: *share }));
        }
        match &self.handling.redirect {
            Some(redirect) => Action::Redirect(redirect.at(entrance)),
            None => Action::Forward(forward),
        }
    }
}

impl BackendPlan {
    fn barred(barrier: Problem, weight: u32, barriers: &mut Vec<Problem>) -> BackendPlan {
        let target = Err(barrier.message.clone());
        barriers.push(barrier);
        BackendPlan { target, weight, edits: Edits::default() }
    }

    fn resolve<'a>(&'a self, resolve: Resolve<'_, 'a>) -> Backend {
        let cluster = self.target.as_ref().map_err(Arc::clone).and_then(resolve);
        let mut backend = Backend::new(cluster, self.weight);
        backend.host = self.edits.host.clone();
        backend.request_headers = self.edits.request.clone();
        backend.response_headers = self.edits.response.clone();
        backend
    }
}

fn timing(timeouts: &Timeouts, retry: Option<&RetryRule>) -> Forward {
    let Timeouts { request: Span(request), backend_request: Span(each) } = *timeouts;
    let retry = retry.filter(|it| it.attempts != Some(0)).map(|it| Retry {
        retries: it.attempts.unwrap_or(DEFAULT_RETRIES),
        on: RETRY_ON.to_owned(),
        codes: it.codes.clone(),
        backoff: it.backoff.0,
        avoid_previous_hosts: true,
        ..Retry::default()
    });
    // Envoy's limit for one try ends with the response's headers, and its limit for the whole with the body.
    let (timeout, try_timeout) =
        if retry.is_none() && !each.is_zero() { (each, Duration::ZERO) } else { (request, each) };
    Forward { timeout, try_timeout, retry, ..Forward::default() }
}
