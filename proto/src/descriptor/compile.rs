//! From a type's descriptors to its compiled form. Numbers are those of `descriptor.proto`.

use std::collections::{HashMap, HashSet};

use super::index::{Definition, Index, TypeEntry};
use super::types::{EnumType, Field, FieldType, IntType, JsonForm, MessageType, Oneof};
use crate::wire::{Malformed, Record, records};

/// The option that holds `validate.rules` on a field, `required` on a oneof and `disabled` on a message.
const VALIDATE: u32 = 1071;
const VALIDATE_IGNORED: u32 = 1072;
/// `udpa.annotations.versioning`.
const VERSIONING: u32 = 7_881_811;
/// The field options `udpa.annotations.sensitive`, `xds.annotations.v3.sensitive` and protobuf's own `debug_redact`.
const SENSITIVE: [u32; 3] = [76_569_463, 61_008_053, 16];

/// Compiles a message type. The first definition of a field's number or name wins, and later ones only add fields.
pub(super) fn message(
    index: &Index,
    entry: &TypeEntry<MessageType>,
) -> Result<MessageType, Malformed> {
    let mut ty = MessageType {
        name: entry.name.clone(),
        json_form: json_form(&entry.name),
        is_map_entry: is_map_entry(entry),
        ..MessageType::default()
    };
    let (mut numbers, mut names, mut oneof_ids) = (HashSet::new(), HashSet::new(), HashMap::new());
    for Definition { descriptor, proto3 } in &entry.definitions {
        let has_rules =
            !flag(descriptor, &[7, VALIDATE]) && !flag(descriptor, &[7, VALIDATE_IGNORED]);
        let (mut oneofs, mut fields) = (Vec::new(), Vec::new());
        for record in records(descriptor) {
            let record = record?;
            match record.number {
                2 => fields.push(record.bytes()?),
                8 => {
                    let name = find(record.bytes()?, &[1]).map_or(Ok(""), |name| name.text())?;
                    let id = *oneof_ids.entry(name).or_insert(ty.oneofs.len());
                    if id == ty.oneofs.len() {
                        let required = has_rules && flag(record.payload, &[2, VALIDATE]);
                        ty.oneofs.push(Oneof { name: name.to_owned(), required });
                    }
                    oneofs.push(id);
                }
                10 => ty.reserved.push(record.text()?.to_owned()),
                _ => {}
            }
        }
        for descriptor in fields {
            let field = field(index, descriptor, &oneofs, *proto3, has_rules)?;
            if !numbers.contains(&field.number) && names.insert(field.name.clone()) {
                numbers.insert(field.number);
                ty.fields.push(field);
            }
        }
    }
    ty.fields.sort_by_key(|field| field.number);
    ty.by_name
        .extend(ty.fields.iter().enumerate().map(|(at, field)| (field.json_name.clone(), at)));
    ty.by_name.extend(ty.fields.iter().enumerate().map(|(at, field)| (field.name.clone(), at)));

    let is_entry = |key: &Field, value: &Field| {
        matches!(key.ty, FieldType::String | FieldType::Int(_) | FieldType::Bool)
            && (key.number, value.number, key.repeated, value.repeated) == (1, 2, false, false)
    };
    if ty.is_map_entry && !matches!(&ty.fields[..], [key, value] if is_entry(key, value)) {
        return Err(Malformed::new("a map entry needs exactly a key and a value"));
    }
    Ok(ty)
}

