//! The checker must refuse every wrong response, and time the right ones.

use std::time::{Duration, Instant};

use anyhow::Result;
use prost::Message;

use super::checker::{Checker, HeldResources};
use super::config::Mode;
use super::wire::put_field;
use crate::mesh::{Id, Kind, Mesh, SNAPSHOT};
use crate::messages::{Any, DeltaResource};

const MESH: Mesh = Mesh { clusters: 2 };
const MODES: [Mode; 2] = [Mode::Sotw, Mode::Delta];
const SERVICE: Id = Id { kind: Kind::Endpoints, index: 1 };

/// Two proxies that hold the first generation of everything.
struct Pair {
    mode: Mode,
    checker: Checker,
    proxies: [HeldResources; 2],
    start: Instant,
}

impl Pair {
    fn synced(mode: Mode) -> Pair {
        let start = Instant::now();
        let proxies = [(); 2].map(|()| HeldResources::new(MESH, SNAPSHOT));
        let mut pair = Pair { mode, checker: Checker::new(MESH, mode, 2, start), proxies, start };
        for (proxy, kind) in
            [0, 1].into_iter().flat_map(|proxy| Kind::ALL.map(|kind| (proxy, kind)))
        {
            assert_eq!(pair.checker.completed(), None);
            let bodies: Vec<_> = MESH.ids_of(kind).map(|id| (id, body(id, 1))).collect();
            pair.respond(proxy, &bodies, 0).unwrap();
        }
        assert_eq!(pair.checker.completed(), Some(start));
        pair.checker.take_delays(start);
        pair
    }

    fn at(&self, micros: u64) -> Instant {
        self.start + Duration::from_micros(micros)
    }

    fn respond(&mut self, proxy: usize, bodies: &[(Id, Vec<u8>)], micros: u64) -> Result<()> {
        let type_url = bodies[0].0.kind.type_url();
        let mut response = Vec::new();
        for (id, body) in bodies {
            let any = Any { type_url: type_url.into(), value: body.clone() };
            let resource = match self.mode {
                Mode::Sotw => any.encode_to_vec(),
                Mode::Delta => {
                    DeltaResource { version: "v".into(), resource: Some(any), name: id.name() }
                        .encode_to_vec()
                }
            };
            put_field(&mut response, 2, resource);
        }
        put_field(&mut response, 4, type_url);
        let now = self.at(micros);
        self.checker.receive(&mut self.proxies[proxy], &response, now).map(drop)
    }

    #[track_caller]
    fn refuses(&mut self, id: Id, body: Vec<u8>, reason: &str) {
        let error = self.respond(0, &[(id, body)], 0).unwrap_err().to_string();
        assert!(error.contains(reason), "{:?}: {error}", self.mode);
    }
}

fn body(id: Id, generation: u32) -> Vec<u8> {
    MESH.resource(SNAPSHOT, id, generation).encode()
}

#[test]
fn a_skipped_change_is_timed_to_the_later_one() {
    for mode in MODES {
        let mut pair = Pair::synced(mode);
        assert_eq!(pair.checker.record_write(SERVICE, pair.at(10)), 2);
        assert_eq!(pair.checker.record_write(SERVICE, pair.at(50)), 3);
        pair.respond(0, &[(SERVICE, body(SERVICE, 2))], 20).unwrap();
        pair.respond(0, &[(SERVICE, body(SERVICE, 3))], 70).unwrap();
        pair.respond(1, &[(SERVICE, body(SERVICE, 3))], 100).unwrap();
        assert_eq!(pair.checker.completed(), Some(pair.at(100)));

        let delays = pair.checker.take_delays(pair.at(200));
        let quartiles =
            [0.25, 0.5, 0.75, 1.0].map(|fraction| delays.of(Kind::Endpoints).quantile(fraction));
        assert_eq!(quartiles, [10, 20, 50, 90].map(|micros| Some(Duration::from_micros(micros))));
    }
}

#[test]
fn a_missing_update_is_not_made_up_for_by_a_repeated_one() {
    for mode in MODES {
        let mut pair = Pair::synced(mode);
        pair.checker.record_write(Id::ROUTES, pair.start);
        for _ in 0..2 {
            pair.respond(0, &[(Id::ROUTES, body(Id::ROUTES, 2))], 5).unwrap();
        }
        assert_eq!(pair.checker.completed(), None);
        let error = pair.checker.ensure_complete(Duration::ZERO).unwrap_err().to_string();
        assert!(error.contains("1 of 2 proxies lack generation 2 of Routes"), "{error}");
        let delays = pair.checker.take_delays(pair.at(200));
        assert_eq!(delays.of(Kind::Routes).quantile(1.0), Some(Duration::from_micros(200)));
    }
}

#[test]
fn wrong_bodies_are_refused() {
    for mode in MODES {
        let mut pair = Pair::synced(mode);
        let mut other_port = body(SERVICE, 1);
        *other_port.last_mut().unwrap() ^= 1;
        pair.refuses(SERVICE, other_port, "differs");

        let mut extra_field = body(SERVICE, 1);
        put_field(&mut extra_field, 9, "extra");
        pair.refuses(SERVICE, extra_field, "differs");

        pair.refuses(SERVICE, body(SERVICE, 2), "never written");
        pair.refuses(Id::endpoints(2), body(Id::endpoints(2), 1), "unknown");

        let listener = Id { kind: Kind::Listener, index: 0 };
        pair.refuses(listener, MESH.resource("other", listener, 1).encode(), "of snapshot");
        let cluster = Id { kind: Kind::Cluster, index: 0 };
        pair.refuses(cluster, MESH.resource("other", cluster, 1).encode(), "of snapshot");
    }
}

#[test]
fn going_back_is_refused() {
    for mode in MODES {
        let mut pair = Pair::synced(mode);
        pair.checker.record_write(SERVICE, pair.start);
        pair.respond(0, &[(SERVICE, body(SERVICE, 2))], 0).unwrap();
        pair.refuses(SERVICE, body(SERVICE, 1), "went back");
    }
}

#[test]
fn a_dropped_cluster_and_a_misnamed_resource_are_refused() {
    let cluster = Id { kind: Kind::Cluster, index: 0 };
    Pair::synced(Mode::Sotw).refuses(cluster, body(cluster, 1), "holds 1 resources");
    Pair::synced(Mode::Delta).refuses(Id::endpoints(0), body(SERVICE, 1), "another name");
}
