//! What a VirtualService's HTTP rules say whatever other objects there are. It is worked out once for each object.

mod headers;
mod matches;
mod settings;

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use self::headers::header_changes;
pub use self::matches::{both, takes_all};
pub use self::settings::{Settings, default_retry};
use crate::model::{Action, Edits, MAX_BODY_BYTES, Match, Path, Rewrite};
use crate::objects::istio::{
    Delegate, Destination, DirectResponse, HttpRule, RedirectSpec, Scope, VirtualService, Weighted,
    weight,
};
use crate::objects::{Fault, Object, fault};
use crate::status::{Condition, partially_invalid};

#[derive(Default)]
pub struct Plan {
    pub rules: Vec<Rule>,
    /// They keep a file from being stored. In an object that an earlier release stored, a faulty match or rule
    /// answers 500.
    pub faults: Vec<Fault>,
    /// For the object's status.
    pub cautions: Vec<Condition>,
    /// The matches that ask for something that no proxy here can tell: the field, and what that is. Each closes all
    /// the traffic that the rest of it takes, since a later rule must not get what may have been meant for this one.
    pub undecidable: Vec<(String, &'static str)>,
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
    /// For matches that cannot be decided.
    Close,
}

impl Plan {
    /// Parsed once for each object. `spec` must be that of `object`.
    pub fn of<'a>(object: &'a Object, spec: &VirtualService) -> &'a Plan {
        object.memo.get_or_init(|| Plan::new(spec))
    }

    pub fn new(spec: &VirtualService) -> Plan {
        let mut plan = Plan::default();
        for (at, rule) in spec.http.iter().enumerate() {
            let (cases, closed) = plan.cases(rule, at);
            let (field, known) = (format!("spec.http[{at}]"), plan.faults.len());
            let settings = Settings::new(rule, &field, &mut plan.faults);
            let deed = deed(rule, &field, &mut plan.faults).filter(|_| plan.faults.len() == known);
            plan.rules.push(Rule {
                cases,
                deed: deed.unwrap_or(Deed::Respond(Action::status(500))),
                settings,
            });
            if !closed.is_empty() {
                let settings = Settings::new(&HttpRule::default(), &field, &mut plan.faults);
                plan.rules.push(Rule { cases: closed, deed: Deed::Close, settings });
            }
        }
        for (rule, streams) in spec.stream_rules() {
            for (at, matcher) in streams.r#match.iter().enumerate() {
                plan.close(&format!("{rule}.match[{at}]"), unsupported(&matcher.scope));
            }
        }
        plan.warn_of_doubled_slashes();
        plan
    }

    /// Those that can be decided, and the others.
    fn cases(&mut self, rule: &HttpRule, at: usize) -> (Vec<Case>, Vec<Case>) {
        if rule.r#match.is_empty() {
            let field = format!("http[{at}]").into();
            let all = Case { field, matcher: Match::default(), scope: Scope::default() };
            return (vec![all], Vec::new());
        }
        let (mut open, mut closed) = (Vec::new(), Vec::new());
        for (index, spec) in rule.r#match.iter().enumerate() {
            let field = format!("http[{at}].match[{index}]");
            let is_closed =
                self.close(&field, unsupported(&spec.scope).or(matches::unsupported(spec)));
            let matcher = matches::new(spec).map_err(|it| {
                self.faults.push(fault(format!("spec.{field}.{}", it.field), it.message));
            });
            let cases = if is_closed || matcher.is_err() { &mut closed } else { &mut open };
            let (matcher, scope) = (matcher.unwrap_or_default(), spec.scope.clone());
            cases.push(Case { field: field.into(), matcher, scope });
        }
        (open, closed)
    }

    fn close(&mut self, field: &str, unsupported: Option<&'static str>) -> bool {
        self.cautions.extend(unsupported.map(|what| closes(field, what)));
        self.undecidable.extend(unsupported.map(|what| (field.to_owned(), what)));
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

pub fn closes(field: &str, what: &str) -> Condition {
    let message = format!(
        "{field} refuses all the traffic that it may match, because {what} is not supported"
    );
    partially_invalid(message)
}

/// What a match asks of the client, if no proxy here can tell.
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
        let edits = header_changes(&share.headers, &format!("{field}.route[{at}].headers"), faults);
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

pub fn check_weights(route: &[Weighted], rule: &str, faults: &mut Vec<Fault>) {
    if route.len() > 1 && route.iter().all(|it| it.weight == 0) {
        faults.push(fault(
            format!("{rule}.route"),
            "has several destinations, and none has a weight",
        ));
    }
}
