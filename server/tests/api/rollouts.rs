//! What writes and commands do to a rollout. No leader drives these, and no proxy is connected.

use std::time::Duration;

use chancery_api::rollouts::{Rollout, RolloutState};
use chancery_api::snapshots::SnapshotWritten;
use chancery_catalog::rollouts::Opened;
use chancery_catalog::rollouts::{self, ReleaseState};
use chancery_catalog::{Settings, layout};
use chancery_store::{Op, Txn};
use serde_json::{Value, json};

use crate::files::{cluster, file, hosts, listener, variant};
use crate::harness::{Replica, Setup, column, protected, replica, says, until};

const WEB: &str = "/v1/snapshots/web";
const STAGED: &str = "/v1/snapshots/web?rollout=1,25%25&bake=1m";
const ROLLOUT: &str = "/v1/snapshots/web/rollout";
const POLICY: &str = "/v1/snapshots/web/rollout/policy";

/// Version 1 is `variant(1)`, and `variant(2)` is being rolled out. Returns the first one's hash.
async fn begin(api: &Replica) -> String {
    let hash = api.put(WEB, variant(1)).expect_as::<SnapshotWritten>(201).await.hash;
    let reply = api.put(STAGED, variant(2)).expect(200).await;
    assert_eq!([&reply["staged"], &reply["rollout"]["state"]], [&json!(true), &json!("running")]);
    hash
}

async fn steer(api: &Replica, verb: &str, status: u16) -> Value {
    api.post(&format!("{ROLLOUT}/{verb}"), "").expect(status).await
}

/// What the leader's driver would write.
async fn open_wave(api: &Replica) {
    let mut rollout = rollouts::active(&api.store.view(), "web").unwrap().rollout;
    rollout.waves.push(Opened::default());
    write_state(api, format!("\x01{}", json!(rollout))).await;
}

async fn write_state(api: &Replica, meta: String) {
    let (key, meta) = (rollouts::key("web"), Some(meta.into()));
    let edit = Op::Edit { key, puts: vec![], removes: vec![], meta, version: None };
    api.store.write(Txn { ops: vec![edit], ..Txn::default() }).await.unwrap();
}

async fn current(api: &Replica) -> Rollout {
    api.get(ROLLOUT).parse().await
}

