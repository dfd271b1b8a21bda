//! Live secrets on real Envoys.

use chancery_api::secrets::SecretList;
use chancery_chaos_tests::xds::{self, Client};
use chancery_chaos_tests::{
    Backend, Certificate, Cluster, Envoy, Flavor, Load, Mode, Output, Release, config, eventually,
    free_addr, free_port, loopback, wait_for_backend,
};
use serde_json::{Value, json};

in_both_modes!(a_rotation_drains_nothing_and_outlives_a_rollback);

/// A transport socket that names a secret.
fn sds(side: &str, secret: &str) -> Value {
    let named = json!([{"name": secret, "sds_config": config::ads()}]);
    config::tls(side, json!({"common_tls_context": {"tls_certificate_sds_secret_configs": named}}))
}

/// Plain requests to `front` go on to the proxy's own TLS listener, which has the secret `tls`, and then to the backend.
fn site(front: u16, tls: u16, backend: &Backend, routes: &str) -> Value {
    let mut secure = config::listener("secure", tls, config::rds(routes));
    secure["filter_chains"][0]["transport_socket"] = sds("Downstream", "tls");
    let hop = config::static_cluster("hop", loopback(tls));
    config::resources([
        config::listener("front", front, config::rds("front")),
        config::routes("front", "hop"),
        config::with(hop, json!({"transport_socket": config::tls("Upstream", json!({}))})),
        secure,
        config::routes(routes, "app"),
        config::static_cluster("app", backend.addr),
    ])
}

/// Sets the secret `tls` to a new certificate for `name`.
async fn set(cluster: &Cluster, name: &str, flags: &str) -> Output {
    let Certificate { chain, key } = Certificate::new(name);
    let (chain, key) =
        (cluster.scratch.write("chain.pem", chain), cluster.scratch.write("key.pem", key));
    cluster
        .run(&format!("secrets set tls --cert {} --key {} {flags}", chain.display(), key.display()))
        .await
}

/// The subject of the certificate that a new connection is shown.
async fn presented(port: u16) -> String {
    let mut openssl = tokio::process::Command::new("openssl");
    openssl
        .args(["s_client", "-connect", &loopback(port).to_string()])
        .stdin(std::process::Stdio::null());
    let printed = String::from_utf8(openssl.output().await.unwrap().stdout).unwrap();
    printed
        .lines()
        .find_map(|line| line.strip_prefix("subject="))
        .unwrap_or_default()
        .replace(' ', "")
}

