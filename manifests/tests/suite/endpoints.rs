//! Updating live endpoints change by change gives the same result as computing them from the final objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use chancery_manifests::{Assignment, Kind, Object, ObjectId, Objects, Orphan, assignments};
use chancery_proto::Schema;
use fastrand::Rng;

use crate::read_text;

fn object(text: &str, now_ms: u64) -> Object {
    let batch = read_text(text).unwrap_or_else(|problems| panic!("{problems}\n{text}"));
    batch.objects[0].admit(None, now_ms).unwrap()
}

/// Uses so few names and labels that objects often refer to each other.
fn random_object(rng: &mut Rng) -> Object {
    let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let (name, other, namespace) = (pick(&["a", "b"]), pick(&["a", "b"]), pick(&["x", "y"]));
    let labels = pick(&["{}", "{app: a}", "{app: a, v: '1'}", "{v: '1'}", "{app: b, v: '2'}"]);
    let host = pick(&["a", "b", "a.x.svc.cluster.local", "e.example.com"]);
    let (port, ip) = (pick(&["80", "81"]), pick(&["127.0.0.1", "127.0.0.2", "127.0.0.3"]));
    let (istio, mut own_labels) = ("networking.istio.io/v1", "{}".to_owned());
    let kind = pick(&[
        "Service",
        "EndpointSlice",
        "Endpoints",
        "Pod",
        "WorkloadEntry",
        "ServiceEntry",
        "DestinationRule",
    ]);
    let (version, rest) = match kind {
        "Service" => {
            ("v1", format!("spec: {{selector: {labels}, ports: [{{name: p, port: {port}}}]}}"))
        }
        "EndpointSlice" => {
            own_labels = format!("{{kubernetes.io/service-name: {other}}}");
            let target = format!(
                "{{kind: Pod, name: {}, namespace: {}}}",
                pick(&["a", "b"]),
                pick(&["x", "y"])
            );
            let ready = pick(&["true", "true", "false"]);
            let endpoint = format!(
                "{{addresses: [{ip}], conditions: {{ready: {ready}}}, targetRef: {target}}}"
            );
            let ports = format!("[{{name: p, port: {port}}}]");
            (
                "discovery.k8s.io/v1",
                format!("addressType: IPv4\nports: {ports}\nendpoints: [{endpoint}]"),
            )
        }
        "Endpoints" => {
            let address = format!("{{ip: {ip}, targetRef: {{kind: Pod, name: {other}}}}}");
            let ports = format!("[{{name: p, port: {port}}}]");
            ("v1", format!("subsets: [{{addresses: [{address}], ports: {ports}}}]"))
        }
        "Pod" => {
            own_labels = labels.to_owned();
            ("v1", String::new())
        }
        "WorkloadEntry" => {
            own_labels = pick(&["{}", "{v: '2'}", "{app: a}"]).to_owned();
            let place = pick(&["''", "r/z", "r/z/s"]);
            (
                istio,
                format!(
                    "spec: {{address: {ip}, labels: {labels}, locality: {place}, weight: {port}}}"
                ),
            )
        }
        "ServiceEntry" => {
            let hosts = match pick(&["listed", "selected"]) {
                "listed" => format!("endpoints: [{{address: {ip}, labels: {labels}}}]"),
                _ => format!("workloadSelector: {{labels: {labels}}}"),
            };
            let (resolution, ports) =
                (pick(&["STATIC", "STATIC", "DNS"]), format!("[{{name: p, number: {port}}}]"));
            (
                istio,
                format!(
                    "spec: {{hosts: [{host}], resolution: {resolution}, ports: {ports}, {hosts}}}"
                ),
            )
        }
        _ => {
            let host = pick(&[host, host, "*.local", "*"]);
            (istio, format!("spec: {{host: '{host}', subsets: [{{name: s, labels: {labels}}}]}}"))
        }
    };
    let metadata = format!("{{name: {name}, namespace: {namespace}, labels: {own_labels}}}");
    object(
        &format!("apiVersion: {version}\nkind: {kind}\nmetadata: {metadata}\n{rest}"),
        rng.u64(..5),
    )
}

