//! A model of Envoy, under random writes, rejections, delays and reconnects. It must never route to a cluster that
//! it lacks or that has no hosts, and must end up with exactly the last version.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chancery_proto::Kind;
use fastrand::Rng;

use super::client::{Client, Received};
use super::history::RETIRE_AFTER_MS;
use super::transcript::Replica;
use crate::admission::Lane;
use crate::status::Verdict;
use crate::time::{MILLISECOND, SECOND};
use crate::wire::Mode;

/// Bodies by name.
type Bodies = BTreeMap<String, String>;

fn references(body: &str, kind: Kind) -> impl Iterator<Item = &str> {
    body.split('>')
        .skip(1)
        .filter_map(move |mark| mark.strip_prefix(kind.label())?.strip_prefix('/'))
}

struct Proxy {
    client: Client,
    outbox: VecDeque<Vec<u8>>,
    active: Bodies,
    warming: Bodies,
    /// The assignment that each active cluster took last.
    hosts: Bodies,
    /// The answer to the last CDS response, held while a cluster warms.
    held: Option<(Received, Option<&'static str>)>,
    /// Every listener body since the start: connections to the old ones drain for the whole run.
    listeners: Vec<String>,
    routes: Bodies,
}

impl Proxy {
    fn wanted(&self, kind: Kind) -> BTreeSet<String> {
        let bodies: Vec<&String> = match kind {
            Kind::Endpoints => self.active.values().chain(self.warming.values()).collect(),
            Kind::Route => self.listeners.iter().collect(),
            _ => Vec::new(),
        };
        bodies.into_iter().flat_map(|body| references(body, kind)).map(str::to_owned).collect()
    }

    fn send(&mut self, kind: Kind, answer: Option<(&Received, Option<&str>)>) {
        let request = self.client.request(kind, self.wanted(kind), answer);
        self.outbox.push_back(request);
    }

    fn told(&self, kind: Kind) -> Option<BTreeSet<String>> {
        self.client.memory.get(&kind)?.told.clone()
    }

    fn catch_up(&mut self) {
        if self.warming.is_empty() && (self.held.is_some() || self.told(Kind::Cluster).is_none()) {
            let held = self.held.take();
            self.send(Kind::Cluster, held.as_ref().map(|(response, error)| (response, *error)));
        }
        for kind in [Kind::Endpoints, Kind::Route] {
            if self.told(kind).unwrap_or_default() != self.wanted(kind) {
                self.send(kind, None);
            }
        }
        let started =
            !self.listeners.is_empty() || (!self.active.is_empty() && self.warming.is_empty());
        if started && self.told(Kind::Listener).is_none() {
            self.send(Kind::Listener, None);
        }
    }

    fn take(&mut self, response: Received) {
        let bodies: Bodies =
            response.items.iter().map(|it| (it.name.clone(), it.body.clone().unwrap())).collect();
        let error = bodies.values().any(|body| body.contains("=bad")).then_some("bad");
        if error.is_none() {
            self.client.accept(&response);
        }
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
                self.warming.extend(bodies.into_iter().filter(|(name, body)| is_new(name, body)));
                self.held = Some((response, error));
                return self.catch_up();
            }
            Kind::Endpoints => {
                let assignment = |cluster: &String| {
                    bodies.get(references(cluster, Kind::Endpoints).next()?).cloned()
                };
                self.active.extend(
                    self.warming.extract_if(.., |_, cluster| assignment(cluster).is_some()),
                );
                self.hosts.extend(
                    self.active
                        .iter()
                        .filter_map(|(name, it)| Some((name.clone(), assignment(it)?))),
                );
            }
            Kind::Listener => self.listeners.extend(bodies.into_values()),
            _ => self.routes.extend(bodies),
        }
        self.catch_up();
        self.send(response.kind, Some((&response, error)));
    }

    fn check(&self) {
        for body in self.listeners.iter().chain(self.routes.values()) {
            for name in references(body, Kind::Cluster) {
                let cluster = self
                    .active
                    .get(name)
                    .unwrap_or_else(|| panic!("{body} routes to a missing cluster"));
                let (assignment, hosts) =
                    (references(cluster, Kind::Endpoints).next().unwrap(), &self.hosts[name]);
                assert!(
                    hosts.starts_with(assignment) && !hosts.ends_with("blank"),
                    "{cluster} has {hosts}"
                );
            }
        }
    }
}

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

struct Run {
    replica: Replica,
    proxy: Proxy,
    inbox: VecDeque<Received>,
    current: Vec<String>,
    /// During a rollout: the version before it, and whether the proxy's wave is open.
    last_good: Option<(Vec<String>, bool)>,
    log: Vec<String>,
}

