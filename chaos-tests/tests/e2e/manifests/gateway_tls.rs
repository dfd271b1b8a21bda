//! TLS at a Gateway's two sides, and connections that are passed on whole.

use chancery_chaos_tests::{Flavor, Mode, Release, free_port};

use super::*;

in_both_modes!(certificates_are_chosen_by_name_and_rotate_without_touching_the_listener);

fn route(kind: &str, name: &str, listener: &str, hostnames: &str, service: &str) -> String {
    let hostnames =
        if hostnames.is_empty() { String::new() } else { format!("hostnames: ['{hostnames}']") };
    let spec = format!(
        "parentRefs: [{{name: edge, sectionName: {listener}}}]\n{hostnames}
rules: [{{backendRefs: [{{name: {service}, port: 80}}]}}]"
    );
    api(kind, &format!("app/{name}"), &spec)
}

async fn certificates_are_chosen_by_name_and_rotate_without_touching_the_listener(flavor: Flavor) {
    let (world, port, backend) = (World::start().await, free_port(), Echo::start("web").await);
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let listeners = format!(
        "listeners:
- {{name: any, protocol: HTTPS, port: {port}, tls: {{certificateRefs: [{{name: a}}, {{name: b}}]}}}}
- {{name: admin, protocol: HTTPS, port: {port}, hostname: admin.b.test, tls: {{certificateRefs: [{{name: admin}}]}}}}"
    );
    let objects = [
        gateway_class(),
        gateway("app/edge", &listeners),
        tls_secret("app/a", &old.issue(&["a.test"])),
        tls_secret("app/b", &old.issue(&["*.b.test"])),
        route("HTTPRoute", "web", "any", "", "web"),
        service("app/web", 80, &backend),
    ];
    world.apply(&objects.concat()).await;
    let proxy = world.proxy(flavor, "--gateway=app/edge").await;
    let call = |name, authority| Call::get(port, name, "/").tls(name, authority);
    call("a.test", &old).until("web").await;
    assert_eq!(call("www.b.test", &old).http2().outcome().await, "web");

    // A listener that lacks its certificate still keeps its host from the wider one.
    assert_eq!(
        world.condition("gateway/app/edge", "ResolvedRefs").await,
        "False ListenersNotResolved"
    );
    assert_eq!(call("admin.b.test", &old).outcome().await, "closed");
    assert_eq!(Call::get(port, "admin.b.test", "/").tls("www.b.test", &old).outcome().await, "421");

    let updates = async || {
        (proxy.stats("lds.update_success").await, proxy.stats("rds.*update_success").await)
    };
    let before = updates().await;
    world.apply(&tls_secret("app/a", &new.issue(&["a.test"]))).await;
    call("a.test", &new).until("web").await;
    assert_eq!(call("www.b.test", &old).outcome().await, "web");
    assert!(!before.1.is_empty());
    assert_eq!(updates().await, before);

    world.apply(&tls_secret("app/admin", &new.issue(&["admin.b.test"]))).await;
    call("admin.b.test", &new).until("404").await;
    assert_eq!(proxy.rejections().await, 0);
}

#[tokio::test]
async fn tls_routes_share_a_port_with_https_and_tcp_routes_have_their_own() {
    let (world, tls_port, tcp_port) = (World::start().await, free_port(), free_port());
    let (at_edge, at_backend) = (Authority::new("edge"), Authority::new("backend"));
    let identity = at_backend.issue(&["*.pass.test", "pass.test"]);
    let (exact, wide) =
        (Echo::tls("exact", &identity, None).await, Echo::tls("wide", &identity, None).await);
    let plain = Echo::start("plain").await;
    let ends = "tls: {certificateRefs: [{name: edge}]}";
    let listeners = format!(
        "listeners:
- {{name: pass, protocol: TLS, port: {tls_port}, hostname: '*.pass.test', tls: {{mode: Passthrough}}}}
- {{name: end, protocol: TLS, port: {tls_port}, hostname: end.test, {ends}}}
- {{name: https, protocol: HTTPS, port: {tls_port}, hostname: web.test, {ends}}}
- {{name: tcp, protocol: TCP, port: {tcp_port}}}"
    );
    let objects = [
        gateway_class(),
        gateway("app/edge", &listeners),
        tls_secret("app/edge", &at_edge.issue(&["end.test", "web.test"])),
        route("TLSRoute", "wide", "pass", "*.test", "wide"),
        route("TLSRoute", "exact", "pass", "a.pass.test", "exact"),
        route("TLSRoute", "lost", "pass", "lost.pass.test", "missing"),
        route("TLSRoute", "end", "end", "end.test", "plain"),
        route("HTTPRoute", "web", "https", "", "plain"),
        route("TCPRoute", "older", "tcp", "", "plain"),
        service("app/exact", 80, &exact),
        service("app/wide", 80, &wide),
        service("app/plain", 80, &plain),
    ];
    world.apply(&objects.concat()).await;
    let proxy = world.proxy(Mode::Delta, "--gateway=app/edge").await;
    let call = |name, authority| Call::get(tls_port, name, "/").tls(name, authority);
    call("a.pass.test", &at_backend).until("exact").await;
    for (name, authority, outcome) in [
        ("b.pass.test", &at_backend, "wide"),
        ("lost.pass.test", &at_backend, "closed"),
        ("pass.test", &at_backend, "closed"),
        ("end.test", &at_edge, "plain"),
        ("web.test", &at_edge, "plain"),
    ] {
        assert_eq!(call(name, authority).outcome().await, outcome, "{name}");
    }

    let tcp = Call::get(tcp_port, "anything", "/");
    tcp.until("plain").await;
    world.apply(&route("TCPRoute", "newer", "tcp", "", "exact")).await;
    assert_eq!(world.condition("tcproute/app/newer", "Accepted").await, "True Accepted");
    assert_eq!(
        world.condition("tcproute/app/newer", "Shadowed").await,
        "True HiddenByEarlierRoute"
    );
    assert_eq!(tcp.outcome().await, "plain");
    world.delete("tcproute/app/older").await;
    tcp.tls("pass.test", &at_backend).until("exact").await;
    assert_eq!(proxy.rejections().await, 0);
}

