//! Members, the leader, regions and the state's hash.

use serde_json::json;

use crate::files::variant;
use crate::harness::{Setup, column, replica, says, until};

#[tokio::test]
async fn changes_of_the_members_are_checked_and_can_be_repeated() {
    let api = replica().await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let member = json!({"name": "b", "peer_addr": socket.local_addr().unwrap(), "learner": true})
        .to_string();
    for changed in [true, false] {
        assert_eq!(api.post("/v1/members", member.clone()).expect(200).await["changed"], changed);
    }
    let members = api.get("/v1/members").expect(200).await["members"].take();
    assert_eq!(column(&members, "voter"), json!([true, false]));
    assert_eq!(column(&members, "streams"), json!([0, null]));

    for (method, path, body, status) in [
        ("POST", "members", "{name: c}", 422),
        ("POST", "members", "{name: c, peer_addr: nowhere}", 422),
        ("POST", "members/b/promote", "", 409),
        ("POST", "members/x/promote", "", 404),
        ("DELETE", "members/x", "", 404),
        ("DELETE", "members/a", "", 409),
        ("DELETE", "members/b?dry_run=true", "", 400),
        ("POST", "cluster/leader", "name: b", 409),
        ("POST", "cluster/leader", "name: x", 404),
        ("POST", "cluster/leader", "member: a", 422),
        ("PATCH", "cluster", "{}", 422),
        ("GET", "cluster/hash?revision=1", "", 400),
    ] {
        api.call(method, &format!("/v1/{path}"), body).expect(status).await;
    }
    api.delete("/v1/members/b").expect(200).await;

    api.patch("/v1/cluster", "preferred_region: eu").expect(200).await;
    let cluster = api.get("/v1/cluster").expect(200).await;
    assert_eq!(
        [&cluster["preferred_region"], &cluster["survives_region_loss"]],
        [&json!("eu"), &json!(false)]
    );
    assert_eq!(cluster["regions"], json!([{"name": "", "voters": 1, "learners": 0}]));
    assert!(
        says(&cluster["region_weakness"], "--region")
            && says(&cluster["warnings"][0], "preferred region")
    );
    api.patch("/v1/cluster", "preferred_region: null").expect(200).await;
    assert_eq!(api.get("/v1/cluster").expect(200).await["warnings"], json!([]));

    let entries = api.get("/v1/audit").expect(200).await["entries"].take();
    let named_b =
        entries.as_array().unwrap().iter().filter(|entry| entry["name"] == "b").cloned().collect();
    assert_eq!(column(&named_b, "action"), json!(["member.remove", "member.add"]));
}

#[tokio::test]
async fn any_member_moves_the_leader_and_all_hash_alike() {
    let replicas = Setup::default().cluster(&["a", "b", "c"]).await;
    for name in ["b", "c"] {
        let lead = || replicas[0].post("/v1/cluster/leader", format!("name: {name}")).send();
        until(async || lead().await.json()["leader"] == name).await;
    }
    let hash =
        async |at: usize| replicas[at].get("/v1/cluster/hash").expect(200).await["hash"].take();
    let before = hash(0).await;
    replicas[0].put("/v1/snapshots/web", variant(1)).expect(201).await;
    until(async || hash(0).await == hash(1).await && hash(1).await == hash(2).await).await;

    tokio::join!(replicas[1].store.halt(), replicas[2].store.halt());
    until(async || !replicas[0].store.in_touch()).await;
    assert_ne!(hash(0).await, before);
    let warnings = replicas[0].get("/v1/cluster").expect(200).await["warnings"].take();
    assert!(
        says(&warnings[0], "2 of 3 voters; 1 can be reached")
            && says(&warnings[2], "\"c\" cannot be reached")
    );
    replicas[0].delete("/v1/members/b").expect(503).await;
}

#[tokio::test]
async fn a_backup_is_whole_and_only_a_few_are_sent_at_once() {
    let api = replica().await;
    api.put("/v1/snapshots/web", variant(1)).expect(201).await;
    let answer = api.get("/v1/backup").send().await;
    assert_eq!(answer.header("content-length"), answer.body.len().to_string());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &answer.body).unwrap();
    assert_eq!(chancery_store::backup::verify(file.path()).unwrap().revision, 1);

    let mut unread = Vec::new();
    for _ in 0..4 {
        let request =
            axum::http::Request::get("/v1/backup").body(axum::body::Body::empty()).unwrap();
        unread.push(tower::ServiceExt::oneshot(api.router.clone(), request).await.unwrap());
    }
    api.get("/v1/backup").expect(429).await;
    api.put("/v1/snapshots/web", variant(2)).expect(200).await;
    unread.pop();
    assert_eq!(api.get("/v1/backup?stale=true").send().await.status, 200);
}
