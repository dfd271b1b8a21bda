use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::json;

use super::Site;

#[tokio::test]
async fn envoy_serves_an_export_while_every_replica_is_down() {
    let (mut cluster, site) = (Cluster::three().await, Site::new().await);
    let rest = cluster.rest();
    let base = with(resources(site.resources(&ads())), json!({"layer": true}));
    rest.apply("base", base.clone()).await;
    // The snapshot's versions are numbered apart from the layer's.
    rest.apply("edge", resources([eds_cluster("idle")])).await;
    rest.apply("edge", json!({"layers": ["base"], "resources": [eds_cluster("idle")]})).await;
    for (path, backend) in [
        ("snapshots/edge/endpoints/a", &site.a),
        ("endpoints/a", &site.b),
        ("endpoints/b", &site.b),
    ] {
        let service = path.rsplit('/').next().unwrap();
        rest.put(&format!("/v1/{path}?force=true"), assignment(service, &[backend.addr]))
            .await
            .ok();
    }
    let untried = base.to_string().replace("x-stamp", "x-untried");
    rest.put("/v1/snapshots/base?rollout=1&bake=10m", untried.as_str()).await.ok();

    cluster.run("export base --reveal").await.fails(1, &["is a layer"]);
    let refused = cluster.run("export edge").await;
    assert_eq!(refused.stdout, "");
    refused.fails(1, &["private_key", "--reveal"]);
    cluster.run("export edge --reveal --version 3").await.prints(&["x-untried"]);

    let survivor = cluster.follower().await;
    eventually_eq("the survivor's version", Some(3), async || {
        cluster[survivor].rest.local_version("edge").await
    })
    .await;
    (0..3).filter(|other| *other != survivor).for_each(|other| cluster[other].kill());
    let admin = free_addr();
    let line = format!("export edge --stale --reveal --admin-port {}", admin.port());
    let exported = cluster.run(&line).await.success();
    assert_contains(
        &exported.stderr,
        &["a rollout is under way", "Exported version 2", "no hosts: idle"],
    );
    cluster[survivor].kill();

    for release in [Release::Newest, Release::Oldest] {
        let envoy = Envoy::from_bootstrap(release, &exported.stdout, admin).await;
        site.assert_served().await;
        assert_eq!(answered_by(site.web, "/shifted", &[]).await, "b");
        assert!(envoy.admin.get("/ready").await.is_ok());
    }
}

#[tokio::test]
async fn an_export_passes_over_a_rejected_version_and_takes_external_clusters_from_a_file() {
    let (cluster, port, a) = (Cluster::one().await, free_port(), Backend::http1("a").await);
    let file = |listener| {
        with(
            resources([listener, routes("routes", "local")]),
            json!({"external_clusters": ["local"]}),
        )
    };
    let own = json!({"static_resources": {"clusters": [untyped(static_cluster("local", a.addr))]}});
    let own = cluster.scratch.write("own.json", own.to_string());
    cluster.rest().apply("edge", file(rds_listener(port))).await;
    let builder = Envoy::builder(Mode::Delta, "edge", &cluster.xds_addrs());
    let builder = builder.bootstrap_flag(&format!("--from={}", own.display()));
    let envoy = builder.bootstrap_flag("--external-cluster=local").start().await;
    wait_for_backend(port, "a").await;
    cluster.rest().apply("edge", file(unacceptable_listener(port))).await;
    eventually("the version is marked", async || {
        cluster.rest().history("edge").await[0].rejected.is_some()
    })
    .await;
    drop(envoy);

    cluster.run("export edge").await.fails(1, &["bootstrap: local", "--from"]);
    let admin = free_addr();
    let exported = cluster
        .run(&format!("export edge --from own.json --admin-port {}", admin.port()))
        .await
        .success();
    assert_contains(&exported.stderr, &["version 2 is passed over"]);
    drop(cluster);
    let _envoy = Envoy::from_bootstrap(Release::Newest, &exported.stdout, admin).await;
    wait_for_backend(port, "a").await;
}
