//! Runs the model of Envoy under random writes, rejections, delays and reconnects. It must never route to a cluster
//! that it lacks or that has no hosts, must not count as synced while it waits for something, and must end up with
//! exactly the last version.

use std::collections::{BTreeSet, VecDeque};

use chancery_proto::Kind;
use fastrand::Rng;

use super::client::Received;
use super::envoy::Proxy;
use super::history::RETIRE_AFTER_MS;
use super::replica::{Replica, seed_count};
use crate::admission::Lane;
use crate::status::Verdict;
use crate::time::{MILLISECOND, SECOND};
use crate::wire::Mode;

/// A random valid version: some clusters, and a listener that reaches one of them inline or through a route.
fn version(rng: &mut Rng, may_be_bad: bool) -> Vec<String> {
    let mut names = vec!["a", "b", "c", "d"];
    rng.shuffle(&mut names);
    names.truncate(rng.usize(1..=3));
    let mut specs = Vec::new();
    for name in &names {
        let content =
            if may_be_bad && rng.u8(..8) == 0 { "bad".to_owned() } else { rng.u8(..2).to_string() };
        specs.push(format!("cluster/{name}={content}>endpoints/{name}{content}"));
        specs.push(format!("endpoints/{name}{content}={}", rng.u8(..2)));
    }
    match ["r", "r", "r", "r", "s", ""][rng.usize(..6)] {
        "" => specs.push(format!("listener/l=1>cluster/{}", names[0])),
        route => specs.extend([
            format!("listener/l=1>route/{route}"),
            format!("route/{route}=1>cluster/{}", names[0]),
        ]),
    }
    specs
}

/// Varies the listeners' content but not their references, and adds a secret that they and one cluster refer to.
fn with_changed_sources(mut specs: Vec<String>, rng: &mut Rng) -> Vec<String> {
    for spec in &mut specs {
        *spec = spec.replace("listener/l=1", &format!("listener/l={}", rng.u8(..3)));
        if spec.starts_with("listener/") || spec.starts_with("cluster/a") {
            spec.push_str(">secret/s");
        }
    }
    specs.push(format!("secret/s={}", u8::from(rng.u8(..8) == 0)));
    specs
}

struct Run {
    changes_sources: bool,
    replica: Replica,
    proxy: Proxy,
    inbox: VecDeque<Received>,
    current: Vec<String>,
    /// During a rollout: the version before it, and whether the proxy's wave is open.
    last_good: Option<(Vec<String>, bool)>,
    log: Vec<String>,
}

impl Run {
    fn version(&self, rng: &mut Rng, may_be_bad: bool) -> Vec<String> {
        let specs = version(rng, may_be_bad);
        if self.changes_sources { with_changed_sources(specs, rng) } else { specs }
    }

    fn check_verdict(&self) {
        if self.replica.verdict() == Some(Verdict::Accepted) {
            assert_eq!(self.proxy.awaited, BTreeSet::new(), "it passes for synced");
        }
    }

    /// Begins a rollout, opens the proxy's wave of the active one, or replaces or undoes that.
    fn roll(&mut self, rng: &mut Rng) {
        match self.last_good.take() {
            Some((last_good, false)) if rng.bool() => {
                self.log.push("wave".into());
                self.replica.history.open_wave();
                self.last_good = Some((last_good, true));
                self.turn(Lane::Partial);
            }
            Some((last_good, false)) if rng.bool() => self.stage(last_good, rng),
            Some((last_good, _)) => self.write(last_good, false),
            None => self.stage(self.current.clone(), rng),
        }
    }

    fn stage(&mut self, last_good: Vec<String>, rng: &mut Rng) {
        self.write(self.version(rng, true), true);
        self.last_good = Some((last_good, false));
    }

    fn write(&mut self, specs: Vec<String>, staged: bool) {
        self.last_good = None;
        self.log.push(format!("{} {}", if staged { "stage" } else { "write" }, specs.join(" ")));
        let key = |spec: &String| spec.split('=').next().unwrap().to_owned();
        let kept: Vec<String> = specs.iter().map(key).collect();
        let removed = self.current.iter().map(key).filter(|key| !kept.contains(key));
        let removed: Vec<_> = removed.map(|key| format!("-{key}")).collect();
        let steady_ms = self.replica.now / MILLISECOND;
        let changes = specs.iter().chain(&removed).map(String::as_str);
        match staged {
            true => self.replica.history.stage(changes, steady_ms),
            false => self.replica.history.write("web", changes, steady_ms),
        }
        self.current = specs;
        self.turn(Lane::Partial);
    }

    fn turn(&mut self, lane: Lane) {
        self.replica.turn(Some(lane));
        self.inbox.extend(self.replica.poll());
    }

