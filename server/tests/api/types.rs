//! The API's types as a client uses them: against this release, and against the replies of an earlier one.

use chancery_api::delivery::Delivery;
use chancery_api::problem::Problem;
use chancery_api::snapshots::SnapshotWritten;
use chancery_api::{audit, cluster, endpoints, freeze, proxies, rollouts, snapshots, tokens};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::files::{hosts, variant};
use crate::harness::{Call, replica};

async fn assert_round_trip<T: Serialize + DeserializeOwned>(call: Call) {
    let text = call.send().await.text();
    let reply: T = serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}: {text}"));
    assert_eq!(serde_json::to_string(&reply).unwrap(), text.trim_end());
}

#[tokio::test]
async fn replies_are_read_into_their_types_without_loss() {
    const WEB: &str = "/v1/snapshots/web";
    let api = replica().await;
    let get = |path: &str| api.get(&format!("/v1/{path}"));
    let put = |query: &str, n| api.put(&format!("{WEB}?{query}"), variant(n));
    assert_round_trip::<SnapshotWritten>(put("wait=0", 1)).await;
    assert_round_trip::<SnapshotWritten>(put("dry_run=true", 2)).await;
    assert_round_trip::<SnapshotWritten>(put("rollout=1", 2)).await;
    assert_round_trip::<endpoints::EndpointsWritten>(api.put("/v1/endpoints/a", hosts([1]))).await;
    assert_round_trip::<freeze::FreezeWritten>(api.put("/v1/freeze", "")).await;

    assert_round_trip::<snapshots::Snapshot>(api.get(WEB)).await;
    assert_round_trip::<snapshots::SnapshotList>(get("snapshots")).await;
    assert_round_trip::<snapshots::VersionList>(get("snapshots/web/versions")).await;
    assert_round_trip::<snapshots::VersionDiff>(get("snapshots/web/diff")).await;
    assert_round_trip::<rollouts::RolloutList>(get("rollouts")).await;
    assert_round_trip::<endpoints::EndpointsList>(get("endpoints")).await;
    assert_round_trip::<proxies::ProxyCounts>(get("proxies/counts")).await;
    assert_round_trip::<cluster::Cluster>(get("cluster")).await;
    assert_round_trip::<audit::AuditList>(get("audit")).await;
    assert_round_trip::<tokens::Identity>(get("identity")).await;
    assert_round_trip::<Problem>(get("snapshots?limit=0")).await;
    assert_eq!(get("snapshots/none").expect_as::<Problem>(404).await.code(), "not-found");
}

#[test]
fn a_reply_may_lack_newer_fields_and_have_unknown_ones() {
    let reply = json!({"synced": 2, "pending": [], "rejected": [], "unreachable": [], "later": 1});
    let delivery: Delivery = serde_json::from_value(reply).unwrap();
    assert!(delivery.is_accepted_by_all() && delivery.synced == 2);

    let reply = json!({"author": "ada", "message": "", "time": "2026-01-01T00:00:00.000Z"});
    assert_eq!(serde_json::from_value::<freeze::Freeze>(reply).unwrap().revision, 0);
}
