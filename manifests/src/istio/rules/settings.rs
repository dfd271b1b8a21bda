//! What an HTTP rule does besides choosing where a request goes.

use std::sync::Arc;
use std::time::Duration;

use chancery_proto::reading::{hint_or_choices, quote};

use super::headers::{header_changes, merge_changes};
use super::matches;
use crate::model::{
    Abort, Backend, Cors, FaultInjection, HeaderChanges, Pattern, Retry, Rewrite, Share, TextMatch,
};
use crate::objects::FieldErrors;
use crate::objects::istio::{
    CorsPolicy, Destination, FaultSpec, HttpRule, Injection, Percent, Retries, RewriteSpec,
    non_empty,
};

const BY_STATUS: &str = "retriable-status-codes";
const DEFAULT_RETRY_ON: &str =
    "connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes";

const RETRY_CONDITIONS: [&str; 16] = [
    "5xx",
    "gateway-error",
    "reset",
    "reset-before-request",
    "connect-failure",
    "envoy-ratelimited",
    "retriable-4xx",
    "refused-stream",
    BY_STATUS,
    "retriable-headers",
    "http3-post-connect-failure",
    "cancelled",
    "deadline-exceeded",
    "internal",
    "resource-exhausted",
    "unavailable",
];

/// The gRPC status names, indexed by their codes.
const GRPC_STATUSES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// A setting that is `None` or empty was not written, and a delegate inherits it.
#[derive(Default)]
pub struct Settings {
    pub edits: HeaderChanges,
    pub path: Option<Rewrite>,
    pub timeout: Option<Duration>,
    /// The retry policy, with the timeout of each try.
    pub retry: Option<(Retry, Duration)>,
    pub fault_injection: Option<FaultInjection>,
    pub cors: Option<Arc<Cors>>,
    pub mirrors: Vec<(Destination, Share)>,
}

impl Settings {
    pub fn new(rule: &HttpRule, field: &str, errors: &mut FieldErrors) -> Settings {
        let mut edits = header_changes(&rule.headers, &format!("{field}.headers"), errors);
        let authority = rule.rewrite.as_ref().and_then(|rewrite| non_empty(&rewrite.authority));
        edits.host = authority.map(str::to_owned).or(edits.host);
        let at = |member: &str| format!("{field}.{member}");
        let path = rule.rewrite.as_ref().map(rewrite);
        Settings {
            edits,
            path: errors.keep(at("rewrite.uriRegexRewrite"), path).flatten(),
            timeout: rule.timeout.map(|time| time.0),
            retry: errors.keep(at("retries.retryOn"), rule.retries.as_ref().map(retry)),
            fault_injection: errors.keep(at("fault"), rule.fault.as_ref().map(fault_injection)),
            cors: errors.keep(at("corsPolicy.allowOrigins"), rule.cors_policy.as_ref().map(cors)),
            mirrors: mirrors(rule),
        }
    }

    pub fn inheriting_from(&self, root: &Settings) -> Settings {
        Settings {
            edits: merge_changes(&root.edits, &self.edits),
            path: self.path.clone().or_else(|| root.path.clone()),
            timeout: self.timeout.or(root.timeout),
            retry: self.retry.clone().or_else(|| root.retry.clone()),
            fault_injection: self.fault_injection.clone().or_else(|| root.fault_injection.clone()),
            cors: self.cors.clone().or_else(|| root.cors.clone()),
            mirrors: if self.mirrors.is_empty() { &root.mirrors } else { &self.mirrors }.clone(),
        }
    }
}

/// If a hash picks the host, a retry goes to the same host.
pub fn default_retry(backends: &[Backend]) -> Retry {
    let mut clusters = backends.iter().flat_map(|backend| &backend.cluster);
    let avoid_previous_hosts = clusters.all(|cluster| cluster.hash_key.is_none());
    Retry { retries: 2, on: DEFAULT_RETRY_ON.to_owned(), avoid_previous_hosts, ..Retry::default() }
}

