//! Seeded mutation fuzzing of everything that reads a user's input.
//!
//! `CHANCERY_FUZZ_SEEDS=N` or `FROM..TO` sets the seeds of each test. A failure names its seed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use chancery_proto::{PLACEHOLDER, read_value, to_yaml};
use fastrand::Rng;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorSet;

use crate::redaction::{redacted, restore, sample};
use crate::*;

const EXAMPLES: [&str; 5] = [
    BOOTSTRAP,
    include_str!("../../../examples/live-endpoints.yaml"),
    include_str!("../../../examples/proxyless-grpc.yaml"),
    include_str!("../../../examples/quickstart.yaml"),
    include_str!("../../../examples/rate-limit.yaml"),
];

const TOKENS: &[&str] = &[
    "&a ",
    "*a",
    "<<: ",
    "!ignore ",
    "!!int ",
    "!!float ",
    "!!binary ",
    "!x ",
    "? ",
    "|",
    ">-",
    "|9",
    "%YAML 1.1\n",
    "\n---\n",
    "\n...\n",
    "\n",
    "\r",
    "\t",
    "  ",
    "- ",
    ": ",
    ",",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "'",
    "\\",
    "\\u",
    "\\ud800",
    "#",
    "\0",
    "é",
    "😀",
    "\u{feff}",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "-",
    ".",
    "e999",
    "99999999999999999999",
    "0x",
];

const TEXTS: &[&str] = &[
    "",
    "*",
    "/",
    "a/b",
    "é",
    "\0",
    "1e400",
    "-0",
    "NaN",
    "0x",
    "1.5s",
    "-1s",
    "9999999999999999999s",
    ".s",
    "1é",
    "::",
    "[::1]:0",
    "0.0.0.0",
    "xdstp://",
    "xdstp://a/b/c?é=%&=#",
    "0000-00-00T00:00:00Z",
    "type.googleapis.com/",
    "type.googleapis.com/google.protobuf.Any",
    "type.googleapis.com/google.protobuf.Value",
    "type.googleapis.com/google.protobuf.Timestamp",
    "type.googleapis.com/xds.type.v3.TypedStruct",
    "type.googleapis.com/google.protobuf.Struct.FieldsEntry",
    "type.googleapis.com/envoy.service.discovery.v3.Resource",
    PLACEHOLDER,
];

/// Runs `case` for each seed. It returns whether its input was accepted: some must be, and some not.
fn fuzz(quick: u64, case: impl Fn(&mut Rng) -> bool) {
    let seeds = std::env::var("CHANCERY_FUZZ_SEEDS").map_or(0..quick, |text| {
        let (from, to) = text.split_once("..").unwrap_or(("0", &text));
        from.parse().expect("N or FROM..TO")..to.parse().expect("N or FROM..TO")
    });
    let mut seen = [false; 2];
    for seed in seeds.clone() {
        let accepted = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        seen[usize::from(accepted.unwrap_or_else(|_| panic!("seed {seed}")))] = true;
    }
    assert!(seen == [true; 2] || seeds.count() < 100, "every input ended alike");
}

fn pick<'a, T>(items: &'a [T], rng: &mut Rng) -> &'a T {
    &items[rng.usize(..items.len())]
}

fn documents() -> Vec<Value> {
    let mut all: Vec<_> =
        EXAMPLES.iter().map(|text| read_value(text.as_bytes()).unwrap()).collect();
    all.extend([
        sample(),
        redacted(&read(sample().to_string()).resources),
        render(&read(BOOTSTRAP)),
    ]);
    all
}

fn damage_bytes(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + *pick(&[0, 0, 1, 1, 3, 40], rng)).min(bytes.len());
        let from = rng.usize(..original.len());
        let insert = match rng.u8(..8) {
            0 => vec![rng.u8(..)],
            1 => original[from..(from + rng.usize(..200)).min(original.len())].to_vec(),
            2 => pick(TOKENS, rng).repeat(rng.usize(..300)).into_bytes(),
            3 => Vec::new(),
            _ => pick(TOKENS, rng).as_bytes().to_vec(),
        };
        bytes.splice(start..end, insert);
    }
    bytes
}

/// The JSON pointer of every value.
fn places(value: &Value, here: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, inner)| {
            places(inner, format!("{here}/{}", key.replace('~', "~0").replace('/', "~1")), all)
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, inner)| places(inner, format!("{here}/{at}"), all)),
        _ => {}
    }
    all.push(here);
}

fn some_place(value: &Value, rng: &mut Rng) -> String {
    let mut all = Vec::new();
    places(value, String::new(), &mut all);
    all.swap_remove(rng.usize(..all.len()))
}

/// Well-formed text gets past the parser, to the code that knows Envoy's types.
fn damage_tree(original: &Value, donors: &[Value], rng: &mut Rng) -> Value {
    let mut tree = original.clone();
    for _ in 0..rng.u8(1..4) {
        let donor = pick(donors, rng);
        let source = some_place(donor, rng);
        let (key, graft) =
            (source.rsplit('/').next().unwrap(), donor.pointer(&source).unwrap().clone());
        let place = some_place(&tree, rng);
        match (tree.pointer_mut(&place).unwrap(), rng.u8(..9)) {
            (Value::Object(fields), 0..=1) => drop(fields.insert(key.to_owned(), graft)),
            (Value::Object(fields), 2..=5) => fields.retain(|_, _| rng.u8(..3) > 0),
            (Value::Array(items), 0..=3) if !items.is_empty() => {
                items.push(pick(items, rng).clone())
            }
            (target, 0..=3) => *target = (*pick(TEXTS, rng)).into(),
            (target, 4) => *target = (rng.i64(..) >> rng.u8(..64)).into(),
            (target, 5) => {
                *target = pick(&[json!(null), json!({}), json!([]), json!(1e300), json!(true)], rng)
                    .clone()
            }
            (target, 6) => *target = json!([target.take()]),
            (target, _) => *target = graft,
        }
    }
    tree
}

