//! The client against scripted servers.

use std::sync::Arc;

use hyper::Method;
use hyper_util::client::proxy::matcher::Matcher;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;

use super::transport::Address;
use super::*;
use crate::common::{NoParams, ReadParams};
use crate::delivery::Wait;
use crate::rollouts::RolloutListParams;
use crate::snapshots::SnapshotWriteParams;

#[derive(Clone)]
enum Step {
    Reply(u16, &'static str, Value),
    HangUp,
    Freeze,
}

fn ok(body: Value) -> Step {
    Step::Reply(200, "", body)
}

fn problem(status: u16) -> Step {
    let (detail, errors) = (format!("said {status}"), json!([{"line": 3, "message": "m"}]));
    let body = json!({"type": "urn:chancery:problem:kind", "detail": detail, "errors": errors});
    Step::Reply(status, "", body)
}

struct Scripted {
    address: String,
    /// The head of each request but the probes, and when it came.
    seen: Arc<Mutex<Vec<(String, Instant)>>>,
}

impl Scripted {
    /// Repeats its last step for ever.
    fn new(steps: &[Step]) -> Scripted {
        let (socket, address) = closed();
        let listener = socket.listen(128).unwrap();
        let server = Scripted { address, seen: Arc::default() };
        let (seen, steps) = (server.seen.clone(), steps.to_vec());
        tokio::spawn(async move {
            let mut frozen = Vec::new();
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while stream.read_line(&mut head).await.unwrap_or(0) > 2 {}
                if head.contains("/livez") {
                    frozen.push(stream);
                    continue;
                }
                let step = steps[seen.lock().len().min(steps.len() - 1)].clone();
                seen.lock().push((head, Instant::now()));
                match step {
                    Step::Reply(status, headers, body) => {
                        let head = format!("HTTP/1.1 {status} X\r\n{headers}connection: close");
                        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
                    }
                    Step::HangUp => {}
                    Step::Freeze => frozen.push(stream),
                }
            }
        });
        server
    }

    fn keys(&self) -> Vec<String> {
        let key = |head: &str| {
            head.lines().find_map(|line| line.strip_prefix("idempotency-key: ")).unwrap().to_owned()
        };
        self.seen.lock().iter().map(|(head, _)| key(head)).collect()
    }
}

/// A port that is ours, and refuses connections.
fn closed() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

fn client(servers: &[&String], retry_for: u64) -> Client {
    let servers = servers.iter().map(|server| parse_server(server).unwrap()).collect();
    let retry_for = Some(Duration::from_secs(retry_for));
    Client::new(Config { retry_for, ..Config::new(servers) }).unwrap()
}

fn write() -> Request<Value> {
    Request::new(Method::DELETE, &["snapshots", "s"], &NoParams {})
}

fn read<T>(route: &str) -> Request<T> {
    Request::new(Method::GET, &[route], &NoParams {})
}

#[tokio::test]
async fn a_write_keeps_its_key_through_every_kind_of_failure() {
    let (_held, refusing) = closed();
    let done = ok(json!({"done": true}));
    let steps = [problem(503), problem(429), problem(504), Step::HangUp, Step::Freeze, done];
    let servers = steps.map(|step| Scripted::new(&[step]));
    let addresses: Vec<_> =
        std::iter::once(&refusing).chain(servers.iter().map(|server| &server.address)).collect();
    let client = client(&addresses, 0);
    assert_eq!(client.send(&write()).await.unwrap().json["done"], true);
    let keys: Vec<_> = servers.iter().flat_map(Scripted::keys).collect();
    assert_eq!(keys, vec![keys[0].clone(); 6]);

    client.send(&write()).await.unwrap();
    assert_eq!(servers[0].keys().len(), 1, "the next request starts at the replica that answered");
    assert_ne!(servers[5].keys()[1], keys[0]);
}

