//! Seeded random tests. A failure names its seed.

use chancery_proto::{read_value, to_yaml};
use fastrand::Rng;
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind as Type, MessageDescriptor,
};

use crate::*;

fn text(rng: &mut Rng) -> String {
    const PARTS: &[&str] = &[
        "a", "y", "no", "null", "~", "1", "0x1", "1.5", "e3", "s", ".", " ", "\n", "\n", "\r",
        "\t", ": ", " #", "- ", "---", "\"", "'", "\\", "*", "&", "!", "<<", "{", "]", "|", "%",
        "é", "😀", "\0", "\u{85}", "\u{2028}", "\u{feff}", "inf",
    ];
    (0..rng.usize(0..5)).map(|_| PARTS[rng.usize(..PARTS.len())]).collect()
}

fn value(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => [Value::Null, true.into(), false.into()][rng.usize(..3)].clone(),
        1 => (rng.i64(..) >> rng.u8(11..64)).into(),
        2 => ((f64::from(rng.i16(..)) + 0.1) / 10_f64.powi(rng.i32(0..20))).into(),
        3..=5 => text(rng).into(),
        6 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
    }
}

#[test]
fn any_value_survives_yaml_and_a_struct() {
    for seed in 0..500 {
        let layer = json!({"k": value(&mut Rng::with_seed(seed), 4)});
        let file = json!({"resources": [{"@type": Kind::Runtime.type_url(), "name": "r", "layer": layer}]});
        let yaml = to_yaml(&file);
        assert_eq!(read_value(yaml.as_bytes()).as_ref(), Ok(&file), "seed {seed}:\n{yaml}");
        assert_eq!(render(&read(&yaml)), file, "seed {seed}");
        assert_eq!(hash(&yaml), hash(file.to_string()), "seed {seed}");
    }
    let long_key = json!({"a": {"k".repeat(2000): ["v"]}});
    assert_eq!(read_value(to_yaml(&long_key).as_bytes()).unwrap(), long_key);
}

/// Shuffles keys, and at random uses camelCase, quotes numbers and unwraps lists of one.
fn respell(value: &Value, rng: &mut Rng, in_struct: bool) -> Value {
    match value {
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            rng.shuffle(&mut members);
            let mut member = |(key, inner): (&String, &Value)| {
                let mut words = key.split('_');
                let camel = words.next().unwrap().to_owned()
                    + &words.map(|w| w[..1].to_uppercase() + &w[1..]).collect::<String>();
                (
                    if rng.bool() { camel } else { key.clone() },
                    respell(inner, rng, in_struct || key == "filter_metadata"),
                )
            };
            members.into_iter().map(&mut member).collect()
        }
        Value::Array(items) if items.len() == 1 && !in_struct && rng.bool() => {
            respell(&items[0], rng, false)
        }
        Value::Array(items) => items.iter().map(|item| respell(item, rng, in_struct)).collect(),
        Value::Number(number) if !in_struct && rng.bool() => number.to_string().into(),
        other => other.clone(),
    }
}

#[test]
fn order_and_spelling_never_change_the_hash() {
    let (clean, expected) = (read_value(BOOTSTRAP.as_bytes()).unwrap(), hash(BOOTSTRAP));
    for seed in 0..100 {
        let other = respell(&clean, &mut Rng::with_seed(seed), false);
        assert_eq!(
            hash(if seed % 2 == 0 { to_yaml(&other) } else { other.to_string() }),
            expected,
            "seed {seed}"
        );
    }
}

fn mutate(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..12)).min(bytes.len());
        let from = rng.usize(..original.len());
        let insert = match rng.u8(..4) {
            0 => vec![rng.u8(..)],
            1 => original[from..(from + 30).min(original.len())].to_vec(),
            _ => text(rng).into_bytes(),
        };
        bytes.splice(start..end, insert);
    }
    bytes
}

#[test]
fn damaged_bytes_never_panic() {
    let (schema, stored) = (Schema::builtin(), read(BOOTSTRAP).resources);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let mut damaged = stored.clone();
        let resource = &mut damaged[rng.usize(..stored.len())];
        resource.body = mutate(&resource.body, &mut rng).into();
        assert_eq!(schema.diff(&stored, &damaged).is_empty(), stored == damaged, "seed {seed}");
        assert!(
            schema.check(&damaged[1..], &[], None).is_err(),
            "seed {seed}: the cluster is missing"
        );
    }
}

fn random_message(ty: &MessageDescriptor, rng: &mut Rng, depth: usize) -> DynamicMessage {
    use prost_reflect::Value as V;
    let mut message = DynamicMessage::new(ty.clone());
    let one = |field: &FieldDescriptor, rng: &mut Rng| {
        Some(match field.kind() {
            Type::Bool => V::Bool(rng.bool()),
            Type::Int32 | Type::Sint32 | Type::Sfixed32 => V::I32(rng.i32(..)),
            Type::Int64 | Type::Sint64 | Type::Sfixed64 => V::I64(rng.i64(..)),
            Type::Uint32 | Type::Fixed32 => V::U32(rng.u32(..)),
            Type::Uint64 | Type::Fixed64 => V::U64(rng.u64(..)),
            Type::Float => V::F32(rng.f32()),
            Type::Double => V::F64(rng.f64()),
            Type::String => V::String(text(rng)),
            Type::Bytes => V::Bytes(text(rng).into()),
            Type::Enum(ty) => V::EnumNumber(rng.choice(ty.values().collect::<Vec<_>>())?.number()),
            // Random content would not be valid in these.
            Type::Message(ty) if ["Any", "Duration", "Timestamp", "Value"].contains(&ty.name()) => {
                return None;
            }
            Type::Message(ty) => V::Message(random_message(&ty, rng, depth.checked_sub(1)?)),
        })
    };
    for field in ty.fields().filter(|field| !field.is_map()) {
        if field.is_list() {
            message.set_field(
                &field,
                V::List((0..rng.u8(..3)).filter_map(|_| one(&field, rng)).collect()),
            );
        } else if let Some(value) = one(&field, rng).filter(|_| rng.bool()) {
            message.set_field(&field, value);
        }
    }
    message
}

/// Another implementation writes a random message of each of Envoy's types, and must get it back from ours.
#[test]
fn every_type_agrees_with_prost_reflect() {
    let schema = Schema::builtin();
    let pool = DescriptorPool::decode(schema.descriptor_set()).unwrap();
    let mut rng = Rng::with_seed(1);
    for ty in
        pool.all_messages().filter(|ty| ty.full_name().starts_with("envoy.") && !ty.is_map_entry())
    {
        let bytes = random_message(&ty, &mut rng, 1).encode_to_vec();
        let json = schema.message_to_json(ty.full_name(), &bytes).unwrap().to_string();
        let ours = schema.message_from_json(ty.full_name(), json.as_bytes()).unwrap();
        let theirs = DynamicMessage::decode(ty.clone(), &ours[..]).unwrap().encode_to_vec();
        assert_eq!(theirs, bytes, "{}: {json}", ty.full_name());
    }
}