#[tokio::test]
async fn a_backend_tls_policy_checks_the_backend_and_never_falls_back_to_plain_text() {
    const POLICY: &str = "backendtlspolicy/app/inner";
    let (world, port) = (World::start().await, free_port());
    let (servers, clients) = (Authority::new("servers"), Authority::new("clients"));
    let identity = servers.issue(&["inner.test", "spiffe://test/inner"]);
    let backend = Echo::tls("inner", &identity, Some(&clients)).await;
    let edge = format!(
        "listeners: [{{name: http, protocol: HTTP, port: {port}}}]
tls: {{backend: {{clientCertificateRef: {{name: client}}}}}}"
    );
    let policy = |names: &str| {
        let spec = format!(
            "targetRefs: [{{group: '', kind: Service, name: inner}}]
validation: {{caCertificateRefs: [{{group: '', kind: ConfigMap, name: ca}}], {names}}}"
        );
        api("BackendTLSPolicy", "app/inner", &spec)
    };
    let objects = [
        gateway_class(),
        gateway("app/edge", &edge),
        tls_secret("app/client", &clients.issue(&["edge.test"])),
        ca_config_map("app/ca", &servers),
        policy("hostname: inner.test"),
        route("HTTPRoute", "web", "http", "", "inner"),
        route("GRPCRoute", "rpc", "http", "rpc.test", "inner"),
        service("app/inner", 80, &backend),
    ];
    world.apply(&objects.concat()).await;
    let proxy = world
        .proxy(Flavor { mode: Mode::Delta, release: Release::Oldest }, "--gateway=app/edge")
        .await;
    let call = Call::get(port, "example.com", "/");
    call.until("inner").await;
    assert_eq!(backend.seen("")[0].server_name.as_deref(), Some("inner.test"));
    assert_eq!(Call::get(port, "rpc.test", "/a.B/C").grpc().outcome().await, "inner");
    assert_eq!(world.get(POLICY).await["status"]["ancestors"][0]["ancestorRef"]["name"], "edge");
    assert_eq!(world.condition(POLICY, "Accepted").await, "True Accepted");

    let named = |uri| {
        format!(
            "hostname: other.test, subjectAltNames: [{{type: URI, uri: 'spiffe://test/{uri}'}}]"
        )
    };
    for (names, outcome) in [
        ("hostname: other.test".to_owned(), "503"),
        (named("inner"), "inner"),
        (named("other"), "503"),
    ] {
        world.apply(&policy(&names)).await;
        call.until(outcome).await;
    }
    // In this order no connection is made under the old authority, which a new one would leave open.
    world.apply(&ca_config_map("app/ca", &clients)).await;
    world.apply(&policy("hostname: inner.test")).await;
    assert_eq!(call.outcome().await, "503");
    world.apply(&ca_config_map("app/ca", &servers)).await;
    call.until("inner").await;

    world.delete("configmap/app/ca").await;
    call.until("500").await;
    assert_eq!(world.condition(POLICY, "Accepted").await, "False NoValidCACertificate");
    assert_eq!(world.condition(POLICY, "ResolvedRefs").await, "False InvalidCACertificateRef");
    assert_eq!(proxy.rejections().await, 0);
}

