//! A model of Envoy, under random writes, rejections, delays and reconnects. It must never route to a cluster that
//! it lacks or that has no hosts, must not pass for synced while it waits for something, and must end up with
//! exactly the last version.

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
    secrets: Bodies,
    /// The assignments of clusters that warm on their secrets, to which they subscribe only once they have hosts.
    half_warm: Bodies,
    /// What the newest listener waits for. Its sources may all be spelt anew, so it shares nothing with the old one.
    awaited: BTreeSet<(Kind, String)>,
}

impl Proxy {
    fn wanted(&self, kind: Kind) -> BTreeSet<String> {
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

    fn told(&self, kind: Kind) -> Option<BTreeSet<String>> {
        self.client.memory.get(&kind)?.told.clone()
    }

    fn catch_up(&mut self) {
        if self.warming.is_empty() && (self.held.is_some() || self.told(Kind::Cluster).is_none()) {
            let held = self.held.take();
            self.send(Kind::Cluster, held.as_ref().map(|(response, error)| (response, *error)));
        }
        [Kind::Secret, Kind::Endpoints].into_iter().for_each(|kind| self.subscribe(kind));
        let started =
            !self.listeners.is_empty() || (!self.active.is_empty() && self.warming.is_empty());
        if started && self.told(Kind::Listener).is_none() {
            self.send(Kind::Listener, None);
        }
        self.subscribe(Kind::Route);
    }

    fn subscribe(&mut self, kind: Kind) {
        if self.told(kind).unwrap_or_default() != self.wanted(kind) {
            self.send(kind, None);
        }
    }

    fn take(&mut self, response: Received) {
        let bodies: Bodies =
            response.items.iter().map(|it| (it.name.clone(), it.body.clone().unwrap())).collect();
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
                let new: Bodies = bodies.into_iter().filter(|it| is_new(&it.0, &it.1)).collect();
                self.half_warm
                    .retain(|name, _| self.warming.contains_key(name) && !new.contains_key(name));
                self.warming.extend(new);
                self.held = Some((response, error));
                return self.catch_up();
            }
            Kind::Endpoints => {
                let assignment = |cluster: &String| {
                    bodies.get(references(cluster, Kind::Endpoints).next()?).cloned()
                };
                self.half_warm.extend(
                    self.warming
                        .iter()
                        .filter_map(|(name, it)| Some((name.clone(), assignment(it)?))),
                );
                self.hosts.extend(
                    self.active
                        .iter()
                        .filter_map(|(name, it)| Some((name.clone(), assignment(it)?))),
                );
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
                            |kind| references(&body, kind).map(move |it| (kind, it.to_owned()));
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
            references(&self.warming[name], Kind::Secret).all(|it| secrets.contains_key(it))
        };
        let warm: Bodies = self.half_warm.extract_if(.., is_warm).collect();
        self.active.extend(self.warming.extract_if(.., |name, _| warm.contains_key(name)));
        self.hosts.extend(warm);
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

/// The same with listeners that change though they name the same, and with a secret that much of it names.
fn respelt(mut specs: Vec<String>, rng: &mut Rng) -> Vec<String> {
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
    respells: bool,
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
        if self.respells { respelt(specs, rng) } else { specs }
    }

    fn check_verdict(&self) {
        if self.replica.verdict() == Some(Verdict::Accepted) {
            assert_eq!(self.proxy.awaited, BTreeSet::new(), "it passes for synced");
        }
    }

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
                self.write_or_stage(self.version(rng, true), true);
                self.last_good = Some((last_good, false));
            }
            Some((last_good, _)) => self.write(last_good),
            None => {
                let last_good = self.current.clone();
                self.write_or_stage(self.version(rng, true), true);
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
        let steady_ms = self.replica.now / MILLISECOND;
        let changes = specs.iter().chain(&removed).map(String::as_str);
        match staged {
            true => self.replica.history.stage(changes, steady_ms),
            false => self.replica.history.write("web", changes, steady_ms),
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

fn run(mode: Mode, seed: u64, with_rollouts: bool, respells: bool) {
    let mut rng = Rng::with_seed(seed);
    let (outbox, active, warming, hosts, held, listeners, routes) = Default::default();
    let (secrets, half_warm, awaited) = Default::default();
    let proxy = Proxy {
        client: Client::new(mode, "envoy"),
        outbox,
        active,
        warming,
        hosts,
        held,
        listeners,
        routes,
        secrets,
        half_warm,
        awaited,
    };
    let log = vec![format!("{mode:?}, seed {seed}")];
    let mut run = Run {
        respells,
        replica: Replica::new(mode),
        proxy,
        inbox: VecDeque::new(),
        current: Vec::new(),
        last_good: None,
        log,
    };
    run.write(run.version(&mut rng, false));
    run.reconnect();
    run.warm();

    for _ in 0..120 {
        match rng.u8(..40) {
            0..=1 | 39 if with_rollouts => run.roll(&mut rng),
            0..=2 => run.write(run.version(&mut rng, true)),
            3..=6 => run.grant(),
            7 => run.reconnect(),
            8..=9 => run.inbox.extend(run.replica.sleep(700 * MILLISECOND)),
            10..=24 => _ = run.serve(),
            _ => _ = run.deliver(),
        }
        run.check_verdict();
    }

    run.write(run.version(&mut rng, false));
    run.grant();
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
    let held: BTreeSet<_> = proxy
        .active
        .values()
        .chain(hosts)
        .chain(&proxy.listeners)
        .chain(proxy.routes.values())
        .chain(proxy.secrets.values())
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
        run(Mode::Sotw, seed, false, false);
        run(Mode::Delta, seed, false, false);
    }
}

#[test]
fn the_same_holds_when_versions_are_staged_and_undone() {
    let seeds = std::env::var("CHANCERY_MODEL_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        run(Mode::Sotw, seed, true, false);
        run(Mode::Delta, seed, true, false);
    }
}

#[test]
fn nothing_is_left_waiting_when_sources_are_respelt() {
    let seeds = std::env::var("CHANCERY_MODEL_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        run(Mode::Sotw, seed, seed % 2 == 1, true);
        run(Mode::Delta, seed, seed % 2 == 1, true);
    }
}
