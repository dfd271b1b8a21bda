//! The command line on manifests. `docs/manifests.md` is run too, and has the usual cases.

use chancery_chaos_tests::*;

use super::*;

const EXAMPLE: &str = include_str!("../../../../examples/gateway-api.yaml");

async fn run(cluster: &Cluster, line: &str) -> Output {
    cluster.cli(line.split(' ')).current_dir(cluster.scratch.path()).run().await
}

#[tokio::test]
async fn equal_input_gives_equal_bytes_offline_after_a_restart_and_after_a_restore() {
    let mut cluster = Cluster::one().await;
    cluster.scratch.write("shop.yaml", EXAMPLE);
    let rendered =
        run(&cluster, "render -f shop.yaml --gateway infra/edge -o json").await.success().json();
    run(&cluster, "apply -f shop.yaml").await.success();
    let stored = run(&cluster, "get @gateway/infra/edge -o json").await.success().json();
    for field in ["hash", "resources", "sources"] {
        assert_eq!(stored[field], rendered[field]);
    }
    assert_eq!(items(&rendered["endpoints"]).len(), 2);
    assert_eq!(cluster.rest().apply("copy", &stored).await["hash"], stored["hash"]);
    let objects = run(&cluster, "get manifests -o yaml").await.success().stdout;
    cluster.scratch.write("all.yaml", &objects);
    run(&cluster, "backup -f saved").await.success();

    for restores in [false, true] {
        cluster[0].kill();
        if restores {
            let Replica { name, data_dir, peer, .. } = &cluster[0];
            std::fs::remove_dir_all(data_dir).unwrap();
            let place = format!(
                "--name {name} --data-dir {} --advertise-peer-addr {peer}",
                data_dir.display()
            );
            run(&cluster, &format!("restore -f saved {place}")).await.success();
        }
        cluster.restart_all().await;
        let again = run(&cluster, "apply -f all.yaml --force -o json").await.success().json();
        assert_eq!((&again["changed"], &again["counts"]["unchanged"]), (&false.into(), &7.into()));
        assert_eq!(run(&cluster, "get manifests -o yaml").await.success().stdout, objects);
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
        let output = run(&cluster, &format!("{command} -f in -f c.yaml")).await.expect_code(1);
        assert!(output.stderr.contains("c.yaml:5: Service"), "{output:?}");
    }
    let name = format!("shop/{}", "a".repeat(253));
    cluster.scratch.write(
        "long.yaml",
        gateway_class() + &gateway(&name, "listeners: [{name: a, port: 80, protocol: HTTP}]"),
    );
    for command in ["apply", "validate"] {
        let output = run(&cluster, &format!("{command} -f long.yaml")).await.expect_code(1);
        assert!(output.stderr.contains("253"), "{output:?}");
    }
    run(&cluster, "get httproute").await.expect_code(1);
    let applied = run(&cluster, "apply -f in").await.success();
    assert!(
        applied.stderr.contains("b.yaml:1") && applied.stderr.contains("Deployment"),
        "{applied:?}"
    );

    for line in [
        "apply -f in --snapshot edge",
        "get nonsense name",
        "explain http://a",
        "bootstrap --node-id a --gateway a/b --sidecar c",
        "bootstrap --node-id a --gateway a/b --node-cluster c",
        "bootstrap --node-id a --gateway edge",
    ] {
        run(&cluster, line).await.expect_code(2);
    }
}

#[tokio::test]
async fn a_snapshot_that_is_named_like_a_kind_keeps_its_commands() {
    let cluster = Cluster::one().await;
    cluster.scratch.write("shop.yaml", EXAMPLE);
    run(&cluster, "apply -f shop.yaml").await.success();
    cluster.rest().apply("gateway", config::envoy_yaml(10000, 8000)).await;
    assert_eq!(run(&cluster, "get gateway -o json").await.success().json()["name"], "gateway");
    let listed = run(&cluster, "get gateway -A -o json").await.success().json();
    assert_eq!(listed["items"][0]["metadata"]["name"], "edge");

    run(&cluster, "delete gateway --dry-run").await.expect_code(2);
    run(&cluster, "delete gateway infra/edge --dry-run").await.success();
    run(&cluster, "delete gateway").await.success();
    run(&cluster, "delete gateway").await.expect_code(1);
    run(&cluster, "get gateway edge -n infra").await.success();
    run(&cluster, "delete -f shop.yaml").await.success();
    run(&cluster, "delete -f shop.yaml").await.expect_code(1);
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
        let Output { stdout, stderr, .. } = run(&cluster, line).await.expect_code(code);
        let names_both = |it: &str| {
            it.contains("HTTPRoute shop/cart") && it.contains("VirtualService shop/old-cart")
        };
        assert!(stdout.lines().chain(stderr.lines()).any(names_both), "{line}\n{stdout}{stderr}");
    }
}
