//! Whom an Istio gateway admits, whose keys it gets, and what servers that share a port answer.

use chancery_chaos_tests::{Envoy, Flavor, Mode, Release, free_port};
use serde_json::{Value, json};

use super::istio::istio;
use super::*;

const EDGE: &str = "--selector=app=edge";

fn secret(name: &str, data: Value) -> String {
    object("v1", "Secret", name, json!({"stringData": data}))
}

/// A Gateway with one HTTPS server, and a VirtualService that sends its host to `default/web` with `x-site`.
fn site(name: &str, port: u16, host: &str, tls: &str) -> String {
    let short = name.rsplit('/').next().unwrap();
    let server = format!(
        "{{port: {{number: {port}, name: tls, protocol: HTTPS}}, bind: 127.0.0.1, hosts: ['{host}'], tls: {{{tls}}}}}"
    );
    let rule = format!(
        "{{route: [{{destination: {{host: web.default.svc.cluster.local}}}}], headers: {{request: {{set: {{x-site: {short}}}}}}}}}"
    );
    istio("Gateway", name, &format!("{{selector: {{app: edge}}, servers: [{server}]}}"))
        + &istio(
            "VirtualService",
            name,
            &format!("{{hosts: ['{host}'], gateways: [{short}], http: [{rule}]}}"),
        )
}

