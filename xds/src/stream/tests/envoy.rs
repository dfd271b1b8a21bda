//! A model of how Envoy subscribes, warms clusters and listeners, and answers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chancery_proto::Kind;

use super::client::{Client, Item, Received};
use crate::wire::Mode;

/// Bodies by name.
type Bodies = BTreeMap<String, String>;

fn references(body: &str, kind: Kind) -> impl Iterator<Item = &str> {
    body.split('>')
        .skip(1)
        .filter_map(move |mark| mark.strip_prefix(kind.label())?.strip_prefix('/'))
}

#[derive(Default)]
pub struct Proxy {
    pub client: Client,
    pub outbox: VecDeque<Vec<u8>>,
    pub active: Bodies,
    pub warming: Bodies,
    /// The assignment that each active cluster took last.
    pub hosts: Bodies,
    /// The answer to the last CDS response, held while a cluster warms.
    pub held: Option<(Received, Option<&'static str>)>,
    /// Every listener body since the start: connections to the old ones drain for the whole run.
    pub listeners: Vec<String>,
    pub routes: Bodies,
    pub secrets: Bodies,
    /// The assignments of clusters that warm on their secrets, to which they subscribe only once they have hosts.
    pub half_warm: Bodies,
    /// What the newest listener waits for. Its config sources may all have changed, so it shares no subscription with
    /// the old one.
    pub awaited: BTreeSet<(Kind, String)>,
}

impl Proxy {
    pub fn new(mode: Mode) -> Proxy {
        Proxy { client: Client::new(mode, "envoy"), ..Proxy::default() }
    }

    pub fn wanted(&self, kind: Kind) -> BTreeSet<String> {
        let bodies: Vec<&String> = match kind {
            Kind::Endpoints => self.active.values().chain(self.warming.values()).collect(),
            Kind::Route => self.listeners.iter().collect(),
            Kind::Secret => {
                let half_warm = self.half_warm.keys().map(|name| &self.warming[name]);
                self.active.values().chain(half_warm).chain(&self.listeners).collect()
            }
            _ => Vec::new(),
        };
        bodies.into_iter().flat_map(|body| references(body, kind)).map(str::to_owned).collect()
    }

    fn send(&mut self, kind: Kind, answer: Option<(&Received, Option<&str>)>) {
        let request = self.client.request(kind, self.wanted(kind), answer);
        self.outbox.push_back(request);
    }

    pub fn catch_up(&mut self) {
        let owes_request = self.held.is_some() || self.client.subscribed(Kind::Cluster).is_none();
        if self.warming.is_empty() && owes_request {
            let held = self.held.take();
            self.send(Kind::Cluster, held.as_ref().map(|(response, error)| (response, *error)));
        }
        [Kind::Secret, Kind::Endpoints].into_iter().for_each(|kind| self.subscribe(kind));
        let started =
            !self.listeners.is_empty() || (!self.active.is_empty() && self.warming.is_empty());
        if started && self.client.subscribed(Kind::Listener).is_none() {
            self.send(Kind::Listener, None);
        }
        self.subscribe(Kind::Route);
    }

    fn subscribe(&mut self, kind: Kind) {
        if self.client.subscribed(kind).unwrap_or_default() != self.wanted(kind) {
            self.send(kind, None);
        }
    }

    pub fn take(&mut self, response: Received) {
        let body = |item: &Item| (item.name.clone(), item.body.clone().unwrap());
        let bodies: Bodies = response.items.iter().map(body).collect();
        let error = bodies.values().any(|body| body.contains("=bad")).then_some("bad");
        if error.is_none() {
            self.client.accept(&response);
        }
        self.awaited.retain(|(kind, name)| *kind != response.kind || !bodies.contains_key(name));
        match response.kind {
            Kind::Cluster => {
                assert!(self.held.is_none(), "two cluster responses in flight");
                let stays = |name: &String| match self.client.mode {
                    Mode::Sotw => bodies.contains_key(name),
                    Mode::Delta => !response.removed.contains(name),
                };
                self.active.retain(|name, _| stays(name));
                self.warming.retain(|name, _| stays(name));
                let is_new = |name: &String, body: &String| {
                    !body.contains("=bad") && self.active.get(name) != Some(body)
                };
                let new: Bodies =
                    bodies.into_iter().filter(|(name, body)| is_new(name, body)).collect();
                self.half_warm
                    .retain(|name, _| self.warming.contains_key(name) && !new.contains_key(name));
                self.warming.extend(new);
                self.held = Some((response, error));
                return self.catch_up();
            }
            Kind::Endpoints => {
                let assignment = |(name, cluster): (&String, &String)| {
                    let hosts = bodies.get(references(cluster, Kind::Endpoints).next()?)?;
                    Some((name.clone(), hosts.clone()))
                };
                self.half_warm.extend(self.warming.iter().filter_map(assignment));
                self.hosts.extend(self.active.iter().filter_map(assignment));
                self.finish_warming(&Bodies::new());
            }
            Kind::Secret => {
                self.finish_warming(&bodies);
                self.secrets.extend(bodies);
            }
            Kind::Listener => {
                for body in bodies.into_values() {
                    if self.listeners.last() != Some(&body) {
                        let named =
                            |kind| references(&body, kind).map(move |name| (kind, name.to_owned()));
                        self.awaited = named(Kind::Route).chain(named(Kind::Secret)).collect();
                    }
                    self.listeners.push(body);
                }
            }
            _ => self.routes.extend(bodies),
        }
        self.catch_up();
        self.send(response.kind, Some((&response, error)));
    }

    fn finish_warming(&mut self, secrets: &Bodies) {
        let is_warm = |name: &String, _: &mut String| {
            references(&self.warming[name], Kind::Secret).all(|secret| secrets.contains_key(secret))
        };
        let warm: Bodies = self.half_warm.extract_if(.., is_warm).collect();
        self.active.extend(self.warming.extract_if(.., |name, _| warm.contains_key(name)));
        self.hosts.extend(warm);
    }

    pub fn check(&self) {
        for body in self.listeners.iter().chain(self.routes.values()) {
            for name in references(body, Kind::Cluster) {
                assert!(self.active.contains_key(name), "{body} routes to a missing cluster");
                let (cluster, hosts) = (&self.active[name], &self.hosts[name]);
                let assignment = references(cluster, Kind::Endpoints).next().unwrap();
                let has_hosts = hosts.starts_with(assignment) && !hosts.ends_with("blank");
                assert!(has_hosts, "{cluster} has {hosts}");
            }
        }
    }
}
