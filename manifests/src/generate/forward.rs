//! A route that forwards, in Envoy's JSON form.

use std::time::Duration;

use serde_json::{Value, json};

use super::edits::{edit_headers, rewrite};
use super::encode::{duration, fraction, typed};
use super::ext_authz;
use crate::model::{Forward, HashKey, HeaderChanges, Mirror, Retry, Route, Share};

/// Envoy's default stream idle timeout.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// The range of random numbers that reach a route. Envoy draws one number for each request, and compares it with the
/// fractions of both routes and mirrors.
#[derive(Clone, Copy)]
pub struct RandomRange {
    pub from: Share,
    pub to: Share,
}

impl RandomRange {
    pub const ALL: RandomRange = RandomRange { from: Share::NONE, to: Share::ALL };

    /// The fraction that selects this share of the range.
    fn first(self, share: Share) -> Share {
        let [from, to, share, all] =
            [self.from, self.to, share, Share::ALL].map(|share| u64::from(share.millionths()));
        Share::fraction(from * all + (to - from) * share, all * all)
    }
}

/// Adds the action to `json`. At least one backend must be usable, and all that hash must use the same key.
pub fn route(route: &Route, mut json: Value, forward: &Forward, range: RandomRange) -> Value {
    let mut action = json!({
        "timeout": duration(forward.timeout),
        "retry_policy": retry_policy(forward),
        "request_mirror_policies": forward.mirrors.iter().map(|target| mirror(target, range)).collect::<Value>(),
    });
    let longest_timeout = forward.timeout.max(forward.try_timeout);
    if longest_timeout >= IDLE_TIMEOUT {
        action["idle_timeout"] = duration(longest_timeout + Duration::from_secs(1));
    }
    if let Some(path) = &forward.path {
        rewrite(&mut action, &route.matcher.path, path);
    }
    let backends: Vec<_> = forward.usable().collect();
    action["hash_policy"] =
        backends.iter().find_map(|(_, cluster)| cluster.hash_key.as_ref()).map(hash_policy).into();

    // Envoy applies a route's edits after those of its weighted cluster. To apply first, they move into each cluster.
    let edits_per_cluster = backends.iter().any(|(backend, _)| !backend.edits.is_empty());
    let auth_edits = ext_authz::trusted_header_edits(route.ext_authz.as_deref());
    let edit = |json: &mut Value, own: &HeaderChanges| {
        edit_headers(json, "request", &[&auth_edits, &route.request_headers, &own.request]);
        edit_headers(json, "response", &[&route.response_headers, &own.response]);
    };
    if !edits_per_cluster {
        action["host_rewrite_literal"] = forward.host.as_deref().into();
        edit(&mut json, &HeaderChanges::default());
    }
    if let ([(_, only)], false) = (&backends[..], edits_per_cluster) {
        action["cluster"] = only.name.as_str().into();
    } else {
        let weighted = backends.iter().map(|(backend, cluster)| {
            let mut json = json!({"name": cluster.name, "weight": backend.weight});
            if edits_per_cluster {
                let host = backend.edits.host.as_deref().or(forward.host.as_deref());
                json["host_rewrite_literal"] = host.into();
                edit(&mut json, &backend.edits);
            }
            json
        });
        action["weighted_clusters"] = json!({"clusters": weighted.collect::<Value>()});
    }
    json["route"] = action;
    json
}

fn retry_policy(forward: &Forward) -> Option<Value> {
    let retry = forward.retry.as_ref().filter(|retry| retry.retries > 0);
    let mut policy = retry.map(retries);
    if !forward.try_timeout.is_zero() {
        let policy = policy.get_or_insert_with(|| json!({"num_retries": 0}));
        policy["per_try_timeout"] = duration(forward.try_timeout);
    }
    policy
}

fn retries(retry: &Retry) -> Value {
    let mut policy = json!({"retry_on": retry.on, "num_retries": retry.retries, "retriable_status_codes": retry.codes});
    if !retry.backoff.is_zero() {
        policy["retry_back_off"] = json!({"base_interval": duration(retry.backoff)});
    }
    if retry.avoid_previous_hosts {
        let config = typed("retry.host.previous_hosts.v3.PreviousHostsPredicate", json!({}));
        policy["retry_host_predicate"] =
            json!([{"name": "envoy.retry_host_predicates.previous_hosts", "typed_config": config}]);
        policy["host_selection_retry_max_attempts"] = 5.into();
    }
    if retry.other_priorities {
        let config = json!({"update_frequency": 2});
        let config =
            typed("retry.priority.previous_priorities.v3.PreviousPrioritiesConfig", config);
        policy["retry_priority"] =
            json!({"name": "envoy.retry_priorities.previous_priorities", "typed_config": config});
    }
    policy
}

fn mirror(mirror: &Mirror, range: RandomRange) -> Value {
    json!({
        "cluster": mirror.cluster.name,
        "runtime_fraction": (mirror.share != Share::ALL).then(|| json!({"default_value": fraction(range.first(mirror.share))})),
        "disable_shadow_host_suffix_append": true,
    })
}

fn hash_policy(key: &HashKey) -> Value {
    match key {
        HashKey::Header(name) => json!([{"header": {"header_name": name}}]),
        HashKey::Cookie { name, path, ttl, attributes } => {
            let mut cookie = json!({"name": name, "path": path, "ttl": ttl.map(duration)});
            let attribute =
                |(name, value): &(String, String)| json!({"name": name, "value": value});
            cookie["attributes"] = attributes.iter().map(attribute).collect();
            json!([{"cookie": cookie}])
        }
        HashKey::QueryParameter(name) => json!([{"query_parameter": {"name": name}}]),
        HashKey::SourceAddress => json!([{"connection_properties": {"source_ip": true}}]),
    }
}
