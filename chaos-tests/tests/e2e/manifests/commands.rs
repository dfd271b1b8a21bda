//! The command line on manifests. `docs/manifests.md` is run too, and has the usual cases.

use chancery_api::manifests::ManifestsWritten;
use chancery_api::snapshots::Snapshot;
use chancery_chaos_tests::*;

use super::*;

const EXAMPLE: &str = include_str!("../../../../examples/gateway-api.yaml");

#[tokio::test]
async fn equal_input_gives_equal_bytes_offline_after_a_restart_and_after_a_restore() {
    let mut cluster = Cluster::one().await;
    cluster.scratch.write("shop.yaml", EXAMPLE);
    let rendered =
        cluster.run("render -f shop.yaml --gateway infra/edge -o json").await.success().json();
    cluster.run("apply -f shop.yaml").await.success();
    let stored = cluster.run("get @gateway/infra/edge -o json").await.success().json();
    for field in ["hash", "resources", "sources"] {
        assert_eq!(stored[field], rendered[field]);
    }
    assert_eq!(items(&rendered["endpoints"]).len(), 2);
    assert_eq!(cluster.rest().apply("copy", &stored).await.hash, stored["hash"]);
    let objects = cluster.run("get manifests -o yaml").await.success().stdout;
    cluster.scratch.write("all.yaml", &objects);
    cluster.run("backup -f saved").await.success();

    for restores in [false, true] {
        cluster[0].kill();
        if restores {
            let Replica { name, data_dir, peer, .. } = &cluster[0];
            std::fs::remove_dir_all(data_dir).unwrap();
            let place = format!(
                "--name {name} --data-dir {} --advertise-peer-addr {peer}",
                data_dir.display()
            );
            cluster.run(&format!("restore -f saved {place}")).await.success();
        }
        cluster.restart_all().await;
        let again: ManifestsWritten =
            cluster.run("apply -f all.yaml --force -o json").await.success().parse();
        assert_eq!((again.changed, again.counts.unchanged), (false, 7));
        assert_eq!(cluster.run("get manifests -o yaml").await.success().stdout, objects);
    }
}

#[tokio::test]
async fn errors_name_the_file_and_the_line_online_and_offline() {
    let cluster = Cluster::one().await;
    cluster.scratch.write("in/a.yaml", EXAMPLE);
    cluster
        .scratch
        .write("in/b.yaml", "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: x}\n");
    let misspelt = "apiVersion: v1\nkind: Service\nmetadata: {name: x}\nspec:\n  prots: []\n";
    cluster.scratch.write("c.yaml", misspelt);
    for command in ["apply", "diff", "validate", "render", "delete"] {
        cluster.run(&format!("{command} -f in -f c.yaml")).await.fails(1, &["c.yaml:5: Service"]);
    }
    let name = format!("shop/{}", "a".repeat(253));
    cluster.scratch.write(
        "long.yaml",
        gateway_class() + &gateway(&name, "listeners: [{name: a, port: 80, protocol: HTTP}]"),
    );
    for command in ["apply", "validate"] {
        cluster.run(&format!("{command} -f long.yaml")).await.fails(1, &["253"]);
    }
    cluster.run("get httproute").await.expect_code(1);
    let applied = cluster.run("apply -f in").await.success();
    assert_contains(&applied.stderr, &["b.yaml:1", "Deployment"]);

    for line in [
        "apply -f in --snapshot edge",
        "get nonsense name",
        "explain http://a",
        "bootstrap --node-id a --gateway a/b --sidecar c",
        "bootstrap --node-id a --gateway a/b --node-cluster c",
        "bootstrap --node-id a --gateway edge",
    ] {
        cluster.run(line).await.expect_code(2);
    }
}

#[tokio::test]
async fn a_snapshot_that_is_named_like_a_kind_keeps_its_commands() {
    let cluster = Cluster::one().await;
    cluster.scratch.write("shop.yaml", EXAMPLE);
    cluster.run("apply -f shop.yaml").await.success();
    cluster.rest().apply("gateway", config::envoy_yaml(10000, 8000)).await;
    assert_eq!(
        cluster.run("get gateway -o json").await.success().parse::<Snapshot>().name,
        "gateway"
    );
    let listed = cluster.run("get gateway -A -o json").await.success().json();
    assert_eq!(listed["items"][0]["metadata"]["name"], "edge");

    cluster.run("delete gateway --dry-run").await.expect_code(2);
    cluster.run("delete gateway infra/edge --dry-run").await.success();
    cluster.run("delete gateway").await.success();
    cluster.run("delete gateway").await.expect_code(1);
    cluster.run("get gateway edge -n infra").await.success();
    cluster.run("delete -f shop.yaml").await.success();
    cluster.run("delete -f shop.yaml").await.expect_code(1);
}

#[tokio::test]
async fn a_host_claimed_by_both_apis_is_reported_everywhere_with_both_objects() {
    let cluster = Cluster::one().await;
    let virtual_service = "---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: legacy}
spec:
  selector: {istio: ingress}
  servers: [{port: {number: 10080, name: http, protocol: HTTP}, hosts: ['*']}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: old-cart}
spec:
  hosts: [shop.example.com]
  gateways: [legacy]
  http: [{route: [{destination: {host: cart}}]}]
";
    cluster.scratch.write("both.yaml", format!("{EXAMPLE}{virtual_service}"));
    for (line, code) in [
        ("validate -f both.yaml -n shop", 0),
        ("validate -f both.yaml -n shop --strict", 1),
        ("apply -f both.yaml -n shop", 0),
        ("get vs", 0),
        ("get httproute --faulty", 0),
    ] {
        let Output { stdout, stderr, .. } = cluster.run(line).await.expect_code(code);
        let names_both = |line: &str| {
            line.contains("HTTPRoute shop/cart") && line.contains("VirtualService shop/old-cart")
        };
        assert!(stdout.lines().chain(stderr.lines()).any(names_both), "{line}\n{stdout}{stderr}");
    }
}
