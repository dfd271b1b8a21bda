//! Changes under continuous keep-alive load, with no failed request.

use std::time::Duration;

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::{Value, json};

/// Three in rotation, so that a late answer from the previous backend cannot pass for the next one's.
const BACKENDS: [&str; 3] = ["a", "b", "c"];

on_both_envoys!(
    a_route_switches_to_a_new_cluster,
    a_route_switches_to_a_health_checked_cluster,
    the_switch_changes_an_inline_route,
    the_switch_renames_the_route_configuration,
    a_draining_listener_keeps_its_cluster_until_it_retires,
    the_switch_happens_while_the_proxy_is_away,
    port_and_protocol_change_together,
    a_certificate_is_rotated,
);

/// The oldest Envoy gets a shorter run: what differs between releases shows in the first few switches.
fn switches(flavor: Flavor) -> usize {
    match flavor.release {
        Release::Newest => 100,
        Release::Oldest => 20,
    }
}

struct Fixture {
    cluster: Cluster,
    port: u16,
    backends: [Backend; 3],
}

impl Fixture {
    async fn new(flags: &[&str]) -> Fixture {
        let [a, b, c] = BACKENDS;
        let backends = [Backend::http1(a).await, Backend::http1(b).await, Backend::http1(c).await];
        Fixture { cluster: Cluster::start(3, flags).await, port: free_port(), backends }
    }

    /// The usual snapshot, with a cluster that no other step has.
    fn parts(&self, step: usize) -> [Value; 4] {
        site_parts(self.port, &cluster_name(step), &self.backends[step % 3])
    }

    fn with_inline_route(&self, step: usize) -> Value {
        let [_, routes, cluster, hosts] = self.parts(step);
        resources([
            listener("web", self.port, json!({"route_config": untyped(routes)})),
            cluster,
            hosts,
        ])
    }

    fn with_renamed_routes(&self, step: usize) -> Value {
        let (name, [_, routes, cluster, hosts]) = (format!("routes-{step}"), self.parts(step));
        resources([
            listener("web", self.port, rds(&name)),
            with(routes, json!({"name": name})),
            cluster,
            hosts,
        ])
    }

    async fn write(&self, step: usize, body: impl Into<Body>) {
        self.cluster[step % 3].rest.apply("edge", body).await;
    }

    async fn start_load(&self) -> Load {
        wait_for_backend(self.port, BACKENDS[0]).await;
        let load = Load::start(self.port);
        load.wait_for_backend(BACKENDS[0]).await;
        load
    }

    /// Writes each step's snapshot once traffic has followed the one before.
    async fn switch<B: Into<Body>>(
        &self,
        flavor: Flavor,
        snapshot: impl Fn(usize) -> B,
    ) -> (Envoy, Load) {
        self.write(0, snapshot(0)).await;
        let envoy = Envoy::start(flavor, "edge", &self.cluster.xds_addrs()).await;
        let load = self.start_load().await;
        for step in 1..=switches(flavor) {
            self.write(step, snapshot(step)).await;
            load.wait_for_backend(BACKENDS[step % 3]).await;
        }
        (envoy, load)
    }
}

fn cluster_name(step: usize) -> String {
    format!("cluster-{step}")
}

/// The load goes on until the old clusters are gone, because removing them is what could fail a request.
async fn finish(envoy: Envoy, load: Load, clusters: &[impl AsRef<str>]) {
    let clusters: Vec<&str> = clusters.iter().map(AsRef::as_ref).collect();
    envoy.wait_for_clusters(&clusters).await;
    load.stop().await.assert_no_failures(&BACKENDS);
    assert_eq!(envoy.rejections().await, 0);
    assert_eq!(envoy.stat_sum("init_fetch_timeout").await, 0, "something was left warming");
}

async fn a_route_switches_to_a_new_cluster(flavor: Flavor) {
    let fixture = Fixture::new(&[]).await;
    let (envoy, load) = fixture.switch(flavor, |step| resources(fixture.parts(step))).await;
    finish(envoy, load, &[cluster_name(switches(flavor))]).await;
}

