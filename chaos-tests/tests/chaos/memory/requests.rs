//! Requests that cost far more memory than their size on the wire suggests.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use chancery_chaos_tests::{Request, Rest, config, loopback, xds};
use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::lab::Member;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Aliases,
    UnreadReplies,
    Reads,
    Gateways,
    Churn,
    TinyClusters,
    Hosts,
    StalledUploads,
}

pub const KINDS: [Kind; 8] = {
    use Kind::*;
    [Aliases, UnreadReplies, Reads, Gateways, Churn, TinyClusters, Hosts, StalledUploads]
};

const LARGE: &str = "/v1/snapshots/large";

pub struct Target {
    addr: SocketAddr,
    rest: Rest,
    rng: Mutex<Rng>,
    /// Whether only one kind of request is sent, so that some must succeed.
    is_alone: bool,
    statuses: Mutex<BTreeMap<u16, usize>>,
}

impl Target {
    pub fn new(member: &Member, rng: Rng, is_alone: bool) -> Target {
        let (addr, rest) = (member.admin_addr(), member.rest());
        Target { addr, rest, rng: rng.into(), is_alone, statuses: Mutex::default() }
    }

    pub fn statuses(&self) -> BTreeMap<u16, usize> {
        self.statuses.lock().clone()
    }

    fn number(&self) -> u32 {
        self.rng.lock().u32(..)
    }

    async fn send(&self, requests: impl IntoIterator<Item = Request>) {
        let has_succeeded = self.offer(requests).await;
        assert!(has_succeeded || !self.is_alone, "all were refused: {:?}", self.statuses());
    }

    /// Sends these at once, and tells whether any succeeded. The others must have been shed.
    async fn offer(&self, requests: impl IntoIterator<Item = Request>) -> bool {
        let replies = join_all(requests.into_iter().map(Request::try_send)).await;
        let mut has_succeeded = false;
        // A refusal may close the connection while the body is still being sent.
        for reply in replies.into_iter().flatten() {
            assert!(matches!(reply.status, 200 | 201 | 429 | 503 | 504), "{reply:?}");
            *self.statuses.lock().entry(reply.status).or_default() += 1;
            has_succeeded |= reply.is_ok();
        }
        has_succeeded
    }

    /// Connections that send this, and then neither write nor read.
    async fn idle(&self, count: usize, head: &str) -> Vec<TcpStream> {
        let open = async |_| {
            let mut stream = TcpStream::connect(self.addr).await.expect("the member listens");
            stream.write_all(head.as_bytes()).await.expect("the member reads");
            stream
        };
        join_all((0..count).map(open)).await
    }
}

/// Route tables of about 100 bytes a route as JSON.
fn route_tables(tables: usize, routes: usize, variant: u32) -> String {
    let table = |table| {
        let route = |number| json!({"match": {"prefix": format!("/{variant}/{table}/{number}/some/long/path")}, "direct_response": {"status": 204}});
        config::route_table(&format!("table-{table}"), &Vec::from_iter((0..routes).map(route)))
    };
    config::resources((0..tables).map(table)).to_string()
}

/// Writes the snapshot of 12 MiB that is read.
pub async fn prepare(target: &Target) {
    target.rest.put(LARGE, route_tables(120, 1200, 0)).await.ok();
}

/// 60 MB once its aliases are expanded.
fn aliases(variant: u32) -> String {
    let layer = |number, text: &str| {
        format!(
            "- {{'@type': {}, name: layer-{number}, layer: {{v: {variant}, text: {text}}}}}\n",
            xds::RUNTIME
        )
    };
    let first = layer(0, &format!("&text {}", "x".repeat(100_000)));
    format!(
        "resources:\n{first}{}",
        String::from_iter((1..600).map(|number| layer(number, "*text")))
    )
}

fn http_route(number: usize, variant: u32) -> String {
    let parents =
        Vec::from_iter((0..32).map(|number| json!({"name": format!("gateway-{number}")})));
    let hostnames = Vec::from_iter((number < 500).then(|| format!("host-{number}.test")));
    let rule = json!({
        "matches": [{"path": {"value": format!("/{number}/{variant}")}}],
        "backendRefs": [{"name": "web", "port": 80}],
    });
    let spec = json!({"parentRefs": parents, "hostnames": hostnames, "rules": [rule]});
    object("gateway.networking.k8s.io/v1", "HTTPRoute", &format!("route-{number}"), spec)
}

fn object(version: &str, kind: &str, name: &str, spec: serde_json::Value) -> String {
    let object =
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    format!("---\n{object}\n")
}

