//! Takes secrets out of free text, such as the reason that a proxy gives for rejecting a resource.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Captures, Regex};

use super::classify::for_each_secret;
use crate::descriptor::Pool;
use crate::message::{Value, decode_resource};
use crate::private_key::{PLACEHOLDER, without_keys};
use crate::resource::Resource;

/// A shorter piece of a secret would match ordinary words.
const MIN_PIECE_BYTES: usize = 6;
/// Fields of a `DataSource` that say where a secret is. They stay, as "No such file" is useless without the name.
const LOCATION_FIELDS: [&str; 3] = ["filename", "environment_variable", "path"];

/// Hides what looks like a secret: a private key, the inline data of a dumped message, or as much base64 as a
/// line of PEM holds. The first two may be cut off.
pub fn scrub(text: &str) -> Cow<'_, str> {
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
        let inline = r#"(inline_?(?:[sS]tring|[bB]ytes)"?: ?")(?:[^"\\]|\\.)*"#;
        Regex::new(&format!("{inline}|([A-Za-z0-9+/]{{64,}}=*)"))
            .expect("the pattern is a constant")
    });
    let hide = |found: &Captures<'_>| match found.get(2).map(|run| run.as_str()) {
        Some(hash) if hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => hash.to_owned(),
        _ => format!("{}{PLACEHOLDER}", found.get(1).map_or("", |field| field.as_str())),
    };
    match without_keys(text) {
        Cow::Borrowed(text) => SUSPECT.replace_all(text, hide),
        Cow::Owned(text) => SUSPECT.replace_all(&text, hide).into_owned().into(),
    }
}

/// The secrets of some resources, in each encoding in which a proxy may quote them.
#[derive(Default)]
pub struct Secrets {
    /// Sorted longest first, so that replacing a short piece never breaks up a longer one.
    pieces: Vec<String>,
}

pub(crate) fn collect_secrets(pool: &Pool, resources: &[Resource]) -> Secrets {
    let mut pieces = Vec::new();
    for mut message in resources.iter().filter_map(|resource| decode_resource(pool, resource).ok())
    {
        for_each_secret(&mut message, false, &mut |field, secret, _| {
            if !LOCATION_FIELDS.contains(&field.name.as_str()) {
                collect(secret, &mut pieces);
            }
        });
    }
    pieces.retain(|piece| piece.len() >= MIN_PIECE_BYTES);
    pieces.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
    pieces.dedup();
    Secrets { pieces }
}

/// Collects a secret line by line, because every format escapes line breaks differently.
fn collect(secret: &Value<'_>, pieces: &mut Vec<String>) {
    let text = match secret {
        Value::String(text) => Cow::Borrowed(text.as_str()),
        Value::Bytes(bytes) => {
            pieces.push(STANDARD.encode(bytes));
            String::from_utf8_lossy(bytes)
        }
        Value::Message(message) => {
            let is_name =
                |name: &str| name == "type_url" || (message.ty.is_map_entry && name == "key");
            let values = message.entries.iter().filter(|entry| !is_name(&entry.field.name));
            return values.for_each(|entry| collect(&entry.value, pieces));
        }
        _ => return,
    };
    for line in text.lines().map(str::trim) {
        pieces.extend([line.to_owned(), line.replace('\\', "\\\\").replace('"', "\\\"")]);
    }
}

impl Secrets {
    /// Hides these secrets, and what [`scrub`] hides.
    pub fn scrub(&self, text: &str) -> String {
        let hide = |text: String, piece: &String| {
            if text.contains(piece) { text.replace(piece, PLACEHOLDER) } else { text }
        };
        self.pieces.iter().fold(scrub(text).into_owned(), hide)
    }
}
