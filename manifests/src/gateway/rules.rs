//! A route's rules, translated as far as is possible without other objects. The result is cached on the object.

use std::sync::Arc;

use super::filters::{self, ListenerPort};
use super::matching::{self, Rank};
use super::rule_action::{Resolve, RuleAction};
use super::session;
use crate::model::{Action, Backend, KeyMatch, Match, Origin, Route};
use crate::objects::gateway_api::{RouteMatch, Rule};
use crate::objects::{Kind, ObjectId};
use crate::status::{Condition, PARTIALLY_INVALID, Problem, UNSUPPORTED_VALUE, unsupported_fields};

pub type RankedRoute = (Rank, Arc<Route>);

#[derive(Default)]
pub struct ParsedRules {
    rules: Vec<ParsedRule>,
    /// Which rules are left out, and why.
    dropped: Option<Problem>,
    /// Why some rules or backends deny their requests.
    pub denials: Vec<Problem>,
    /// Messages about fields that have no effect in combination with others.
    ignored: Vec<String>,
}

#[derive(Default)]
struct ParsedRule {
    matches: Vec<(Rank, Origin, Match)>,
    /// The actions with their weights. One serves all backends, unless a backend's filters need a route of their own.
    actions: Vec<(u32, RuleAction)>,
    /// For each backend, the match and action for its existing sessions, which bypass the weights.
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

    /// Why the route is refused, if all its rules were dropped.
    pub fn refusal(&self) -> Option<&Problem> {
        self.dropped.as_ref().filter(|_| self.rules.is_empty())
    }

    /// The warnings for a route that is accepted.
    pub fn warnings(&self) -> impl Iterator<Item = Condition> {
        let dropped = self.dropped.iter().map(|problem| problem.condition(PARTIALLY_INVALID));
        dropped
            .chain((!self.ignored.is_empty()).then(|| unsupported_fields(self.ignored.join("; "))))
    }

    /// How many routes the rules add to a virtual host.
    pub fn size(&self) -> usize {
        let size =
            |rule: &ParsedRule| rule.matches.len() * (rule.actions.len() + rule.sessions.len());
        self.rules.iter().map(size).sum()
    }

    fn actions(&self) -> impl Iterator<Item = &RuleAction> {
        self.rules.iter().flat_map(|rule| &rule.actions).map(|(_, action)| action)
    }

    /// Whether [`ParsedRules::routes`] depends on the listener's port.
    pub fn redirects(&self) -> bool {
        self.actions().any(RuleAction::redirects)
    }

    /// The routes, in the order in which they were written.
    pub fn routes<'a>(
        &'a self,
        listener_port: ListenerPort,
        resolve: Resolve<'_, 'a>,
    ) -> Vec<RankedRoute> {
        let mut routes = Vec::with_capacity(self.size());
        for ParsedRule { matches, actions, sessions } in &self.rules {
            for (rank, origin, matcher) in matches {
                let case = || (origin.clone(), matcher.clone());
                for (cookie_match, action) in sessions {
                    let mut route = action.route(case(), listener_port, resolve);
                    route.matcher.headers.push(cookie_match.clone());
                    // A session whose backend is gone starts again.
                    if matches!(&route.action, Action::Forward(forward) if forward.usable().next().is_some())
                    {
                        routes.push((*rank, Arc::new(route)));
                    }
                }
                let mut route_of =
                    |action: &'a RuleAction| action.route(case(), listener_port, resolve);
                let route = match &actions[..] {
                    [(_, only)] => route_of(only),
                    several => {
                        let share = |(weight, action): &'a (u32, _)| (*weight, route_of(action));
                        let mut shares: Vec<_> = several.iter().map(share).collect();
                        shares.retain(|(weight, _)| *weight > 0);
                        Route::new(Some(origin.clone()), matcher.clone(), Action::Split(shares))
                    }
                };
                routes.push((*rank, Arc::new(route)));
            }
        }
        routes
    }

    /// The backends of all rules together, since TCP and TLS rules have no match to tell them apart.
    pub fn backends<'a>(&'a self, resolve: Resolve<'_, 'a>) -> Vec<Backend> {
        self.actions().flat_map(|action| action.backends(resolve)).collect()
    }

    fn add_rule(&mut self, id: &ObjectId, field: &str, rule: &Rule) -> Result<(), String> {
        let matches = matches(id, field, rule)?;
        let parsed = match filters::unsupported_filter(&rule.filters, field) {
            Some(denial) => self.deny(denial),
            None => match self.parse(id, field, rule) {
                // A broken rule that restricts access denies its requests. Dropping it would hand them to a wider rule.
                Err(why) if rule.has_external_auth() => {
                    let message = format!("{field} refuses its requests: {why}");
                    self.deny(Problem::new(UNSUPPORTED_VALUE, message))
                }
                parsed => parsed?,
            },
        };
        self.rules.push(ParsedRule { matches, ..parsed });
        Ok(())
    }

    fn deny(&mut self, denial: Problem) -> ParsedRule {
        let actions = vec![(1, RuleAction::deny_all(denial, &mut self.denials))];
        ParsedRule { actions, ..ParsedRule::default() }
    }

    /// Returns the rule without its matches.
    fn parse(&mut self, id: &ObjectId, field: &str, rule: &Rule) -> Result<ParsedRule, String> {
        let session = session::translate(id, field, rule, &mut self.ignored)?.map(Arc::new);
        let backends: Vec<_> = rule.backend_refs.iter().enumerate().collect();
        let weighted = || backends.iter().filter(|(_, backend)| backend.weight > 0);
        let mut filters = weighted().flat_map(|(_, backend)| &backend.filters);
        let groups: Vec<_> = match filters.any(filters::needs_own_route) {
            true => backends.chunks(1).map(|lone| (lone[0].1.weight, lone)).collect(),
            false => vec![(1, &backends[..])],
        };
        let mut parsed = ParsedRule::default();
        for (weight, group) in groups {
            let mut action = RuleAction::new(field, rule, group, &mut self.denials)?;
            if let Some(session) = &session {
                action = action.with_session_cookie(session, &id.namespace);
            }
            parsed.actions.push((weight, action));
        }
        let Some(session) = session else { return Ok(parsed) };
        for lone in weighted() {
            let action = RuleAction::new(field, rule, &[*lone], &mut Vec::new())?;
            parsed.sessions.extend(action.for_existing_session(&session, &id.namespace));
        }
        Ok(parsed)
    }
}

fn matches(id: &ObjectId, field: &str, rule: &Rule) -> Result<Vec<(Rank, Origin, Match)>, String> {
    let translate = |field: String, written: &RouteMatch| {
        let (rank, matcher) = matching::translate_match(written, id.kind == Kind::GrpcRoute)?;
        Ok((rank, Origin::new(id, field), matcher))
    };
    if rule.matches.is_empty() {
        return Ok(vec![translate(field.to_owned(), &RouteMatch::default())?]);
    }
    let numbered = rule.matches.iter().enumerate();
    numbered.map(|(at, written)| translate(format!("{field}.matches[{at}]"), written)).collect()
}
