//! A route's rules, translated as far as the route alone decides. A plan lasts as long as its object.

use std::sync::Arc;

use super::filters::{self, Entrance};
use super::matching::{self, Rank};
use super::problem::{Problem, UNSUPPORTED_VALUE};
use super::rule_action::{Resolve, Treatment};
use super::session;
use crate::model::{Action, Backend, Match, Origin, Route, Test};
use crate::objects::gateway_api::{RouteMatch, Rule};
use crate::objects::{Kind, ObjectId};
use crate::status::{Condition, PARTIALLY_INVALID, unsupported};

pub type Ranked = (Rank, Arc<Route>);

#[derive(Default)]
pub struct Plan {
    rules: Vec<RulePlan>,
    /// Says which rules are left out, and why.
    dropped: Option<Problem>,
    /// The filters whose requests are refused.
    pub barriers: Vec<Problem>,
    /// What has no effect because of the fields beside it.
    ignored: Vec<String>,
}

#[derive(Default)]
struct RulePlan {
    matches: Vec<(Rank, Origin, Match)>,
    /// With their weights. One serves all backends, unless a backend has filters that need a route of their own.
    treatments: Vec<(u32, Treatment)>,
    /// For each backend, what takes the requests of its sessions before any weight is looked at.
    sessions: Vec<(Test, Treatment)>,
}

impl Plan {
    pub fn new(id: &ObjectId, written: &[Rule]) -> Plan {
        let (mut plan, mut dropped) = (Plan::default(), Vec::new());
        for (index, rule) in written.iter().enumerate() {
            let field = format!("rules[{index}]");
            if let Err(why) = plan.add_rule(id, &field, rule) {
                dropped.push(format!("Dropped Rule {field}: {why}"));
            }
        }
        let dropped =
            (!dropped.is_empty()).then(|| Problem::new(UNSUPPORTED_VALUE, dropped.join("; ")));
        Plan { dropped, ..plan }
    }

    /// Present if no rule is left.
    pub fn refusal(&self) -> Option<&Problem> {
        self.dropped.as_ref().filter(|_| self.rules.is_empty())
    }

    /// For a route that is accepted.
    pub fn remarks(&self) -> impl Iterator<Item = Condition> {
        let dropped = self.dropped.iter().map(|it| it.condition(PARTIALLY_INVALID, true));
        dropped.chain((!self.ignored.is_empty()).then(|| unsupported(self.ignored.join("; "))))
    }

    /// How many routes it adds to a virtual host.
    pub fn size(&self) -> usize {
        self.rules
            .iter()
            .map(|rule| rule.matches.len() * (rule.treatments.len() + rule.sessions.len()))
            .sum()
    }

    fn treatments(&self) -> impl Iterator<Item = &Treatment> {
        self.rules.iter().flat_map(|rule| &rule.treatments).map(|(_, treatment)| treatment)
    }

    /// Whether [`Plan::routes`] depends on the entrance.
    pub fn redirects(&self) -> bool {
        self.treatments().any(Treatment::redirects)
    }

    /// In the order in which they were written.
    pub fn routes<'a>(&'a self, entrance: Entrance, resolve: Resolve<'_, 'a>) -> Vec<Ranked> {
        let mut routes = Vec::with_capacity(self.size());
        for RulePlan { matches, treatments, sessions } in &self.rules {
            for (rank, origin, matcher) in matches {
                let case = || (origin.clone(), matcher.clone());
                for (test, treatment) in sessions {
                    let mut route = treatment.route(case(), entrance, resolve);
                    route.matcher.headers.push(test.clone());
                    // A session whose backend is gone starts again.
                    if matches!(&route.action, Action::Forward(it) if it.usable().next().is_some())
                    {
                        routes.push((*rank, Arc::new(route)));
                    }
                }
                let mut treat = |it: &'a Treatment| it.route(case(), entrance, resolve);
                let route = match &treatments[..] {
                    [(_, only)] => treat(only),
                    several => {
                        let mut shares: Vec<_> =
                            several.iter().map(|(weight, it)| (*weight, treat(it))).collect();
                        shares.retain(|(weight, _)| *weight > 0);
                        Route::new(Some(origin.clone()), matcher.clone(), Action::Split(shares))
                    }
                };
                routes.push((*rank, Arc::new(route)));
            }
        }
        routes
    }

    /// Those of all rules together: rules for whole connections have no match to tell them apart.
    pub fn backends<'a>(&'a self, resolve: Resolve<'_, 'a>) -> Vec<Backend> {
        self.treatments().flat_map(|it| it.backends(resolve)).collect()
    }

    fn add_rule(&mut self, id: &ObjectId, field: &str, rule: &Rule) -> Result<(), String> {
        let mut plan = RulePlan { matches: matches(id, field, rule)?, ..RulePlan::default() };
        // Whatever else is wrong with a rule that keeps requests out, dropping it would hand them to a wider one.
        let barrier = match filters::barrier(&rule.filters, field) {
            None => match self.treat(id, field, rule, &mut plan) {
                Err(why) if rule.has_external_auth() => Some(Problem::new(
                    UNSUPPORTED_VALUE,
                    format!("{field} refuses its requests: {why}"),
                )),
                treated => treated.map(|()| None)?,
            },
            barrier => barrier,
        };
        if let Some(barrier) = barrier {
            plan.treatments = vec![(1, Treatment::barred(barrier, &mut self.barriers))];
            plan.sessions.clear();
        }
        self.rules.push(plan);
        Ok(())
    }

    fn treat(
        &mut self,
        id: &ObjectId,
        field: &str,
        rule: &Rule,
        plan: &mut RulePlan,
    ) -> Result<(), String> {
        let session = session::translate(id, field, rule, &mut self.ignored)?.map(Arc::new);
        let backends: Vec<_> = rule.backend_refs.iter().enumerate().collect();
        let weighted = || backends.iter().filter(|(_, it)| it.weight > 0);
        let groups: Vec<_> =
            match weighted().any(|(_, it)| it.filters.iter().any(filters::needs_route)) {
                true => backends.chunks(1).map(|lone| (lone[0].1.weight, lone)).collect(),
                false => vec![(1, &backends[..])],
            };
        for (weight, group) in groups {
            let mut treatment = Treatment::new(field, rule, group, &mut self.barriers)?;
            if let Some(session) = &session {
                treatment = treatment.starting(session, &id.namespace);
            }
            plan.treatments.push((weight, treatment));
        }
        let Some(session) = session else { return Ok(()) };
        for lone in weighted() {
            let treatment = Treatment::new(field, rule, &[*lone], &mut Vec::new())?;
            plan.sessions.extend(treatment.continuing(&session, &id.namespace));
        }
        Ok(())
    }
}

fn matches(id: &ObjectId, field: &str, rule: &Rule) -> Result<Vec<(Rank, Origin, Match)>, String> {
    let translate = |field: String, written: &RouteMatch| {
        let (rank, matcher) = matching::translate_match(written, id.kind == Kind::GrpcRoute)?;
        Ok((rank, Origin { object: id.clone(), field: field.into() }, matcher))
    };
    if rule.matches.is_empty() {
        return Ok(vec![translate(field.to_owned(), &RouteMatch::default())?]);
    }
    let numbered = rule.matches.iter().enumerate();
    numbered.map(|(index, it)| translate(format!("{field}.matches[{index}]"), it)).collect()
}