async fn a_rotation_drains_nothing_and_outlives_a_rollback(flavor: Flavor) {
    let (cluster, backend, front, tls) =
        (Cluster::one().await, Backend::http1("a").await, free_port(), free_port());
    let rest = cluster.rest();
    set(&cluster, "first", "--for edge").await.success();
    set(&cluster, "second", "--wait --timeout 100ms").await.fails(3, &["reached 0 proxies"]);
    let envoy =
        Envoy::builder(flavor, "edge", &cluster.xds_addrs()).without_timeouts().start().await;
    assert!(rest.apply_and_wait("edge", site(front, tls, &backend, "old")).await.live);
    wait_for_backend(front, "a").await;
    assert_eq!(presented(tls).await, "CN=second");

    let load = Load::start(front);
    load.wait_for_backend("a").await;
    for (name, flags) in [("third", "--wait"), ("own", "--snapshot edge --wait")] {
        set(&cluster, name, flags).await.prints(&["Accepted by 1 of 1"]);
        assert_eq!(presented(tls).await, format!("CN={name}"));
        load.wait_for_backend("a").await;
    }
    set(&cluster, "hidden", "--wait --timeout 100ms").await.fails(3, &["reached 0 proxies"]);
    cluster.run("secrets delete tls --snapshot edge --wait").await.prints(&["Accepted by 1 of 1"]);
    assert_eq!(presented(tls).await, "CN=hidden");
    load.wait_for_backend("a").await;
    let stats = load.stop().await;
    stats.assert_no_failures(&["a"]);
    assert_eq!(stats.connections, 4);
    for unwanted in ["upstream_cx_destroy_remote", "listener_modified", "listener_in_place_updated"]
    {
        assert_eq!(envoy.stat_sum(unwanted).await, 0, "{unwanted}");
    }

    assert!(rest.apply_and_wait("edge", site(front, tls, &backend, "new")).await.live);
    set(&cluster, "last", "--wait").await.success();
    cluster.run("rollback edge --wait").await.success();
    assert_eq!((presented(tls).await.as_str(), rest.current("edge").await.version), ("CN=last", 3));
    rest.wait_until_synced("edge").await;

    let file = json!({"filename": config::MISSING_FILE});
    let unreadable = json!({"tls_certificate": {"certificate_chain": file, "private_key": file}});
    let set_unreadable =
        cluster.cli(["secrets", "set", "tls", "-f", "-", "--wait"]).stdin(unreadable.to_string());
    set_unreadable.run().await.fails(1, &["rejected it", "/nonexistent"]);
    set(&cluster, "mended", "--wait").await.success();
    assert_eq!(presented(tls).await, "CN=mended");
    assert!(rest.history("edge").await.iter().all(|version| version.rejected.is_none()));

    cluster.run("secrets list").await.prints(&["expiring", "edge", "CN=mended"]);
    let listed: SecretList = rest.get("/v1/secrets").await.parse();
    assert_eq!(listed.secrets[0].used_by, ["edge"]);
    let series = "chancery_served_certificate_expiry_seconds{source=\"live\"}";
    let days_left = async || {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let expires: u64 = rest.get("/metrics").await.series(series).into_values().sum();
        expires.saturating_sub(now).div_ceil(86_400)
    };
    eventually("the metric has the expiry", async || days_left().await == 2).await;
}

#[tokio::test]
async fn a_shared_secret_reaches_only_the_snapshots_that_name_it() {
    let (cluster, host) = (Cluster::one().await, loopback(free_port()));
    set(&cluster, "shop", "--for shop").await.success();
    let marker = config::certificate_secret("marker", &Certificate::new("marker"));
    let user = config::with(
        config::static_cluster("app", host),
        json!({"transport_socket": sds("Upstream", "tls")}),
    );
    cluster.rest().apply("shop", config::resources([marker.clone(), user])).await;
    for name in ["shop-idle", "bank"] {
        cluster.rest().apply(name, config::resources([marker.clone()])).await;
    }
    for mode in [Mode::Sotw, Mode::Delta] {
        for (id, expected) in
            [("shop", &["marker", "tls"][..]), ("shop-idle", &["marker"]), ("bank", &["marker"])]
        {
            let mut client = Client::connect(cluster.xds_addrs()[0], mode, id).await;
            client.subscribe(xds::SECRET, &["*", "marker", "tls"]);
            assert_eq!(client.accept(xds::SECRET).await.names(), expected, "{id}");
        }
    }
}

#[tokio::test]
async fn an_export_has_the_live_secret_that_proxies_get() {
    let (cluster, backend, front, tls) =
        (Cluster::one().await, Backend::http1("a").await, free_port(), free_port());
    set(&cluster, "shared", "--for edge").await.success();
    cluster.rest().apply("edge", site(front, tls, &backend, "routes")).await;
    cluster.run("export edge").await.fails(1, &["--reveal"]);
    cluster.run("export edge --reveal").await.success();
    set(&cluster, "own", "--snapshot edge").await.success();
    let admin = free_addr();
    let exported = cluster
        .run(&format!("export edge --reveal --admin-port {}", admin.port()))
        .await
        .success()
        .stdout;
    drop(cluster);
    let _envoy = Envoy::from_bootstrap(Release::Newest, &exported, admin).await;
    wait_for_backend(front, "a").await;
    assert_eq!(presented(tls).await, "CN=own");
}
