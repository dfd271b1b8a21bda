//! Versions that proxies have rejected.

use chancery_catalog::Settings;
use chancery_catalog::rejections::{self, Mark};
use serde_json::{Value, json};

use crate::files::variant;
use crate::harness::{Replica, Setup, column, replica, says};

const WEB: &str = "/v1/snapshots/web";

async fn write(api: &Replica, variants: impl IntoIterator<Item = u32>) {
    for n in variants {
        assert!(api.write(WEB, variant(n)).await.changed);
    }
}

async fn reject(api: &Replica, version: u64, accepted: Option<u64>) {
    let mark = Mark { proxy: "p".into(), message: format!("bad {version}") };
    api.catalog().rejections().mark("web", version, accepted, mark).await.unwrap();
}

async fn roll_back(api: &Replica, body: &'static str) -> Value {
    api.post(&format!("{WEB}/rollback"), body).expect(200).await
}

#[tokio::test]
async fn reads_show_the_mark_and_a_rollback_passes_it_over() {
    let api = replica().await;
    write(&api, 1..=3).await;
    reject(&api, 2, Some(1)).await;
    reject(&api, 3, Some(1)).await;
    let mark = |version| json!({"proxy": "p", "message": format!("bad {version}")});
    let versions = api.get(&format!("{WEB}/versions")).expect(200).await;
    assert_eq!(column(&versions["versions"], "rejected"), json!([mark(3), mark(2), null]));
    assert_eq!(api.get("/v1/snapshots").expect(200).await["snapshots"][0]["rejected"], mark(3));
    let diff = api.get(&format!("{WEB}/diff?from=1")).expect(200).await;
    assert_eq!((&diff["from_rejected"], &diff["to_rejected"]), (&Value::Null, &mark(3)));

    let first = roll_back(&api, "").await;
    assert_eq!((&first["version"], &first["restored_version"]), (&json!(4), &json!(1)));
    assert!(says(&first["warnings"][0], "returns to version 1"), "{first}");
    assert_eq!(roll_back(&api, "").await["changed"], false);
    let named = roll_back(&api, r#"{"version": 2}"#).await;
    assert!(says(&named["warnings"][0], "bad 2"), "{named}");
    // Version 5 has no mark, but its content has been rejected.
    write(&api, [9]).await;
    assert_eq!(roll_back(&api, "").await["restored_version"], 4);
}

#[tokio::test]
async fn a_rollback_with_only_rejected_versions_behind_it_is_refused() {
    let api = replica().await;
    write(&api, 1..=2).await;
    reject(&api, 1, None).await;
    api.post(&format!("{WEB}/rollback"), "")
        .expect_problem(422, "rejected every earlier version")
        .await;
}

#[tokio::test]
async fn the_last_accepted_version_outlives_the_history_while_it_is_needed() {
    let settings = Settings { history_limit: 3, ..Settings::default() };
    let api = Setup { settings, ..Setup::default() }.one().await;
    let fallback = || rejections::fallback(&api.store.view(), "web");
    let kept = async || {
        column(&api.get(&format!("{WEB}/versions")).expect(200).await["versions"], "version")
    };
    write(&api, 1..=2).await;
    // No proxy has seen version 2.
    for version in 3..=7 {
        write(&api, [version]).await;
        assert_eq!(fallback(), None);
        reject(&api, version.into(), Some(1)).await;
        assert_eq!(fallback(), Some(1));
    }
    assert_eq!(kept().await, json!([7, 6, 5, 1]));
    write(&api, 8..=9).await;
    assert_eq!((fallback(), kept().await), (None, json!([9, 8, 7])));
}