fn assert_presentable(problems: &Problems) {
    assert!((1..=101).contains(&problems.errors.len()));
    for text in problems.errors.iter().map(ToString::to_string) {
        assert!(text.len() < 50_000 && !text.contains(char::is_control), "{text:?}");
    }
}

/// What is accepted reads back to the same bytes, also by way of its redacted form.
fn check_configuration(input: &[u8], before: &[Resource]) -> bool {
    let schema = Schema::builtin();
    _ = schema.read_patch(input).map_err(|problems| assert_presentable(&problems));
    let document = match try_read(input) {
        Ok(document) => document,
        Err(problems) => {
            assert_presentable(&problems);
            return false;
        }
    };
    let again = |file: &Value| schema.read(&[source(&to_yaml(file))]).unwrap().resources;
    assert_eq!(again(&render(&document)), document.resources);
    assert_eq!(
        schema.redacted_diff(before, &document.resources).is_empty(),
        before == document.resources
    );
    match restore(&document.resources, before) {
        Ok((stored, _)) => {
            assert_eq!(restore(&again(&redacted(&stored)), &stored).unwrap().0, stored)
        }
        Err(problems) => assert_presentable(&problems),
    }
    true
}

#[test]
fn damaged_text() {
    let before = read(sample().to_string()).resources;
    let mut texts: Vec<String> = documents().iter().map(Value::to_string).collect();
    texts.extend(EXAMPLES.map(str::to_owned));
    texts.push(to_yaml(&sample()));
    fuzz(600, |rng| check_configuration(&damage_bytes(pick(&texts, rng).as_bytes(), rng), &before));
}

#[test]
fn damaged_structure() {
    let (documents, before) = (documents(), read(sample().to_string()).resources);
    fuzz(600, |rng| {
        let tree = damage_tree(pick(&documents, rng), &documents, rng);
        let text = if rng.bool() { to_yaml(&tree) } else { tree.to_string() };
        check_configuration(text.as_bytes(), &before)
    });
}

#[test]
fn damaged_assignments() {
    let (schema, host) = (
        Schema::builtin(),
        json!({"address": "::1", "port": 2, "weight": 3, "region": "r", "priority": 1, "metadata": {}}),
    );
    let patch = json!({"add": ["127.0.0.1:1", host], "remove": ["[::2]:3"]});
    let stored = schema.patch_assignment("s", None, patch.to_string().as_bytes()).unwrap();
    let bodies = [patch, json_of(&stored)];
    fuzz(1000, |rng| {
        let which = rng.usize(..2);
        let input = match rng.bool() {
            true => damage_tree(&bodies[which], &bodies, rng).to_string().into_bytes(),
            false => damage_bytes(to_yaml(&bodies[which]).as_bytes(), rng),
        };
        let result = match which {
            0 => schema.patch_assignment("s", Some(&stored.body), &input),
            _ => schema.read_assignment("s", &input),
        };
        let again =
            |read: &Resource| schema.read_assignment("s", json_of(read).to_string().as_bytes());
        result
            .inspect_err(assert_presentable)
            .map(|read| assert_eq!(again(&read), Ok(read)))
            .is_ok()
    });
}

#[test]
fn damaged_stored_bodies() {
    let (schema, mut resources) = (Schema::builtin(), read(BOOTSTRAP).resources);
    resources.extend(read(sample().to_string()).resources);
    fuzz(3000, |rng| {
        let original = pick(&resources, rng);
        let mut body = original.body.to_vec();
        let at = rng.usize(..body.len());
        body[at] = if rng.bool() { rng.u8(..) } else { body[at] ^ 1 << rng.u8(..8) };
        assert!(!schema.redact_body(original.kind, "name", &body).is_empty());
        let damaged = [Resource { body: body.into(), ..original.clone() }];
        schema.secrets(&damaged);
        schema.redacted_diff(std::slice::from_ref(original), &damaged);
        schema.to_json(&damaged[0]).inspect_err(assert_presentable).is_ok()
    });
}

/// Envoy's own TLS types under another name, damaged, and then used.
#[test]
fn damaged_descriptors() {
    let mut set = FileDescriptorSet::decode(Schema::builtin().descriptor_set()).unwrap();
    set.file.retain(|file| file.name().ends_with("transport_sockets/tls/v3/secret.proto"));
    set.file[0].package = Some("acme".to_owned());
    let set = set.encode_to_vec();
    let file = cluster(
        "typed_extension_protocol_options: {a: {'@type': a/acme.Secret, name: s, generic_secret: {secret: {filename: f}}}, \
         b: {'@type': a/acme.GenericSecret, secrets: {k: {filename: f}}}}",
    );
    fuzz(100, |rng| {
        let mut damaged = set.clone();
        let at = rng.usize(..damaged.len());
        damaged[at] = if rng.bool() { rng.u8(..20) } else { damaged[at] ^ 1 << rng.u8(..8) };
        let Ok(schema) = Schema::with_descriptors([&damaged[..]]).inspect_err(assert_presentable)
        else {
            return false;
        };
        for resource in
            schema.read(&[source(&file)]).iter().flat_map(|document| &document.resources)
        {
            schema.to_json(resource).unwrap();
            _ = schema.to_redacted_json(resource);
        }
        true
    });
}