/// Builds a new index of the objects too.
fn from_nothing(objects: &Objects) -> BTreeMap<String, Assignment> {
    let mut fresh = Objects::default();
    objects.iter().for_each(|object| fresh.insert(object.clone()));
    let all: Vec<_> = fresh.iter().map(|object| object.id.clone()).collect();
    let current = assignments(&Objects::default(), &fresh, &all).current;
    current.into_iter().map(|assignment| (assignment.resource.name.clone(), assignment)).collect()
}

#[test]
fn following_each_change_equals_starting_from_nothing() {
    let (mut filled, mut orphans) = (0, 0);
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (mut objects, mut live) = (Objects::default(), BTreeMap::new());
        for step in 0..60 {
            let before = objects.clone();
            let mut changed: Vec<ObjectId> = Vec::new();
            for _ in 0..rng.usize(1..4) {
                let object = random_object(&mut rng);
                changed.push(object.id.clone());
                match rng.u8(..4) {
                    0 => drop(objects.remove(&object.id)),
                    _ => objects.insert(Arc::new(object)),
                }
            }
            let change = assignments(&before, &objects, &changed);
            for Orphan { name, .. } in &change.orphaned {
                assert!(live.remove(name).is_some(), "seed {seed}, step {step}: {name} never was");
            }
            orphans += change.orphaned.len();
            live.extend(
                change
                    .current
                    .into_iter()
                    .map(|assignment| (assignment.resource.name.clone(), assignment)),
            );
            assert_eq!(live, from_nothing(&objects), "seed {seed}, step {step}, after {changed:?}");
        }
        for Assignment { resource, empty_reason, .. } in live.values() {
            let json = Schema::builtin().to_json(resource).unwrap();
            assert_eq!(json.get("endpoints").is_none(), empty_reason.is_some());
            let canonical =
                Schema::builtin().read_assignment(&resource.name, json.to_string().as_bytes());
            assert_eq!(&canonical.unwrap(), resource);
            filled += usize::from(empty_reason.is_none());
        }
    }
    assert!(
        filled > 20 && orphans > 20,
        "{filled} with hosts and {orphans} orphans show too little"
    );
}

#[test]
fn an_orphaned_subset_has_the_hosts_that_it_would_have_if_its_rule_were_there() {
    let mut followed = 0;
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let with: Objects = (0..20).map(|_| random_object(&mut rng)).collect();
        let rules: Vec<_> =
            with.of_kind(Kind::DestinationRule).map(|rule| rule.id.clone()).collect();
        let mut without = with.clone();
        rules.iter().for_each(|id| _ = without.remove(id));
        let (change, expected) = (assignments(&with, &without, &rules), from_nothing(&with));
        for Orphan { name, recipe } in &change.orphaned {
            let Assignment { resource, empty_reason, .. } = &expected[name];
            assert_eq!(
                change.of_orphan(&without, name, recipe).as_ref(),
                empty_reason.is_none().then_some(resource),
                "seed {seed}"
            );
            followed += usize::from(empty_reason.is_none());
        }
    }
    assert!(followed > 10, "{followed}");
}

#[test]
fn a_dropped_port_follows_its_workloads_and_keeps_its_target() {
    let istio = "apiVersion: networking.istio.io/v1, metadata: {name: a}";
    let service = "{apiVersion: v1, kind: Service, metadata: {name: a}, \
        spec: {selector: {app: a}, ports: [{name: p, port: PORT, targetPort: 80PORT}]}}";
    let entry = format!(
        "{{{istio}, kind: ServiceEntry, spec: {{hosts: [a.test], resolution: STATIC, \
         workloadSelector: {{labels: {{app: a}}}}, ports: [{{name: p, number: PORT, targetPort: 80PORT}}]}}}}"
    );
    for definition in [service, &entry] {
        let world = |port: &str, ip: &str| -> Objects {
            let workload = format!(
                "{{{istio}, kind: WorkloadEntry, spec: {{address: {ip}, labels: {{app: a}}}}}}"
            );
            [definition.replace("PORT", port), workload]
                .iter()
                .map(|text| object(text, 0))
                .collect()
        };
        let (first, second, third) =
            (world("80", "127.0.0.1"), world("81", "127.0.0.1"), world("81", "127.0.0.2"));
        let (workloads, others): (Vec<_>, Vec<_>) =
            first.iter().map(|object| object.id.clone()).partition(|id| id.kind.is_workload());
        let [Orphan { name, recipe }] = &assignments(&first, &second, &others).orphaned[..] else {
            panic!("{definition}")
        };
        let followed = assignments(&second, &third, &workloads).of_orphan(&third, name, recipe);
        assert_eq!(
            followed.as_ref(),
            Some(&from_nothing(&world("80", "127.0.0.2"))[name].resource)
        );
    }
}

