//! What a change of one Service costs in a mesh, where every namespace's sidecars know every service.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest::Method;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::load::grpc_call;
use crate::load::wire::{put_field, put_frame_header};
use crate::mesh::Kind;
use crate::options::Options;
use crate::report::ScenarioReport;
use crate::servers::Server;
use crate::stats::median;

const SERVICES_A_NAMESPACE: usize = 10;
const TARGET_GROWTH: f64 = 2.0;
/// Even, so that each sort of change leaves the Service as it found it.
const REPEATS: usize = 4;
const COMPILE_LIMIT: Duration = Duration::from_secs(600);

/// What of a Service changes.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    /// Its `targetPort`, and so its hosts.
    Hosts,
    /// Its `appProtocol`, and so its cluster.
    Cluster,
    /// Its `clusterIP`, and so a listener and the route tables, as when a Service comes or goes.
    Address,
}

const CHANGES: [(Change, &str); 3] =
    [(Change::Hosts, "hosts"), (Change::Cluster, "cluster"), (Change::Address, "address")];

pub async fn one_service(options: &Options, mut report: ScenarioReport) -> Result<ScenarioReport> {
    let mut cpu_by_size = Vec::new();
    for namespaces in [20, 100, 200].map(|full| options.scaled(full)) {
        let server = Server::chancery(&options.chancery()?).await?;
        let services = namespaces * SERVICES_A_NAMESPACE;
        server.admin.apply_manifests((0..services).map(|n| service(n, None)).collect()).await?;
        ask_for_snapshots(&server, namespaces).await?;
        let mut cpu_by_change = Vec::new();
        for (change, label) in CHANGES {
            let (mut cpu, mut write) = (Vec::new(), Vec::new());
            for step in 0..REPEATS {
                server.process.settle().await?;
                let body = service(services / 2, (step % 2 == 0).then_some(change));
                let (meter, started) = (server.process.cpu()?, Instant::now());
                server.admin.apply_manifests(body).await?;
                write.push(started.elapsed().as_secs_f64() * 1e3);
                server.process.settle().await?;
                cpu.push(meter.used()?.as_secs_f64() * 1e3);
            }
            let [cpu, write] = [cpu, write].map(|all| median(all).unwrap_or(f64::NAN));
            report = report
                .figure(format!("{label}_{services}_cpu_ms"), cpu)
                .figure(format!("{label}_{services}_write_ms"), write);
            cpu_by_change.push(cpu);
        }
        cpu_by_size.push(cpu_by_change);
    }
    for (at, (_, label)) in CHANGES.into_iter().enumerate() {
        let growth = cpu_by_size[2][at] / cpu_by_size[0][at];
        report = report
            .figure(format!("{label}_growth"), growth)
            .target(&format!("{label}: CPU within 2x"), growth <= TARGET_GROWTH);
    }
    Ok(report)
}

/// A Service and its one host.
fn service(n: usize, change: Option<Change>) -> String {
    let differs = |what| change == Some(what);
    let (name, namespace) = (format!("s{n}"), format!("n{}", n / SERVICES_A_NAMESPACE));
    let target = 8000 + u16::from(differs(Change::Hosts));
    let protocol = if differs(Change::Cluster) { "http2" } else { "http" };
    let address = format!("127.{}.{}.{}", 1 + u8::from(differs(Change::Address)), n / 256, n % 256);
    let port = json!({"name": "web", "port": 80, "targetPort": target, "appProtocol": protocol});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"clusterIP": address, "ports": [port]},
    });
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "namespace": namespace, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "ports": [{"name": "web", "port": target}],
        "endpoints": [{"addresses": ["127.0.0.1"]}],
    });
    format!("---\n{service}\n---\n{slice}\n")
}

/// A namespace gets its snapshot when a sidecar asks, and keeps it when the sidecar has gone.
async fn ask_for_snapshots(server: &Server, namespaces: usize) -> Result<()> {
    let (mut connections, mut streams) = (JoinSet::new(), Vec::new());
    for n in 0..namespaces {
        let (mut node, mut message, mut frame) = (Vec::new(), Vec::new(), Vec::new());
        put_field(&mut node, 1, format!("sidecar-{n}"));
        put_field(&mut node, 2, format!("@sidecar/n{n}"));
        put_field(&mut message, 2, node);
        put_field(&mut message, 4, Kind::Cluster.type_url());
        put_frame_header(&mut frame, message.len());
        frame.extend(message);

        let (sender, connection) =
            h2::client::handshake(TcpStream::connect(server.xds).await?).await?;
        connections.spawn(connection);
        let service = "envoy.service.discovery.v3.AggregatedDiscoveryService";
        let call = grpc_call(service, "StreamAggregatedResources")?;
        let (response, mut requests) = sender.ready().await?.send_request(call, false)?;
        requests.send_data(Bytes::from(frame), false)?;
        streams.push((response, requests));
    }
    let deadline = Instant::now() + COMPILE_LIMIT;
    for n in 0..namespaces {
        let path = format!("/v1/snapshots/%40sidecar%2Fn{n}/versions");
        while let Err(error) = server.admin.call(Method::GET, &path).await {
            ensure!(Instant::now() < deadline, "a namespace got no snapshot: {error}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}
