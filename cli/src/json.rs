//! Reading Envoy resources and manifests, which have no Rust types.

use serde_json::{Map, Value};

/// A string without its quotes, any other value as JSON, and null as nothing.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The items of a field that is a list or absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// [`items`] for a file that a person wrote, in which one value may stand for a list.
pub fn one_or_many(value: &Value) -> &[Value] {
    if value.is_array() || value.is_null() { items(value) } else { std::slice::from_ref(value) }
}

/// Whether `key` spells the field `name`, in snake_case or camelCase.
pub fn spells(key: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    letters(key).eq(letters(name))
}

/// The value and all values within it, each with its key. The items of a list have the list's key.
pub fn descendants(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let mut pending = vec![("", value)];
    std::iter::from_fn(move || {
        let (key, value) = pending.pop()?;
        pending.extend(items(value).iter().map(|item| (key, item)));
        let fields = value.as_object().into_iter().flatten();
        pending.extend(fields.map(|(key, field)| (key.as_str(), field)));
        Some((key, value))
    })
}

/// Calls `visit` on each mapping with its key, before it goes into what `visit` has left there.
pub fn for_each_map(value: &mut Value, visit: &mut impl FnMut(&str, &mut Map<String, Value>)) {
    fn under(key: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut Map<String, Value>)) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| under(key, item, visit)),
            Value::Object(fields) => {
                visit(key, fields);
                fields.iter_mut().for_each(|(key, field)| under(key, field, visit));
            }
            _ => {}
        }
    }
    under("", value, visit)
}

/// The paths, such as `filters[0].name`, of the outermost values that are wanted.
pub fn paths(value: &Value, is_wanted: &impl Fn(&str, &Value) -> bool) -> Vec<String> {
    fn under(key: &str, value: &Value, is_wanted: &impl Fn(&str, &Value) -> bool) -> Vec<String> {
        if is_wanted(key, value) {
            return vec![String::new()];
        }
        let mut found = Vec::new();
        for (index, item) in items(value).iter().enumerate() {
            found.extend(under(key, item, is_wanted).iter().map(|rest| format!("[{index}]{rest}")));
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            found.extend(under(key, field, is_wanted).iter().map(|rest| format!(".{key}{rest}")));
        }
        found
    }
    under("", value, is_wanted).iter().map(|path| path.trim_start_matches('.').to_owned()).collect()
}

/// The paths of the placeholders that Envoy and Chancery show for sensitive text and bytes.
pub fn redacted_paths(value: &Value) -> Vec<String> {
    use chancery_proto::{KEY_PLACEHOLDER, PLACEHOLDER};
    const IN_BASE64: [&str; 2] =
        ["W3JlZGFjdGVkXQ==", "W3JlZGFjdGVkXSAoaG9sZHMgYSBwcml2YXRlIGtleSk="];
    let is_placeholder =
        |text: &str| [PLACEHOLDER, KEY_PLACEHOLDER].contains(&text) || IN_BASE64.contains(&text);
    paths(value, &|_, value| value.as_str().is_some_and(is_placeholder))
}