/// 32 Gateways that share 650 routes. Those without a hostname apply to each of the 500 hosts.
fn gateways() -> String {
    let listener = json!({"name": "http", "port": 8080, "protocol": "HTTP"});
    let spec = json!({"gatewayClassName": "chancery", "listeners": [listener]});
    let gateway = |number| {
        object(
            "gateway.networking.k8s.io/v1",
            "Gateway",
            &format!("gateway-{number}"),
            spec.clone(),
        )
    };
    let service = object("v1", "Service", "web", json!({"ports": [{"port": 80}]}));
    (0..32)
        .map(gateway)
        .chain((0..650).map(|number| http_route(number, 0)))
        .chain([service])
        .collect()
}

/// Writes versions of 4 MB. A member sheds them while its checkpoint lags, so each is repeated until it is taken.
async fn churn(target: &Target, snapshot: usize, versions: usize) {
    let layer = |number| {
        let (kind, text) = (xds::RUNTIME, format!("{:010}", target.number()).repeat(100_000));
        format!(r#"{{"@type":"{kind}","name":"layer-{number}","layer":{{"text":"{text}"}}}}"#)
    };
    let path = format!("/v1/snapshots/churn-{snapshot}");
    'versions: for _ in 0..versions {
        let body = format!(r#"{{"resources":[{}]}}"#, Vec::from_iter((0..4).map(layer)).join(","));
        for _ in 0..60 {
            if target.offer([target.rest.put(&path, body.clone())]).await {
                continue 'versions;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        panic!("{path} is refused for good: {:?}", target.statuses());
    }
}

impl Kind {
    pub async fn send(self, target: &Target) {
        let rest = &target.rest;
        match self {
            Kind::Aliases => {
                let put = |_| rest.put("/v1/snapshots/aliases", aliases(target.number()));
                target.send((0..8).map(put)).await;
            }
            Kind::UnreadReplies => {
                let head = format!("GET {LARGE} HTTP/1.1\r\nHost: chancery\r\n\r\n");
                let _unread = target.idle(110, &head).await;
                for _ in 0..25 {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    target.send([rest.get("/v1/snapshots")]).await;
                }
            }
            Kind::Reads => {
                let path = |number| {
                    if number % 4 == 0 { format!("{LARGE}?format=yaml") } else { LARGE.into() }
                };
                let reads = target.send((0..40).map(|number| rest.get(&path(number))));
                tokio::join!(reads, target.send([rest.get("/v1/snapshots")]));
            }
            Kind::Gateways => {
                target.send([rest.post("/v1/manifests", gateways())]).await;
                for number in [0, 649] {
                    let route = http_route(number, target.number());
                    target.send([rest.post("/v1/manifests", route)]).await;
                }
            }
            Kind::Churn => {
                // Alone it writes 1.6 GB, which the mixes then have as history.
                let versions = if target.is_alone { 100 } else { 10 };
                join_all((0..4).map(|snapshot| churn(target, snapshot, versions))).await;
            }
            Kind::TinyClusters => {
                let body = |count| {
                    let cluster =
                        |number| format!(r#"{{"@type":"{}","name":"c{number}"}}"#, xds::CLUSTER);
                    format!(
                        r#"{{"resources":[{}]}}"#,
                        Vec::from_iter((0..count).map(cluster)).join(",")
                    )
                };
                let too_many = rest.put("/v1/snapshots/tiny", body(450_000)).try_send().await;
                assert!(
                    too_many.iter().all(|reply| matches!(reply.status, 413 | 422 | 429)),
                    "{too_many:?}"
                );
                target.send([rest.put("/v1/snapshots/tiny", body(100_000))]).await;
            }
            Kind::Hosts => {
                let put = |number| {
                    let hosts = Vec::from_iter(
                        (1..10_000 + target.number() % 1000).map(|port| loopback(port as u16)),
                    );
                    let name = format!("hosts-{}", number % 4);
                    rest.put(&format!("/v1/endpoints/{name}"), config::assignment(&name, &hosts))
                };
                target.send((0..32).map(put)).await;
            }
            Kind::StalledUploads => {
                let head = format!(
                    "PUT {LARGE} HTTP/1.1\r\nHost: chancery\r\nContent-Length: {}\r\n\r\n{{",
                    64 << 20
                );
                let _stalled = target.idle(5, &head).await;
                let routes = route_tables(10, 1000, target.number());
                target.send([rest.put("/v1/snapshots/beside", routes)]).await;
                let hosts = config::assignment("beside", &[loopback(1)]);
                target.send([rest.put("/v1/endpoints/beside", hosts)]).await;
            }
        }
    }
}
