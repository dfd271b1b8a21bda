//! A route on its way to a parent, and the result of attaching it.

use super::hostname::Host;
use super::problem::Problem;
use super::rules::Plan;
use crate::objects::Object;
use crate::objects::gateway_api::RouteSpec;
use crate::status::Condition;

/// A route of any kind.
pub struct Routed<'a> {
    pub object: &'a Object,
    pub plan: &'a Plan,
    /// At least one, and no two the same.
    pub hostnames: Vec<Host<'a>>,
}

impl<'a> Routed<'a> {
    pub fn new(object: &'a Object, spec: &'a RouteSpec) -> Routed<'a> {
        let mut hostnames: Vec<_> = spec.hostnames.iter().map(|it| Host::new(it)).collect();
        hostnames.sort_unstable();
        hostnames.dedup();
        if hostnames.is_empty() {
            hostnames.push(Host::ANY);
        }
        Routed {
            object,
            plan: object.memo.get_or_init(|| Plan::new(&object.id, &spec.rules)),
            hostnames,
        }
    }
}

/// What became of a route at one parent.
#[derive(Default)]
pub struct Outcome {
    pub refusal: Option<Problem>,
    /// Whether its backends were looked up.
    pub is_resolved: bool,
    pub unresolved: Vec<Problem>,
    pub remark: Option<Condition>,
}