#[tokio::test]
async fn the_outcome_is_unknown_only_if_a_write_may_have_arrived() {
    let dry_run = SnapshotWriteParams { dry_run: true, ..SnapshotWriteParams::default() };
    for (first, request, is_in_doubt) in [
        (problem(503), write(), false),
        (problem(429), write(), false),
        (Step::Reply(404, "", json!("a web server")), write(), false),
        (problem(504), write(), true),
        (problem(500), write(), true),
        (Step::HangUp, write(), true),
        (Step::HangUp, Request::new(Method::PUT, &["snapshots", "s"], &dry_run), false),
        (problem(504), read("cluster"), false),
    ] {
        let (first, second) = (Scripted::new(&[first]), Scripted::new(&[problem(503)]));
        let (_held, refusing) = closed();
        let client = client(&[&first.address, &second.address, &refusing], 0);
        let replicas = match (client.send(&request).await.unwrap_err(), is_in_doubt) {
            (Error::InDoubt { replicas }, true) | (Error::Unavailable { replicas, .. }, false) => {
                replicas
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(replicas[1].to_string(), format!("http://{}: said 503", second.address));
    }
}

#[tokio::test]
async fn a_typed_request_has_its_query_and_skips_a_reply_of_another_shape() {
    let written = json!({
        "name": "s", "version": 2, "revision": 7, "hash": "h", "changed": true, "warnings": [],
        "from_a_later_release": 1,
    });
    let (other, replica) = (Scripted::new(&[ok(json!({}))]), Scripted::new(&[ok(written.clone())]));
    let params = SnapshotWriteParams {
        message: "a b".into(),
        external_cluster: vec!["x".into(), "y".into()],
        wait: Some(Wait(Duration::from_secs(1))),
        ..SnapshotWriteParams::default()
    };
    let request = routes::undelete_snapshot("s", &params).if_match(Some(1));
    let client = client(&[&other.address, &replica.address], 0);
    // Spawning needs the client and its futures to be `Send` and `Sync`.
    let reply = tokio::spawn(async move { client.send(&request).await }).await.unwrap().unwrap();
    assert_eq!((reply.version, &reply.json), (2, &written));
    let head = replica.seen.lock()[0].0.clone();
    let query = "message=a+b&external_cluster=x&external_cluster=y&wait=1000ms";
    assert!(head.starts_with(&format!("POST /v1/snapshots/s/undelete?{query} ")), "{head}");
    assert!(head.contains("if-match: \"1\""), "{head}");
}

#[tokio::test]
async fn a_reply_may_hold_values_of_a_later_release_and_a_request_may_not() {
    let written = json!({
        "name": "s", "version": 2, "revision": 7, "hash": "h", "changed": true, "warnings": [],
        "diff": {"changes": [{"type": "cluster", "name": "c", "action": "moved"}], "draining_listeners": []},
        "rollout": {
            "name": "s", "state": "queued", "version": 2, "last_good_version": 1, "author": "", "started": "", "wave": 0,
            "policy": {"waves": ["zone:a"], "bake": "1s", "patience": "1s", "tolerate": "0%"},
            "waves": [{"wave": "zone:a", "state": "held", "sample": []}],
        },
    });
    let server = Scripted::new(&[ok(written)]);
    let request = routes::undelete_snapshot("s", &SnapshotWriteParams::default());
    let written = client(&[&server.address], 0).send(&request).await.unwrap().body;
    assert_eq!(written.rollout.unwrap().state.to_string(), "queued");
    assert_eq!(written.diff.unwrap().changes[0].action, chancery_proto::Action::Changed);
    assert!(serde_html_form::from_str::<RolloutListParams>("state=queued").is_err());
}

#[tokio::test]
async fn a_refusal_is_final() {
    let (first, second) = (Scripted::new(&[problem(422)]), Scripted::new(&[ok(json!({}))]));
    let error = client(&[&first.address, &second.address], 60).send(&write()).await.unwrap_err();
    let Error::Refused { problem, after_doubt: false } = &error else { panic!("{error:?}") };
    assert_eq!((error.code(), problem.errors[0].line), (Some("kind"), Some(3)));
    assert!(second.keys().is_empty());
}

#[tokio::test]
async fn retry_after_is_honoured_within_the_time_allowed() {
    let busy_once = |header| Scripted::new(&[Step::Reply(429, header, json!({})), ok(json!({}))]);
    let server = busy_once("retry-after: 1\r\n");
    client(&[&server.address], 60).send(&write()).await.unwrap();
    let times: Vec<_> = server.seen.lock().iter().map(|(_, time)| *time).collect();
    assert!(times[1] - times[0] >= Duration::from_secs(1));

    let server = busy_once("retry-after: 4000000000\r\n");
    let error = client(&[&server.address], 60).send(&write()).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { is_write: true, .. }), "{error:?}");
}

#[derive(Debug, Deserialize)]
struct Numbers {
    proxies: Vec<u32>,
}

impl Paged for Numbers {
    const ITEMS: &'static str = "proxies";
}

#[tokio::test]
async fn lists_follow_paging() {
    let pages = [
        ok(json!({"proxies": [1, 2], "unreachable": ["c"], "next": "b&b"})),
        ok(json!({"proxies": [3], "unreachable": ["b", "c"], "next": null})),
    ];
    let server = Scripted::new(&pages);
    let list = read::<Numbers>("proxies");
    let all = client(&[&server.address], 0).list(&list, None).await.unwrap();
    assert_eq!(all.json, json!({"proxies": [1, 2, 3], "unreachable": ["b", "c"]}));
    assert!(server.seen.lock()[1].0.contains("after=b%26b"));

    let endless = Scripted::new(&pages[..1]);
    let client = client(&[&endless.address], 0);
    assert_eq!(client.list(&list, Some(1)).await.unwrap().proxies, [1]);
    assert!(matches!(client.list(&list, None).await, Err(Error::EndlessList("proxies"))));
}

