//! After any sequence of writes, a compiler gives what a new one does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chancery_manifests::{Compiled, Compiler, Objects, ProxyRole};
use chancery_proto::{ContentHasher, content_hash};
use fastrand::Rng;

use crate::properties::{rounds, shared};
use crate::{ISTIO, faults, manifest, read_text};

const API: &str = "gateway.networking.k8s.io/v1";
const GROUP: &str = "group: gateway.networking.k8s.io";
const ROUTES: usize = 7;
const SERVICES: [&str; 4] = ["a/s0", "a/s1", "a/s2", "b/s0"];

/// The choices that make one object. Most writes draw only the details again, since those have the shortcuts.
struct Choices {
    outline: Rng,
    details: Rng,
}

fn pick<'a>(random: &mut Rng, options: &[&'a str]) -> &'a str {
    options[random.usize(..options.len())]
}

/// One time in `n`, one of the options.
fn rarely<'a>(random: &mut Rng, n: u8, options: &[&'a str]) -> &'a str {
    if random.u8(..n) == 0 { pick(random, options) } else { "" }
}

fn backend(random: &mut Rng) -> String {
    let name = match rarely(random, 12, &["s0, namespace: b", "s0, namespace: b", "gone"]) {
        "" => pick(random, &["s0", "s1", "s2"]),
        odd => odd,
    };
    format!("name: {name}, port: 80")
}

fn rule(Choices { outline, details }: &mut Choices, is_grpc: bool) -> String {
    let path = pick(outline, &["/", "/x", "/x/", "/x/y", "/z"]);
    let mut rule = match is_grpc {
        true => format!("matches: [{{method: {{service: s{}}}}}]", path.len()),
        false => format!("matches: [{{path: {{value: {path}}}}}]"),
    };
    let auth = "{type: ExternalAuth, externalAuth: {protocol: HTTP, http: {allowedResponseHeaders: [x-user]}, \
                backendRef: {name: s0, port: 80}}}";
    let edit = "{type: RequestHeaderModifier, requestHeaderModifier: {remove: [x-a]}}";
    let mirror =
        format!("{{type: RequestMirror, requestMirror: {{backendRef: {{{}}}}}}}", backend(details));
    let own = "{type: URLRewrite, urlRewrite: {hostname: o.test}}";
    let filter = match is_grpc {
        true => rarely(details, 3, &[edit, &mirror]),
        false => rarely(details, 3, &[edit, &mirror, auth, own]),
    };
    let backends = (0..details.usize(1..=2)).map(|_| {
        let filter = rarely(details, 12, &[edit]);
        format!("{{{}, weight: {}, filters: [{filter}]}}", backend(details), details.u8(..9))
    });
    let backends = Vec::from_iter(backends).join(", ");
    rule += &format!(", filters: [{filter}], backendRefs: [{backends}]");
    if !is_grpc {
        rule += rarely(details, 3, &[", timeouts: {request: 1s}", ", retry: {attempts: 2}"]);
        rule += rarely(outline, 12, &[", sessionPersistence: {type: Header, sessionName: s}"]);
    }
    format!("{{{rule}}}")
}

fn route(at: usize, choices: &mut Choices) -> String {
    let (is_grpc, namespace) = (at == 0, if at == 1 { "b" } else { "a" });
    let (one, two) = ("{name: one, namespace: a}", "{name: two, namespace: a}");
    let odd =
        ["{group: '', kind: Service, name: s0}", "{name: gone}", &format!("{one}, {two}"), two];
    let parents = [one, one, one, one, odd[2], pick(&mut choices.outline, &odd)];
    let parents = pick(&mut choices.outline, &parents);
    let hosts = pick(&mut choices.outline, &["", "x.test", "y.test", "'*.test'", "x.test, z.org"]);
    let rules = Vec::from_iter((0..choices.outline.usize(1..=2)).map(|_| rule(choices, is_grpc)));
    let spec =
        format!("parentRefs: [{parents}], hostnames: [{hosts}], rules: [{}]", rules.join(", "));
    let kind = if is_grpc { "GRPCRoute" } else { "HTTPRoute" };
    manifest(API, kind, &format!("{namespace}/r{at}"), &spec)
}

