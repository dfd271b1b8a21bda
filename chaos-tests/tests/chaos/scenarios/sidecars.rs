//! Manifests in a network of their own, where traffic can be redirected and every port is free.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chancery_chaos_tests::{
    Backend, Certificate, Cluster, DEADLINE, Envoy, Flavor, Mode, Release, eventually,
    eventually_eq,
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use crate::lab::sandbox::{run_tool, run_with_input};

/// What comes from this address is redirected. Envoy's own connections come from others.
const WORKLOAD: Ipv4Addr = Ipv4Addr::new(10, 96, 255, 1);

in_sandbox!(redirected_traffic, golden_files);

async fn proxy(cluster: &Cluster, flavor: Flavor, role: &str) -> Envoy {
    let id =
        format!("{:?}{}", flavor.release, role.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    let builder = Envoy::builder(flavor, &id, &cluster.xds_addrs()).bootstrap_flag(role);
    let envoy = builder.without_timeouts().start().await;
    cluster.rest().wait_until_synced(&id).await;
    envoy
}

/// Everything that the workload gets back, in lower case.
async fn dial(to: &str, sent: &str) -> String {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((WORKLOAD, 0).into()).unwrap();
    let Ok(mut stream) = socket.connect(to.parse().unwrap()).await else {
        return "refused".to_owned();
    };
    let mut received = String::new();
    // A connection that is closed at once may fail either.
    _ = stream.write_all(sent.as_bytes()).await;
    _ = tokio::time::timeout(DEADLINE, stream.read_to_string(&mut received)).await.expect(to);
    received.to_ascii_lowercase()
}

async fn answered_by(to: &str, host: &str, path: &str) -> String {
    let reply =
        dial(to, &format!("GET {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n"))
            .await;
    reply.lines().find_map(|line| line.strip_prefix("x-backend: ")).unwrap_or(&reply).to_owned()
}

/// Speaks first, as a database does, and hangs up.
async fn greeter(address: &str, greeting: &'static str) {
    let listener = TcpListener::bind(address.parse::<SocketAddr>().unwrap()).await.unwrap();
    tokio::spawn(async move {
        loop {
            _ = listener.accept().await.unwrap().0.write_all(greeting.as_bytes()).await;
        }
    });
}

async fn redirected_traffic() {
    run_tool("ip", ["link", "set", "lo", "up"]);
    run_tool("ip", ["address", "add", "10.96.0.1/16", "dev", "lo"]);
    let chain = format!(
        "type nat hook output priority -100; ip saddr {WORKLOAD} ip protocol tcp redirect to :15001;"
    );
    run_with_input(
        Command::new("nft").args(["-f", "-"]),
        &format!("table ip sidecar {{ chain out {{ {chain} }}; }}\n"),
    );

    let (web, next, outside) = (
        Backend::http1("web").await,
        Backend::http1("next").await,
        Backend::http1("outside").await,
    );
    greeter("127.0.0.1:5432", "db").await;
    greeter("10.96.7.7:80", "stranger on 80").await;
    greeter("10.96.7.7:5432", "stranger on 5432").await;
    let service = |name: &str, ip: &str, port_name: &str, port: u16, target: u16| {
        format!(
            "---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{clusterIP: {ip},
              selector: {{app: {name}}}, ports: [{{name: {port_name}, port: {port}, targetPort: {target}}}]}}}}
