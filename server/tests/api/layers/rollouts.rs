//! One rollout for a layer and all that uses it. No leader drives these, and no proxy is connected.

use chancery_api::rollouts::{Rollout, RolloutList, RolloutState};
use chancery_catalog::{layout, rollouts};
use serde_json::json;

use super::{base, fleet, layer, named, served, table, team, timeout, uri, user};
use crate::files::{cluster, listener};
use crate::harness::{Replica, replica};

const STAGED: &str = "/v1/snapshots/base?rollout=1";

fn active(api: &Replica) -> usize {
    let view = api.store.view();
    layout::records(&view, layout::ROLLOUT, None)
        .filter(|(name, _)| rollouts::active(&view, name).is_some())
        .count()
}

#[tokio::test]
async fn a_layer_is_undone_everywhere_together() {
    let api = replica().await;
    fleet(&api).await;
    let good = served(&api, "patched").await.version.hash;
    for undo in ["rollout/abort", "rollback"] {
        assert_eq!(api.write(STAGED, base(2)).await.staged, Some(true));
        let listed: RolloutList = api.get("/v1/rollouts").parse().await;
        assert_eq!(
            listed.rollouts.iter().map(|rollout| &rollout.name).collect::<Vec<_>>(),
            ["base"]
        );
        for name in ["plain", "patched"] {
            let rollout: Rollout = api.get(&format!("{}/rollout", uri(name))).parse().await;
            assert_eq!((&*rollout.name, rollout.state), ("base", RolloutState::Running.into()));
            api.put(&uri(name), user(&[], [cluster("x", 1)]))
                .expect_problem(409, "rollout of layer \"base\"")
                .await;
            api.delete(&uri(name)).expect_problem(409, "rollout of layer \"base\"").await;
            api.post(&format!("{}/rollout/abort", uri(name)), "")
                .expect_problem(409, "layer \"base\"")
                .await;
        }
        api.put(&uri("base"), base(3)).expect_problem(409, "under way").await;
        assert_eq!(api.write(&uri("base"), base(2)).await.staged, Some(true));

        api.post(&format!("/v1/snapshots/base/{undo}"), "").expect(200).await;
        assert_eq!([timeout(&api, "plain").await, timeout(&api, "patched").await], ["1s", "1s"]);
        assert_eq!((served(&api, "patched").await.version.hash, active(&api)), (good.clone(), 0));
    }
    api.write(STAGED, base(4)).await;
    api.post("/v1/snapshots/base/rollout/promote", "").expect(200).await;
    assert_eq!((timeout(&api, "plain").await, active(&api)), (json!("4s"), 0));
}

#[tokio::test]
async fn the_policy_of_a_snapshot_holds_for_its_layers_and_a_new_layer_can_be_undone() {
    let api = replica().await;
    api.write(&uri("base"), layer([cluster("app", 1), table("default", "*", "app")])).await;
    api.write(&uri("edge"), user(&["base", "teams/*"], [])).await;
    api.put("/v1/snapshots/edge/rollout/policy", r#"{"waves": ["1"]}"#).expect(200).await;
    assert_eq!(api.write(&uri("teams/a"), team("a", "a.example")).await.staged, Some(true));
    api.post(&format!("{}/rollout/abort", uri("teams/a")), "").expect(200).await;
    assert!(named(&served(&api, "edge").await, "a").is_null());
    assert!(api.snapshot(&uri("teams/a")).await.resources.is_empty());
    assert_eq!(api.write(&uri("unused"), base(1)).await.staged, None);
}

#[tokio::test]
async fn an_undo_leaves_a_newer_snapshot_what_it_has_if_it_would_break() {
    let api = replica().await;
    fleet(&api).await;
    let wider = || layer([listener("in", 10000, "app"), cluster("app", 1), cluster("new", 1)]);
    api.write(STAGED, wider()).await;
    let late = api.write(&uri("late"), user(&["base"], [listener("own", 10001, "new")])).await;
    assert!(late.warnings.iter().any(|warning| warning.contains("still being rolled out")));
    api.post("/v1/snapshots/base/rollout/abort", "").expect(200).await;
    assert!(named(&served(&api, "plain").await, "new").is_null());
    assert!(named(&served(&api, "late").await, "new").is_object());
    api.put(&uri("base"), base(5)).expect_problem(422, "in snapshot \"late\"").await;
    assert_eq!(api.write(&uri("base"), wider()).await.snapshots.unwrap()[0].name, "late");
}

#[tokio::test]
async fn a_snapshots_own_rollout_holds_its_layers_and_is_undone_to_what_was_written() {
    let api = replica().await;
    fleet(&api).await;
    api.write(&uri("other"), base(7)).await;
    for staged in
        [user(&["other"], []), user(&[], [listener("in", 10000, "app"), cluster("app", 7)])]
    {
        assert_eq!(api.write("/v1/snapshots/patched?rollout=1", staged).await.staged, Some(true));
        assert_eq!(timeout(&api, "patched").await, "7s");
        api.post("/v1/snapshots/patched/rollout/abort", "").expect(200).await;
        let written = api.snapshot(&uri("patched")).await;
        assert_eq!((written.layers, written.patches.len()), (vec!["base".to_owned()], 1));
        assert_eq!(timeout(&api, "patched").await, "1s");
    }
    api.write("/v1/snapshots/plain?rollout=1", user(&["base"], [cluster("x", 1)])).await;
    api.put(&uri("base"), base(2)).expect_problem(409, "rollout of snapshot \"plain\"").await;
}