fn service(at: usize, Choices { outline, details }: &mut Choices) -> String {
    let (name, target) = (pick(outline, &["http", "http", "http2", "web"]), details.u16(1..4));
    let more = rarely(outline, 4, &[", {name: http-b, port: 81}", ", {name: tcp, port: 82}"]);
    let (ip, app) = (outline.u8(1..9), details.u8(..3));
    let ports = format!("{{name: {name}, port: 80, targetPort: {target}}}{more}");
    let spec = format!("clusterIP: 10.0.0.{ip}, selector: {{app: v{app}}}, ports: [{ports}]");
    let note = rarely(details, 8, &["networking.istio.io/exportTo: .", "note: x"]);
    let metadata = format!("metadata: {{labels: {{v: v{app}}}, annotations: {{{note}}}, ");
    manifest("v1", "Service", SERVICES[at], &spec).replace("metadata: {", &metadata)
}

fn gateway(name: &str, Choices { outline, .. }: &mut Choices) -> String {
    let all = "protocol: HTTP, allowedRoutes: {namespaces: {from: All}}";
    let second = ["port: 80, hostname: x.test", "port: 81", "port: 81, hostname: '*.test'"];
    let listeners =
        format!("{{name: l, port: 80, {all}}}, {{name: m, {}, {all}}}", pick(outline, &second));
    let class = if outline.u8(..12) == 0 { "theirs" } else { "ours" };
    manifest(API, "Gateway", name, &format!("gatewayClassName: {class}, listeners: [{listeners}]"))
}

fn traffic_policy(name: &str, Choices { outline, .. }: &mut Choices) -> String {
    let local = "rateLimit: {local: {requests: 5, per: 1s}}";
    let (target, section) = match outline.u8(..5) {
        0 => (
            "Gateway, name: one".to_owned(),
            "patches: [{target: {type: cluster}, merge: {connect_timeout: 3s}}]",
        ),
        1 => ("Gateway, name: two".to_owned(), local),
        closes => {
            let global = "rateLimit: {global: {backendRef: {name: gone, port: 80}}}";
            (
                format!("HTTPRoute, name: r{}", outline.usize(2..ROUTES)),
                if closes == 2 { global } else { local },
            )
        }
    };
    let spec = format!("targetRefs: [{{{GROUP}, kind: {target}}}], {section}");
    manifest("chancery.internal/v1", "TrafficPolicy", name, &spec)
}

const OTHERS: usize = 12;

