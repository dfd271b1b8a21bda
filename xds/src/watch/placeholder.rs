//! Keeps the clusters of a state-of-the-world Envoy whose version says nothing, as after a restore.
//!
//! Leaving a cluster out of a response deletes it under the routes that still use it, and its body is not known. But
//! Envoy keeps a cluster whose update fails, and applies the rest of the response. So a body that no Envoy takes stands
//! in for it until it retires. The names come from the assignments that the proxy asks for.

use prost::Message;

use crate::model::Entry;
use crate::names::Name;

/// The type of a stand-in. Envoy names it in its log and in its answer.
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

/// Whether Envoy has refused nothing but stand-ins. It lists its errors with commas, and the last may be cut short.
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
        assert!(
            rejects_only_placeholders(&ours)
                && rejects_only_placeholders(&format!("{ours}, {ours}"))
        );
        assert!(rejects_only_placeholders(&[&*ours; 100].join(", ")[..4096]));
        assert!(
            !rejects_only_placeholders("new: bad")
                && !rejects_only_placeholders(&format!("{ours}, new: bad"))
                && !rejects_only_placeholders("")
        );
    }
}