#[tokio::test]
async fn clients_need_a_certificate_from_the_authority_of_their_port() {
    let (world, backend) = (World::start().await, Echo::start("web").await);
    let [strict, lax, open] = [(); 3].map(|()| free_port());
    let [servers, staff, partners, strangers] =
        ["servers", "staff", "partners", "strangers"].map(Authority::new);
    let https = "protocol: HTTPS, tls: {certificateRefs: [{name: edge}]}";
    let trusted = "caCertificateRefs: [{group: '', kind: ConfigMap, name: staff}, {group: '', kind: ConfigMap, name: partners}]";
    let edge = format!(
        "listeners:
- {{name: strict, port: {strict}, {https}}}
- {{name: lax, port: {lax}, {https}}}
- {{name: open, port: {open}, {https}}}
tls:
  frontend:
    default: {{validation: {{{trusted}}}}}
    perPort:
    - {{port: {lax}, tls: {{validation: {{{trusted}, mode: AllowInsecureFallback}}}}}}
    - {{port: {open}, tls: {{}}}}"
    );
    let authorities =
        ca_config_map("app/staff", &staff) + &ca_config_map("app/partners", &partners);
    let objects = [
        gateway_class(),
        gateway("app/edge", &edge),
        tls_secret("app/edge", &servers.issue(&["web.test"])),
        authorities.clone(),
        api(
            "HTTPRoute",
            "app/web",
            "parentRefs: [{name: edge}]\nrules: [{backendRefs: [{name: web, port: 80}]}]",
        ),
        service("app/web", 80, &backend),
    ];
    world.apply(&objects.concat()).await;
    let _proxy = world.proxy(Mode::Delta, "--gateway=app/edge").await;
    let anonymous = |port| Call::get(port, "web.test", "/").tls("web.test", &servers);
    let from =
        |authority: &Authority, port| anonymous(port).identity(&authority.issue(&["client.test"]));
    for call in [
        from(&staff, strict),
        from(&partners, strict),
        from(&strangers, lax),
        anonymous(lax),
        anonymous(open),
    ] {
        call.until("web").await;
    }
    assert_eq!(anonymous(strict).outcome().await, "closed");
    assert_eq!(from(&strangers, strict).outcome().await, "closed");

    world.delete_all(&authorities).await;
    from(&staff, strict).until("closed").await;
    assert_eq!(anonymous(strict).outcome().await, "closed");
    assert_eq!(anonymous(open).outcome().await, "web");
}

#[tokio::test]
async fn http_is_sent_to_https_where_a_revoked_client_is_closed() {
    let (world, http, https) = (World::start().await, free_port(), free_port());
    let (authority, web) = (Authority::new("ours"), Echo::start("web").await);
    let (revoked, list) = authority.issue_revoked(&["eve"], 4000);
    let spec = format!(
        "tls: {{frontend: {{default: {{validation: {{caCertificateRefs: [{{group: '', kind: ConfigMap, name: ca}}]}}}}}}}}
listeners:
- {{name: http, protocol: HTTP, port: {http}}}
- {{name: a, protocol: HTTPS, port: {https}, hostname: a.web.test, tls: {{certificateRefs: [{{name: wild}}]}}}}
- {{name: b, protocol: HTTPS, port: {https}, hostname: b.web.test, tls: {{certificateRefs: [{{name: wild}}]}}}}"
    );
    let redirect = "parentRefs: [{name: edge, sectionName: http}]
rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]";
    let data = serde_json::json!({"data": {"ca.crt": authority.pem(), "ca.crl": list}});
    let objects = [
        gateway_class(),
        gateway("app/edge", &spec),
        tls_secret("app/wild", &authority.issue(&["*.web.test"])),
        object("v1", "ConfigMap", "app/ca", data),
        api("HTTPRoute", "app/redirect", redirect),
        route("HTTPRoute", "a", "a", "", "web"),
        service("app/web", 80, &web),
    ];
    world.apply(&objects.concat()).await;
    let flavor = Flavor { mode: Mode::Delta, release: Release::Oldest };
    let _proxy = world.proxy(flavor, "--gateway=app/edge").await;

    let call = |host| Call::get(https, host, "/").tls("a.web.test", &authority);
    let ada = authority.issue(&["ada"]);
    call("a.web.test").identity(&ada).until("web").await;
    assert_eq!(call("b.web.test").identity(&ada).outcome().await, "421");
    assert_eq!(call("a.web.test").identity(&revoked).outcome().await, "closed");
    for (host, port) in [("a.web.test", ""), ("a.web.test", ":8080"), ("[::1]", ":80")] {
        let reply = Call::get(http, &format!("{host}{port}"), "/x:1/?to=//y:443/").send().await;
        assert_eq!(reply.unwrap().headers["location"], format!("https://{host}/x:1/?to=//y:443/"));
    }
}
