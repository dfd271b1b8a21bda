//! The configuration that proxies get, rewritten again and again.
//!
//! Each generation of a site moves `/` to a new cluster and deletes the old one. `/live` goes to a cluster with shared
//! live endpoints, which have generations of their own.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chancery_chaos_tests::config;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{REQUEST_TIMEOUT, Shared, admin, marker, parse_marker, pause, try_request, try_write};
use crate::history::{Generation, Outcome};

/// The name of the lasting cluster, and of its endpoints as a subject.
pub const LIVE: &str = "live";
pub const GENERATION_HEADER: &str = "x-generation";
/// A member that kept a call waiting is left alone this long, or one frozen member would all but stop the changes.
const BACKOFF: Duration = Duration::from_secs(10);

pub async fn write_site(
    shared: Arc<Shared>,
    site: String,
    port: u16,
    backend: SocketAddr,
    rng: Rng,
) {
    let body = |number| {
        let cluster = marker(number);
        let routes = [config::route("/live", LIVE), config::route("/", &cluster)];
        let header = json!({"header": {"key": GENERATION_HEADER, "value": cluster}});
        let headers = json!({"response_headers_to_add": [header]});
        config::resources([
            config::rds_listener(port),
            config::with(config::route_table("routes", &routes), headers),
            config::eds_cluster(LIVE),
            config::eds_cluster(&cluster),
            config::assignment(&cluster, &[backend]),
        ])
    };
    write(&shared, &site, &format!("/v1/snapshots/{site}"), body, rng).await;
}

pub async fn write_live_endpoints(shared: Arc<Shared>, backend: SocketAddr, rng: Rng) {
    let body = |number| {
        let mut assignment = config::assignment(LIVE, &[backend]);
        assignment["endpoints"][0]["locality"]["zone"] = marker(number).into();
        assignment
    };
    write(&shared, LIVE, &format!("/v1/endpoints/{LIVE}"), body, rng).await;
}

/// Every attempt has new content, and is conditional on what the writer last knew. So it cannot get past a generation
/// without learning of it, and once its last write is acknowledged, the committed ones are known exactly.
async fn write(
    shared: &Shared,
    subject: &str,
    path: &str,
    body: impl Fn(u64) -> Value,
    mut rng: Rng,
) {
    let (mut etag, mut is_behind) = (None::<String>, false);
    let mut silent = BTreeMap::new();
    loop {
        let (member, ip) = shared.any_member(&mut rng);
        if silent.get(&member).is_some_and(|since: &Instant| since.elapsed() < BACKOFF) {
            pause(&mut rng, 5..20).await;
            continue;
        }
        let (rest, is_last, began) = (admin(ip), shared.is_settling(), Instant::now());
        let mut back_off_if_slow = || {
            if began.elapsed() >= REQUEST_TIMEOUT / 2 {
                silent.insert(member.clone(), Instant::now());
            }
        };
        if is_behind {
            if let Some(reply) = try_request(rest.get(path)).await.filter(|reply| reply.is_ok()) {
                let number = parse_marker(&reply.text).expect("what was written is marked");
                let generations = &mut shared.history.lock().generations;
                let found = generations.iter_mut().rfind(|generation| generation.number == number);
                found.expect("only this writer writes the subject").committed = true;
                (etag, is_behind) = (reply.header("etag").map(str::to_owned), false);
            }
            back_off_if_slow();
            pause(&mut rng, 20..100).await;
            continue;
        }
        let (number, sent) = (shared.unique(), shared.now());
        let request = match &etag {
            Some(etag) => rest.put(path, body(number)).header("if-match", etag),
            None => rest.put(path, body(number)).header("if-none-match", "*"),
        };
        let (outcome, reply) = try_write(request).await;
        back_off_if_slow();
        let (subject, committed) = (subject.to_owned(), outcome == Outcome::Acknowledged);
        let generation = Generation { subject, number, sent, outcome, committed };
        shared.history.lock().generations.push(generation);
        match reply {
            Some(_) if committed && is_last => return,
            Some(reply) if committed => etag = reply.header("etag").map(str::to_owned),
            reply => is_behind = reply.is_some_and(|reply| reply.status == 412),
        }
        pause(&mut rng, if committed { 100..1400 } else { 50..150 }).await;
    }
}
