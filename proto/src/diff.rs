//! What differs between two sets of resources, field by field.

use std::collections::{BTreeMap, HashMap};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display(rename_all = "lowercase")]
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

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Adds the changes of another snapshot. One that both have is listed once.
    pub fn merge(&mut self, other: Diff) {
        self.changes.extend(other.changes);
        self.changes.sort_by_cached_key(|change| {
            (
                Kind::from_label(&change.kind),
                change.name.clone(),
                serde_json::json!(change).to_string(),
            )
        });
        self.changes.dedup();
        self.omitted += other.omitted + self.changes.len().saturating_sub(MAX_CHANGES);
        self.changes.truncate(MAX_CHANGES);
        for (own, others) in [
            (&mut self.draining_listeners, other.draining_listeners),
            (&mut self.rebound_listeners, other.rebound_listeners),
        ] {
            own.extend(others);
            own.sort();
            own.dedup();
        }
    }
}

/// Unless `reveal` is set, a changed secret is shown as placeholders.
pub(crate) fn diff(pool: &Pool, old: &[Resource], new: &[Resource], reveal: bool) -> Diff {
    let mut pairs: BTreeMap<(Kind, &str), [Option<&Resource>; 2]> = BTreeMap::new();
    for (side, resources) in [old, new].into_iter().enumerate() {
        for resource in resources {
            pairs.entry((resource.kind, &resource.name)).or_default()[side] = Some(resource);
        }
    }
    let (mut diff, mut remaining) = (Diff::default(), MAX_TOTAL_FIELDS);
    let (mut old_listeners, mut new_listeners) = (Vec::new(), Vec::new());
    for ((kind, name), [old, new]) in pairs {
        let action = match (old, new) {
            (Some(old), Some(new)) if old.body == new.body && old.ttl == new.ttl => continue,
            (Some(_), Some(_)) => Action::Changed,
            (Some(_), None) => Action::Removed,
            (None, _) => Action::Added,
        };
        if kind == Kind::Listener && old.map(|old| &old.body) != new.map(|new| &new.body) {
            old_listeners.extend(old);
            new_listeners.extend(new);
        }
        if diff.changes.len() == MAX_CHANGES {
            diff.omitted += 1;
            continue;
        }
        let mut fields = FieldDiff { limit: remaining.min(MAX_FIELDS), ..FieldDiff::default() };
        if let (Some(old), Some(new)) = (old, new) {
            fields.resource(pool, old, new, reveal);
        }
        let FieldDiff { list: fields, truncated, .. } = fields;
        remaining -= fields.len();
        let (kind, name) = (kind.label().to_owned(), name.to_owned());
        diff.changes.push(Change { kind, name, action, fields, truncated });
    }
    diff.draining_listeners = old_listeners.iter().map(|listener| listener.name.clone()).collect();
    diff.rebound_listeners.extend(predict_update(pool, &old_listeners, &new_listeners).rebound);
    diff
}

#[derive(Default)]
struct FieldDiff {
    list: Vec<FieldChange>,
    limit: usize,
    truncated: bool,
}

impl FieldDiff {
    fn resource(&mut self, pool: &Pool, old: &Resource, new: &Resource, reveal: bool) {
        let [old_ttl, new_ttl] = [old, new]
            .map(|side| side.ttl.map(|ttl| format_duration(ttl.as_nanos() as i128).into()));
        self.value("ttl", old_ttl.as_ref(), new_ttl.as_ref());
        if old.body != new.body {
            let mut masks = NumberedMasks::default();
            let mut json = |resource| {
                let mut message = decode_resource(pool, resource).ok()?;
                if !reveal {
                    masks.apply(pool, &mut message)?;
                }
                Some(fields_to_json(pool, &message))
            };
            match (self.limit > 0).then(|| (json(old), json(new))) {
                Some((Some(old), Some(new))) => self.object("", &old, &new),
                _ => self.truncated = true,
            }
        }
    }

    fn value(&mut self, path: &str, old: Option<&Value>, new: Option<&Value>) {
        match (old, new) {
            _ if self.truncated || old == new => {}
            (Some(Value::Object(old)), Some(Value::Object(new)))
                if old.get("@type") == new.get("@type") =>
            {
                self.object(path, old, new);
            }
            (Some(Value::Array(old)), Some(Value::Array(new))) => self.list(path, old, new),
            _ => self.record(path, old, new),
        }
    }

    fn record(&mut self, path: &str, old: Option<&Value>, new: Option<&Value>) {
        if self.list.len() == self.limit {
            self.truncated = true;
        } else {
            let (old, new) = (old.map(shorten), new.map(shorten));
            self.list.push(FieldChange { path: path.to_owned(), old, new });
        }
    }

    fn object(&mut self, path: &str, old: &Map<String, Value>, new: &Map<String, Value>) {
        for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
            let is_word = (1..100).contains(&key.len())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let path = match path {
                _ if !is_word => format!("{path}[{}]", quote(key)),
                "" => key.clone(),
                _ => format!("{path}.{key}"),
            };
            self.value(&path, old.get(key), new.get(key));
        }
    }

    fn list(&mut self, path: &str, old: &[Value], new: &[Value]) {
        let (Some(in_old), Some(in_new)) = (by_name(old), by_name(new)) else {
            return self.unnamed_items(path, old, new);
        };
        let added = names(new).filter(|name| !in_old.contains_key(name));
        for name in names(old).chain(added) {
            let path = format!("{path}[{}]", printable(name, 200));
            self.value(&path, in_old.get(name).copied(), in_new.get(name).copied());
        }
        // Order matters among filters and routes, so it is reported unless new items were only appended.
        let expected = names(old).filter(|name| in_new.contains_key(name));
        if !expected.clone().eq(names(new).take(expected.count())) {
            let [old, new] = [old, new].map(|items| names(items).collect());
            self.record(&format!("{path} (order)"), Some(&old), Some(&new));
        }
    }

    /// Skips the equal items at both ends, so that one insertion shows as one change.
    fn unnamed_items(&mut self, path: &str, old: &[Value], new: &[Value]) {
        let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[start..], &new[start..]);
        let end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[..old.len() - end], &new[..new.len() - end]);
        for index in 0..old.len().max(new.len()) {
            self.value(&format!("{path}[{}]", start + index), old.get(index), new.get(index));
        }
    }
}

fn names(items: &[Value]) -> impl Iterator<Item = &str> + Clone {
    items.iter().filter_map(|item| item.get("name")?.as_str())
}

/// Indexes the items by name. `None` unless every item has a distinct name.
fn by_name(items: &[Value]) -> Option<HashMap<&str, &Value>> {
    let named: HashMap<_, _> = names(items).zip(items).collect();
    (named.len() == items.len()).then_some(named)
}

fn shorten(value: &Value) -> Value {
    let mut value = value.clone();
    NumberedMasks::strip_numbers(&mut value);
    let text = value.to_string();
    if text.len() <= MAX_VALUE_CHARS { value } else { printable(&text, MAX_VALUE_CHARS).into() }
}
