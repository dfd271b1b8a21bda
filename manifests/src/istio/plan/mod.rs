//! What a VirtualService's HTTP rules say whatever other objects there are. It is worked out once for each object.

mod headers;
mod matches;
mod settings;

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub use self::headers::Edits;
pub use self::matches::{both, takes_all};
pub use self::settings::{Settings, default_retry};
use super::spec::{
    Delegate, Destination, DirectResponse, HttpMatch, HttpRule, RedirectSpec, Scope,
    VirtualService, check_weights, fault, weight,
};
use crate::model::{Action, MAX_BODY_BYTES, Match, Path, Rewrite};
use crate::object::Fault;
use crate::status::{Condition, PARTIALLY_INVALID};

#[derive(Default)]
pub struct Plan {
    pub rules: Vec<Rule>,
    /// They keep a file from being stored. In an object that an earlier release stored, a faulty match takes no
    /// request and a faulty rule answers 500.
    pub faults: Vec<Fault>,
    /// For the object's status.
    pub cautions: Vec<Condition>,
}

pub struct Rule {
    pub cases: Vec<Case>,
    pub deed: Deed,
    pub settings: Settings,
}

/// One of a rule's matches.
pub struct Case {
    pub field: Arc<str>,
    pub matcher: Match,
    pub scope: Scope,
}

pub enum Deed {
    /// With their weights, none of which is zero.
    Forward(Vec<(Destination, u32, Edits)>),
    Redirect(RedirectSpec),
    Respond(Action),
    Delegate(Delegate),
}

impl Plan {
    pub fn new(spec: &VirtualService) -> Plan {
        let mut plan = Plan::default();
        for (at, rule) in spec.http.iter().enumerate() {
            let cases = plan.cases(rule, at);
            let (field, known) = (format!("spec.http[{at}]"), plan.faults.len());
            let settings = Settings::new(rule, &field, &mut plan.faults);
            let deed = deed(rule, &field, &mut plan.faults).filter(|_| plan.faults.len() == known);
            plan.rules.push(Rule {
                cases,
                deed: deed.unwrap_or(Deed::Respond(Action::status(500))),
                settings,
            });
        }
        for (rule, streams) in spec.stream_rules() {
            for (at, matcher) in streams.r#match.iter().enumerate() {
                plan.leave_out(&format!("{rule}.match[{at}]"), unsupported(&matcher.scope));
            }
        }
        plan.warn_of_doubled_slashes();
        plan
    }

    fn cases(&mut self, rule: &HttpRule, at: usize) -> Vec<Case> {
        if rule.r#match.is_empty() {
            let field = format!("http[{at}]").into();
            return vec![Case { field, matcher: Match::default(), scope: Scope::default() }];
        }
        let mut case = |(index, spec): (usize, &HttpMatch)| {
            let field = format!("http[{at}].match[{index}]");
            if self.leave_out(&field, unsupported(&spec.scope).or(matches::unsupported(spec))) {
                return None;
            }
            let located = |it: Fault| fault(format!("spec.{field}.{}", it.field), it.message);
            let matcher = matches::new(spec).map_err(|it| self.faults.push(located(it))).ok()?;
            Some(Case { field: field.into(), matcher, scope: spec.scope.clone() })
        };
        rule.r#match.iter().enumerate().filter_map(&mut case).collect()
    }

    fn leave_out(&mut self, field: &str, unsupported: Option<&str>) -> bool {
        self.cautions.extend(unsupported.map(|what| left_out(field, what)));
        unsupported.is_some()
    }

    fn warn_of_doubled_slashes(&mut self) {
        let mut earlier = HashSet::new();
        for Rule { cases, settings, .. } in &self.rules {
            for Case { field, matcher, .. } in cases {
                let Path::Prefix(prefix) = &matcher.path else { continue };
                earlier.insert(prefix.clone());
                let Some(Rewrite::Matched(with)) = &settings.path else { continue };
                if with.ends_with('/')
                    && !prefix.ends_with('/')
                    && !earlier.contains(&format!("{prefix}/"))
                {
                    let message = format!(
                        "{field} rewrites {prefix}/x to {with}/x, as Istio does; to avoid the doubled slash, match \
                         the prefix {prefix}/ first"
                    );
                    self.cautions.push(Condition::new(
                        "SuspectRewrite",
                        true,
                        "DoubledSlash",
                        message,
                    ));
                }
            }
        }
    }
}

pub fn left_out(field: &str, what: &str) -> Condition {
    let message = format!("{field} takes no traffic, because {what} is not supported");
    Condition::new(PARTIALLY_INVALID, true, "UnsupportedValue", message)
}

/// Ignoring one of these would give the match more traffic than its author meant.
pub fn unsupported(scope: &Scope) -> Option<&'static str> {
    let labels = (!scope.source_labels.is_empty()).then_some("sourceLabels");
    labels.or((!scope.source_subnet.is_empty()).then_some("sourceSubnet"))
}

fn deed(rule: &HttpRule, field: &str, faults: &mut Vec<Fault>) -> Option<Deed> {
    let refuse = |member: &str, message: &str| Err(fault(format!("{field}{member}"), message));
    let deed = match (&rule.redirect, &rule.direct_response, &rule.delegate) {
        (None, None, None) if rule.route.is_empty() => {
            refuse("", "needs one of route, redirect, directResponse and delegate")
        }
        (None, None, None) => Ok(forward(rule, field, faults)),
        _ if !rule.route.is_empty() => {
            refuse(".route", "excludes redirect, directResponse and delegate")
        }
        (.., Some(delegate)) => Ok(Deed::Delegate(delegate.clone())),
        _ if rule.rewrite.is_some() => refuse(".rewrite", "excludes redirect and directResponse"),
        (Some(redirect), ..) => match redirect.redirect_code {
            0 | 301..=303 | 307 | 308 => Ok(Deed::Redirect(redirect.clone())),
            _ => refuse(".redirect.redirectCode", "expected 301, 302, 303, 307 or 308"),
        },
        (_, Some(response), _) => {
            respond(response).or_else(|message| refuse(".directResponse.body", message))
        }
    };
    deed.map_err(|it| faults.push(it)).ok()
}

fn forward(rule: &HttpRule, field: &str, faults: &mut Vec<Fault>) -> Deed {
    check_weights(&rule.route, field, faults);
    let shares = rule.route.iter().enumerate().map(|(at, share)| {
        let edits = Edits::new(&share.headers, &format!("{field}.route[{at}].headers"), faults);
        (share.destination.clone(), weight(&rule.route, share), edits)
    });
    Deed::Forward(shares.filter(|(_, weight, _)| *weight > 0).collect())
}

fn respond(DirectResponse { status, body }: &DirectResponse) -> Result<Deed, &'static str> {
    let mut bytes = STANDARD.decode(&body.bytes).map_err(|_| "bytes is not base64")?;
    bytes.extend(body.string.as_bytes());
    match bytes.len() {
        0..=MAX_BODY_BYTES => Ok(Deed::Respond(Action::Respond { status: *status, body: bytes })),
        _ => Err("is larger than 1 MiB"),
    }
}
