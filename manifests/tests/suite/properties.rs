//! What holds for any set of objects, tried on the golden inputs.

use std::collections::BTreeSet;
use std::sync::Arc;

use chancery_manifests::{
    Compiler, Object, Objects, ProxyRole, Request, Snapshot, assignments, explain,
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::golden::{cases, check};
use crate::{admit, read_text};

/// `CHANCERY_FUZZ_ROUNDS` makes a longer run.
pub fn rounds(usual: u64) -> u64 {
    std::env::var("CHANCERY_FUZZ_ROUNDS").map_or(usual, |text| text.parse().unwrap())
}

/// The snapshots that a compiler keeps, one for each role.
pub fn shared(
    compiler: &mut Compiler,
    objects: &Objects,
    wanted: &BTreeSet<ProxyRole>,
) -> Vec<Arc<Snapshot>> {
    let variants = compiler.compile_within(objects, wanted, u64::MAX).unwrap().snapshots;
    variants.into_values().map(|variant| variant.shared).collect()
}

#[test]
fn a_compiler_with_a_past_gives_what_a_new_one_does() {
    let (mut random, mut compiler) = (Rng::with_seed(1), Compiler::default());
    for case in cases() {
        let all = admit(&read_text(&case.text).unwrap());
        let (list, mut objects): (Vec<_>, _) = (all.iter().collect(), all.clone());
        for _ in 0..rounds(8) {
            let toggled = list[random.usize(..list.len())];
            let mut json = toggled.json(true);
            json.get_mut("spec").into_iter().for_each(|spec| damage(&mut random, spec));
            let edited = read_text(&json.to_string()).ok().filter(|_| random.bool());
            match edited.and_then(|batch| batch.objects[0].admit(Some(toggled), 0).ok()) {
                Some(edited) => objects.insert(Arc::new(edited)),
                None if objects.remove(&toggled.id).is_none() => objects.insert(toggled.clone()),
                None => {}
            }
            // Rebuilds the objects as another replica has them: from the stored bytes, and in another order.
            let mut stored: Vec<_> = objects.iter().collect();
            random.shuffle(&mut stored);
            let again = |object: &Arc<Object>| {
                Object::from_stored(object.id.kind, object.stored().clone()).unwrap()
            };
            let elsewhere: Objects = stored.into_iter().map(again).collect();
            let expected = Compiler::default().compile(&elsewhere, &case.wanted);
            assert!(
                compiler.compile(&objects, &case.wanted) == expected,
                "{:?}: {}",
                case.path,
                toggled.id
            );
        }
    }
}

#[test]
fn workloads_change_no_snapshot_and_no_status() {
    for case in cases() {
        let (mut objects, mut compiler) =
            (admit(&read_text(&case.text).unwrap()), Compiler::default());
        let before = compiler.compile(&objects, &case.wanted);
        let first = shared(&mut compiler, &objects, &case.wanted);
        for object in objects.clone().iter().filter(|object| object.id.kind.is_workload()) {
            objects.remove(&object.id);
        }
        assert!(Compiler::default().compile(&objects, &case.wanted) == before, "{:?}", case.path);
        let again = shared(&mut compiler, &objects, &case.wanted);
        assert!(again.iter().zip(&first).all(|(a, b)| Arc::ptr_eq(a, b)));
    }
}

/// A damaged object is refused, or else compiles to snapshots that pass every check of a user's own file.
#[test]
fn no_damage_to_one_object_breaks_a_snapshot() {
    let (mut random, mut compiler, mut compiled_count) =
        (Rng::with_seed(2), Compiler::default(), 0);
    for case in cases() {
        let all = admit(&read_text(&case.text).unwrap());
        let list: Vec<_> =
            all.iter().filter(|object| object.json(true).get("spec").is_some()).collect();
        let mut checked = BTreeSet::new();
        for _ in 0..rounds(40) {
            let victim = list[random.usize(..list.len())];
            let mut json = victim.json(true);
            damage(&mut random, &mut json["spec"]);
            let Ok(batch) = read_text(&json.to_string()) else { continue };
            let mut objects = all.clone();
            objects.insert(Arc::new(batch.objects[0].admit(Some(victim), 0).unwrap()));
            assignments(&all, &objects, std::slice::from_ref(&victim.id));
            let compiled = compiler.compile(&objects, &case.wanted);
            for (id, status) in &compiled.statuses {
                let faults = status.faults().concat();
                assert!(!faults.contains("Envoy would not take"), "{id}: {faults}\n{json}");
            }
            for (role, snapshot) in &compiled.snapshots {
                if checked.insert(chancery_proto::content_hash(&snapshot.resources, &[])) {
                    let fault = check(&snapshot.resources).err();
                    assert!(fault.is_none(), "{role}: {}\n{json}", fault.unwrap());
                    let url = "http://a.example.com/a/b".to_owned();
                    explain(&objects, role, &Request { url, ..Request::default() }).unwrap();
                }
            }
            compiled_count += 1;
        }
    }
    assert!(compiled_count > 40, "{compiled_count}");
}

fn damage(random: &mut Rng, json: &mut Value) {
    const TEXTS: [&str; 22] = [
        "",
        "*",
        "/",
        "//",
        "*.example.com",
        "A.Example.com",
        "a b",
        "a\nb",
        "%",
        "%BAD%",
        "(",
        "\\9",
        "é",
        "host",
        ":path",
        "0s",
        "0.0001ms",
        "99999h",
        "::",
        "0.0.0.0",
        "a/b",
        "/a?b#c",
    ];
    const NUMBERS: [i64; 9] = [-1, 0, 1, 80, 199, 600, 65_535, 1_000_000, 4_294_967_295];
    match json {
        Value::Object(fields) if !fields.is_empty() => {
            let key = fields.keys().nth(random.usize(..fields.len())).unwrap().clone();
            match random.u8(..12) {
                0 => _ = fields.shift_remove(&key),
                1 => {
                    _ = fields
                        .shift_remove(&key)
                        .map(|removed| fields.insert(random.choice(TEXTS).unwrap().into(), removed))
                }
                _ => damage(random, &mut fields[&key]),
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let index = random.usize(..items.len());
            match random.u8(..12) {
                0 => items.clear(),
                1 => items.push(items[index].clone()),
                _ => damage(random, &mut items[index]),
            }
        }
        Value::String(_) => *json = json!(random.choice(TEXTS)),
        Value::Number(_) => *json = json!(random.choice(NUMBERS)),
        other => *other = json!(other.as_bool().map(|flag| !flag)),
    }
}

#[test]
fn a_wildcard_cannot_multiply_the_mesh_without_bound() {
    let object = |api: &str, kind: &str, name: &str, spec: Value| {
        format!(
            "---\n{}\n",
            json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})
        )
    };
    let routes = |name: &str, host: &str, count: usize| {
        let matches: Value =
            (0..count).map(|n| json!({"uri": {"exact": format!("/{n}")}})).collect();
        let spec = json!({"hosts": [host], "http": [{"match": matches, "directResponse": {"status": 200}}]});
        object("networking.istio.io/v1", "VirtualService", name, spec)
    };
    let services = (0..101)
        .map(|n| object("v1", "Service", &format!("s{n}"), json!({"ports": [{"port": 80}]})));
    let text = services.collect::<String>()
        + &routes("huge", "*.svc.cluster.local", 1000)
        + &routes("small", "s0", 1);
    let compiled =
        Compiler::default().compile(&admit(&read_text(&text).unwrap()), &BTreeSet::new());
    let faults: Vec<_> =
        compiled.statuses.iter().map(|(_, status)| status.faults().concat()).collect();
    assert!(faults[0].starts_with("TooManyRoutes") && faults[1].is_empty(), "{faults:?}");
    let sources = &compiled.snapshots.values().next().unwrap().sources;
    let names: Vec<_> =
        sources.iter().filter(|id| id.kind.has_status()).map(|id| &*id.name).collect();
    assert_eq!(names, ["small"]);
}
