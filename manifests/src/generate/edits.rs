//! Path rewrites and header edits in Envoy's JSON form.

use serde_json::{Value, json};

use crate::model::{HeaderEdits, Path, Pattern, Rewrite};

/// Sets the rewrite of a forwarding or a redirecting action.
pub fn rewrite(action: &mut Value, matched: &Path, rewrite: &Rewrite) {
    let literal = |text: &str| text.replace('\\', "\\\\");
    let (pattern, substitution) = match rewrite {
        Rewrite::Matched(with) => return action["prefix_rewrite"] = with.as_str().into(),
        Rewrite::Whole(path) => ("^.*$".to_owned(), literal(path)),
        Rewrite::Regex(pattern, with) => (pattern.as_str().to_owned(), with.clone()),
        Rewrite::Segments(with) => match (matched, with.trim_end_matches('/')) {
            // A plain prefix rewrite to `/` would turn `/a/b` into `//b`.
            (Path::Segments(prefix), "") => {
                (format!("^{}/?", Pattern::escape(prefix)), "/".to_owned())
            }
            (Path::Segments(_), with) => return action["prefix_rewrite"] = with.into(),
            (_, with) => return action["prefix_rewrite"] = format!("{with}/").into(),
        },
    };
    action["regex_rewrite"] = json!({"pattern": {"regex": pattern}, "substitution": substitution});
}

/// `side` is `request` or `response`. The edits apply in order.
pub fn edit_headers(json: &mut Value, side: &str, edits: &[&HeaderEdits]) {
    let mut added: Vec<(&String, String, &str)> = Vec::new();
    for edit in edits {
        // Envoy removes, then sets, then adds, whatever the order of the list.
        added.retain(|(name, ..)| {
            !edit.remove.contains(name) && edit.set.iter().all(|(set, _)| set != *name)
        });
        for (pairs, action) in
            [(&edit.set, "OVERWRITE_IF_EXISTS_OR_ADD"), (&edit.add, "APPEND_IF_EXISTS_OR_ADD")]
        {
            let text = |value: &String| {
                if edit.substitutes { value.clone() } else { value.replace('%', "%%") }
            };
            added.extend(pairs.iter().map(|(name, value)| (name, text(value), action)));
        }
    }
    let option = |(name, value, action): (&String, String, &str)| json!({"keep_empty_value": value.is_empty(), "header": {"key": name, "value": value}, "append_action": action});
    json[format!("{side}_headers_to_add")] = added.into_iter().map(option).collect();
    json[format!("{side}_headers_to_remove")] =
        edits.iter().flat_map(|edit| edit.remove.clone()).collect();
}