    fn reconnect(&mut self) {
        self.log.push("reconnect".into());
        self.inbox.clear();
        self.proxy.outbox.clear();
        self.proxy.held = None;
        self.proxy.client.reconnect();
        self.replica.connect(None, None);
        self.proxy.catch_up();
        // Requests that a proxy writes together arrive together, though each may be answered alone.
        while self.serve() {}
    }

    fn serve(&mut self) -> bool {
        let Some(request) = self.proxy.outbox.pop_front() else { return false };
        self.replica.receive(&request).unwrap();
        self.inbox.extend(self.replica.poll());
        true
    }

    fn deliver(&mut self) -> bool {
        let Some(response) = self.inbox.pop_front() else { return false };
        let bodies: Vec<_> = response.items.iter().flat_map(|item| &item.body).collect();
        let Received { kind, removed, version, .. } = &response;
        self.log.push(format!("< {kind} {bodies:?} {removed:?} {version}"));
        self.proxy.take(response);
        self.proxy.check();
        true
    }

    fn settle(&mut self) {
        let exchanges = (0..1000).take_while(|_| self.serve() | self.deliver()).count();
        assert!(exchanges < 1000, "the exchange never ends");
    }

    /// Gives warming clusters the time that Envoy would, and no more.
    fn warm(&mut self) {
        for _ in 0..150 {
            self.settle();
            if self.proxy.warming.is_empty() {
                return;
            }
            self.inbox.extend(self.replica.sleep(100 * MILLISECOND));
        }
        panic!("{:?} never get warm", self.proxy.warming);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

fn run(mode: Mode, seed: u64, with_rollouts: bool, changes_sources: bool) {
    let mut rng = Rng::with_seed(seed);
    let mut run = Run {
        changes_sources,
        replica: Replica::new(mode),
        proxy: Proxy::new(mode),
        inbox: VecDeque::new(),
        current: Vec::new(),
        last_good: None,
        log: vec![format!("{mode:?}, seed {seed}")],
    };
    run.write(run.version(&mut rng, false), false);
    run.reconnect();
    run.warm();

    for _ in 0..120 {
        match rng.u8(..40) {
            0..=1 | 39 if with_rollouts => run.roll(&mut rng),
            0..=2 => run.write(run.version(&mut rng, true), false),
            3..=6 => run.turn(Lane::Full),
            7 => run.reconnect(),
            8..=9 => run.inbox.extend(run.replica.sleep(700 * MILLISECOND)),
            10..=24 => _ = run.serve(),
            _ => _ = run.deliver(),
        }
        run.check_verdict();
    }

    run.write(run.version(&mut rng, false), false);
    run.turn(Lane::Full);
    run.warm();
    assert_eq!(run.replica.verdict(), Some(Verdict::Accepted));
    run.check_verdict();

    // The old listeners finish draining, and whatever was kept for them goes.
    run.proxy.listeners.drain(..run.proxy.listeners.len() - 1);
    let routes = run.proxy.wanted(Kind::Route);
    run.proxy.routes.retain(|name, _| routes.contains(name));
    run.proxy.catch_up();
    for _ in 0..3 {
        run.settle();
        run.inbox.extend(run.replica.sleep(RETIRE_AFTER_MS * MILLISECOND + SECOND));
    }
    let proxy = &run.proxy;
    let hosts = proxy.active.keys().map(|name| &proxy.hosts[name]);
    let bodies =
        [&proxy.active, &proxy.routes, &proxy.secrets].into_iter().flat_map(|of| of.values());
    let held: BTreeSet<_> = bodies.chain(hosts).chain(&proxy.listeners).collect();
    let written: Vec<String> =
        run.current.iter().map(|spec| spec.split_once('/').unwrap().1.to_owned()).collect();
    assert_eq!(held, written.iter().collect());
}

#[test]
fn a_proxy_never_routes_to_a_missing_cluster_and_converges() {
    // The last two seeds reach a rare case: a rejected response has made the proxy's versions wrong.
    for seed in (0..seed_count(300)).chain([2362, 7390]) {
        run(Mode::Sotw, seed, false, false);
        run(Mode::Delta, seed, false, false);
    }
}

#[test]
fn the_same_holds_when_versions_are_staged_and_undone() {
    for seed in 0..seed_count(300) {
        run(Mode::Sotw, seed, true, false);
        run(Mode::Delta, seed, true, false);
    }
}

#[test]
fn nothing_is_left_waiting_when_config_sources_change() {
    for seed in 0..seed_count(300) {
        run(Mode::Sotw, seed, seed % 2 == 1, true);
        run(Mode::Delta, seed, seed % 2 == 1, true);
    }
}