fn field(
    index: &Index,
    descriptor: &[u8],
    oneofs: &[usize],
    proto3: bool,
    has_rules: bool,
) -> Result<Field, Malformed> {
    let (mut name, mut json_name, mut type_name) = ("", None, "");
    let (mut number, mut code, mut repeated, mut oneof) = (0, 0, false, None);
    let (mut rules, mut sensitive) = (Vec::new(), false);
    for record in records(descriptor) {
        let record = record?;
        match record.number {
            1 => name = record.text()?,
            3 => number = record.uint()?,
            4 => repeated = record.uint()? == 3,
            5 => code = record.uint()?,
            6 => type_name = record.text()?.trim_start_matches('.'),
            8 => {
                sensitive |= SENSITIVE.iter().any(|option| flag(record.payload, &[*option]));
                // Options written one by one arrive as several records, which merge when joined.
                let options = if has_rules { record.bytes()? } else { &[] };
                for option in records(options).flatten().filter(|option| option.number == VALIDATE)
                {
                    rules.extend_from_slice(option.bytes()?);
                }
            }
            9 => match oneofs.get(record.uint()? as usize) {
                Some(&id) => oneof = Some(id),
                None => return Err(Malformed::new("a field is in a oneof that does not exist")),
            },
            10 => json_name = Some(record.text()?.to_owned()),
            _ => {}
        }
    }
    if name.is_empty() || !(1..1 << 29).contains(&number) {
        return Err(Malformed::new("a field lacks a name or a valid number"));
    }
    let int = |bits, signed, zigzag, fixed| FieldType::Int(IntType { bits, signed, zigzag, fixed });
    let ty = match code {
        1 => FieldType::Double,
        2 => FieldType::Float,
        3 => int(64, true, false, false),
        4 => int(64, false, false, false),
        5 => int(32, true, false, false),
        6 => int(64, false, false, true),
        7 => int(32, false, false, true),
        8 => FieldType::Bool,
        9 => FieldType::String,
        12 => FieldType::Bytes,
        13 => int(32, false, false, false),
        15 => int(32, true, false, true),
        16 => int(64, true, false, true),
        17 => int(32, true, true, false),
        18 => int(64, true, true, false),
        0 | 11 | 14 => match (index.messages.ids.get(type_name), index.enums.ids.get(type_name)) {
            (Some(&id), _) => FieldType::Message(id),
            (_, Some(&id)) => FieldType::Enum(id),
            _ => {
                let fix = "build the set with --include_imports";
                let cause =
                    format!("field {name} has type {type_name}, which no set defines; {fix}");
                return Err(Malformed(cause));
            }
        },
        _ => return Err(Malformed(format!("field {name} is a group or has an unknown type"))),
    };
    Ok(Field {
        name: name.to_owned(),
        json_name: json_name.unwrap_or_else(|| camel_case(name)),
        number: number as u32,
        ty,
        repeated,
        is_map: repeated
            && matches!(ty, FieldType::Message(id) if is_map_entry(&index.messages.entries[id])),
        has_presence: !repeated
            && (!proto3 || oneof.is_some() || matches!(ty, FieldType::Message(_))),
        oneof: oneof.filter(|_| !repeated),
        rules: if rules.is_empty() { None } else { Some(Box::new((index.decode_rules)(&rules)?)) },
        sensitive,
    })
}

pub(super) fn enumeration(entry: &TypeEntry<EnumType>) -> Result<EnumType, Malformed> {
    let (mut values, mut names) = (Vec::new(), HashSet::new());
    for record in entry.definitions.iter().flat_map(|definition| records(&definition.descriptor)) {
        let record = record?;
        if record.number == 2 {
            let name = find(record.bytes()?, &[1]);
            let name = name.ok_or_else(|| Malformed::new("a value has no name"))?.text()?;
            let number = find(record.payload, &[2]).map_or(Ok(0), |number| number.uint())?;
            if names.insert(name) {
                values.push((name.to_owned(), number as i32));
            }
        }
    }
    Ok(EnumType { name: entry.name.clone(), values })
}

pub(super) fn previous_name(entry: &TypeEntry<MessageType>) -> Option<String> {
    Some(find(&entry.definitions.first()?.descriptor, &[7, VERSIONING, 1])?.text().ok()?.to_owned())
}

fn is_map_entry(entry: &TypeEntry<MessageType>) -> bool {
    entry.definitions.first().is_some_and(|definition| flag(&definition.descriptor, &[7, 7]))
}

/// Follows field numbers down through nested messages.
fn find<'a>(message: &'a [u8], path: &[u32]) -> Option<Record<'a>> {
    let (first, rest) = path.split_first()?;
    let record = records(message).flatten().find(|record| record.number == *first)?;
    if rest.is_empty() { Some(record) } else { find(record.bytes().ok()?, rest) }
}

fn flag(message: &[u8], path: &[u32]) -> bool {
    find(message, path).is_some_and(|record| record.uint() == Ok(1))
}

fn json_form(name: &str) -> JsonForm {
    match name.strip_prefix("google.protobuf.").unwrap_or_default() {
        "Any" => JsonForm::Any,
        "Duration" => JsonForm::Duration,
        "Timestamp" => JsonForm::Timestamp,
        "Struct" => JsonForm::Struct,
        "Value" => JsonForm::Value,
        "ListValue" => JsonForm::ListValue,
        "BoolValue" | "StringValue" | "BytesValue" | "FloatValue" | "DoubleValue"
        | "Int32Value" | "Int64Value" | "UInt32Value" | "UInt64Value" => JsonForm::Wrapper,
        _ => JsonForm::Ordinary,
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut out = words.next().unwrap_or_default().to_owned();
    for mut chars in words.map(str::chars) {
        out.extend(chars.next().map(|first| first.to_ascii_uppercase()));
        out.extend(chars);
    }
    out
}
