//! A dump does not hold the assignments that Envoy was sent, but describes the hosts as they are at that moment.

use chancery_proto::Kind;
use serde_json::{Value, json};

use crate::envoy::dump::message;
use crate::json::{for_each_map, text};

/// Removes the defaults that Envoy spells out. Returns how many marks of bad health it removed as well.
///
/// With `judges_hosts`, a mark may be the proxy's own verdict, which would be for ever if it were written down.
pub fn clean(assignment: &mut Value, judges_hosts: bool) -> usize {
    // The schema cannot put the spelling right, since it refuses the weight of 0 that Envoy shows for none.
    *assignment = message(assignment.take());
    if let Value::Object(fields) = assignment {
        fields.shift_insert(0, "@type".into(), Kind::Endpoints.type_url().into());
    }
    let mut removed = 0;
    for_each_map(assignment, &mut |owner, fields| {
        fields.retain(|key, value| match (owner, key.as_str()) {
            ("lb_endpoints", "health_status") if *value == "HEALTHY" => false,
            ("lb_endpoints", "health_status") => {
                removed += usize::from(judges_hosts);
                !judges_hosts
            }
            ("lb_endpoints", "load_balancing_weight") => *value != 1,
            ("endpoints", "load_balancing_weight") => text(value).parse() != Ok(0.0),
            ("endpoint", "health_check_config") | ("endpoints", "locality") => *value != json!({}),
            ("", "policy") => {
                *value != json!({"overprovisioning_factor": 140}) && *value != json!({})
            }
            _ => true,
        })
    });
    removed
}

/// Whether the proxy itself marks hosts of this cluster as unhealthy.
pub fn judges_hosts(cluster: &Value) -> bool {
    ["health_checks", "outlier_detection"].iter().any(|field| cluster.get(field).is_some())
}
