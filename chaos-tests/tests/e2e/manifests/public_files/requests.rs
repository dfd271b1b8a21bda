//! Sends a case's requests, and judges what comes back.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use chancery_chaos_tests::eventually;

use super::Replay;
use super::expected::{Expect, Mirror, Redirect, Request, Upstream};
use crate::manifests::Call;
use crate::manifests::client::Reply;
use crate::manifests::echo::Seen;

const SAMPLE: usize = 500;
/// Marks the requests of one sample, so that their mirrored copies can be counted.
const TAG: &str = "x-sample";

impl Replay {
    pub(super) async fn check_request(&mut self, request: &Request) {
        let addr = self.socket(&request.gateway, request.port).await;
        let expect = &request.expect;
        // A new listener may still be starting its workers.
        eventually("the proxy takes connections", async || {
            self.call(addr, request, "").send().await
        })
        .await;
        self.sample(addr, request, 3).await;

        if let Some(header) = &expect.backend_named_by_header {
            for seen in self.sample(addr, request, 100).await.1 {
                assert_eq!(
                    seen.backend.split_once('/').unwrap().1,
                    seen.headers[&header.to_lowercase()]
                );
            }
        }
        if !expect.weights.is_empty() {
            within_tries(10, request, async || {
                let all = self.sample(addr, request, SAMPLE).await.1;
                expect.weights.iter().all(|(service, share)| {
                    let count = all.iter().filter(|seen| seen.backend.ends_with(service)).count();
                    assert!(*share > 0.0 || count == 0, "{service} has no weight");
                    (count as f64 / SAMPLE as f64 - share).abs() <= 0.05
                })
            })
            .await;
        }
        for mirror in &expect.mirrors {
            self.check_mirror(addr, request, mirror).await;
        }
    }

    async fn check_mirror(&self, addr: SocketAddr, request: &Request, mirror: &Mirror) {
        let name = format!("{}/{}", mirror.namespace, mirror.service);
        let backend = self.backends.iter().find(|backend| backend.name == name).unwrap();
        let copies = |tag: &String| {
            backend.seen("").iter().filter(|seen| seen.headers.get(TAG) == Some(tag)).count()
        };
        let Some(percent) = mirror.percent else {
            let tag = self.sample(addr, request, 1).await.0;
            return eventually(&format!("{name} gets a copy"), async || copies(&tag) == 1).await;
        };
        let mean = SAMPLE as f64 * percent / 100.0;
        let deviation = (mean * (1.0 - percent / 100.0)).sqrt();
        within_tries(5, request, async || {
            let tag = self.sample(addr, request, SAMPLE).await.0;
            (copies(&tag) as f64 - mean).abs() <= 3.0 * deviation
        })
        .await;
    }

    /// Every reply must be as expected. Returns the sample's tag, and what the backends saw.
    async fn sample(
        &self,
        addr: SocketAddr,
        request: &Request,
        size: usize,
    ) -> (String, Vec<Seen>) {
        let (tag, mut seen) = (fastrand::u64(..).to_string(), Vec::new());
        for number in 0..size {
            let uuid = format!("{tag}-{number}");
            let reply = self.call(addr, request, &uuid).header(TAG, &tag).send().await.unwrap();
            if let Err(error) = check_reply(&request.expect, &reply, &uuid) {
                panic!("{error}\n{request:?}\n{reply:?}");
            }
            seen.extend(reply.seen);
        }
        (tag, seen)
    }

    fn call(&self, addr: SocketAddr, request: &Request, uuid: &str) -> Call {
        let own =
            if matches!(addr.port(), 80 | 443) { addr.ip().to_string() } else { addr.to_string() };
        let host = request.host.as_ref().unwrap_or(&own);
        let mut call =
            Call::to(addr, host, &request.path.replace("{UUID}", uuid)).method(&request.method);
        if request.scheme == "https" {
            call = call.tls(request.sni.as_ref().unwrap(), &self.authority);
        }
        if request.http2 {
            call = call.http2();
        }
        for (name, value) in &request.headers {
            call = call.header(name, value);
        }
        for (name, value) in &request.backend_sets_headers {
            call = call.header("x-echo-set-header", &format!("{name}:{value}"));
        }
        call
    }
}

async fn within_tries(tries: usize, request: &Request, holds: impl AsyncFn() -> bool) {
    for _ in 0..tries {
        if holds().await {
            return;
        }
    }
    panic!("the shares were wrong in {tries} samples of {request:?}");
}

fn check_reply(expect: &Expect, reply: &Reply, uuid: &str) -> Result<()> {
    let header = |name: &str| reply.headers.get(&name.to_lowercase());
    let plain =
        |value: &String| if expect.ignore_spaces { value.replace(' ', "") } else { value.clone() };
    ensure!(expect.status.contains(&reply.status), "wrong status");
    ensure!(!expect.answered_by_gateway || reply.seen.is_none(), "a backend answered");
    for (name, values) in &expect.response_headers {
        ensure!(
            values.iter().any(|value| header(name).map(plain) == Some(plain(value))),
            "wrong {name}"
        );
    }
    for name in &expect.absent_response_headers {
        ensure!(header(name).is_none(), "the response has {name}");
    }
    let seen = || reply.seen.as_ref().context("no backend answered");
    if let Some(backend) = &expect.backend {
        let (namespace, service) = seen()?.backend.split_once('/').unwrap();
        let is_right = namespace == backend.namespace
            && backend.service.as_ref().is_none_or(|wanted| wanted == service);
        ensure!(is_right, "wrong backend");
    }
    if let Some(upstream) = &expect.upstream {
        check_upstream(upstream, seen()?, uuid)?;
    }
    if let Some(redirect) = &expect.redirect {
        check_location(redirect, header("location").context("no Location")?)?;
    }
    Ok(())
}

fn check_upstream(expected: &Upstream, seen: &Seen, uuid: &str) -> Result<()> {
    let header = |name: &str| seen.headers.get(&name.to_lowercase());
    ensure!(seen.method == expected.method);
    ensure!(seen.path == expected.path.replace("{UUID}", uuid));
    ensure!(expected.host.as_ref().is_none_or(|host| *host == seen.host), "wrong host");
    for (name, value) in &expected.headers {
        ensure!(header(name) == Some(value), "the backend got a wrong {name}");
    }
    for name in &expected.absent_headers {
        ensure!(header(name).is_none(), "the backend got {name}");
    }
    Ok(())
}

fn check_location(expected: &Redirect, location: &str) -> Result<()> {
    let location: hyper::Uri = location.parse()?;
    let usual = if expected.scheme == "https" { 443 } else { 80 };
    ensure!(location.scheme_str() == Some(expected.scheme.as_str()));
    ensure!(location.path() == expected.path);
    ensure!(
        expected.host.as_deref().is_none_or(|host| location.host() == Some(host)),
        "wrong host"
    );
    ensure!(location.port_u16().unwrap_or(usual) == expected.port.unwrap_or(usual));
    Ok(())
}
