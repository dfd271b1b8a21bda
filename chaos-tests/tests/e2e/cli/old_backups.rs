//! Data that a release has stored opens whole in this one. The files in `testdata` are never made again.

use chancery_chaos_tests::*;
use serde_json::json;

use super::node::Node;

const BACKUP: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/manifests-and-rollouts-1.backup");

#[tokio::test]
async fn manifests_rollouts_and_a_freeze_of_format_1_are_read() {
    let (scratch, peer) = (Scratch::new(), free_addr().to_string());
    let restore =
        ["restore", "-f", BACKUP, "--name=n", "--data-dir=n", "--advertise-peer-addr", &peer];
    let restored = Cli::new(restore).current_dir(scratch.path()).run().await.success();
    let serve = restored.stdout.lines().find_map(|line| line.strip_prefix("  chancery ")).unwrap();
    let node = Node::anywhere(&scratch, serve).ready().await;
    // Untyped, so that the JSON field names are pinned along with the stored ones.
    let get = async |path: &str| node.rest.get(path).await.json();

    assert_eq!(get("/v1/manifests").await["manifests"].as_array().unwrap().len(), 13);
    let route = get("/v1/manifests/httproute/shop/cart").await;
    assert_eq!(route["spec"]["hostnames"], json!(["shop.example.com"]));
    assert_eq!(route["status"]["parents"][0]["conditions"][0]["reason"], "Accepted");
    let url = "http://shop.example.com:10080/api/a";
    assert_eq!(
        get(&format!("/v1/snapshots/@gateway%2Finfra%2Fedge/explain?url={url}")).await["path"],
        "/v2/a"
    );
    let policy = get("/v1/snapshots/@gateway%2Finfra%2Fedge/rollout/policy").await;
    assert_eq!((&policy["waves"], &policy["bake"]), (&json!(["1", "50%", "100%"]), &json!("1m")));
    assert_eq!(get("/v1/freeze").await["freeze"]["message"], "incident");

    let aborted = get("/v1/snapshots/aborted/rollout").await;
    assert_eq!((&aborted["cause"], &aborted["undo_version"]), (&json!("operator"), &json!(3)));
    // This rollout was in its first wave. Undoing it needs the last good version from the stored rollout.
    let undone = async || get("/v1/snapshots/running/rollout").await["cause"].take();
    eventually_eq("the cause of the undo", json!("restored"), undone).await;
    assert_eq!(
        get("/v1/snapshots/running/rollout").await["waves"][0]["sample"],
        json!(["running"])
    );
    assert_eq!(
        get("/v1/snapshots/running").await["hash"],
        get("/v1/snapshots/running/versions/1").await["hash"]
    );
}