fn other(at: usize, choices: &mut Choices) -> String {
    let name = pick(&mut choices.outline, &["s0", "s1", "s2"]);
    let on_one = format!("targetRefs: [{{{GROUP}, kind: Gateway, name: one}}]");
    let (api, kind, path, spec) = match at {
        0 => return gateway("a/one", choices),
        1 => return gateway("a/two", choices),
        2 => return traffic_policy("a/p", choices),
        3 => return traffic_policy("a/q", choices),
        4 => {
            (API, "GatewayClass", "ours", "controllerName: chancery/gateway-controller".to_owned())
        }
        5 => (
            API,
            "ReferenceGrant",
            "b/g",
            format!(
                "from: [{{{GROUP}, kind: HTTPRoute, namespace: a}}], to: [{{group: '', kind: Service}}]"
            ),
        ),
        6 => (
            API,
            "BackendTLSPolicy",
            "a/t",
            format!(
                "targetRefs: [{{group: '', kind: Service, name: {name}}}], validation: {{hostname: t.test, wellKnownCACertificates: System}}"
            ),
        ),
        7 => (
            ISTIO,
            "DestinationRule",
            "a/d",
            format!(
                "host: {name}, trafficPolicy: {{outlierDetection: {{consecutive5xxErrors: 1}}}}"
            ),
        ),
        8 => (
            ISTIO,
            "DestinationRule",
            "b/d",
            format!(
                "host: {name}.a.svc.cluster.local, trafficPolicy: {{loadBalancer: {{simple: RANDOM}}}}"
            ),
        ),
        9 => (
            ISTIO,
            "VirtualService",
            "a/v",
            format!("hosts: [{name}, x.test], http: [{{route: [{{destination: {{host: s1}}}}]}}]"),
        ),
        10 => (
            ISTIO,
            "ServiceEntry",
            "c/e",
            format!(
                "hosts: [{name}.c.svc.cluster.local], resolution: DNS, ports: [{{number: 80, name: http, protocol: HTTP}}]"
            ),
        ),
        _ => (
            "security.istio.io/v1",
            "AuthorizationPolicy",
            "a/z",
            format!(
                "{on_one}, action: DENY, rules: [{{to: [{{operation: {{paths: [/{name}]}}}}]}}]"
            ),
        ),
    };
    manifest(api, kind, path, &spec)
}

/// The objects, and the seed of each one's outline.
#[derive(Clone, Default)]
struct World {
    objects: Objects,
    outlines: BTreeMap<usize, u64>,
}

impl World {
    const SIZE: usize = ROUTES + SERVICES.len() + OTHERS;

    fn write(&mut self, random: &mut Rng, at: usize, deletes: bool) {
        let seed = *self.outlines.entry(at).or_insert_with(|| random.u64(..));
        let choices = &mut Choices { outline: Rng::with_seed(seed), details: random.fork() };
        let text = match at.checked_sub(ROUTES) {
            None => route(at, choices),
            Some(at) if at < SERVICES.len() => service(at, choices),
            Some(at) => other(at - SERVICES.len(), choices),
        };
        let written = &read_text(&text).unwrap_or_else(|why| panic!("{text}{why}")).objects[0];
        let previous = self.objects.remove(&written.id);
        if !deletes {
            let now_ms = 1_700_000_000_000 + random.u64(..9);
            self.objects.insert(Arc::new(written.admit(previous.as_deref(), now_ms).unwrap()));
        }
    }

    fn change(&mut self, random: &mut Rng) {
        let (at, deletes) = match random.u8(..12) {
            0..9 => (random.usize(..ROUTES), false),
            9 => (ROUTES + random.usize(..SERVICES.len()), false),
            _ => {
                let at = random.usize(..World::SIZE);
                self.outlines.remove(&at);
                (at, random.u8(..4) == 0)
            }
        };
        self.write(random, at, deletes);
    }
}

#[test]
fn a_compiler_that_follows_writes_gives_what_a_new_one_does() {
    let (mut shortcuts, mut hasher) = (0, ContentHasher::default());
    for seed in 0..rounds(10) {
        let (mut random, mut world) = (Rng::with_seed(seed), World::default());
        let is_needed = |at| at < ROUTES + SERVICES.len() + 2 || at == ROUTES + SERVICES.len() + 4;
        for at in 0..World::SIZE {
            let is_left_out = !is_needed(at) && random.bool();
            world.write(&mut random, at, is_left_out);
        }
        let (mut compiler, mut wanted) = (Compiler::default(), BTreeSet::new());
        for step in 0..30 {
            if random.u8(..20) == 0 {
                let role = ProxyRole::Sidecar(pick(&mut random, &["a", "b", "c"]).to_owned());
                _ = wanted.remove(&role) || wanted.insert(role);
            }
            let mut next = world.clone();
            (0..random.choice([1, 1, 1, 2]).unwrap()).for_each(|_| next.change(&mut random));
            let full_runs = compiler.full_runs();
            let compiled = compiler.compile(&next.objects, &wanted);
            let is_shortcut = compiler.full_runs() == full_runs;
            shortcuts += u64::from(is_shortcut);
            // A new compiler encodes everything, which takes most of this test's time.
            if is_shortcut || step % 4 == 0 {
                let expected = Compiler::default().compile(&next.objects, &wanted);
                assert_eq!(compiled.statuses, expected.statuses, "seed {seed}, step {step}");
                assert!(compiled == expected, "seed {seed}, step {step}");
            }
            for resources in compiled.snapshots.values().map(|snapshot| &snapshot.resources) {
                assert_eq!(hasher.hash(resources), content_hash(resources, &[]));
            }
            // Otherwise it was a dry run, or was refused.
            if random.u8(..8) > 0 {
                world = next;
            }
        }
    }
    assert!(shortcuts > 3 * rounds(10), "{shortcuts}");
}