async fn a_route_switches_to_a_health_checked_cluster(flavor: Flavor) {
    let fixture = Fixture::new(&[]).await;
    let snapshot = |step| {
        let mut parts = fixture.parts(step);
        parts[2]["health_checks"] = health_checks("60s");
        resources(parts)
    };
    let (envoy, load) = fixture.switch(flavor, snapshot).await;
    finish(envoy, load, &[cluster_name(switches(flavor))]).await;
    assert!(
        fixture.backends.iter().map(Backend::health_checks).sum::<u64>() > switches(flavor) as u64
    );
}

async fn the_switch_changes_an_inline_route(flavor: Flavor) {
    switch_through_the_listener(flavor, Fixture::with_inline_route).await;
}

async fn the_switch_renames_the_route_configuration(flavor: Flavor) {
    switch_through_the_listener(flavor, Fixture::with_renamed_routes).await;
}

/// With the default drain time, most keep-alive connections stay with their first listener and its cluster throughout.
async fn switch_through_the_listener(flavor: Flavor, snapshot: fn(&Fixture, usize) -> Value) {
    let fixture = Fixture::new(&[]).await;
    fixture.write(0, snapshot(&fixture, 0)).await;
    let envoy = Envoy::start(flavor, "edge", &fixture.cluster.xds_addrs()).await;
    let staying = fixture.start_load().await;
    let arriving = Load::without_keep_alive(fixture.port);
    for step in 1..=switches(flavor) {
        fixture.write(step, snapshot(&fixture, step)).await;
        arriving.wait_for_backend(BACKENDS[step % 3]).await;
    }
    arriving.stop().await.assert_no_failures(&BACKENDS);
    let stats = staying.stop().await;
    let answered: Vec<&str> = stats.answers.keys().map(String::as_str).collect();
    stats.assert_no_failures(&answered);
    assert_eq!(envoy.rejections().await, 0);
}

async fn a_draining_listener_keeps_its_cluster_until_it_retires(flavor: Flavor) {
    let fixture = Fixture::new(&["--retire-after=8s"]).await;
    fixture.write(0, fixture.with_inline_route(0)).await;
    // Busy connections must have left a listener by the time its cluster retires.
    let builder = Envoy::builder(flavor, "edge", &fixture.cluster.xds_addrs());
    let envoy = builder.flags(&["--drain-strategy", "immediate"]).start().await;
    let load = fixture.start_load().await;

    for (step, snapshot) in
        [(1, fixture.with_renamed_routes(1)), (2, fixture.with_renamed_routes(2))]
    {
        let mut idle = Connection::open(fixture.port).await.unwrap();
        let old = idle.get("/", &[]).await.unwrap();
        fixture.write(step, snapshot).await;
        load.wait_for_backend(BACKENDS[step]).await;
        // Past the second after which an unused cluster goes.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert_eq!(idle.get("/", &[]).await.unwrap().backend().unwrap(), old.backend().unwrap());
    }
    finish(envoy, load, &[cluster_name(2)]).await;
}

async fn the_switch_happens_while_the_proxy_is_away(flavor: Flavor) {
    let fixture = Fixture::new(&[]).await;
    fixture.write(0, resources(fixture.parts(0))).await;
    let relay = Relay::to(fixture.cluster[0].xds).await;
    let quick_retries = |bootstrap: &mut Value| {
        let service =
            &mut bootstrap["dynamic_resources"]["ads_config"]["grpc_services"][0]["envoy_grpc"];
        service["retry_policy"] =
            json!({"retry_back_off": {"base_interval": "0.01s", "max_interval": "0.1s"}});
    };
    let envoy = Envoy::builder(flavor, "edge", &[relay.addr]).edit(quick_retries).start().await;
    let load = fixture.start_load().await;
    for step in 1..=switches(flavor) {
        relay.cut();
        fixture.write(step + 1, resources(fixture.parts(step))).await;
        relay.redirect(fixture.cluster[step % 3].xds);
        load.wait_for_backend(BACKENDS[step % 3]).await;
    }
    assert!(relay.connections() > switches(flavor) as u64);
    finish(envoy, load, &[cluster_name(switches(flavor))]).await;
}