fn retry(spec: &Retries) -> Result<(Retry, Duration), String> {
    let (mut conditions, mut codes) = (Vec::new(), Vec::new());
    for word in spec.retry_on.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        match word.parse() {
            Ok(code @ 100..=599) => codes.push(code),
            _ if RETRY_CONDITIONS.contains(&word) => conditions.push(word),
            _ => {
                let (hint, word) = (hint_or_choices(word, RETRY_CONDITIONS), quote(word));
                return Err(format!("{word} is neither a status code nor a condition{hint}"));
            }
        }
    }
    if !codes.is_empty() && !conditions.contains(&BY_STATUS) {
        conditions.push(BY_STATUS);
    }
    let retry = Retry {
        retries: spec.attempts,
        on: if conditions.is_empty() { DEFAULT_RETRY_ON.to_owned() } else { conditions.join(",") },
        codes,
        backoff: spec.backoff.0,
        avoid_previous_hosts: spec.retry_ignore_previous_hosts.unwrap_or(true),
        other_priorities: spec.retry_remote_localities,
    };
    Ok((retry, spec.per_try_timeout.0))
}

fn rewrite(spec: &RewriteSpec) -> Result<Option<Rewrite>, String> {
    Ok(match &spec.uri_regex_rewrite {
        Some(regex) => {
            let pattern = Pattern::new(&regex.r#match)?;
            pattern.check_replacement(&regex.rewrite)?;
            Some(Rewrite::Regex(pattern, regex.rewrite.clone()))
        }
        None => non_empty(&spec.uri).map(|uri| Rewrite::Matched(uri.to_owned())),
    })
}

fn fault_injection(FaultSpec { delay, abort }: &FaultSpec) -> Result<FaultInjection, String> {
    // Without a percentage Istio injects nothing.
    let share = |injection: &Injection| {
        injection.percentage.map_or(Share::percent(injection.percent), percent_share)
    };
    let grpc = |name: &String| match GRPC_STATUSES.iter().position(|known| known == name) {
        Some(number) => Ok(Abort::Grpc(number as u32)),
        None => {
            let hint = hint_or_choices(name, GRPC_STATUSES);
            Err(format!("{} is not a gRPC status{hint}", quote(name)))
        }
    };
    let status =
        abort.as_ref().and_then(|abort| abort.grpc_status.as_ref()).map(grpc).transpose()?;
    Ok(FaultInjection {
        delay: delay.as_ref().and_then(|delay| Some((delay.fixed_delay.positive()?, share(delay)))),
        abort: abort
            .as_ref()
            .and_then(|abort| Some((abort.http_status.map(Abort::Http).or(status)?, share(abort)))),
    })
}

fn cors(spec: &CorsPolicy) -> Result<Arc<Cors>, String> {
    let listed = spec.allow_origin.iter().map(|origin| Ok(TextMatch::Exact(origin.clone())));
    // Envoy treats a matcher that matches a lone `*` as matching every origin.
    let any = |origin| {
        if origin == TextMatch::Exact("*".to_owned()) { TextMatch::Present } else { origin }
    };
    let origins =
        spec.allow_origins.iter().map(matches::text).chain(listed).map(|origin| origin.map(any));
    Ok(Arc::new(Cors {
        origins: origins.collect::<Result<_, _>>()?,
        methods: spec.allow_methods.clone(),
        headers: spec.allow_headers.clone(),
        exposed: spec.expose_headers.clone(),
        max_age_seconds: spec.max_age.map(|age| age.0.as_secs()),
        credentials: spec.allow_credentials,
        forward_other_preflights: spec.unmatched_preflights != "IGNORE",
    }))
}

fn mirrors(rule: &HttpRule) -> Vec<(Destination, Share)> {
    let older = rule.mirror_percent.or(rule.older_mirror_percent).map(Share::percent);
    let share = rule.mirror_percentage.map(percent_share).or(older).unwrap_or(Share::ALL);
    let mut all = Vec::from_iter(rule.mirror.clone().map(|destination| (destination, share)));
    for mirror in &rule.mirrors {
        all.push((mirror.destination.clone(), mirror.percentage.map_or(Share::ALL, percent_share)));
    }
    all.retain(|(_, share)| *share != Share::NONE);
    all
}

fn percent_share(percent: Percent) -> Share {
    Share::percent(percent.value)
}
