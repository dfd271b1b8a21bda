//! Hides the private keys in JSON that has no descriptors, and puts them back.

use serde_json::Value as Json;

use super::pairing::{Item, pair_items};
use crate::private_key::{KEY_PLACEHOLDER, holds_key};

/// Replaces each string that holds a private key, among the names of members too.
pub fn hide_keys(json: &mut Json) {
    match json {
        Json::String(text) if holds_key(text.as_bytes()) => *json = KEY_PLACEHOLDER.into(),
        Json::Array(items) => items.iter_mut().for_each(hide_keys),
        Json::Object(members) => {
            let count = members.len();
            members.retain(|name, _| !holds_key(name.as_bytes()));
            members.values_mut().for_each(hide_keys);
            if members.len() < count {
                members.insert(KEY_PLACEHOLDER.to_owned(), KEY_PLACEHOLDER.into());
            }
        }
        _ => {}
    }
}

/// Undoes [`hide_keys`] in a copy of `stored` that may have been edited. The error is the path of a placeholder that
/// matches no stored value with certainty.
pub fn restore_keys(json: &mut Json, stored: &Json) -> Result<(), String> {
    if !has_placeholder(json) {
        return Ok(());
    }
    let mut redacted = stored.clone();
    hide_keys(&mut redacted);
    restore(json, stored, &redacted).map_err(|path| path.trim_start_matches('.').to_owned())
}

fn has_placeholder(json: &Json) -> bool {
    match json {
        Json::String(text) => text == KEY_PLACEHOLDER,
        Json::Array(items) => items.iter().any(has_placeholder),
        Json::Object(members) => members.values().any(has_placeholder),
        _ => false,
    }
}

fn restore(new: &mut Json, old: &Json, redacted: &Json) -> Result<(), String> {
    if !has_placeholder(new) {
        return Ok(());
    }
    if new == redacted && !old.is_null() {
        *new = old.clone();
        return Ok(());
    }
    match new {
        Json::Object(members) => members.iter_mut().try_for_each(|(name, value)| {
            restore(value, &old[name], &redacted[name]).map_err(|path| format!(".{name}{path}"))
        }),
        Json::Array(items) => {
            let before = redacted.as_array().map_or(&[][..], Vec::as_slice);
            let pairs = pair_items(&pairing_items(items), &pairing_items(before));
            items.iter_mut().enumerate().try_for_each(|(index, item)| {
                let [old, redacted] =
                    [old, redacted].map(|list| pairs[index].map_or(&Json::Null, |at| &list[at]));
                restore(item, old, redacted).map_err(|path| format!("[{index}]{path}"))
            })
        }
        _ => Err(String::new()),
    }
}

/// Only items that hold a placeholder are paired.
fn pairing_items(items: &[Json]) -> Vec<Option<Item>> {
    let item = |value: &Json| {
        let (content, label) = (value.to_string().into(), value["name"].to_string().into());
        Item { content, label }
    };
    items.iter().map(|value| has_placeholder(value).then(|| item(value))).collect()
}
