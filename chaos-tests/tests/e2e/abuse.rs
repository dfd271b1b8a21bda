//! A bad request ends at most its own stream, with a clear status.

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{CLUSTER, Call, Client, ENDPOINTS};
use chancery_chaos_tests::*;
use tonic::Code;

in_both_modes!(
    a_bad_request_ends_only_its_own_stream,
    a_request_beyond_the_usual_grpc_limit_is_answered
);

const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_NAMES: usize = 200_000;
const MAX_UNKNOWN_TYPES: usize = 16;
const UNKNOWN: &str = "type.googleapis.com/example.Unknown";

async fn expect_end(mut client: Client, code: Code, word: &str) {
    let status = client.call.status().await;
    assert_eq!(status.code(), code, "{status}");
    assert!(status.message().to_lowercase().contains(word), "{status}");
}

async fn a_bad_request_ends_only_its_own_stream(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let envoy = Envoy::builder(flavor, "edge", &[cluster[0].xds]).without_timeouts().start().await;
    wait_for_backend(port, "a").await;

    // Every stream below shares one connection with the bystander.
    let channel = xds::connect(cluster[0].xds).await;
    let open = |id: &str| Client::aggregated(&channel, flavor.mode, id).in_cluster("edge");
    let mut bystander = open("bystander");
    bystander.subscribe_to_all(CLUSTER);
    bystander.accept(CLUSTER).await;

    let malformed = open("malformed");
    malformed.call.send(vec![0xff; 64]);
    expect_end(malformed, Code::InvalidArgument, "request").await;

    let oversized = open("oversized");
    oversized.call.send(vec![0; MAX_REQUEST_BYTES + 1]);
    expect_end(oversized, Code::ResourceExhausted, "bytes").await;

    let mut nameless = open("");
    nameless.node = None;
    nameless.subscribe_to_all(CLUSTER);
    expect_end(nameless, Code::InvalidArgument, "node").await;

    let mut curious = open("curious");
    for count in 0..MAX_UNKNOWN_TYPES {
        curious.subscribe_to_all(&format!("{UNKNOWN}{count}"));
    }
    curious.subscribe_to_all(CLUSTER);
    assert_eq!(curious.accept(CLUSTER).await.names(), ["one"]);
    curious.subscribe_to_all(UNKNOWN);
    expect_end(curious, Code::InvalidArgument, "type").await;

    let method = match flavor.mode {
        Mode::Sotw => "/envoy.service.cluster.v3.ClusterDiscoveryService/StreamClusters",
        Mode::Delta => "/envoy.service.cluster.v3.ClusterDiscoveryService/DeltaClusters",
    };
    let mut misplaced = Client::on(Call::open(&channel, method), flavor.mode, "edge");
    misplaced.subscribe_to_all(UNKNOWN);
    expect_end(misplaced, Code::InvalidArgument, "cluster").await;

    let mut flood = open("flood");
    flood.subscribe(ENDPOINTS, &(0..=MAX_NAMES).map(|count| count.to_string()).collect::<Vec<_>>());
    expect_end(flood, Code::ResourceExhausted, "names").await;

    assert_eq!(
        Call::open(&channel, "/example.Nothing/Here").status().await.code(),
        Code::Unimplemented
    );

    cluster.rest().apply("edge", site(port, "two", &b)).await;
    assert!(bystander.accept(CLUSTER).await.names().contains(&"two"));
    wait_for_backend(port, "b").await;
    assert_eq!(envoy.stat("cluster.chancery_xds.upstream_rq_total").await, 2, "ADS and LRS");
}

/// A proxy whose reconnect request is refused for its size would repeat it for ever.
async fn a_request_beyond_the_usual_grpc_limit_is_answered(flavor: Flavor) {
    let (cluster, a) = (Cluster::one().await, Backend::http1("a").await);
    cluster.rest().apply("edge", site(free_port(), "web", &a)).await;
    let mut names: Vec<_> = (0..3000).map(|count| format!("{count:02000}")).collect();
    names.push("web".into());
    let mut client = Client::connect(cluster[0].xds, flavor.mode, "edge").await;
    client.subscribe(ENDPOINTS, &names);
    assert_eq!(client.accept(ENDPOINTS).await.hosts("web"), 1);
}
