//! Who gets through the peer port, and for how long.

use std::{
    io::{Read, Write},
    time::Duration,
};

use chancery_net::{Authority, Files, MEMBER_NAME, Pem, Port, Ports, Subject, Tls};
use prometheus::Registry;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::cluster::*;

const MEMBER: Subject<'_> = Subject::Member { name: "any", hosts: &[] };

fn secure(
    cluster: &Cluster,
    issuer: &Pem,
    trusted: &Pem,
    subject: &Subject<'_>,
    registry: &Registry,
) -> Port {
    let own = Authority::open(issuer).unwrap().issue(subject, 100 * TIMEOUT, None).unwrap();
    let write = |text: &str| {
        let path = cluster.scratch(&format!("{}.pem", fastrand::u64(..)));
        std::fs::write(&path, text).unwrap();
        path
    };
    let files = Files {
        cert: write(&own.certificate),
        key: write(&own.key),
        ca: write(&[&*trusted.certificate, &issuer.certificate].concat()),
    };
    Ports::new(Some(Tls::load(files).unwrap()), Ports::DEFAULT_IDLE, registry).unwrap().peer
}

/// With a bare TLS client, since a member would not even start with a proxy's certificate.
fn is_answered(addr: &str, ca: &Pem, subject: &Subject<'_>) -> bool {
    let own = Authority::open(ca).unwrap().issue(subject, 100 * TIMEOUT, None).unwrap();
    let der = |pem: &Pem| CertificateDer::from_pem_slice(pem.certificate.as_bytes()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(der(ca)).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(chancery_net::crypto_provider());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
    let config = config.with_client_auth_cert(vec![der(&own)], key).unwrap();
    let client = rustls::ClientConnection::new(config.into(), MEMBER_NAME.try_into().unwrap());
    let mut stream =
        rustls::StreamOwned::new(client.unwrap(), std::net::TcpStream::connect(addr).unwrap());
    let asked = stream.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n");
    asked.and_then(|()| stream.read_exact(&mut [0; 8])).is_ok()
}

/// The sum of the counters of that name that have that label's value.
fn count(registry: &Registry, name: &str, label: &str) -> u64 {
    let families = registry.gather();
    let metrics =
        families.iter().find(|family| family.name() == name).expect(name).get_metric().iter();
    let labelled =
        metrics.filter(|metric| metric.get_label().iter().any(|pair| pair.value() == label));
    labelled.map(|metric| metric.get_counter().get_value() as u64).sum()
}

#[tokio::test]
async fn only_a_members_certificate_from_the_clusters_ca_can_join() {
    let (ca, other_ca, registry) =
        (Authority::create().unwrap(), Authority::create().unwrap(), Registry::new());
    let mut cluster = Cluster::plan(1, None).await;
    cluster.nodes[0].config.port = secure(&cluster, &ca, &ca, &MEMBER, &registry);
    let mut cluster = cluster.started().await;
    write(cluster.store(0), set("a", "private")).await;

    let b = cluster.add_joiner("b", 0).await;
    let refused = || count(&registry, "chancery_tls_handshakes_failed_total", "peer");
    let proxy = Subject::Proxy { snapshots: &["edge".into()] };
    for (subject, is_member) in [(&MEMBER, true), (&proxy, false)] {
        assert_eq!(is_answered(&cluster.nodes[0].config.advertise, &ca, subject), is_member);
    }
    until("the refusal is counted", || refused() > 0).await;
    for port in [Ports::default().peer, secure(&cluster, &other_ca, &ca, &MEMBER, &Registry::new())]
    {
        let before = refused();
        cluster.nodes[b].config.port = port;
        let store = cluster.start(b).await;
        until("it has been refused twice", || refused() >= before + 2).await;
        assert_eq!((store.view().epoch, cluster.store(0).members()), (0, vec!["a".to_owned()]));
        cluster.kill(b).await;
    }
    cluster.nodes[b].config.port = secure(&cluster, &ca, &ca, &MEMBER, &Registry::new());
    write(&cluster.start(b).await, set("b", vec![1; 1 << 20])).await;
    cluster.expect_members(b, "a b").await;
    assert_eq!(body(&*cluster.settled().await, "a").unwrap(), "private");
}

#[tokio::test]
async fn slow_and_idle_connections_are_ended_and_counted_and_members_carry_on() {
    let registry = Registry::new();
    let port = Ports::new(None, Duration::from_secs(1), &registry).unwrap().peer;
    let cluster = Cluster::configured(3, |config| config.port = port.clone()).await;
    let half_a_call =
        b"POST /chancery.store.Peer/Call HTTP/1.1\r\nhost: a\r\ncontent-length: 99\r\n\r\n\0";
    let answer = async |sent: &[u8]| {
        let mut socket = TcpStream::connect(&cluster.nodes[0].config.advertise).await.unwrap();
        socket.write_all(sent).await.unwrap();
        let mut answer = Vec::new();
        let _ = tokio::time::timeout(TIMEOUT, socket.read_to_end(&mut answer))
            .await
            .expect("it stays open");
        answer
    };
    let (silent, slow) = tokio::join!(answer(b""), answer(half_a_call));
    assert!(silent.is_empty() && slow.starts_with(b"HTTP/1.1 408"));
    let timed_out = |stage| count(&registry, "chancery_connections_timed_out_total", stage);
    assert!(timed_out("request") > 0 && timed_out("idle") + timed_out("handshake") > 0);
    for n in 0..3 {
        assert!(write(cluster.store(n), set("a", vec![n as u8; 100_000])).await.changed);
    }
}