/// The first address accepts connections, so an ordinary HTTP client would try no other.
#[tokio::test]
async fn each_address_of_a_name_is_tried_and_the_name_is_resolved_again() {
    let (_held, refusing) = closed();
    let (draining, dying) = (Scripted::new(&[problem(503)]), Scripted::new(&[Step::HangUp]));
    let moved = Scripted::new(&[ok(json!({"done": true}))]);
    let answers = Mutex::new(vec![
        vec![&draining.address, &moved.address],
        vec![&draining.address, &dying.address, &refusing],
    ]);
    let resolve = || {
        let target = |address: &String| Target {
            url: parse_server("replicas.localhost:1").unwrap(),
            address: Address::Direct(address.parse().unwrap()),
        };
        let mut answers = answers.lock();
        let answer = if answers.len() > 1 { answers.pop().unwrap() } else { answers[0].clone() };
        std::future::ready(answer.into_iter().map(target).collect())
    };
    assert_eq!(client(&[], 60).fail_over(resolve, &write()).await.unwrap().json["done"], true);
    assert_eq!((&draining.keys()[..1], dying.keys()), (&moved.keys()[..], moved.keys()));
    assert!(moved.seen.lock()[0].0.contains("host: replicas.localhost:1"));
}

#[tokio::test]
async fn a_refused_token_does_not_end_the_doubt() {
    let body = json!({"type": "urn:chancery:problem:unauthenticated", "detail": "no"});
    let unauthenticated = Step::Reply(401, "", body);
    for (first, code) in [(problem(503), Some("unauthenticated")), (Step::HangUp, None)] {
        let server = Scripted::new(&[first, unauthenticated.clone()]);
        let client = client(&[&server.address], 60).with_token("t0ken");
        let error = client.send(&write()).await.unwrap_err();
        assert_eq!((error.code(), error.is_in_doubt()), (code, code.is_none()));
        assert!(server.seen.lock()[1].0.contains("authorization: Bearer t0ken"));
    }
}

#[tokio::test]
async fn a_download_that_is_cut_short_starts_over_at_the_next_replica() {
    let binary = "content-type: application/octet-stream\r\n";
    let promised = "content-type: application/octet-stream\r\ncontent-length: 99\r\n";
    let cut = Scripted::new(&[Step::Reply(200, promised, json!(1111111))]);
    let whole = Scripted::new(&[Step::Reply(200, binary, json!(22))]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let request = routes::backup(&ReadParams::default(), file.reopen().unwrap());
    client(&[&cut.address, &whole.address], 0).send(&request).await.unwrap();
    assert_eq!(std::fs::read(file.path()).unwrap(), b"22");
}

#[tokio::test]
async fn a_proxy_forwards_plain_requests_and_is_asked_for_a_tunnel_for_tls() {
    let proxy = Scripted::new(&[ok(json!({})), problem(403)]);
    for (url, start, works) in [
        ("http://replicas.invalid:1", "GET http://replicas.invalid:1/v1/cluster ", true),
        ("https://replicas.invalid", "CONNECT replicas.invalid:443 ", false),
    ] {
        let mut client = client(&[&url.to_owned()], 0);
        client.sender.transport.proxies =
            Matcher::builder().all(format!("http://u:p@{}", proxy.address)).build();
        assert_eq!(client.send(&read::<Value>("cluster")).await.is_ok(), works);
        let head = proxy.seen.lock().last().unwrap().0.clone();
        assert!(head.starts_with(start), "{head}");
        assert!(head.contains("proxy-authorization: Basic dTpw"), "{head}");
    }
}

#[test]
fn servers_are_urls_or_bare_addresses() {
    assert_eq!(parse_server(" localhost:18080").unwrap().as_str(), "http://localhost:18080/");
    for local in ["127.0.0.2:1", "[::1]:1", "http://LOCALHOST:1/", "[::ffff:127.0.0.1]:1"] {
        assert!(is_loopback(&parse_server(local).unwrap()), "{local}");
    }
    assert!(!is_loopback(&parse_server("localhost.example.com:1").unwrap()));
    for bad in ["", "ftp://a:1", "a:port", "http://a:1/?x", "http://user@a:1"] {
        assert!(parse_server(bad).is_err(), "{bad}");
    }
}
