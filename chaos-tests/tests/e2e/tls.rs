//! TLS on all ports, what a certificate lets a proxy get, and clients that stall.
//!
//! The harness goes through a tunnel, so every handshake here is between Chancery and a real Envoy, or grpcio.

pub mod renewal;

use std::net::SocketAddr;

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::messages::{ClientStatusRequest, ClientStatusResponse};
use chancery_chaos_tests::xds::{CLUSTER, Call, Client};
use chancery_chaos_tests::*;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;

use crate::rollouts::report_load;
use crate::status::FETCH;

on_both_envoys!(a_secured_cluster_configures_envoy_and_fails_over);
in_both_modes!(a_certificate_decides_which_snapshots_a_client_gets);

const ADS: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";

struct TlsCluster {
    replicas: Vec<Process>,
    xds: Vec<SocketAddr>,
    rest: Vec<Rest>,
    _tunnel: Envoy,
    scratch: Scratch,
}

async fn certs(scratch: &Scratch, args: &[&str]) {
    Cli::new(["certs", "--dir=."]).args(args).current_dir(scratch.path()).run().await.success();
}

fn tls_flags(scratch: &Scratch, holder: &str) -> [String; 3] {
    [("cert", format!("{holder}.pem")), ("key", format!("{holder}.key")), ("ca", "ca.pem".into())]
        .map(|(flag, name)| format!("--tls-{flag}={}", scratch.join(name).display()))
}

/// Each route leads from the address returned for it to its target, presenting the certificate of its holder.
async fn tunnel(
    scratch: &Scratch,
    routes: &[(SocketAddr, Option<&str>)],
) -> (Envoy, Vec<SocketAddr>) {
    let routes = Vec::from_iter(routes.iter().map(|&(to, holder)| (free_addr(), to, holder)));
    let (entrances, admin) = (routes.iter().map(|route| route.0).collect(), free_addr());
    let resources = tunnel::resources(scratch.path(), &routes);
    let bootstrap = json!({"admin": {"address": address(admin)}, "static_resources": resources});
    let envoy = Envoy::from_bootstrap(Release::Newest, &bootstrap.to_string(), admin).await;
    eventually_eq("the tunnel is ready", 200, async || envoy.admin.get("/ready").await.status)
        .await;
    (envoy, entrances)
}

impl TlsCluster {
    async fn start(names: &[&str]) -> TlsCluster {
        let scratch = Scratch::new();
        certs(&scratch, &["--member", &names.join(","), "--proxy=edge"]).await;
        let [xds, admin, peer] =
            [(); 3].map(|()| names.iter().map(|_| free_addr()).collect::<Vec<_>>());
        let members: Vec<_> =
            names.iter().zip(&peer).map(|(name, at)| format!("{name}={at}")).collect();
        let spawn = |(at, name): (usize, &&str)| {
            let mut command = programs::chancery_command();
            command.args(["serve", "--name", name, "--initial-cluster", &members.join(",")]);
            command
                .arg("--data-dir")
                .arg(scratch.join(name))
                .args(tls_flags(&scratch, &format!("member-{name}")));
            command.args(
                [("xds", xds[at]), ("admin", admin[at]), ("peer", peer[at])]
                    .map(|(port, at)| format!("--{port}-addr={at}")),
            );
            Process::spawn(&mut command, &scratch.join(format!("{name}.log")))
        };
        let replicas = names.iter().enumerate().map(spawn).collect();
        let (_tunnel, entrances) =
            tunnel(&scratch, &admin.iter().map(|at| (*at, None)).collect::<Vec<_>>()).await;
        let rest: Vec<_> = entrances.into_iter().map(Rest::new).collect();
        for rest in &rest {
            eventually("the replica knows a leader", async || rest.leader().await).await;
        }
        TlsCluster { replicas, xds, rest, _tunnel, scratch }
    }

    async fn bootstrap(&self, holder: &str, args: &[&str]) -> String {
        let replicas = self.xds.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let command =
            Cli::new(["bootstrap", "--xds", &replicas]).args(tls_flags(&self.scratch, holder));
        command.args(args).run().await.success().stdout
    }

    async fn envoy(&self, flavor: Flavor, holder: &str, id: &str) -> Envoy {
        let admin = free_addr();
        let port = admin.port().to_string();
        let mut args = vec!["--node-id", id, "--node-cluster=edge", "--admin-port", &port];
        args.extend((flavor.mode == Mode::Sotw).then_some("--sotw"));
        Envoy::from_bootstrap(flavor.release, &self.bootstrap(holder, &args).await, admin).await
    }
}