#[tokio::test]
async fn commands_move_a_rollout_and_are_audited() {
    let api = replica().await;
    api.get(ROLLOUT).expect(404).await;
    let good = begin(&api).await;
    let rollout = api.get(ROLLOUT).expect(200).await;
    let policy =
        json!({"waves": ["1", "25%", "100%"], "bake": "1m", "patience": "1m", "tolerate": "0%"});
    assert_eq!(rollout["policy"], policy);
    assert_eq!([&rollout["version"], &rollout["last_good_version"], &rollout["wave"]], [2, 1, 0]);
    assert_eq!(api.get("/v1/snapshots").expect(200).await["snapshots"][0]["rollout"], "running");

    for (verb, state) in [("pause", "paused"), ("pause", "paused"), ("resume", "running")] {
        assert_eq!(steer(&api, verb, 200).await["state"], state);
    }
    steer(&api, "pause?next=true", 400).await;
    api.post(&format!("{ROLLOUT}/abort"), "").header("if-match", "1").expect(412).await;
    let aborted = steer(&api, "abort?author=ada&message=no", 200).await;
    assert_eq!([&aborted["state"], &aborted["cause"]], ["aborted", "operator"]);
    let undo = api.snapshot(WEB).await.version;
    assert_eq!(aborted["undo_version"], undo.version);
    assert_eq!(undo.hash, good);
    assert_eq!(undo.message, r#"Undo version 2, back to 1: it was aborted by "ada": no"#);
    assert!(matches!(
        rollouts::release_state(&api.store.view(), "web"),
        Some(ReleaseState::Undone { .. })
    ));
    for verb in ["pause", "resume", "promote", "abort"] {
        assert!(says(&steer(&api, verb, 409).await["detail"], "it is aborted"));
    }
    assert!(says(&api.post(&format!("{WEB}/rollback"), "").expect(409).await["detail"], "undone"));

    api.put(STAGED, variant(3)).expect(200).await;
    let promoted = steer(&api, "promote", 200).await;
    assert_eq!(promoted["state"], "completed");
    assert_eq!(column(&promoted["waves"], "state"), json!(["skipped", "skipped", "skipped"]));
    assert_eq!(rollouts::release_state(&api.store.view(), "web"), None);
    let actions = column(&api.get("/v1/audit?limit=5").expect(200).await["entries"], "action");
    let expected =
        ["rollout.promote", "snapshot.put", "rollout.abort", "rollout.resume", "rollout.pause"];
    assert_eq!(actions, json!(expected));
}

#[tokio::test]
async fn a_command_can_be_held_to_the_step_that_was_read() {
    let api = replica().await;
    begin(&api).await;
    let read = async || api.get(ROLLOUT).expect(200).await;
    let refuses_all = async |seen: &Value| {
        let before = read().await;
        for verb in ["promote?next=true&", "promote?", "pause?", "resume?", "abort?"] {
            steer(&api, &format!("{verb}if_revision={}", seen["revision"]), 412).await;
        }
        assert_eq!(read().await, before);
    };
    let unopened = read().await;
    open_wave(&api).await;
    refuses_all(&unopened).await;

    // A newer pause looks just like the one that was read.
    let paused = steer(&api, "pause", 200).await;
    steer(&api, "resume", 200).await;
    let again = steer(&api, "pause", 200).await;
    refuses_all(&paused).await;

    let resume = |revision: &Value| {
        let path = format!("{ROLLOUT}/resume?if_revision={revision}");
        api.post(&path, "").header("idempotency-key", "k")
    };
    for _ in 0..2 {
        assert_eq!(resume(&again["revision"]).expect(200).await["state"], "running");
    }
    resume(&paused["revision"]).expect(422).await;
}

#[tokio::test]
async fn an_open_wave_that_no_leader_watches_has_no_count() {
    let api = replica().await;
    begin(&api).await;
    open_wave(&api).await;
    let listed = api.get("/v1/rollouts").expect(200).await["rollouts"][0].clone();
    for rollout in [listed, api.get(ROLLOUT).expect(200).await] {
        assert_eq!(column(&rollout["waves"], "accepted"), json!([null, 0, 0]));
    }
}

#[tokio::test]
async fn every_write_during_a_rollout_has_its_result() {
    let api = replica().await;
    begin(&api).await;
    open_wave(&api).await;
    let same = api.write(WEB, variant(2)).await;
    assert_eq!((same.changed, same.staged), (false, Some(true)));
    for refused in
        [api.put(WEB, variant(3)), api.put(STAGED, variant(3)), api.patch(WEB, variant(3))]
    {
        assert_eq!(refused.expect(409).await["type"], "urn:chancery:problem:rollout");
    }
    let dry = api.write(&format!("{WEB}?dry_run=true"), variant(3)).await;
    assert!(dry.warnings[0].contains("would be refused"));
    api.put(&format!("{WEB}/endpoints/a"), hosts([1])).expect(200).await;
    assert_eq!(current(&api).await.state, RolloutState::Running);

    let rollback = format!("{WEB}/rollback");
    let endings = [
        (api.put(WEB, variant(1)), true),
        (api.post(&rollback, ""), true),
        (api.put(&format!("{WEB}?rollout=none"), variant(9)), false),
        (api.post(&rollback, r#"{"version": 1}"#), false),
    ];
    for (n, (write, undoes)) in (10..).zip(endings) {
        let reply: SnapshotWritten = write.parse().await;
        let rollout = current(&api).await;
        assert_eq!((rollout.state.clone(), reply.staged), (RolloutState::Aborted.into(), None));
        assert_eq!(rollout.undo_version == Some(reply.version), undoes, "{rollout:?}");
        api.put(STAGED, variant(n)).expect(200).await;
    }

    api.delete(WEB).expect(200).await;
    let first: SnapshotWritten = api.put(STAGED, variant(1)).expect_as(201).await;
    assert!(first.staged.is_none() && first.warnings[0].contains("first version"));
    api.get(ROLLOUT).expect(404).await;
}

#[tokio::test]
async fn the_last_good_version_is_pinned_and_comes_back_whole_past_the_guards() {
    let settings = Settings { history_limit: 1, ..Settings::default() };
    let api = Setup { settings, ..Setup::default() }.one().await;
    let good = file([cluster("kept", 1), cluster("changed", 1), cluster("removed", 1)]);
    let good = api.write(&format!("{WEB}?external_cluster=x"), good).await;
    let more = (0..20).map(|n| cluster(&format!("added-{n}"), 1));
    api.put(STAGED, file(more.chain([cluster("kept", 1), cluster("changed", 2)])))
        .expect(200)
        .await;
    api.get(&format!("{WEB}/versions/1")).expect(200).await;
    assert_eq!(rollouts::last_good(&api.store.view(), "web").unwrap().len(), 3);

    steer(&api, "abort", 200).await;
    let now = api.snapshot(WEB).await;
    assert_eq!(now.version.hash, good.hash);
    assert_eq!(now.external_clusters, ["x"]);
    api.get(&format!("{WEB}/versions/1")).expect(404).await;
    assert_eq!(layout::resource_count(&api.store.view().records[&rollouts::key("web")]), 0);
}

#[tokio::test]
async fn a_version_that_no_proxy_has_gives_way_and_the_last_good_one_stays() {
    let api = replica().await;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut content = |n| {
        let some: Vec<_> = ["a", "b", "c", "d"].into_iter().filter(|_| rng.bool()).collect();
        file(some.into_iter().map(|name| cluster(name, rng.u32(1..3))).chain([cluster("n", n)]))
    };
    api.put(WEB, content(1)).expect(201).await;
    for round in 1..6 {
        let good = api.write(WEB, content(round * 10)).await;
        api.put(STAGED, content(round * 10 + 1)).expect(200).await;
        for n in 2..6 {
            let reply = api.write(WEB, content(round * 10 + n)).await;
            assert!(reply.warnings[0].contains("takes its place"), "{reply:?}");
            let rollout = reply.rollout.unwrap();
            assert_eq!(rollout.last_good_version, good.version);
            assert_eq!(json!(rollout.policy)["bake"], "1m");
        }
        let undo =
            if round % 2 == 0 { format!("{ROLLOUT}/abort") } else { format!("{WEB}/rollback") };
        api.post(&undo, "").expect(200).await;
        assert_eq!(api.snapshot(WEB).await.version.hash, good.hash);
    }
}

#[tokio::test]
async fn a_rollback_passes_over_versions_that_never_reached_everyone() {
    let api = replica().await;
    let rollback =
        async || api.post(&format!("{WEB}/rollback"), "").parse::<SnapshotWritten>().await.hash;
    let good = begin(&api).await;
    let promoted = api.put(STAGED, variant(3)).parse::<SnapshotWritten>().await.hash;
    steer(&api, "promote", 200).await;
    assert_eq!([rollback().await, rollback().await], [good, promoted.clone()]);

    api.put(STAGED, variant(4)).expect(200).await;
    open_wave(&api).await;
    let urgent =
        api.put(&format!("{WEB}?rollout=none"), variant(5)).parse::<SnapshotWritten>().await.hash;
    assert_eq!([rollback().await, rollback().await], [promoted, urgent]);
}

#[tokio::test]
async fn what_a_replaced_listener_uses_is_kept_from_when_the_wave_opens() {
    let settings = Settings { retire_after: Duration::ZERO, ..Settings::default() };
    let api = Setup { settings, ..Setup::default() }.one().await;
    let site = |to: &str| file([listener("in", 1, to), cluster(to, 1)]);
    api.put(WEB, site("a")).expect(201).await;
    for to in ["b", "c"] {
        api.put(STAGED, site(to)).expect(200).await;
    }
    let before = api.store.clock().steady_ms();
    until(async || api.store.clock().steady_ms() > before).await;
    steer(&api, "promote", 200).await;
    let view = api.store.view();
    let drain = view.records[&layout::superseded_key("web")]
        .item(layout::DRAIN_GROUP, "cluster/a")
        .unwrap();
    assert!(layout::decode::<layout::DrainMeta>(&drain.meta).until_ms > before);
}

#[tokio::test]
async fn a_policy_stages_later_versions_but_not_rollbacks() {
    let api = replica().await;
    api.get(POLICY).expect(404).await;
    let policy =
        api.put(POLICY, "waves: [1, 'region:eu']\nbake: 5m\ntolerate: 2%").expect(200).await;
    assert_eq!(policy["waves"], json!(["1", "region:eu", "100%"]));
    assert_eq!(api.put(POLICY, policy.to_string()).expect(200).await, policy);
    assert_eq!(api.get(POLICY).expect(200).await, policy);
    api.put("/v1/snapshots/%40gateway%2Fa%2Fb/rollout/policy", "waves: 1").expect(200).await;

    api.put(WEB, variant(1)).expect(201).await;
    let staged = api.patch(&format!("{WEB}?bake=1s"), variant(2)).expect(200).await;
    assert_eq!(
        [&staged["rollout"]["policy"]["bake"], &staged["rollout"]["policy"]["tolerate"]],
        ["1s", "2%"]
    );
    steer(&api, "promote", 200).await;
    let rollback: SnapshotWritten = api.post(&format!("{WEB}/rollback"), "").parse().await;
    assert_eq!(rollback.staged, None);
    assert_eq!(api.write(&format!("{WEB}?rollout=none"), variant(3)).await.staged, None);
    api.delete(&format!("{POLICY}?author=ada&message=slow")).expect(200).await;
    let audit = api.get("/v1/audit?limit=1").expect(200).await;
    assert_eq!(
        [&audit["entries"][0]["author"], &audit["entries"][0]["message"]],
        ["ada", "none: slow"]
    );
    assert_eq!(api.write(WEB, variant(4)).await.staged, None);
}

#[tokio::test]
async fn bad_waves_are_refused_and_change_nothing() {
    let api = replica().await;
    api.put(WEB, variant(1)).expect(201).await;
    let queries = [
        ("rollout=", 400),
        ("rollout=5,2", 400),
        ("rollout=25%", 400),
        ("rollout=1&bake=soon", 400),
        ("rollout=1&tolerate=2", 400),
        ("rollout=1&patience=0s", 422),
        ("bake=1s", 422),
    ];
    for (query, status) in queries {
        api.put(&format!("{WEB}?{query}"), variant(2)).expect(status).await;
    }
    for body in
        ["", "waves: []", "waves: none", "waves: {}", "{waves: 1, bake: 5}", "{waves: 1, wave: 2}"]
    {
        api.put(POLICY, body).expect(422).await;
    }
    assert_eq!(api.store.view().revision, 1);
}

#[tokio::test]
async fn a_freeze_lets_a_rollout_stop_but_not_go_on() {
    let api = replica().await;
    begin(&api).await;
    api.put("/v1/freeze", "").expect(200).await;
    steer(&api, "pause", 200).await;
    for verb in ["resume", "promote", "promote?next=true"] {
        assert_eq!(steer(&api, verb, 409).await["type"], "urn:chancery:problem:frozen");
    }
    assert_eq!(steer(&api, "abort", 200).await["state"], "aborted");
}

#[tokio::test]
async fn the_list_is_paged_and_keeps_to_a_tokens_snapshots() {
    let root = protected(&["a"]).await.remove(0);
    for name in ["bank", "shop-eu", "shop-us"] {
        root.put(&format!("/v1/snapshots/{name}"), variant(1)).expect(201).await;
        root.put(&format!("/v1/snapshots/{name}?rollout=1"), variant(2)).expect(200).await;
    }
    let shop = root.holder("shop", "write", &["shop"]).await;
    shop.post("/v1/snapshots/shop-us/rollout/pause", "").expect(200).await;
    for (query, names, next) in [
        ("limit=1", json!(["shop-eu"]), json!("shop-eu")),
        ("after=shop-eu", json!(["shop-us"]), Value::Null),
        ("state=running", json!(["shop-eu"]), Value::Null),
    ] {
        let page = shop.get(&format!("/v1/rollouts?{query}")).expect(200).await;
        assert_eq!((column(&page["rollouts"], "name"), &page["next"]), (names, &next));
    }
}

#[tokio::test]
async fn the_stored_state_is_read_for_good_and_a_newer_one_is_refused_by_name() {
    const STORED: &str = r#"{"phase":"paused","policy":{"waves":["1","100%"],"bake":"1m","patience":"1m",
        "tolerate":"0%"},"version":2,"hash":"h2","author":"ada","started_ms":1,"epoch":1,"last_good":{"version":1,
        "revision":1,"hash":"h1","external_clusters":[],"revisions":{"cluster":1}},"waves":[{"time_ms":2,"proxies":1,
        "sample":["p"],"baseline":{"own":SAMPLE,"others":SAMPLE,"controlled":true},"verdict":"passed",
        "counts":{"accepted":1,"requests":[9,0]}}],"waved_through":false,"ended_ms":null,"ending":null,
        "undo_version":null}"#;
    const SAMPLE: &str = r#"{"proxies":1,"seconds":3.0,"successes":9.0,"errors":0.0,"rate":3.0,
        "clusters":{"a":3.0},"burstiness":1.0}"#;
    let api = replica().await;
    begin(&api).await;
    let store = |format| write_state(&api, format!("{format}{}", STORED.replace("SAMPLE", SAMPLE)));
    store('\x01').await;
    assert_eq!(api.get(ROLLOUT).expect(200).await["waves"][0]["traffic"]["successes"], 9);
    store('\x02').await;
    let refusal = rollouts::read(&api.store.view(), "web").err().unwrap().to_string();
    assert!(refusal.contains("format 2, and this release reads 1"), "{refusal}");
}
