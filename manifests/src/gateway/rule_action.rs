//! What a rule does with a request, before its references are resolved.

use std::sync::Arc;
use std::time::Duration;

use super::filters::{self, Entrance, Handling};
use super::problem::Problem;
use super::session;
use crate::model::{
    Action, Backend, Cluster, Edits, Forward, Guard, Match, Mirror, Origin, Retry, Route, Session,
    Test,
};
use crate::objects::gateway_api::{BackendRef, RetryRule, Rule, Span, Target, Timeouts};

const DEFAULT_RETRIES: u32 = 2;

/// `reset` covers a try that timed out, too.
const RETRY_ON: &str = "connect-failure,refused-stream,reset,retriable-status-codes";

/// Gives a reference's cluster, and keeps the problem for the route's status if there is none.
pub type Resolve<'r, 'a> = &'r mut dyn FnMut(&'a Target) -> Result<Arc<Cluster>, Arc<str>>;

#[derive(Default)]
pub struct Treatment {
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

impl Treatment {
    /// Refuses every request.
    pub fn barred(barrier: Problem, barriers: &mut Vec<Problem>) -> Treatment {
        Treatment {
            backends: vec![BackendPlan::barred(barrier, 1, barriers)],
            ..Treatment::default()
        }
    }

    /// `backends` come with their places in the rule.
    pub fn new(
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

    /// Its answers tell a client which backend it had. `namespace` is the route's.
    pub fn starting(mut self, session: &Arc<Session>, namespace: &str) -> Treatment {
        for BackendPlan { target, edits, .. } in &mut self.backends {
            let pin = target.as_ref().ok().and_then(|it| session::pin(session, namespace, it));
            edits.response.add.extend(pin.map(|it| ("set-cookie".to_owned(), it.set_cookie)));
        }
        self.forward.session = Some(session.clone());
        self
    }

    /// For the clients that have been told of its one backend, and the test that finds them.
    pub fn continuing(
        mut self,
        session: &Arc<Session>,
        namespace: &str,
    ) -> Option<(Test, Treatment)> {
        let pin = session::pin(session, namespace, self.backends.first()?.target.as_ref().ok()?)?;
        self.forward.session = Some(session.clone());
        Some((pin.test, self))
    }

    pub fn redirects(&self) -> bool {
        self.handling.redirect.is_some()
    }

    pub fn backends<'a>(&'a self, resolve: Resolve<'_, 'a>) -> Vec<Backend> {
        self.backends.iter().map(|it| it.resolve(resolve)).collect()
    }

    pub fn route<'a>(
        &'a self,
        (origin, matcher): (Origin, Match),
        entrance: Entrance,
        resolve: Resolve<'_, 'a>,
    ) -> Route {
        let mut route = Route {
            request_headers: self.edits.request.clone(),
            response_headers: self.edits.response.clone(),
            cors: self.handling.cors.clone(),
            is_barrier: self.backends.iter().any(|it| it.target.is_err()),
            ..Route::new(Some(origin), matcher, self.action(entrance, resolve))
        };
        if let Some((target, question)) = &self.handling.guard {
            match resolve(target) {
                Ok(cluster) => {
                    route.guard = Some(Arc::new(Guard { cluster, question: question.clone() }))
                }
                missing => {
                    let backends = vec![Backend::new(missing, 1)];
                    route.action = Action::Forward(Forward { backends, ..Forward::default() });
                    route.is_barrier = true;
                }
            }
        }
        route
    }

    fn action<'a>(&'a self, entrance: Entrance, resolve: Resolve<'_, 'a>) -> Action {
        let mut forward = self.forward.clone();
        forward.backends = self.backends(resolve);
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