impl Run {
    fn write(&mut self, specs: Vec<String>) {
        self.write_or_stage(specs, false);
    }

    /// Begins a rollout, opens the proxy's wave of the active one, or replaces or undoes that.
    fn roll(&mut self, rng: &mut Rng) {
        match self.last_good.take() {
            Some((last_good, false)) if rng.bool() => {
                self.log.push("wave".into());
                self.replica.history.open_wave();
                self.last_good = Some((last_good, true));
                self.replica.turn(Some(Lane::Partial));
                self.inbox.extend(self.replica.poll());
            }
            Some((last_good, false)) if rng.bool() => {
                self.write_or_stage(version(rng, true), true);
                self.last_good = Some((last_good, false));
            }
            Some((last_good, _)) => self.write(last_good),
            None => {
                let last_good = self.current.clone();
                self.write_or_stage(version(rng, true), true);
                self.last_good = Some((last_good, false));
            }
        }
    }

    fn write_or_stage(&mut self, specs: Vec<String>, staged: bool) {
        self.last_good = None;
        self.log.push(format!("{} {}", if staged { "stage" } else { "write" }, specs.join(" ")));
        let key = |spec: &String| spec.split('=').next().unwrap().to_owned();
        let kept: Vec<String> = specs.iter().map(key).collect();
        let removed: Vec<_> = self
            .current
            .iter()
            .map(key)
            .filter(|it| !kept.contains(it))
            .map(|it| format!("-{it}"))
            .collect();
        let unix_ms = self.replica.now / MILLISECOND;
        let changes = specs.iter().chain(&removed).map(String::as_str);
        match staged {
            true => self.replica.history.stage(changes, unix_ms),
            false => self.replica.history.write("web", changes, unix_ms),
        }
        self.current = specs;
        self.replica.turn(Some(Lane::Partial));
        self.inbox.extend(self.replica.poll());
    }

    fn grant(&mut self) {
        self.replica.turn(Some(Lane::Full));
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
        self.log.push(format!(
            "< {} {bodies:?} {:?} {}",
            response.kind, response.removed, response.version
        ));
        self.proxy.take(response);
        self.proxy.check();
        true
    }

    fn settle(&mut self) {
        let exchanges = (0..1000).take_while(|_| self.serve() | self.deliver()).count();
        assert!(exchanges < 1000, "the exchange never ends");
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

fn run(mode: Mode, seed: u64, with_rollouts: bool) {
    let mut rng = Rng::with_seed(seed);
    let (outbox, active, warming, hosts, held, listeners, routes) = Default::default();
    let proxy = Proxy {
        client: Client::new(mode, "envoy"),
        outbox,
        active,
        warming,
        hosts,
        held,
        listeners,
        routes,
    };
    let log = vec![format!("{mode:?}, seed {seed}")];
    let mut run = Run {
        replica: Replica::new(mode),
        proxy,
        inbox: VecDeque::new(),
        current: Vec::new(),
        last_good: None,
        log,
    };
    run.write(version(&mut rng, false));
    run.reconnect();
    run.settle();

    for _ in 0..120 {
        match rng.u8(..40) {
            0..=1 | 39 if with_rollouts => run.roll(&mut rng),
            0..=2 => run.write(version(&mut rng, true)),
            3..=6 => run.grant(),
            7 => run.reconnect(),
            8..=9 => run.inbox.extend(run.replica.sleep(700 * MILLISECOND)),
            10..=24 => _ = run.serve(),
            _ => _ = run.deliver(),
        }
    }

    run.write(version(&mut rng, false));
    run.grant();
    run.settle();
    assert_eq!(run.replica.verdict(), Some(Verdict::Accepted));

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
    let held: BTreeSet<_> = proxy
        .active
        .values()
        .chain(hosts)
        .chain(&proxy.listeners)
        .chain(proxy.routes.values())
        .collect();
    let written: Vec<String> =
        run.current.iter().map(|spec| spec.split_once('/').unwrap().1.to_owned()).collect();
    assert_eq!(held, written.iter().collect());
}

#[test]
fn a_proxy_never_routes_into_a_hole_and_converges() {
    let seeds = std::env::var("CHANCERY_MODEL_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    // The last two reach claims that a rejected response had made false, which few seeds do.
    for seed in (0..seeds).chain([2362, 7390]) {
        run(Mode::Sotw, seed, false);
        run(Mode::Delta, seed, false);
    }
}

#[test]
fn the_same_holds_when_versions_are_staged_and_undone() {
    let seeds = std::env::var("CHANCERY_MODEL_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        run(Mode::Sotw, seed, true);
        run(Mode::Delta, seed, true);
    }
}
