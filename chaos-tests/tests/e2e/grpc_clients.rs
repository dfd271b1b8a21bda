//! gRPC for Node.js and for Go, on the printed bootstrap. The tests fetch and build the clients themselves.

use std::path::Path;
use std::process::Command;

use chancery_chaos_tests::*;

use crate::grpc::service;
use crate::tls::renewal::follows_its_certificate_files;

const CLIENTS: &str = env!("CARGO_MANIFEST_DIR");

fn prepare(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The client is given two addresses of one replica, and follows a change. With `fails_over`, the first address is
/// gone by then.
async fn follows_a_change(mut client: Command, flags: &[&str], fails_over: bool) {
    let cluster = Cluster::start(1, &[]).await;
    let (a, b) = (Backend::http2("a").await, Backend::http2("b").await);
    let first = Relay::to(cluster[0].xds).await;
    cluster.rest().apply("app", service("one", &a)).await;
    let replicas = format!("{},{}", first.addr, cluster[0].xds);
    let bootstrap = Cli::new(["bootstrap", "--grpc", "--node-id=app", "--xds", &replicas]);
    let bootstrap = bootstrap.args(flags).run().await.success().stdout;
    client
        .arg("xds:///greeter")
        .env("GRPC_XDS_BOOTSTRAP", cluster.scratch.write("grpc.json", bootstrap));
    let client = Process::spawn(&mut client, &cluster.scratch.join("client.log"));
    eventually("a answers", async || client.log().contains("answer: a\n")).await;
    assert!(first.connections() > 0, "the first address is preferred");

    let _first = (!fails_over).then_some(first);
    cluster.rest().apply("app", service("two", &b)).await;
    eventually("b answers", async || client.log().contains("answer: b\n")).await;
    assert_eq!(client.log().matches("answer: ").count(), 2, "a call failed");
}

#[tokio::test]
#[ignore = "needs node and npm on PATH, and fetches packages"]
async fn node() {
    let (scratch, source) = (Scratch::new(), Path::new(CLIENTS).join("node"));
    std::fs::copy(source.join("package.json"), scratch.join("package.json")).unwrap();
    prepare(
        Command::new("npm")
            .args(["install", "--ignore-scripts", "--no-audit"])
            .current_dir(scratch.path()),
    );
    let client = || {
        let mut command = Command::new("node");
        command.arg(source.join("client.js")).env("NODE_PATH", scratch.join("node_modules"));
        command
    };
    follows_a_change(client(), &[], false).await;
    follows_a_change(client(), &["--grpc-library=node"], true).await;
}

#[tokio::test]
#[ignore = "needs go on PATH, and fetches modules"]
async fn go() {
    let (scratch, source) = (Scratch::new(), Path::new(CLIENTS).join("go"));
    prepare(
        Command::new("go").args(["build", "-o"]).arg(scratch.join("client")).current_dir(source),
    );
    let client = || Command::new(scratch.join("client"));
    follows_a_change(client(), &[], false).await;
    follows_a_change(client(), &["--grpc-library=go"], false).await;
    follows_its_certificate_files(client()).await;
}
