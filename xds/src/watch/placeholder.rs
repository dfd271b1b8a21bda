//! A placeholder keeps a cluster on a state-of-the-world Envoy when the server does not know that cluster's body.
//!
//! Leaving the cluster out of a response would delete it while routes still use it. But Envoy keeps a cluster whose
//! update fails, and applies the rest of the response. So a placeholder is a body that every Envoy rejects.

use prost::Message;

use crate::model::Entry;
use crate::names::Name;

/// The cluster type of a placeholder. Envoy quotes it in its log and in its NACK.
const TYPE: &str = "chancery.keep_until_unused";

#[derive(Message)]
struct Cluster {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "38")]
    cluster_type: ClusterType,
}

#[derive(Message)]
struct ClusterType {
    #[prost(string, tag = "1")]
    name: String,
}

pub fn placeholder_cluster(name: &Name) -> Entry {
    let cluster =
        Cluster { name: name.to_string(), cluster_type: ClusterType { name: TYPE.into() } };
    Entry::generated(name, cluster.encode_to_vec().into())
}

/// Whether a NACK is about placeholders only. Envoy separates its errors with commas, and the last may be cut short.
pub fn rejects_only_placeholders(error: &str) -> bool {
    let is_cut = error.len() >= 4000;
    error.contains(TYPE) && error.rsplit(", ").skip(is_cut.into()).all(|part| part.contains(TYPE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_error_beside_the_expected_ones_is_a_rejection() {
        let ours = format!(
            "old: Didn't find a registered cluster factory implementation for name: '{TYPE}'"
        );
        for error in [&ours, &format!("{ours}, {ours}"), &[&*ours; 100].join(", ")[..4096]] {
            assert!(rejects_only_placeholders(error), "{error}");
        }
        for error in ["new: bad", &format!("{ours}, new: bad"), ""] {
            assert!(!rejects_only_placeholders(error), "{error}");
        }
    }
}