---\n{{apiVersion: networking.istio.io/v1, kind: WorkloadEntry, metadata: {{name: {name}}},
              spec: {{address: 127.0.0.1, labels: {{app: {name}}}}}}}\n"
        )
    };
    let file = [
        service("web", "10.96.0.10", "http", 80, web.addr.port()),
        service("next", "None", "http", outside.addr.port(), next.addr.port()),
        service("db", "10.96.0.11", "sql", 5432, 5432),
        service("old-db", "10.96.0.12", "tcp", 5432, 1),
        "---\n{apiVersion: gateway.networking.k8s.io/v1, kind: TCPRoute, metadata: {name: moved}, spec: {
            parentRefs: [{group: '', kind: Service, name: old-db}], rules: [{backendRefs: [{name: db, port: 5432}]}]}}\n"
            .to_owned(),
        // Puts a TLS inspector on the listener, which must not hold up the other ports.
        service("sealed", "None", "tls", 443, 443),
        "---\n{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: web}, spec: {hosts: [web], http: [
            {match: [{uri: {prefix: /next}}], route: [{destination: {host: next}}]}, {route: [{destination: {host: web}}]}]}}\n"
            .to_owned(),
    ];
    let cluster = Cluster::one().await;
    cluster.rest().post("/v1/manifests", file.concat()).await.ok();
    let envoy = proxy(&cluster, Mode::Delta.into(), "--sidecar=default").await;

    eventually_eq("the service's backend", "web", async || {
        answered_by("10.96.0.10:80", "web", "/").await
    })
    .await;
    assert_eq!(answered_by("10.96.0.10:80", "10.96.0.10:80", "/next").await, "next");
    assert_eq!(dial("10.96.0.11:5432", "").await, "db");
    assert_eq!(dial("10.96.0.12:5432", "").await, "db");
    // A headless service has its name on any address, and other names there go where they were going.
    let shared = outside.addr.to_string();
    assert_eq!(answered_by(&shared, "next.default", "/").await, "next");
    assert_eq!(answered_by(&shared, "elsewhere.example.com", "/").await, "outside");
    assert_eq!(dial("10.96.7.7:80", "").await, "stranger on 80");
    assert_eq!(dial("10.96.7.7:5432", "").await, "stranger on 5432");

    let accepted = async || envoy.stat("listener.127.0.0.1_15001.downstream_cx_total").await;
    let before = accepted().await;
    assert_eq!(dial("127.0.0.1:15001", "").await, "");
    assert_eq!(accepted().await, before + 1, "the listener must not dial itself");
    assert_eq!(envoy.rejections().await, 0);
}

/// The oldest and the newest Envoy take every snapshot that the compiler's golden files for Istio and the mesh have.
async fn golden_files() {
    run_tool("ip", ["link", "set", "lo", "up"]);
    let (cluster, pair) = (Cluster::one().await, Certificate::new("golden"));
    for (name, pem) in [("tls.crt", &pair.chain), ("ca.crt", &pair.chain), ("tls.key", &pair.key)] {
        cluster.scratch.write(name, pem);
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../manifests/testdata");
    for name in ["istio-http", "istio-servers", "istio-destinations", "istio-extremes", "mesh"] {
        let read = |extension| {
            std::fs::read_to_string(folder.join(name).with_extension(extension)).unwrap()
        };
        let file = (read("yaml").replace("{CERTIFICATE}", &STANDARD.encode(&pair.chain)))
            .replace("{KEY}", &STANDARD.encode(&pair.key))
            .replace("/etc/certs", cluster.scratch.path().to_str().unwrap());
        cluster.rest().post("/v1/manifests?force=true", file.clone()).await.ok();
        let golden = read("out");
        let snapshots: Vec<_> = golden.split("\n== @").skip(1).collect();
        assert!(!snapshots.is_empty());
        for snapshot in snapshots {
            let role = format!("--{}", snapshot.lines().next().unwrap().replacen('/', "=", 1));
            let listeners = snapshot
                .lines()
                .filter_map(|line| line.strip_prefix("listener ")?.split(' ').next());
            let listeners = json!(listeners.collect::<Vec<_>>());
            for release in [Release::Oldest, Release::Newest] {
                let envoy = proxy(&cluster, Flavor { mode: Mode::Delta, release }, &role).await;
                eventually(&format!("{name} {role} listens"), async || {
                    json!(envoy.listeners().await) == listeners
                })
                .await;
                assert_eq!(envoy.rejections().await, 0, "{name} {role}\n{}", envoy.log());
            }
        }
        cluster.rest().post("/v1/manifests/delete?force=true", file).await.ok();
    }
}
