//! Clients that run on a printed bootstrap take up renewed certificates, and a new CA, without a restart.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::*;

mod envoy_follows_its_certificate_files {
    flavor!(envoy_follows_its_certificate_files, delta, Delta, Newest);
    flavor!(envoy_follows_its_certificate_files, delta_oldest, Delta, Oldest);
}

const FILES: [&str; 3] = ["proxy-edge.pem", "proxy-edge.key", "ca.pem"];

/// A replica behind a relay, and a proxy's files laid out as Kubernetes mounts a Secret.
struct Renewal {
    cluster: TlsCluster,
    relay: Relay,
}

impl Renewal {
    async fn start() -> Renewal {
        let cluster = TlsCluster::start(&["a"]).await;
        let renewal = Renewal { relay: Relay::to(cluster.xds[0]).await, cluster };
        renewal.mount("first");
        for file in FILES {
            let link = renewal.cluster.scratch.join("mount").join(file);
            symlink(format!("..data/{file}"), link).unwrap();
        }
        renewal
    }

    /// Swaps all three files at once.
    fn mount(&self, folder: &str) {
        let scratch = &self.cluster.scratch;
        for file in FILES {
            scratch.write(&format!("mount/{folder}/{file}"), scratch.read(file));
        }
        symlink(folder, scratch.join("mount/..next")).unwrap();
        fs::rename(scratch.join("mount/..next"), scratch.join("mount/..data")).unwrap();
    }

    async fn bootstrap(&self, flag: &str) -> String {
        let mount = self.cluster.scratch.join("mount");
        let files = ["cert", "key", "ca"].into_iter().zip(FILES);
        let files =
            files.map(|(flag, file)| format!("--tls-{flag}={}", mount.join(file).display()));
        let command =
            Cli::new(["bootstrap", "--node-id=edge", flag, "--xds", &self.relay.addr.to_string()]);
        command.args(files).run().await.success().stdout
    }

    /// Ends the client's connections until it comes with a certificate that lasts `days`.
    async fn expect_days(&self, days: u64) {
        const METRIC: &str = "chancery_tls_proxy_certificate_expiry_seconds";
        let rest = &self.cluster.rest[0];
        eventually(
            &format!("the client connects with a certificate for {days} days"),
            async || {
                let expiries = rest.get("/metrics").await.series(METRIC);
                let Some(expiry) = expiries.values().next() else { return false };
                let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
                let is_renewed = (expiry - now).div_ceil(86_400) == days;
                if !is_renewed {
                    self.relay.redirect(self.cluster.xds[0]);
                }
                is_renewed
            },
        )
        .await;
    }

    async fn renew_in_every_way(&self) {
        let (scratch, rest) = (&self.cluster.scratch, &self.cluster.rest[0]);
        let listed = async || rest.wait_until_synced("edge").await.certificate_expires.unwrap();
        let first = listed().await;
        self.expect_days(365).await;

        // As `cp` does it: written in place.
        certs(scratch, &["--proxy=edge", "--days=400"]).await;
        scratch.write("mount/proxy-edge.pem", scratch.read("proxy-edge.pem"));
        self.expect_days(400).await;
        assert!(listed().await > first);

        // As cert-manager does it, here with a new key and a new CA, which the replica alone then trusts.
        for file in ["ca.pem", "ca.key", "proxy-edge.key"] {
            fs::remove_file(scratch.join(file)).unwrap();
        }
        certs(scratch, &["--member=a", "--proxy=edge", "--days=500"]).await;
        self.mount("second");
        self.expect_days(500).await;
    }
}

async fn envoy_follows_its_certificate_files(flavor: Flavor) {
    let (renewal, port, admin) = (Renewal::start().await, free_port(), free_addr());
    let (scratch, a) = (&renewal.cluster.scratch, Backend::http1("a").await);
    renewal.cluster.rest[0].apply("edge", site(port, "web", &a)).await;
    let bootstrap = renewal.bootstrap(&format!("--admin-port={}", admin.port())).await;
    let envoy = Envoy::from_bootstrap(flavor.release, &bootstrap, admin).await;
    wait_for_backend(port, "a").await;
    assert_eq!(
        envoy.stat("sds.chancery_files_ca.update_failure").await,
        0,
        "the start was delayed"
    );
    renewal.renew_in_every_way().await;

    // Files that are half written, or gone for a moment, leave the last good ones in use.
    scratch.write("mount/proxy-edge.pem", &scratch.read("proxy-edge.pem")[..200]);
    fs::remove_file(scratch.join("mount/ca.pem")).unwrap();
    for stat in
        ["sds.chancery_files_certificate.update_rejected", "sds.chancery_files_ca.update_failure"]
    {
        eventually(stat, async || envoy.stat(stat).await > 0).await;
    }
    let handshakes = async || envoy.stat("cluster.chancery_xds.ssl.handshake").await;
    let before = handshakes().await;
    renewal.relay.redirect(renewal.cluster.xds[0]);
    eventually("Envoy connects again", async || handshakes().await > before).await;
    renewal.expect_days(500).await;

    // As `install` does it: new files in place of the old.
    certs(scratch, &["--proxy=edge", "--days=600"]).await;
    fs::remove_file(scratch.join("mount/proxy-edge.pem")).unwrap();
    for file in ["proxy-edge.pem", "ca.pem"] {
        fs::copy(scratch.join(file), scratch.join("mount").join(file)).unwrap();
    }
    renewal.expect_days(600).await;
}