async fn a_secured_cluster_configures_envoy_and_fails_over(flavor: Flavor) {
    let (mut cluster, port) = (TlsCluster::start(&["a", "b", "c"]).await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest[0].apply("edge", site(port, "one", &a)).await;
    let _envoy = cluster.envoy(flavor, "proxy-edge", "edge-1").await;
    wait_for_backend(port, "a").await;

    let status = cluster.rest[0].wait_until_synced("edge-1").await;
    let used = ["a", "b", "c"].iter().position(|name| status.replica == *name).unwrap();
    let load = Load::start(port);
    load.wait_for_backend("a").await;
    cluster.replicas[used].kill();
    cluster.rest[(used + 1) % 3].apply("edge", site(port, "two", &b)).await;
    load.wait_for_backend("b").await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}

async fn a_certificate_decides_which_snapshots_a_client_gets(flavor: Flavor) {
    let (cluster, port, a) =
        (TlsCluster::start(&["a"]).await, free_port(), Backend::http1("a").await);
    let rest = &cluster.rest[0];
    certs(&cluster.scratch, &["--proxy=Bank 1"]).await;
    rest.apply("edge", site(port, "web", &a)).await;
    rest.apply("Bank%201", resources([static_cluster("vault", a.addr)])).await;
    let holders = [Some("proxy-edge"), Some("proxy-Bank%201"), Some("member-a"), None];
    let (_tunnel, entrances) =
        tunnel(&cluster.scratch, &holders.map(|holder| (cluster.xds[0], holder))).await;
    let [edge, bank, member, nobody] = entrances[..] else { unreachable!() };

    let impostor = cluster.envoy(flavor, "proxy-edge", "Bank 1").await;
    eventually("Envoy logs the refusal", async || {
        impostor.log().contains("certificate does not cover")
    })
    .await;
    assert_eq!(impostor.clusters().await, [""; 0]);
    assert_eq!(rest.get("/v1/proxies/Bank%201/diagnosis").await.json()["cause"], "denied");

    let channel = xds::connect(edge).await;
    let per_type = match flavor.mode {
        Mode::Sotw => "/envoy.service.cluster.v3.ClusterDiscoveryService/StreamClusters",
        Mode::Delta => "/envoy.service.cluster.v3.ClusterDiscoveryService/DeltaClusters",
    };
    for (id, group) in [("Bank 1", "edge"), ("edge-1", "Bank 1"), ("unknown", "unknown")] {
        let aggregated = Client::aggregated(&channel, flavor.mode, id);
        for client in [aggregated, Client::on(Call::open(&channel, per_type), flavor.mode, id)] {
            let mut client = client.in_cluster(group);
            client.subscribe_to_all(CLUSTER);
            let first = client.call.receive(DEADLINE).await.unwrap();
            assert_eq!(first.unwrap_err().code(), Code::PermissionDenied, "{id} of {group}");
        }
        let mut reports = report_load(&channel, id, group);
        assert_eq!(reports.status().await.code(), Code::PermissionDenied, "{id} of {group}");
        let poll = json!({"node": {"id": id, "cluster": group}});
        Rest::new(edge).post("/v3/discovery:clusters", poll).await.expect_status(403);
    }
    let poll = |at| Rest::new(at).post("/v3/discovery:clusters", json!({"node": {"id": "edge"}}));
    assert_eq!(poll(edge).await.json()["resources"][0]["name"], "web");
    for at in [nobody, cluster.xds[0]] {
        assert!(!poll(at).try_send().await.is_ok_and(|reply| reply.is_ok()));
    }

    let mut own = Client::aggregated(&channel, flavor.mode, "edge-1").in_cluster("edge");
    let mut other = Client::connect(bank, flavor.mode, "Bank 1").await;
    for (client, name) in [(&mut own, "web"), (&mut other, "vault")] {
        client.subscribe_to_all(CLUSTER);
        assert_eq!(client.accept(CLUSTER).await.names(), [name]);
    }
    drop(impostor);
    for (at, expected) in
        [(edge, vec!["web"]), (bank, vec!["vault"]), (member, vec!["web", "vault"])]
    {
        let (channel, everyone) = (xds::connect(at).await, ClientStatusRequest::default());
        let status: ClientStatusResponse = xds::unary(&channel, FETCH, &everyone).await.unwrap();
        let shown = status.config.iter().flat_map(|client| &client.generic_xds_configs);
        let mut shown: Vec<_> = shown.map(|resource| resource.name.as_str()).collect();
        shown.sort_by(|left, right| right.cmp(left));
        assert_eq!(shown, expected);
    }

    // The certificate must also cover a snapshot that is created for the node's id after the stream has opened.
    rest.apply("edge-1", resources([static_cluster("later", a.addr)])).await;
    assert_eq!(
        own.call.receive(DEADLINE).await.unwrap().unwrap_err().code(),
        Code::PermissionDenied
    );
}

#[tokio::test]
async fn certificates_and_their_ca_are_replaced_without_a_restart() {
    const EXPIRY: &str = "chancery_tls_certificate_expiry_seconds";
    let (mut cluster, port, a) =
        (TlsCluster::start(&["a"]).await, free_port(), Backend::http1("a").await);
    let (rest, scratch) = (&cluster.rest[0], &cluster.scratch);
    rest.apply("edge", site(port, "web", &a)).await;
    let expiry = rest.metric(EXPIRY).await;

    scratch.write("member-a.pem", "half a file");
    eventually_eq("usable files", 0, async || rest.metric("chancery_tls_files_usable").await).await;
    for name in ["ca.pem", "ca.key"] {
        std::fs::remove_file(scratch.join(name)).unwrap();
    }
    certs(scratch, &["--member=a", "--proxy=edge", "--days=1000"]).await;
    eventually("the new certificate is in use", async || rest.metric(EXPIRY).await > expiry).await;
    let _envoy = cluster.envoy(Mode::Delta.into(), "proxy-edge", "edge").await;
    wait_for_backend(port, "a").await;
    cluster.replicas[0].assert_running();
}

#[tokio::test]
async fn envoy_does_not_take_another_proxy_for_a_replica() {
    let (mut cluster, a) = (TlsCluster::start(&["a"]).await, Backend::http2("a").await);
    let files = |suffix| json!({"filename": cluster.scratch.join(format!("proxy-edge.{suffix}"))});
    let certificates = json!({"tls_certificates": [{"certificate_chain": files("pem"), "private_key": files("key")}]});
    let mut parts = site_parts(free_port(), "web", &a);
    parts[0]["filter_chains"][0]["transport_socket"] =
        tls("Downstream", json!({"common_tls_context": certificates}));
    let port = parts[0]["address"]["socket_address"]["port_value"].as_u64().unwrap();
    cluster.rest[0].apply("edge", resources(parts)).await;
    let _pretender = cluster.envoy(Mode::Delta.into(), "proxy-edge", "edge-1").await;
    cluster.rest[0].wait_until_synced("edge-1").await;

    cluster.xds = vec![loopback(port as u16)];
    let envoy = cluster.envoy(Mode::Delta.into(), "proxy-edge", "edge-2").await;
    let failures = async || envoy.stat_sum("chancery_xds.ssl.fail_verify").await > 0;
    eventually("Envoy refuses the certificate", failures).await;
    assert_eq!(envoy.stat("cluster.chancery_xds.ssl.handshake").await, 0);
}

/// The addresses are never bound: the refusal comes first.
#[tokio::test]
async fn a_port_beyond_loopback_needs_protection() {
    let scratch = Scratch::new();
    certs(&scratch, &["--member=a"]).await;
    let serve =
        |flag| Cli::new(["serve", "--name=a", "--data-dir=data", flag]).current_dir(scratch.path());
    for flag in ["--xds-addr=0.0.0.0:0", "--admin-addr=[::]:0", "--peer-addr=0.0.0.0:0"] {
        serve(flag).run().await.fails(1, &[&flag.replace('=', " "), "--tls-cert", "--insecure"]);
    }
    assert!(!scratch.join("data").exists());
    let with_tls = serve("--admin-addr=0.0.0.0:0")
        .arg("--peer-addr=127.0.0.1:0")
        .args(tls_flags(&scratch, "member-a"));
    with_tls.run().await.fails(1, &["--root-token-file"]);
}

#[tokio::test]
async fn clients_that_stall_are_timed_out_and_counted() {
    let (cluster, port, a) =
        (Cluster::start(1, &["--idle-timeout=3s"]).await, free_port(), Backend::http1("a").await);
    let replica = &cluster[0];
    cluster.rest().apply("edge", site(port, "web", &a)).await;
    let envoy =
        Envoy::builder(Mode::Delta, "edge", &[replica.xds]).without_timeouts().start().await;
    wait_for_backend(port, "a").await;

    let stall = async |at: SocketAddr, bytes: &[u8]| {
        let mut socket = TcpStream::connect(at).await.unwrap();
        socket.write_all(bytes).await.unwrap();
        let _ = tokio::time::timeout(DEADLINE, socket.read_to_end(&mut Vec::new()))
            .await
            .expect("it stays open");
    };
    let channel = xds::connect(replica.xds).await;
    let mut mute = Call::open(&channel, ADS);
    let ended = tokio::join!(
        mute.status(),
        stall(replica.xds, b""),
        stall(replica.xds, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"),
        stall(
            replica.xds,
            b"POST /v3/discovery:clusters HTTP/1.1\r\nhost: x\r\ncontent-length: 9\r\n\r\n{"
        ),
        stall(replica.admin, b"GET /v1/clu"),
    );
    assert_eq!(ended.0.code(), Code::DeadlineExceeded);
    for (port, stage, least) in
        [("xds", "handshake", 1), ("xds", "request", 2), ("xds", "idle", 1), ("admin", "idle", 1)]
    {
        let series =
            format!("chancery_connections_timed_out_total{{port=\"{port}\",stage=\"{stage}\"}}");
        assert!(Rest::new(replica.admin).metric(&series).await >= least, "{series}");
    }
    assert_eq!(
        envoy.stat("cluster.chancery_xds.upstream_rq_total").await,
        2,
        "a quiet proxy's ADS and LRS streams are not idle"
    );
}
