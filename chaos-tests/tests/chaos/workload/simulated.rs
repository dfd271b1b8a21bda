//! A proxy that behaves as Envoy does, takes whatever it is sent, and records every change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chancery_chaos_tests::Mode;
use chancery_chaos_tests::xds::{self, Client, Response};
use fastrand::Rng;
use tonic::transport::{Channel, Endpoint};

use super::sites::LIVE;
use super::{Shared, marker, parse_marker, pause};
use crate::history::{Observation, ProxyClusters};
use crate::lab::XDS_PORT;

const SECOND: Duration = Duration::from_secs(1);

pub struct Proxy {
    shared: Arc<Shared>,
    id: String,
    site: String,
    mode: Mode,
    member: String,
    clusters: BTreeSet<String>,
    listeners: BTreeSet<String>,
    /// The number of hosts in each assignment.
    hosts: BTreeMap<String, usize>,
    /// The last observation of each part.
    seen: BTreeMap<&'static str, Option<u64>>,
}

impl Proxy {
    pub fn new(shared: Arc<Shared>, id: &str, site: &str, mode: Mode) -> Proxy {
        let held = ProxyClusters { site: site.into(), ..ProxyClusters::default() };
        shared.history.lock().end.proxies.insert(id.into(), held);
        let (member, clusters, listeners, hosts, seen) = Default::default();
        Proxy {
            shared,
            id: id.into(),
            site: site.into(),
            mode,
            member,
            clusters,
            listeners,
            hosts,
            seen,
        }
    }

    /// With `keeps_moving`, the proxy keeps reconnecting to a random member, and so meets the ones that are behind.
    pub async fn run(mut self, keeps_moving: bool, mut rng: Rng) {
        let mut earlier = None;
        loop {
            pause(&mut rng, 20..200).await;
            let (member, ip) = self.shared.any_member(&mut rng);
            let Some(channel) = connect(ip).await else { continue };
            self.member = member;
            let mut client =
                Client::aggregated(&channel, self.mode, &self.id).in_cluster(&self.site);
            if let Some(earlier) = earlier.take() {
                client = client.resuming(earlier);
            }
            client.subscribe_to_all(xds::CLUSTER);
            if !self.clusters.is_empty() {
                client.subscribe(xds::ENDPOINTS, &Vec::from_iter(&self.clusters));
            }
            client.subscribe_to_all(xds::LISTENER);
            if !self.listeners.is_empty() {
                client.subscribe(xds::ROUTES, &["routes"]);
            }
            let leaves = Instant::now() + Duration::from_millis(rng.u64(10..2500));
            while !keeps_moving || Instant::now() < leaves || self.shared.is_settling() {
                match client.try_next_within(SECOND / 10).await {
                    Some(Ok(response)) => self.accept(&mut client, &response),
                    Some(Err(_)) => break,
                    None => {}
                }
            }
            client.call.hang_up();
            earlier = Some(client);
        }
    }

    fn accept(&mut self, client: &mut Client, response: &Response) {
        let body = |name| response.resources.get(name).map(|resource| &resource.body);
        let removes = |name: &str| response.removed.iter().any(|removed| removed == name);
        match &*response.type_url {
            xds::CLUSTER => {
                if update(&mut self.clusters, self.mode, response) {
                    client.subscribe(xds::ENDPOINTS, &Vec::from_iter(&self.clusters));
                }
                self.hosts.retain(|name, _| self.clusters.contains(name));
                let generations: BTreeSet<_> =
                    self.clusters.iter().filter_map(parse_marker).collect();
                let newest = generations.last().copied();
                self.see("clusters", newest.filter(|_| self.clusters.contains(LIVE)));
                let held = ProxyClusters { site: self.site.clone(), clusters: generations };
                self.shared.history.lock().end.proxies.insert(self.id.clone(), held);
            }
            xds::ENDPOINTS => {
                self.hosts.extend(
                    response.names().into_iter().map(|name| (name.into(), response.hosts(name))),
                );
                self.hosts.extend(response.removed.iter().map(|name| (name.clone(), 0)));
                if body(LIVE).is_some() || removes(LIVE) {
                    self.see("endpoints", body(LIVE).and_then(parse_marker));
                }
            }
            xds::LISTENER => {
                if update(&mut self.listeners, self.mode, response) {
                    client.subscribe(xds::ROUTES, &["routes"]);
                }
                if self.listeners.is_empty() {
                    self.see("listeners", None);
                }
            }
            xds::ROUTES if body("routes").is_some() || removes("routes") => {
                self.see("routes", body("routes").and_then(parse_marker));
            }
            _ => {}
        }
        if let Some(&Some(routed)) = self.seen.get("routes") {
            if !self.clusters.contains(&marker(routed)) {
                self.see("the cluster that its routes name", None);
            } else if self.hosts.get(&marker(routed)) == Some(&0) {
                self.see("the hosts that its routes lead to", None);
            }
        }
        client.ack(response);
    }

    fn see(&mut self, part: &'static str, generation: Option<u64>) {
        if self.seen.insert(part, generation) != Some(generation) {
            let subject = if part == "endpoints" { LIVE } else { &self.site }.to_owned();
            let (proxy, member, at) = (self.id.clone(), self.member.clone(), self.shared.now());
            let observation = Observation { proxy, subject, part, member, at, generation };
            self.shared.history.lock().observations.push(observation);
        }
    }
}

/// Applies a response to a wildcard subscription, and returns whether the names changed.
fn update(names: &mut BTreeSet<String>, mode: Mode, response: &Response) -> bool {
    let before = names.clone();
    names.retain(|name| mode == Mode::Delta && !response.removed.contains(name));
    names.extend(response.resources.keys().cloned());
    *names != before
}

/// Connects with the same time-outs as a generated bootstrap.
async fn connect(ip: Ipv4Addr) -> Option<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{ip}:{XDS_PORT}")).expect("a URL");
    let endpoint = endpoint.http2_keep_alive_interval(SECOND).keep_alive_timeout(SECOND);
    tokio::time::timeout(SECOND, endpoint.connect()).await.ok()?.ok()
}