fn one_sidecar() -> BTreeSet<ProxyRole> {
    BTreeSet::from([ProxyRole::Sidecar("default".to_owned())])
}

/// Applies a file, and tells whether that took a translation of all objects.
fn apply(compiler: &mut Compiler, objects: &mut Objects, text: &str) -> (Compiled, bool) {
    for written in read_text(text).unwrap().objects {
        let previous = objects.get(&written.id).cloned();
        objects.insert(Arc::new(written.admit(previous.as_deref(), 0).unwrap()));
    }
    let (wanted, full_runs) = (one_sidecar(), compiler.full_runs());
    let compiled = compiler.compile(objects, &wanted);
    assert!(compiled == Compiler::default().compile(objects, &wanted), "{text}");
    (compiled, compiler.full_runs() > full_runs)
}

fn plain_service(name: &str, port: &str) -> String {
    manifest("v1", "Service", name, &format!("ports: [{{{port}}}]"))
}

/// The Gateway `edge`, and the Services `a`, `b` and `c`.
fn edge() -> String {
    let listeners = "gatewayClassName: ours, listeners: [{name: http, protocol: HTTP, port: 80}]";
    manifest(API, "GatewayClass", "ours", "controllerName: chancery/gateway-controller")
        + &manifest(API, "Gateway", "edge", listeners)
        + &["a", "b", "c"].map(|name| plain_service(name, "port: 80")).concat()
}

#[test]
fn a_backend_that_bears_on_more_than_its_route_does_so_after_a_change_too() {
    let route = |name: &str, parent: &str, path: &str, rest: &str| {
        let spec = format!(
            "parentRefs: [{{{parent}}}], rules: [{{matches: [{{path: {{{path}}}}}], {rest}}}]"
        );
        manifest(API, "HTTPRoute", name, &spec)
    };
    let at = |name: &str, rest: &str| route(name, "name: edge", &format!("value: /{name}"), rest);
    let (to_a, to_b) = ("backendRefs: [{name: a, port: 80}]", "backendRefs: [{name: b, port: 80}]");
    let to_both = "backendRefs: [{name: a, port: 80}, {name: b, port: 80}]";
    let checked = |by: &str, copied: &str| {
        let auth = format!(
            "protocol: HTTP, http: {{allowedResponseHeaders: [{copied}]}}, backendRef: {{name: {by}, port: 80}}"
        );
        format!("filters: [{{type: ExternalAuth, externalAuth: {{{auth}}}}}], {to_b}")
    };
    let policy = |target: &str, rest: &str| {
        let spec = format!("targetRefs: [{{{GROUP}, kind: {target}}}], {rest}");
        manifest("chancery.internal/v1", "TrafficPolicy", "p", &spec)
    };
    let patch = |patch: &str| {
        policy("Gateway, name: edge", &format!("patches: [{{target: {{type: route}}, {patch}}}]"))
    };
    let closed =
        policy("HTTPRoute, name: y", "rateLimit: {global: {backendRef: {name: gone, port: 80}}}");
    let in_mesh = |rest| route("r", "group: '', kind: Service, name: c", "value: /", rest);
    let regex =
        route("y", "name: edge", "type: RegularExpression, value: '/r.*s'", &checked("c", ""));
    let guarded = |by| route("r", "name: edge", "value: /", &checked(by, ""));
    for (others, before, after) in [
        (patch("merge: {validate_clusters: false}"), at("r", to_a), at("r", to_b)),
        (
            patch(
                "json: [{op: replace, path: /virtual_hosts/0/routes/0/route/cluster, value: 'outbound|80||b.default.svc.cluster.local'}]",
            ),
            at("r", to_a),
            at("r", to_both),
        ),
        (at("y", &checked("c", "x-user")), at("r", to_a), at("r", to_b)),
        (at("y", &checked("c", "x-user")) + &closed, at("r", to_a), at("r", to_b)),
        (regex, guarded("c"), guarded("a")),
        (String::new(), in_mesh(to_a), in_mesh(to_b)),
    ] {
        let (mut compiler, mut objects) = (Compiler::default(), Objects::default());
        let all = edge() + &before + &others + &at("w", to_a) + &at("x", to_b);
        let (first, _) = apply(&mut compiler, &mut objects, &all);
        assert!(
            apply(&mut compiler, &mut objects, &after).0.snapshots != first.snapshots,
            "{after}"
        );
    }
}

