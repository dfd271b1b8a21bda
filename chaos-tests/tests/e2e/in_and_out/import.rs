use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::{Value, json};

use super::Site;

/// The first proxy knows its control plane under another name, and has a stream for each type.
#[tokio::test]
async fn a_second_envoy_serves_what_the_first_one_dumped() {
    let (former, cluster, site) = tokio::join!(Cluster::one(), Cluster::one(), Site::new());
    let renamed = |value: &Value| -> Value {
        serde_json::from_str(&value.to_string().replace(XDS_CLUSTER, "former")).unwrap()
    };
    let mut parts = site.resources(&renamed(&grpc_source("DELTA_GRPC")));
    parts.extend([assignment("a", &[site.a.addr]), assignment("b", &[site.b.addr])]);
    former
        .rest()
        .apply("shop", with(resources(parts), json!({"external_clusters": ["former"]})))
        .await;
    let builder = Envoy::builder(Mode::Delta, "shop-1", &former.xds_addrs()).node_cluster("shop");
    let first = builder.edit(move |bootstrap| *bootstrap = renamed(bootstrap)).start().await;
    site.assert_served().await;
    cluster.scratch.write("dump.json", first.admin.get("/config_dump?include_eds").await.text);
    cluster.scratch.write("no-hosts.json", first.admin.get("/config_dump").await.text);
    cluster
        .scratch
        .write("part.json", first.admin.get("/config_dump?resource=dynamic_listeners").await.text);
    drop((first, former));

    cluster.run("import -f part.json").await.fails(1, &["without `resource`"]);
    cluster
        .run("import -f no-hosts.json")
        .await
        .fails(1, &["2 gaps", "endpoints a, b: the dump has no hosts"]);
    let imported = cluster.run("import -f dump.json").await;
    assert!(!imported.stdout.contains("former") && !imported.stdout.contains("redacted"));
    assert_contains(&imported.stdout, &[xds::VIRTUAL_HOST]);
    cluster.scratch.write("shop.yaml", &imported.stdout);
    imported.fails(1, &["1 gap", "secret site: tls_certificate.private_key"]);
    cluster.scratch.write("secret.json", site.secret.to_string());
    cluster.run("apply -f shop.yaml -f secret.json").await.prints(&["Snapshot shop is now"]);

    let admin = free_addr();
    let line = format!(
        "bootstrap --from dump.json --xds {} --admin-port {}",
        cluster[0].xds,
        admin.port()
    );
    let second =
        Envoy::from_bootstrap(Release::Newest, &cluster.run(&line).await.success().stdout, admin)
            .await;
    site.assert_served().await;
    cluster.rest().wait_until_synced("shop-1").await;
    assert_eq!(second.rejections().await, 0);
}
