//! Hides the private keys in JSON that has no descriptors, and puts them back.

use serde_json::Value as Json;

use super::pairing::{Item, partners};
use super::{KEY_PLACEHOLDER, holds_key};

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

/// Undoes [`hide_keys`] in a copy of `stored` that may have been edited. The error is the path of a placeholder whose
/// place is in doubt.
pub fn restore_keys(json: &mut Json, stored: &Json) -> Result<(), String> {
    if !has_placeholder(json) {
        return Ok(());
    }
    let mut shown = stored.clone();
    hide_keys(&mut shown);
    restore(json, stored, &shown).map_err(|path| path.trim_start_matches('.').to_owned())
}

fn has_placeholder(json: &Json) -> bool {
    match json {
        Json::String(text) => text == KEY_PLACEHOLDER,
        Json::Array(items) => items.iter().any(has_placeholder),
        Json::Object(members) => members.values().any(has_placeholder),
        _ => false,
    }
}

fn restore(new: &mut Json, old: &Json, shown: &Json) -> Result<(), String> {
    if !has_placeholder(new) {
        return Ok(());
    }
    if new == shown && !old.is_null() {
        *new = old.clone();
        return Ok(());
    }
    match new {
        Json::Object(members) => members.iter_mut().try_for_each(|(name, value)| {
            restore(value, &old[name], &shown[name]).map_err(|path| format!(".{name}{path}"))
        }),
        Json::Array(items) => {
            let before = shown.as_array().map_or(&[][..], Vec::as_slice);
            let partners = partners(&describe(items), &describe(before));
            items.iter_mut().enumerate().try_for_each(|(index, item)| {
                let [old, shown] =
                    [old, shown].map(|list| partners[index].map_or(&Json::Null, |at| &list[at]));
                restore(item, old, shown).map_err(|path| format!("[{index}]{path}"))
            })
        }
        _ => Err(String::new()),
    }
}

/// Only items with placeholders need a partner, or can be one.
fn describe(items: &[Json]) -> Vec<Option<Item>> {
    let item =
        |it: &Json| Item { content: it.to_string().into(), label: it["name"].to_string().into() };
    items.iter().map(|it| has_placeholder(it).then(|| item(it))).collect()
}