#[test]
fn only_backends_and_hosts_change_without_translating_all() {
    let route = |n: usize, path: &str, to: &str| {
        let rule = format!(
            "matches: [{{path: {{value: /{path}}}}}], backendRefs: [{{name: {to}, port: 80}}]"
        );
        let spec = format!(
            "parentRefs: [{{name: edge}}], hostnames: [h{}.test], rules: [{{{rule}}}]",
            n % 7
        );
        manifest(API, "HTTPRoute", &format!("r{n}"), &spec)
    };
    let all =
        edge() + &String::from_iter((0..100).map(|n| route(n, &n.to_string(), ["a", "b"][n % 2])));
    let (mut compiler, mut objects) = (Compiler::default(), Objects::default());
    apply(&mut compiler, &mut objects, &all);
    let mut before = shared(&mut compiler, &objects, &one_sidecar());
    for (text, is_full, new_snapshots) in [
        (route(50, "50", "b") + &route(99, "99", "a"), false, 1),
        (route(50, "50", "c"), false, 1),
        (route(50, "50", "a"), false, 1),
        (plain_service("a", "port: 80, targetPort: 81"), false, 0),
        (plain_service("a", "port: 80, name: web"), true, 0),
        (plain_service("a", "port: 80, name: http2"), true, 2),
        (route(50, "other", "a"), true, 1),
        (route(50, "other", "gone"), true, 1),
    ] {
        let (_, was_full) = apply(&mut compiler, &mut objects, &text);
        let after = shared(&mut compiler, &objects, &one_sidecar());
        let pairs = after.iter().zip(&before);
        let count = pairs.filter(|(after, before)| !Arc::ptr_eq(after, before)).count();
        assert_eq!((was_full, count), (is_full, new_snapshots), "{text}");
        before = after;
    }
}

