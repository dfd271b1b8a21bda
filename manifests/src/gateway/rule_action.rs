//! What a rule does with a request, before its references are resolved.

use std::sync::Arc;
use std::time::Duration;

use super::filters::{self, ListenerPort, RouteFilters};
use super::session;
use crate::model::{
    Action, Backend, Cluster, ExtAuthz, Forward, HeaderChanges, KeyMatch, Match, Mirror, Origin,
    Retry, Route, Session,
};
use crate::objects::gateway_api::{
    BackendRef, BackendTarget, GatewayDuration, RetryRule, Rule, Timeouts,
};
use crate::status::Problem;

const DEFAULT_RETRIES: u32 = 2;
/// `reset` covers a try that timed out, too.
const RETRY_ON: &str = "connect-failure,refused-stream,reset,retriable-status-codes";
/// Resolves a reference to its cluster, and records a failure for the route's status.
pub type Resolve<'r, 'a> = &'r mut dyn FnMut(&'a BackendTarget) -> Result<Arc<Cluster>, Arc<str>>;

#[derive(Default)]
pub struct RuleAction {
    edits: HeaderChanges,
    route_filters: RouteFilters,
    /// The forwarding settings, without backends and mirrors.
    forward: Forward,
    backends: Vec<RuleBackend>,
}

struct RuleBackend {
    /// The backend, or why its requests are denied.
    target: Result<BackendTarget, Arc<str>>,
    weight: u32,
    edits: HeaderChanges,
}

impl RuleAction {
    pub fn deny_all(denial: Problem, denials: &mut Vec<Problem>) -> RuleAction {
        let backends = vec![RuleBackend::deny_all(denial, 1, denials)];
        RuleAction { backends, ..RuleAction::default() }
    }

    /// `backends` come with their indexes in the rule.
    pub fn new(
        field: &str,
        rule: &Rule,
        backends: &[(usize, &BackendRef)],
        denials: &mut Vec<Problem>,
    ) -> Result<RuleAction, String> {
        let (mut route_filters, mut parsed_backends) = (RouteFilters::default(), Vec::new());
        let mut edits = filters::translate(&rule.filters, &mut route_filters)?;
        for (index, BackendRef { target, weight, filters }) in backends {
            let field = format!("{field}.backendRefs[{index}]");
            let parsed = match filters::unsupported_filter(filters, &field) {
                Some(denial) => RuleBackend::deny_all(denial, *weight, denials),
                None => {
                    let filters = if *weight > 0 { &filters[..] } else { &[] };
                    let edits = filters::translate(filters, &mut route_filters)?;
                    RuleBackend { target: Ok(target.clone()), weight: *weight, edits }
                }
            };
            parsed_backends.push(parsed);
        }
        // A backend that redirects is never reached, so the route must make the backend's response edits.
        if let ([lone], Some(_)) = (&mut parsed_backends[..], &route_filters.redirect) {
            edits.response.set.append(&mut lone.edits.response.set);
            edits.response.add.append(&mut lone.edits.response.add);
        }
        let forward = Forward {
            host: edits.host.take(),
            path: route_filters.path.take(),
            ..timeouts_and_retry(&rule.timeouts, rule.retry.as_ref())
        };
        Ok(RuleAction { edits, route_filters, forward, backends: parsed_backends })
    }

    /// Makes responses set a cookie that names the chosen backend. `namespace` is the route's.
    pub fn with_session_cookie(mut self, session: &Arc<Session>, namespace: &str) -> RuleAction {
        for RuleBackend { target, edits, .. } in &mut self.backends {
            let Ok(target) = target else { continue };
            if let Some((_, set_cookie)) = session::backend_cookie(session, namespace, target) {
                edits.response.add.push(("set-cookie".to_owned(), set_cookie));
            }
        }
        self.forward.session = Some(session.clone());
        self
    }

    /// For an action with one backend: returns the match for that backend's cookie, and the action for such requests.
    pub fn for_existing_session(
        mut self,
        session: &Arc<Session>,
        namespace: &str,
    ) -> Option<(KeyMatch, RuleAction)> {
        let target = self.backends.first()?.target.as_ref().ok()?;
        let (matcher, _) = session::backend_cookie(session, namespace, target)?;
        self.forward.session = Some(session.clone());
        Some((matcher, self))
    }

    pub fn redirects(&self) -> bool {
        self.route_filters.redirect.is_some()
    }

    pub fn backends<'a>(&'a self, resolve: Resolve<'_, 'a>) -> Vec<Backend> {
        self.backends.iter().map(|backend| backend.resolve(resolve)).collect()
    }

    pub fn route<'a>(
        &'a self,
        (origin, matcher): (Origin, Match),
        listener_port: ListenerPort,
        resolve: Resolve<'_, 'a>,
    ) -> Route {
        let mut route = Route {
            request_headers: self.edits.request.clone(),
            response_headers: self.edits.response.clone(),
            cors: self.route_filters.cors.clone(),
            fails_closed: self.backends.iter().any(|backend| backend.target.is_err()),
            ..Route::new(Some(origin), matcher, self.action(listener_port, resolve))
        };
        if let Some((target, request)) = &self.route_filters.ext_authz {
            match resolve(target) {
                Ok(cluster) => {
                    route.ext_authz = Some(Arc::new(ExtAuthz { cluster, request: request.clone() }))
                }
                missing => {
                    route.action = Action::forward(Backend::new(missing, 1));
                    route.fails_closed = true;
                }
            }
        }
        route
    }

    fn action<'a>(&'a self, listener_port: ListenerPort, resolve: Resolve<'_, 'a>) -> Action {
        let mut forward = self.forward.clone();
        forward.backends = self.backends(resolve);
        for (target, share) in &self.route_filters.mirrors {
            let cluster = resolve(target).ok().filter(|_| share.millionths() > 0);
            forward.mirrors.extend(cluster.map(|cluster| Mirror { cluster, share: *share }));
        }
        match &self.route_filters.redirect {
            Some(redirect) => Action::Redirect(listener_port.redirect(redirect)),
            None => Action::Forward(forward),
        }
    }
}

impl RuleBackend {
    fn deny_all(denial: Problem, weight: u32, denials: &mut Vec<Problem>) -> RuleBackend {
        let target = Err(denial.message.clone());
        denials.push(denial);
        RuleBackend { target, weight, edits: HeaderChanges::default() }
    }

    fn resolve<'a>(&'a self, resolve: Resolve<'_, 'a>) -> Backend {
        let cluster = self.target.as_ref().map_err(Arc::clone).and_then(resolve);
        Backend { cluster, weight: self.weight, edits: self.edits.clone() }
    }
}

fn timeouts_and_retry(timeouts: &Timeouts, retry: Option<&RetryRule>) -> Forward {
    let Timeouts { request: GatewayDuration(request), backend_request: GatewayDuration(each) } =
        *timeouts;
    let retry = retry.filter(|retry| retry.attempts != Some(0)).map(|retry| Retry {
        retries: retry.attempts.unwrap_or(DEFAULT_RETRIES),
        on: RETRY_ON.to_owned(),
        codes: retry.codes.clone(),
        backoff: retry.backoff.0,
        avoid_previous_hosts: true,
        ..Retry::default()
    });
    // Envoy's per-try timeout ends with the response's headers, and its route timeout with the body.
    let (timeout, try_timeout) =
        if retry.is_none() && !each.is_zero() { (each, Duration::ZERO) } else { (request, each) };
    Forward { timeout, try_timeout, retry, ..Forward::default() }
}