#[test]
fn hosts_stay_while_kubernetes_has_renamed_a_port_only_in_its_slices() {
    let has_hosts = |manager: &str, target: &str| {
        let service = format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: a}}, spec: {{ports: [{{name: old, port: 80, targetPort: {target}}}]}}}}"
        );
        let slice = format!(
            "{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {{name: a, labels: {{kubernetes.io/service-name: a,
              endpointslice.kubernetes.io/managed-by: {manager}}},
              annotations: {{chancery.internal/target-ports: '{{\"new\": \"http\"}}'}}}}, addressType: IPv4,
              ports: [{{name: new, port: 8080}}], endpoints: [{{addresses: [127.0.0.1]}}]}}"
        );
        let objects = [service, slice].iter().map(|text| object(text, 0)).collect();
        from_nothing(&objects).values().any(|assignment| assignment.empty_reason.is_none())
    };
    let kubernetes = "endpointslice-controller.k8s.io";
    assert!(has_hosts(kubernetes, "8080") && has_hosts(kubernetes, "http"));
    assert!(
        !has_hosts(kubernetes, "9090")
            && !has_hosts(kubernetes, "web")
            && !has_hosts("other", "8080")
    );
}

#[test]
fn a_stored_recipe_is_read_for_good() {
    const RECIPE: &str = r#"{"host":"a.x.svc.cluster.local","port":80,"labels":{"v":"1"},"is_entry":false,"definition":[
        "{\"metadata\":{\"name\":\"a\",\"namespace\":\"x\",\"generation\":1,\"creationTimestamp\":\"2026-01-01T00:00:00Z\"},\"spec\":{\"selector\":{\"v\":\"1\"},\"ports\":[{\"port\":80,\"protocol\":\"TCP\"}]}}"]}"#;
    let metadata = "metadata: {name: a, namespace: x}";
    let texts = [
        format!("{{apiVersion: v1, kind: Service, {metadata}, spec: {{ports: [{{port: 81}}]}}}}"),
        format!(
            "{{apiVersion: networking.istio.io/v1, kind: WorkloadEntry, {metadata}, spec: {{address: 127.0.0.7, labels: {{v: '1'}}}}}}"
        ),
    ];
    let objects: Objects = texts.iter().map(|text| object(text, 0)).collect();
    let all: Vec<_> = objects.iter().map(|object| object.id.clone()).collect();
    let (change, name) = (
        assignments(&Objects::default(), &objects, &all),
        "@outbound|80|v=1|a.x.svc.cluster.local",
    );
    let followed = change.of_orphan(&objects, name, RECIPE.as_bytes()).unwrap();
    assert!(Schema::builtin().to_json(&followed).unwrap().to_string().contains("127.0.0.7"));
    assert_eq!(change.of_orphan(&objects, name, b""), None);
}

#[test]
fn a_change_to_one_pod_concerns_only_its_service() {
    let texts = |at: u32| {
        let metadata =
            format!("metadata: {{name: s{at}, labels: {{kubernetes.io/service-name: s{at}}}}}");
        let endpoints =
            format!("endpoints: [{{addresses: [127.0.0.1], targetRef: {{name: s{at}}}}}]");
        [
            format!(
                "{{apiVersion: v1, kind: Service, {metadata}, spec: {{ports: [{{port: 80}}]}}}}"
            ),
            format!(
                "{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, {metadata}, addressType: IPv4, {endpoints}}}"
            ),
        ]
    };
    let before: Objects = (0..50).flat_map(texts).map(|text| object(&text, 0)).collect();
    let pod = Arc::new(object("{apiVersion: v1, kind: Pod, metadata: {name: s7}}", 0));
    let mut after = before.clone();
    after.insert(pod.clone());
    let change = assignments(&before, &after, std::slice::from_ref(&pod.id));
    let names: Vec<_> = change.current.iter().map(|current| &current.resource.name).collect();
    assert_eq!(names, ["@outbound|80||s7.default.svc.cluster.local"]);
}
