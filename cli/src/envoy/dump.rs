//! Reads Envoy's own files: a bootstrap, or what its admin interface gives at `/config_dump`.

use chancery_proto::reading::{Budget, Content, Node, Scalar, Style, parse};
use serde_json::Value;

use crate::failure::Failure;
use crate::json::{items, text};

const SECTION_PREFIX: &str = "type.googleapis.com/envoy.admin.v3.";
/// The maps and `Struct`s of a bootstrap, whose keys are not fields.
const FREE_FORM: [&str; 6] = [
    "certificate_provider_instances",
    "dynamic_parameters",
    "json_format",
    "match",
    "metadata",
    "static_layer",
];

pub enum EnvoyFile {
    Bootstrap(Value),
    Dump(Dump),
}

/// The sections of a dump, each with a name such as `Clusters`. Several may have the same.
pub struct Dump(Vec<(String, Value)>);

impl EnvoyFile {
    /// Fields are in snake_case, except within a message that has an `"@type"`.
    pub fn read(bytes: &[u8], name: &str) -> Result<EnvoyFile, Failure> {
        let parsed = parse(bytes, &mut Budget::default())
            .map_err(|problems| Failure::from(problems).in_file(name))?;
        let refuse = |why: &str| Err(Failure::negative(format!("{name} {why}")));
        match &parsed.documents[..] {
            [] => refuse("is empty"),
            [only] if only.members().is_none() => {
                refuse(&format!("should hold a mapping, and holds {}", only.describe()))
            }
            [only] => Ok(match only.get("configs") {
                Some(sections) => EnvoyFile::Dump(Dump::new(sections.items())),
                None => EnvoyFile::Bootstrap(message(as_envoy_reads(only))),
            }),
            _ => refuse("holds several documents, where Envoy has one"),
        }
    }
}

impl Dump {
    fn new(sections: &[Node]) -> Dump {
        let section = |node: &Node| {
            let section = node.to_json();
            let url = text(&section["@type"]);
            let name = url.strip_prefix(SECTION_PREFIX)?.strip_suffix("ConfigDump")?;
            Some((name.to_owned(), message(section)))
        };
        Dump(sections.iter().filter_map(section).collect())
    }

    pub fn sections(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().map(|(_, section)| section)
    }

    pub fn section(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(found, _)| found == name).map(|(_, section)| section)
    }

    /// The items of a list such as `dynamic_listeners`, whichever section has it.
    pub fn entries<'a>(&'a self, list: &'a str) -> impl Iterator<Item = &'a Value> {
        self.sections().flat_map(move |section| items(&section[list]))
    }
}

/// Envoy's YAML loader takes `1.10` and any number beyond 32 bits for a string.
fn as_envoy_reads(node: &Node) -> Value {
    match &node.content {
        Content::List(items) => items.iter().map(as_envoy_reads).collect(),
        Content::Map(members) => {
            members.iter().map(|member| (&*member.key, as_envoy_reads(&member.value))).collect()
        }
        Content::Scalar(text, style) => match Scalar::of(text, *style) {
            Scalar::Text(text) => text.into(),
            Scalar::Int(number) if *style == Style::Plain && i32::try_from(number).is_err() => {
                number.to_string().into()
            }
            _ => node.to_json(),
        },
    }
}

/// A message without its own `"@type"` and its null fields, and with snake_case names.
pub fn message(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let field = |(key, value): (String, Value)| {
        let key = snake_case(key);
        let value = if FREE_FORM.contains(&key.as_str()) { value } else { untyped_messages(value) };
        (key, value)
    };
    fields
        .into_iter()
        .filter(|(key, value)| key != "@type" && !value.is_null())
        .map(field)
        .collect()
}

fn untyped_messages(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(untyped_messages).collect(),
        typed if typed.get("@type").is_some() => typed,
        other => message(other),
    }
}

fn snake_case(key: String) -> String {
    if !key.chars().all(|c| c.is_ascii_alphanumeric()) {
        return key;
    }
    let letters =
        |c: char| c.is_ascii_uppercase().then_some('_').into_iter().chain(c.to_lowercase());
    key.chars().flat_map(letters).collect()
}
