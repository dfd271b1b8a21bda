//! What differs between two sets of resources, field by field.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::descriptor::Pool;
use crate::document::predict_update;
use crate::message::{decode_resource, fields_to_json, format_duration};
use crate::problem::{printable, quote};
use crate::redact::NumberedMasks;
use crate::resource::{Kind, Resource};

const MAX_CHANGES: usize = 50_000;
/// How many fields are shown for one resource, and for all together. Past the total, resources are no longer decoded.
const MAX_FIELDS: usize = 100;
const MAX_TOTAL_FIELDS: usize = 5_000;
/// A longer value is shown as the beginning of its JSON.
const MAX_VALUE_CHARS: usize = 2_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    /// Sorted by kind and name.
    pub changes: Vec<Change>,
    /// The listeners that are changed or removed, so that connections on them may be drained.
    pub draining_listeners: Vec<String>,
    /// The draining listeners whose sockets are closed and bound again, which may reset new connections.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rebound_listeners: Vec<String>,
    /// How many further resources differ.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// A [`Kind`]'s label.
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub action: Action,
    /// Empty unless the resource is changed.
    #[serde(default)]
    pub fields: Vec<FieldChange>,
    /// Whether more fields differ than `fields` shows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Added,
    Removed,
    Changed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Such as `virtual_hosts[web].routes[0].route.cluster`. List items go by name where they have one.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new: Option<Value>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Action::Added => "added",
            Action::Removed => "removed",
            Action::Changed => "changed",
        })
    }
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

/// Unless `reveal` is set, a changed secret is shown as placeholders.
pub(crate) fn diff_resources(
    pool: &Pool,
    old: &[Resource],
    new: &[Resource],
    reveal: bool,
) -> Diff {
    let mut pairs: BTreeMap<(Kind, &str), [Option<&Resource>; 2]> = BTreeMap::new();
    for (side, resources) in [old, new].into_iter().enumerate() {
        for resource in resources {
            pairs.entry((resource.kind, &resource.name)).or_default()[side] = Some(resource);
        }
    }
    let (mut diff, mut remaining) = (Diff::default(), MAX_TOTAL_FIELDS);
    let [before, after] = [0, 1].map(|side| {
        let listeners = pairs.iter().filter(|((kind, _), [old, new])| {
            *kind == Kind::Listener && old.map(|old| &old.body) != new.map(|new| &new.body)
        });
        listeners.filter_map(|(_, pair)| pair[side]).collect::<Vec<_>>()
    });
    diff.rebound_listeners = predict_update(pool, &before, &after).rebound.into_iter().collect();
    for ((kind, name), [old, new]) in pairs {
        let action = match (old, new) {
            (Some(old), Some(new)) if old.body == new.body && old.ttl == new.ttl => continue,
            (Some(_), Some(_)) => Action::Changed,
            (Some(_), None) => Action::Removed,
            (None, _) => Action::Added,
        };
        if kind == Kind::Listener
            && old.is_some_and(|old| new.is_none_or(|new| new.body != old.body))
        {
            diff.draining_listeners.push(name.to_owned());
        }
        if diff.changes.len() == MAX_CHANGES {
            diff.omitted += 1;
            continue;
        }
        let mut fields =
            FieldDiff { list: Vec::new(), remaining: remaining.min(MAX_FIELDS), truncated: false };
        if let (Some(old), Some(new)) = (old, new) {
            diff_resource(pool, old, new, reveal, &mut fields);
        }
        remaining -= fields.list.len();
        let (kind, name) = (kind.label().to_owned(), name.to_owned());
        diff.changes.push(Change {
            kind,
            name,
            action,
            fields: fields.list,
            truncated: fields.truncated,
        });
    }
    diff
}