/// Alone, the last route makes its Gateway an ancestor with either backend. But `a` has all the users that a list holds.
#[test]
fn a_new_backend_changes_which_ancestors_a_full_list_keeps() {
    let route = |name: &str, gateway: usize, to: &str| {
        let rules = format!("rules: [{{backendRefs: [{{name: {to}, port: 80}}]}}]");
        manifest(API, "HTTPRoute", name, &format!("parentRefs: [{{name: g{gateway:02}}}], {rules}"))
    };
    let listeners = "gatewayClassName: ours, listeners: [{name: http, protocol: HTTP, port: 80}]";
    let gateways = (0..=16).map(|n| manifest(API, "Gateway", &format!("g{n:02}"), listeners));
    let routes = (1..=16).map(|n| route(&format!("r{n}"), n, "a"));
    let spec = "targetRefs: [{group: '', kind: Service, name: a}, {group: '', kind: Service, name: b}], \
                validation: {hostname: t.test, wellKnownCACertificates: System}";
    let all = edge()
        + &String::from_iter(gateways.chain(routes))
        + &manifest(API, "BackendTLSPolicy", "t", spec)
        + &route("z", 0, "a");
    let (mut compiler, mut objects) = (Compiler::default(), Objects::default());
    let mut first_ancestor = |text: &str| {
        let (compiled, _) = apply(&mut compiler, &mut objects, text);
        let ancestor = compiled.statuses.values().find_map(|status| status.ancestors.first());
        ancestor.unwrap().ancestor_ref.name.to_string()
    };
    assert_eq!(first_ancestor(&all), "g01");
    assert_eq!(first_ancestor(&route("z", 0, "b")), "g00");
}

/// A backend that rewrites the path takes an Envoy route for each match and each host. Alone, the route always fits.
#[test]
fn new_backends_can_overfill_a_gateway_and_make_room_again() {
    let route = |name: &str, rest: &str| {
        manifest(API, "HTTPRoute", name, &format!("parentRefs: [{{name: edge}}], {rest}"))
    };
    let hosts = (0..16).map(|n| {
        let names = Vec::from_iter((0..16).map(|m| format!("h{n}-{m}.test"))).join(", ");
        route(&format!("hosts-{n}"), &format!("hostnames: [{names}]"))
    });
    let wide = |backends: usize| {
        let matches = Vec::from_iter((0..32).map(|n| format!("{{path: {{value: /{n}}}}}")));
        let backends = Vec::from_iter((0..backends).map(|n| {
            let path = format!("{{path: {{type: ReplaceFullPath, replaceFullPath: /{n}}}}}");
            format!("{{name: a, port: 80, filters: [{{type: URLRewrite, urlRewrite: {path}}}]}}")
        }));
        let (matches, backends) = (matches.join(", "), backends.join(", "));
        route("wide", &format!("rules: [{{matches: [{matches}], backendRefs: [{backends}]}}]"))
    };
    let (mut compiler, mut objects) = (Compiler::default(), Objects::default());
    let mut faults_after = |text: &str| faults(&apply(&mut compiler, &mut objects, text).0);
    assert_eq!(faults_after(&(edge() + &String::from_iter(hosts) + &wide(1))), [""; 0]);
    let refusal = "HTTPRoute default/wide: TooManyRoutes: ";
    let found = faults_after(&wide(16));
    assert!(found.len() == 1 && found[0].starts_with(refusal), "{found:?}");
    assert_eq!(faults_after(&wide(1)), [""; 0]);
}

/// Alone, the HTTPRoute would be accepted.
#[test]
fn a_route_that_another_keeps_out_stays_out_with_a_new_backend() {
    let route = |kind: &str, name: &str, to: &str| {
        let rules = format!("rules: [{{backendRefs: [{{name: {to}, port: 80}}]}}]");
        manifest(
            API,
            kind,
            name,
            &format!("parentRefs: [{{name: edge}}], hostnames: [x.test], {rules}"),
        )
    };
    let (mut compiler, mut objects) = (Compiler::default(), Objects::default());
    let all = edge() + &route("GRPCRoute", "first", "a") + &route("HTTPRoute", "second", "b");
    let (before, _) = apply(&mut compiler, &mut objects, &all);
    let (after, was_full) = apply(&mut compiler, &mut objects, &route("HTTPRoute", "second", "c"));
    let (found, refusal) = (faults(&after), "HTTPRoute default/second: HostnameConflict: ");
    assert!(found.len() == 1 && found[0].starts_with(refusal), "{found:?}");
    assert!(was_full && after.snapshots == before.snapshots);
}