async fn port_and_protocol_change_together(flavor: Flavor) {
    let fixture = Fixture::new(&[]).await;
    let [a, b, c] = BACKENDS;
    let http2 = [Backend::http2(a).await, Backend::http2(b).await, Backend::http2(c).await];
    let file = |step: usize| {
        if step.is_multiple_of(2) {
            return envoy_yaml(fixture.port, fixture.backends[step % 3].addr.port());
        }
        let file = envoy_yaml(fixture.port, http2[step % 3].addr.port());
        format!("{file}    typed_extension_protocol_options: {}\n", http2_options())
    };
    let (envoy, load) = fixture.switch(flavor, file).await;
    finish(envoy, load, &["web"]).await;
}

/// Envoy calls itself over mutual TLS, with new handshakes all the time. Both ends get their certificate by SDS, and
/// an answer's "backend" is the name in the certificate that the server end presented.
async fn a_certificate_is_rotated(flavor: Flavor) {
    let (fixture, tls_port) = (Fixture::new(&[]).await, free_port());
    let certificates = BACKENDS.map(Certificate::new);
    let authorities: String = certificates.iter().map(|certificate| &*certificate.chain).collect();
    let context = |secret: &str| {
        json!({
            "tls_certificate_sds_secret_configs": [{"name": secret, "sds_config": ads()}],
            "validation_context_sds_secret_config": {"name": "trust", "sds_config": ads()},
        })
    };
    let trust = json!({"trusted_ca": {"inline_string": authorities}});
    let trust = json!({"@type": xds::SECRET, "name": "trust", "validation_context": trust});
    let mut server = listener("tls", tls_port, rds("inner"));
    server["filter_chains"][0]["transport_socket"] = tls(
        "Downstream",
        json!({"common_tls_context": context("server"), "require_client_certificate": true}),
    );
    let mut client = static_cluster("tls", loopback(tls_port));
    client["transport_socket"] =
        tls("Upstream", json!({"common_tls_context": context("client"), "max_session_keys": 0}));
    client["max_requests_per_connection"] = 5.into();
    let mut outer = routes("routes", "tls");
    outer["response_headers_to_add"] = json!([{
        "header": {"key": "x-backend", "value": "%UPSTREAM_PEER_SUBJECT%"},
        "append_action": "OVERWRITE_IF_EXISTS_OR_ADD",
    }]);
    let inner = [routes("inner", "web"), static_cluster("web", fixture.backends[0].addr)];
    let fixed = [rds_listener(fixture.port), outer, client, server, trust].into_iter().chain(inner);
    let snapshot = |step: usize| {
        let secrets =
            ["server", "client"].map(|name| certificate_secret(name, &certificates[step % 3]));
        resources(fixed.clone().chain(secrets))
    };

    let subjects = ["CN=a", "CN=b", "CN=c"];
    fixture.write(0, snapshot(0)).await;
    let envoy = Envoy::start(flavor, "edge", &fixture.cluster.xds_addrs()).await;
    wait_for_backend(fixture.port, subjects[0]).await;
    let load = Load::start(fixture.port);
    for step in 1..=switches(flavor) {
        fixture.write(step, snapshot(step)).await;
        load.wait_for_backend(subjects[step % 3]).await;
    }
    load.stop().await.assert_no_failures(&subjects);
    assert_eq!(envoy.rejections().await, 0);
    assert_eq!(envoy.stat("listener_manager.listener_modified").await, 0);
    assert_eq!(envoy.stat("cluster_manager.cluster_modified").await, 0);
}