fn diff_resource(
    pool: &Pool,
    old: &Resource,
    new: &Resource,
    reveal: bool,
    fields: &mut FieldDiff,
) {
    let [old_ttl, new_ttl] =
        [old, new].map(|side| side.ttl.map(|ttl| format_duration(ttl.as_nanos() as i128).into()));
    fields.value("ttl", old_ttl.as_ref(), new_ttl.as_ref());
    if old.body != new.body {
        let mut masks = NumberedMasks::default();
        let mut json = |resource| {
            let mut message = decode_resource(pool, resource).ok()?;
            if !reveal {
                masks.apply(pool, &mut message)?;
            }
            Some(fields_to_json(pool, &message))
        };
        match (fields.remaining > 0).then(|| (json(old), json(new))) {
            Some((Some(old), Some(new))) => fields.object("", &old, &new),
            _ => fields.truncated = true,
        }
    }
}

struct FieldDiff {
    list: Vec<FieldChange>,
    remaining: usize,
    truncated: bool,
}

impl FieldDiff {
    fn value(&mut self, path: &str, old: Option<&Value>, new: Option<&Value>) {
        match (old, new) {
            _ if self.truncated || old == new => {}
            (Some(Value::Object(old)), Some(Value::Object(new)))
                if old.get("@type") == new.get("@type") =>
            {
                self.object(path, old, new);
            }
            (Some(Value::Array(old)), Some(Value::Array(new))) => {
                match (by_name(old), by_name(new)) {
                    (Some(old_names), Some(new_names)) => {
                        self.named_items(path, (old, &old_names), (new, &new_names))
                    }
                    _ => self.items(path, old, new),
                }
            }
            _ => self.record(path, old, new),
        }
    }

    fn record(&mut self, path: &str, old: Option<&Value>, new: Option<&Value>) {
        if self.list.len() == self.remaining {
            self.truncated = true;
        } else {
            self.list.push(FieldChange {
                path: path.to_owned(),
                old: old.map(shorten),
                new: new.map(shorten),
            });
        }
    }

    fn object(&mut self, path: &str, old: &Map<String, Value>, new: &Map<String, Value>) {
        for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
            let is_word = (1..100).contains(&key.len())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let dot = if path.is_empty() { "" } else { "." };
            let path = if is_word {
                format!("{path}{dot}{key}")
            } else {
                format!("{path}[{}]", quote(key))
            };
            self.value(&path, old.get(key), new.get(key));
        }
    }

    fn named_items(
        &mut self,
        path: &str,
        (old, in_old): (&[Value], &Names<'_>),
        (new, in_new): (&[Value], &Names<'_>),
    ) {
        let added = names(new).filter(|name| !in_old.contains_key(name));
        for name in names(old).chain(added) {
            self.value(
                &format!("{path}[{}]", printable(name, 200)),
                in_old.get(name).copied(),
                in_new.get(name).copied(),
            );
        }
        // Order matters among filters and routes, so it is reported unless new items were only appended.
        let expected = names(old).filter(|name| in_new.contains_key(name));
        if !expected.clone().eq(names(new).take(expected.count())) {
            self.record(
                &format!("{path} (order)"),
                Some(&names(old).collect()),
                Some(&names(new).collect()),
            );
        }
    }

    /// Skips the equal items at both ends, so that one insertion shows as one change.
    fn items(&mut self, path: &str, old: &[Value], new: &[Value]) {
        let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[start..], &new[start..]);
        let end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[..old.len() - end], &new[..new.len() - end]);
        for index in 0..old.len().max(new.len()) {
            self.value(&format!("{path}[{}]", start + index), old.get(index), new.get(index));
        }
    }
}

type Names<'a> = HashMap<&'a str, &'a Value>;

fn names(items: &[Value]) -> impl Iterator<Item = &str> + Clone {
    items.iter().filter_map(|item| item.get("name")?.as_str())
}

/// Indexes the items by name. `None` unless every item has a distinct name.
fn by_name(items: &[Value]) -> Option<Names<'_>> {
    let named: Names<'_> =
        items.iter().filter_map(|item| Some((item.get("name")?.as_str()?, item))).collect();
    (named.len() == items.len()).then_some(named)
}

fn shorten(value: &Value) -> Value {
    let mut value = value.clone();
    NumberedMasks::strip_numbers(&mut value);
    let text = value.to_string();
    if text.len() <= MAX_VALUE_CHARS { value } else { printable(&text, MAX_VALUE_CHARS).into() }
}
