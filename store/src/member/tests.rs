//! Calls that a member of the same cluster and release would not make.

use std::time::Duration;

use prometheus::Registry;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tonic::{client::Grpc, codegen::http::uri::PathAndQuery, transport::Endpoint};

use crate::{
    Config, Store, Txn,
    format::{self as pb, CALL_PATH, Call, NEWEST_VERSION, Reason, Reply, WIRE_FORMAT},
};

async fn refusal(addr: &str, request: pb::Request) -> pb::Refusal {
    let endpoint = Endpoint::from_shared(format!("http://{addr}")).unwrap();
    let mut grpc = Grpc::new(endpoint.connect().await.unwrap());
    grpc.ready().await.unwrap();
    let path = PathAndQuery::from_static(CALL_PATH);
    let response =
        grpc.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await;
    match response.unwrap().into_inner() {
        pb::Response { reply: Some(Reply::Refused(refusal)), .. } => refusal,
        other => panic!("not refused: {other:?}"),
    }
}

#[tokio::test]
async fn calls_for_another_cluster_member_or_format_never_reach_raft() {
    let (folder, listener) =
        (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let addr = listener.local_addr().unwrap().to_string();
    let config = Config::new("a", folder.path(), &addr);
    let store = Store::open(config, listener, &Registry::new()).await.unwrap();
    store.read(Duration::from_secs(60)).await.unwrap();
    store.write(Txn::default()).await.unwrap();
    assert_eq!(store.view().version, NEWEST_VERSION);

    let vote = pb::Vote { term: 99, leader: 2, committed: true };
    let call = Some(Call::Append(pb::Append { vote, ..Default::default() }));
    let entries = vec![pb::Entry { format: NEWEST_VERSION + 1, ..Default::default() }];
    let newer = pb::Append { vote, entries, ..Default::default() };
    let takeover = pb::Request {
        format: WIRE_FORMAT,
        newest_version: NEWEST_VERSION,
        cluster: store.status().await.id,
        to: 1,
        call,
        ..Default::default()
    };
    for (request, reason) in [
        (pb::Request { cluster: "another".into(), ..takeover.clone() }, Reason::OtherCluster),
        (pb::Request { cluster: String::new(), ..takeover.clone() }, Reason::OtherCluster),
        (pb::Request { to: 3, ..takeover.clone() }, Reason::OtherMember),
        (pb::Request { format: WIRE_FORMAT + 1, ..takeover.clone() }, Reason::NewerFormat),
        (pb::Request { format: 1, newest_version: 0, ..takeover.clone() }, Reason::NewerFormat),
        (pb::Request { call: Some(Call::Append(newer)), ..takeover.clone() }, Reason::NewerFormat),
    ] {
        assert_eq!(refusal(&addr, request).await.reason(), reason);
    }

    let data = "not a checkpoint".into();
    let garbage = pb::Chunk { vote, transfer: 1, offset: 0, data, last: true, size: 16 };
    for chunk in [pb::Chunk { offset: 7, ..garbage.clone() }, garbage] {
        let request = pb::Request { call: Some(Call::Checkpoint(chunk)), ..takeover.clone() };
        assert_eq!(refusal(&addr, request).await.reason(), Reason::Failed);
    }
    store.write(Txn::default()).await.unwrap();
    assert_eq!(store.status().await.leader.as_deref(), Some("a"));
    store.shutdown().await;
}