/// `client` calls `xds:///greeter`.
pub async fn follows_its_certificate_files(mut client: Command) {
    let (renewal, a) = (Renewal::start().await, Backend::http2("a").await);
    let scratch = &renewal.cluster.scratch;
    renewal.cluster.rest[0].apply("edge", crate::grpc::service("one", &a)).await;
    let bootstrap = scratch.write("grpc.json", renewal.bootstrap("--grpc").await);
    client.arg("xds:///greeter").env("GRPC_XDS_BOOTSTRAP", bootstrap);
    let client = Process::spawn(&mut client, &scratch.join("client.log"));
    eventually("the backend answers", async || client.log().contains("answer: a")).await;
    renewal.renew_in_every_way().await;
}

#[tokio::test]
async fn grpcio_follows_its_certificate_files() {
    follows_its_certificate_files(programs::python("proxyless_client.py")).await;
}

#[tokio::test]
async fn certs_keeps_the_names_that_it_renews_and_needs_a_usable_ca() {
    let scratch = Scratch::new();
    let run =
        |args: &[&str]| Cli::new(["certs", "--dir=."]).args(args).current_dir(scratch.path()).run();
    let names = || {
        ["member-a.pem", "proxy-edge.pem"].map(|file| {
            let mut openssl = Command::new("openssl");
            openssl
                .args(["x509", "-noout", "-ext", "subjectAltName", "-in"])
                .arg(scratch.join(file));
            String::from_utf8(openssl.output().unwrap().stdout).unwrap()
        })
    };
    run(&["--member=a", "--host=a.test,10.0.0.1", "--proxy=edge", "--also=Bank 1"]).await.success();
    let first = names();
    assert!(first[0].contains("a.test") && first[1].contains("Bank%201"), "{first:?}");
    run(&["--member=a", "--proxy=edge"]).await.success();
    assert_eq!(names(), first);
    run(&["--proxy=edge", "--also=edge"]).await.success();
    assert!(!names()[1].contains("Bank"));

    scratch.write("ca.key", scratch.read("member-a.key"));
    assert!(run(&["--proxy=edge"]).await.expect_code(1).stderr.contains("does not belong"));

    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let expired = params.self_signed(&key).unwrap().pem();
    scratch.write("ca.key", key.serialize_pem());
    scratch.write("ca.pem", &expired);
    assert!(run(&["--proxy=edge"]).await.expect_code(1).stderr.contains("expired at 2020"));
}

#[tokio::test]
async fn an_expired_certificate_is_refused_and_no_error_shows_a_key() {
    let (cluster, key) = (Cluster::start(1, &[]).await, rcgen::KeyPair::generate().unwrap());
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let (chain, key) = (params.self_signed(&key).unwrap().pem(), key.serialize_pem());
    let pair = json!({"certificate_chain": {"inline_string": chain}, "private_key": {"inline_string": key}});
    let file = json!({"name": "edge", "resources": [{"@type": xds::SECRET, "name": "s", "tls_certificate": pair}]});
    let server = format!("--server=http://{}", cluster[0].admin);
    for command in [Cli::new(["validate"]), Cli::new(["apply", &server])] {
        let output = command.args(["-f", "-"]).stdin(file.to_string()).run().await;
        output.fails(1, &["secret s: tls_certificate.certificate_chain: the certificate expired"]);
    }
    let stderr = Cli::new(["validate", &format!("--file={key}")]).run().await.stderr;
    assert!(
        stderr.contains("[redacted]") && !stderr.contains(key.lines().nth(1).unwrap()),
        "{stderr}"
    );
}