#[tokio::test]
async fn clients_are_admitted_by_their_own_authority_unless_revoked() {
    let (world, port, web) = (World::start().await, free_port(), Echo::start("web").await);
    let (issuer, clients) = (Authority::new("issuer"), Authority::new("clients"));
    let (server, ada) = (issuer.issue(&["*.web.test"]), clients.issue(&["spiffe://test/ada"]));
    let (revoked, list) = clients.issue_revoked(&["eve"], 4000);
    let pair = |name: &str, mut rest: Value| {
        json_patch::merge(&mut rest, &json!({"tls.crt": server.chain, "tls.key": server.key}));
        secret(&format!("default/{name}"), rest)
    };
    let [chain, key, ca, crl] =
        [("chain", &server.chain), ("key", &server.key), ("ca", &clients.pem()), ("crl", &list)]
            .map(|(name, pem)| world.cluster.scratch.write(name, pem));
    let mutual = |name: &str| {
        let tls = format!("mode: MUTUAL, credentialName: {name}");
        site(&format!("default/{name}"), port, &format!("{name}.web.test"), &tls)
    };
    let files = format!(
        "mode: MUTUAL, serverCertificate: {chain:?}, privateKey: {key:?}, caCertificates: {ca:?}, caCrl: {crl:?}"
    );
    let objects = [
        service("default/web", 80, &web),
        mutual("apart") + &pair("apart", json!({"ca.crt": issuer.pem()})),
        secret("default/apart-cacert", json!({"cacert": clients.pem(), "crl": list})),
        mutual("whole") + &pair("whole", json!({"ca.crt": clients.pem(), "ca.crl": list})),
        mutual("split") + &pair("split", json!({"ca.crl": list})),
        secret("default/split-cacert", json!({"ca.crt": clients.pem()})),
        site("default/files", port, "files.web.test", &files),
        mutual("broken") + &pair("broken", json!({"ca.crt": issuer.pem()})),
        secret("default/broken-cacert", json!({"ca.crt": "nonsense"})),
    ];
    world.apply(&objects.concat()).await;
    let proxy = world.proxy(Mode::Delta, EDGE).await;

    let call = |host, identity| Call::get(port, host, "/").tls(host, &issuer).identity(identity);
    let stranger = issuer.issue(&["mallory"]);
    for host in ["apart.web.test", "whole.web.test", "split.web.test", "files.web.test"] {
        call(host, &ada).until("web").await;
        assert_eq!(call(host, &stranger).outcome().await, "closed", "{host}");
        assert_eq!(call(host, &revoked).outcome().await, "closed", "{host}");
    }
    assert_eq!(call("broken.web.test", &stranger).outcome().await, "closed");

    let forged =
        call("whole.web.test", &ada).header("x-forwarded-client-cert", "URI=spiffe://test/root");
    let told = &forged.seen().await.headers["x-forwarded-client-cert"];
    assert!(told.contains("URI=spiffe://test/ada") && !told.contains("test/root"), "{told}");
    let listeners = json!(proxy.config_dump("dynamic_listeners").await).to_string();
    assert!(listeners.contains(r#""stream_idle_timeout":"0s""#), "{listeners}");

    world.apply(&pair("whole", json!({"ca.crt": clients.pem()}))).await;
    call("whole.web.test", &revoked).until("web").await;
    assert_eq!(proxy.rejections().await, 0);
}

#[tokio::test]
async fn a_role_gets_the_keys_of_the_namespace_that_it_runs_in() {
    let (world, port, web) = (World::start().await, free_port(), Echo::start("web").await);
    let authority = Authority::new("ours");
    let objects = site("team/shop", port, "shop.test", "mode: SIMPLE, credentialName: company")
        + &tls_secret("istio-system/company", &authority.issue(&["shop.test"]))
        + &service("default/web", 80, &web);
    world.apply(&objects).await;
    let resolved = async || world.condition("istio-gateway/team/shop", "ResolvedRefs").await;
    assert_eq!(resolved().await, "False InvalidCertificateRef");
    let call = Call::get(port, "shop.test", "/").tls("shop.test", &authority);
    let tenant = world.proxy(Mode::Delta, EDGE).await;
    assert_eq!(call.outcome().await, "closed");
    assert!(tenant.stats("^sds").await.is_empty());
    drop(tenant);

    let builder = Envoy::builder(Mode::Delta, "system", &world.cluster.xds_addrs());
    let _proxy =
        builder.bootstrap_flag(EDGE).bootstrap_flag("--namespace=istio-system").start().await;
    call.until("web").await;
    assert_eq!(resolved().await, "True ResolvedRefs");
}

#[tokio::test]
async fn a_reused_connection_never_gets_another_servers_answer() {
    let (world, port, web) = (World::start().await, free_port(), Echo::start("web").await);
    let authority = Authority::new("ours");
    let identity = authority.issue(&["*.example.com", "*.example.org"]);
    let sites = [
        ("a", "a.example.org", "SIMPLE"),
        ("b", "b.example.org", "SIMPLE"),
        ("dev", "*-dev.example.com", "SIMPLE"),
        ("ops", "*ops.example.com", "MUTUAL"),
        ("one", "one-dev.example.com", "SIMPLE"),
        ("rest", "*.example.com", "SIMPLE"),
    ];
    let sites = sites.map(|(name, host, mode)| {
        site(&format!("default/{name}"), port, host, &format!("mode: {mode}, credentialName: wild"))
    });
    let clients = secret("default/wild-cacert", json!({"ca.crt": authority.pem()}));
    let secrets = tls_secret("default/wild", &identity) + &clients;
    world.apply(&(sites.concat() + &secrets + &service("default/web", 80, &web))).await;

    for release in [Release::Newest, Release::Oldest] {
        let proxy = world.proxy(Flavor { mode: Mode::Sotw, release }, EDGE).await;
        let call =
            |name: &str, host: &str| Call::get(port, host, "/").tls(name, &authority).http2();
        call("a.example.org", "a.example.org").until("web").await;
        for (name, host, expected) in [
            ("b.example.org", "b.example.org", "b"),
            ("a.example.org", "b.example.org", "421"),
            ("x-dev.example.com", "x-dev.example.com", "dev"),
            ("x-dev.example.com", "y-dev.example.com", "dev"),
            ("one-dev.example.com", "one-dev.example.com", "one"),
            ("x-dev.example.com", "one-dev.example.com", "421"),
            ("www.example.com", "www.example.com", "rest"),
            ("www.example.com", "x-dev.example.com", "421"),
            ("www.example.com", "devops.example.com.", "421"),
            ("devops.example.com", "devops.example.com", "closed"),
            ("c.example.org", "c.example.org", "closed"),
        ] {
            let answer = call(name, host).send().await.map_or("closed".to_owned(), |reply| {
                reply.seen.map_or(reply.status.to_string(), |seen| seen.headers["x-site"].clone())
            });
            assert_eq!(answer, expected, "{host} by way of {name}");
        }
        call("devops.example.com", "devops.example.com").identity(&identity).until("web").await;
        assert_eq!(proxy.rejections().await, 0);
    }
}

#[tokio::test]
async fn a_secret_that_could_not_serve_is_refused() {
    let (world, authority) = (World::start().await, Authority::new("ours"));
    let (good, other) = (authority.issue(&["a.test"]), authority.issue(&["a.test"]));
    let expired = authority.issue_until(&["a.test"], 2001);
    for (data, why) in [
        (json!({"tls.crt": expired.chain, "tls.key": expired.key}), "expired at 2001-01-01"),
        (json!({"cert": good.chain, "key": other.key}), "does not belong"),
        (json!({"ca.crt": expired.chain}), "CA certificate expired"),
        (json!({"ca.crl": authority.issue_revoked(&[], 2001).1}), "revocation list expired"),
    ] {
        let reply = world.cluster.rest().post("/v1/manifests", secret("default/a", data)).await;
        let text = &reply.text;
        assert!(
            reply.status == 422 && text.contains("Secret default/a") && text.contains(why),
            "{text}"
        );
    }
}
