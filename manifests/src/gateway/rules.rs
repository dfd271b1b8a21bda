//! A route's rules, translated as far as the route alone decides. A plan lasts as long as its object.

use std::sync::Arc;

use super::filters::{self, ListenerPort};
use super::matching::{self, Rank};
use super::problem::{Problem, UNSUPPORTED_VALUE};
use super::rule_action::{Resolve, RuleAction};
use super::session;
use crate::model::{Action, Backend, KeyMatch, Match, Origin, Route};
use crate::objects::gateway_api::{RouteMatch, Rule};
use crate::objects::{Kind, ObjectId};
use crate::status::{Condition, PARTIALLY_INVALID, unsupported_fields};

pub type RankedRoute = (Rank, Arc<Route>);

#[derive(Default)]
pub struct ParsedRules {
    rules: Vec<ParsedRule>,
    /// Says which rules are left out, and why.
    dropped: Option<Problem>,
    /// The filters whose requests are refused.
    pub denials: Vec<Problem>,
    /// What has no effect because of the fields beside it.
    ignored: Vec<String>,
}

#[derive(Default)]
struct ParsedRule {
    matches: Vec<(Rank, Origin, Match)>,
    /// With their weights. One serves all backends, unless a backend has filters that need a route of their own.
    actions: Vec<(u32, RuleAction)>,
    /// For each backend, what takes the requests of its sessions before any weight is looked at.
    sessions: Vec<(KeyMatch, RuleAction)>,
}

impl ParsedRules {
    pub fn new(id: &ObjectId, written: &[Rule]) -> ParsedRules {
        let (mut parsed, mut dropped) = (ParsedRules::default(), Vec::new());
        for (index, rule) in written.iter().enumerate() {
            let field = format!("rules[{index}]");
            if let Err(why) = parsed.add_rule(id, &field, rule) {
                dropped.push(format!("Dropped Rule {field}: {why}"));
            }
        }
        let dropped =
            (!dropped.is_empty()).then(|| Problem::new(UNSUPPORTED_VALUE, dropped.join("; ")));
        ParsedRules { dropped, ..parsed }
    }

    /// Present if no rule is left.
    pub fn refusal(&self) -> Option<&Problem> {
        self.dropped.as_ref().filter(|_| self.rules.is_empty())
    }

    /// For a route that is accepted.
    pub fn warnings(&self) -> impl Iterator<Item = Condition> {
        let dropped = self.dropped.iter().map(|problem| problem.condition(PARTIALLY_INVALID, true));
        dropped
            .chain((!self.ignored.is_empty()).then(|| unsupported_fields(self.ignored.join("; "))))
    }

    /// How many routes it adds to a virtual host.
    pub fn size(&self) -> usize {
        self.rules
            .iter()
            .map(|rule| rule.matches.len() * (rule.actions.len() + rule.sessions.len()))
            .sum()
    }

    fn actions(&self) -> impl Iterator<Item = &RuleAction> {
        self.rules.iter().flat_map(|rule| &rule.actions).map(|(_, action)| action)
    }

    /// Whether [`ParsedRules::routes`] depends on the entrance.
    pub fn redirects(&self) -> bool {
        self.actions().any(RuleAction::redirects)
    }

    /// In the order in which they were written.
    pub fn routes<'a>(
        &'a self,
        listener_port: ListenerPort,
        resolve: Resolve<'_, 'a>,
    ) -> Vec<RankedRoute> {
        let mut routes = Vec::with_capacity(self.size());
        for ParsedRule { matches, actions, sessions } in &self.rules {
            for (rank, origin, matcher) in matches {
                let case = || (origin.clone(), matcher.clone());
                for (test, action) in sessions {
                    let mut route = action.route(case(), listener_port, resolve);
                    route.matcher.headers.push(test.clone());
                    // A session whose backend is gone starts again.
                    if matches!(&route.action, Action::Forward(it) if it.usable().next().is_some())
                    {
                        routes.push((*rank, Arc::new(route)));
                    }
                }
                let mut route_of =
                    |action: &'a RuleAction| action.route(case(), listener_port, resolve);
                let route = match &actions[..] {
                    [(_, only)] => route_of(only),
                    several => {
                        let mut shares: Vec<_> = several
                            .iter()
                            .map(|(weight, action)| (*weight, route_of(action)))
                            .collect();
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
        self.actions().flat_map(|action| action.backends(resolve)).collect()
    }

    fn add_rule(&mut self, id: &ObjectId, field: &str, rule: &Rule) -> Result<(), String> {
        let mut parsed = ParsedRule { matches: matches(id, field, rule)?, ..ParsedRule::default() };
        // Whatever else is wrong with a rule that keeps requests out, dropping it would hand them to a wider one.
        let denial = match filters::unsupported_filter(&rule.filters, field) {
            None => match self.add_actions(id, field, rule, &mut parsed) {
                Err(why) if rule.has_external_auth() => Some(Problem::new(
                    UNSUPPORTED_VALUE,
                    format!("{field} refuses its requests: {why}"),
                )),
                added => added.map(|()| None)?,
            },
            denial => denial,
        };
        if let Some(denial) = denial {
            parsed.actions = vec![(1, RuleAction::deny_all(denial, &mut self.denials))];
            parsed.sessions.clear();
        }
        self.rules.push(parsed);
        Ok(())
    }

    fn add_actions(
        &mut self,
        id: &ObjectId,
        field: &str,
        rule: &Rule,
        parsed: &mut ParsedRule,
    ) -> Result<(), String> {
        let session = session::translate(id, field, rule, &mut self.ignored)?.map(Arc::new);
        let backends: Vec<_> = rule.backend_refs.iter().enumerate().collect();
        let weighted = || backends.iter().filter(|(_, backend)| backend.weight > 0);
        let groups: Vec<_> = match weighted()
            .any(|(_, backend)| backend.filters.iter().any(filters::needs_own_route))
        {
            true => backends.chunks(1).map(|lone| (lone[0].1.weight, lone)).collect(),
            false => vec![(1, &backends[..])],
        };
        for (weight, group) in groups {
            let mut action = RuleAction::new(field, rule, group, &mut self.denials)?;
            if let Some(session) = &session {
                action = action.with_session_cookie(session, &id.namespace);
            }
            parsed.actions.push((weight, action));
        }
        let Some(session) = session else { return Ok(()) };
        for lone in weighted() {
            let action = RuleAction::new(field, rule, &[*lone], &mut Vec::new())?;
            parsed.sessions.extend(action.for_existing_session(&session, &id.namespace));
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
    numbered
        .map(|(index, written)| translate(format!("{field}.matches[{index}]"), written))
        .collect()
}
