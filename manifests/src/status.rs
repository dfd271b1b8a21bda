//! What became of an object, in the Gateway API's form. Its JSON is a stored format.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chancery_proto::reading::printable;
use serde::{Deserialize, Serialize};

use crate::model::HashMap;
use crate::{Object, ObjectId};

type Text = Cow<'static, str>;

const MAX_MESSAGE_CHARS: usize = 2000;
/// Ends a message to which no more was added.
const MORE: &str = "; and more";

/// The types that are good when true. Every other is a fault, and is present only while it is true.
const GOOD: [&str; 4] = [ACCEPTED, RESOLVED_REFS, PROGRAMMED, "SupportedVersion"];
pub(crate) const ACCEPTED: &str = "Accepted";
pub(crate) const RESOLVED_REFS: &str = "ResolvedRefs";
pub(crate) const PROGRAMMED: &str = "Programmed";
/// Another object claims the same thing.
pub(crate) const CONFLICTED: &str = "Conflicted";
/// Something that goes first takes all of a route's traffic.
pub(crate) const SHADOWED: &str = "Shadowed";
pub(crate) const PARTIALLY_INVALID: &str = "PartiallyInvalid";
pub(crate) const HIDDEN_BY_LISTENER: &str = "HiddenByListener";
/// These say that a parent or a port is lost, also where that leaves the object `Accepted`, as for one of the two
/// gateways of a VirtualService.
const REFUSALS: [&str; 7] = [
    "NoMatchingParent",
    "NoMatchingListenerHostname",
    "NotAllowedByListeners",
    "TooManyRoutes",
    "InvalidCertificateRef",
    "ProtocolConflict",
    HIDDEN_BY_LISTENER,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: Text,
    pub status: Truth,
    pub reason: Text,
    pub message: Text,
    /// Filled in by the compiler.
    pub observed_generation: u64,
    /// Filled in by [`Status::follow`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Arc<str>>,
}

impl Condition {
    pub fn new(
        r#type: &'static str,
        status: bool,
        reason: &'static str,
        message: impl Into<Text>,
    ) -> Condition {
        let message = match message.into() {
            Cow::Owned(text) => printable(&text, MAX_MESSAGE_CHARS).into(),
            fixed => fixed,
        };
        Condition {
            r#type: r#type.into(),
            status: if status { Truth::True } else { Truth::False },
            reason: reason.into(),
            message,
            observed_generation: 0,
            last_transition_time: None,
        }
    }

    /// Sets `lastTransitionTime`, from Unix milliseconds.
    pub fn since(self, time_ms: u64) -> Condition {
        Condition { last_transition_time: Some(timestamp(time_ms)), ..self }
    }

    /// Whether the object's owner should be told.
    pub fn is_fault(&self) -> bool {
        GOOD.contains(&&*self.r#type) != (self.status == Truth::True)
    }

    fn is_refusal(&self) -> bool {
        self.is_fault()
            && ([ACCEPTED, PROGRAMMED].contains(&&*self.r#type)
                || REFUSALS.contains(&&*self.reason))
    }
}

/// Says what is stored and has no effect.
pub(crate) fn unsupported(message: String) -> Condition {
    Condition::new("UnsupportedFields", true, "UnsupportedField", message)
}

fn timestamp(time_ms: u64) -> Arc<str> {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms);
    humantime::format_rfc3339_seconds(time).to_string().into()
}

/// A route's `parentRefs` entry, with its defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ParentRef {
    pub group: Arc<str>,
    pub kind: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Arc<str>>,
    pub name: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub section_name: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ParentStatus {
    pub parent_ref: ParentRef,
    pub controller_name: Text,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AncestorStatus {
    pub ancestor_ref: ParentRef,
    pub controller_name: Text,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListenerStatus {
    pub name: String,
    pub supported_kinds: Vec<GroupKind>,
    pub attached_routes: u32,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupKind {
    pub group: Text,
    pub kind: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub r#type: Text,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feature {
    pub name: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<ListenerStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<ParentStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<AncestorStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub supported_features: Vec<Feature>,
    /// Why the object serves nothing at all. No part of the specification's status, which is silent about another
    /// controller's objects, and about a route whose Gateway cannot serve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<String>,
    /// The live endpoints that its routes send to, sorted. No part of the specification's status: with these, a
    /// reader can tell that a backend has no hosts, although a change of workloads compiles nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<Arc<str>>,
}

/// Where in a status a list of conditions stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place<'a> {
    Object,
    Listener(&'a str),
    /// A route's parent, or a policy's ancestor.
    Parent(&'a ParentRef),
}

impl Status {
    pub fn places(&self) -> impl Iterator<Item = (Place<'_>, &[Condition])> {
        let listeners =
            self.listeners.iter().map(|it| (Place::Listener(&it.name), &*it.conditions));
        let parents =
            self.parents.iter().map(|it| (Place::Parent(&it.parent_ref), &*it.conditions));
        let ancestors =
            self.ancestors.iter().map(|it| (Place::Parent(&it.ancestor_ref), &*it.conditions));
        [(Place::Object, &*self.conditions)]
            .into_iter()
            .chain(listeners)
            .chain(parents)
            .chain(ancestors)
    }

    pub fn places_mut(&mut self) -> impl Iterator<Item = (Place<'_>, &mut Vec<Condition>)> {
        let listeners =
            self.listeners.iter_mut().map(|it| (Place::Listener(&it.name), &mut it.conditions));
        let parents =
            self.parents.iter_mut().map(|it| (Place::Parent(&it.parent_ref), &mut it.conditions));
        let ancestors = self
            .ancestors
            .iter_mut()
            .map(|it| (Place::Parent(&it.ancestor_ref), &mut it.conditions));
        [(Place::Object, &mut self.conditions)]
            .into_iter()
            .chain(listeners)
            .chain(parents)
            .chain(ancestors)
    }

    /// Gives each condition the time it had in `previous` if its truth is the same, and else the present time.
    /// Afterwards the two are equal unless something changed.
    pub fn follow(&mut self, previous: Option<&Status>, now_ms: u64) {
        for (place, conditions) in self.places_mut() {
            let before = previous.and_then(|it| it.places().find(|(other, _)| *other == place));
            let before = before.map_or(&[][..], |(_, conditions)| conditions);
            for condition in conditions {
                let same = |it: &&Condition| {
                    it.r#type == condition.r#type && it.status == condition.status
                };
                let kept = before.iter().find(same).and_then(|it| it.last_transition_time.clone());
                condition.last_transition_time = Some(kept.unwrap_or_else(|| timestamp(now_ms)));
            }
        }
    }

    /// One line for each distinct fault, to follow the object's name in a warning.
    pub fn faults(&self) -> Vec<String> {
        self.lines(Condition::is_fault)
    }

    /// The first fault by which the object, or one of its parents or listeners, is not accepted.
    pub fn refusal(&self) -> Option<String> {
        self.lines(Condition::is_refusal).into_iter().next()
    }

    fn lines(&self, is_wanted: fn(&Condition) -> bool) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let mut said = Vec::new();
        for (place, conditions) in self.places() {
            for Condition { reason, message, .. } in conditions.iter().filter(|it| is_wanted(it)) {
                let listener = match place {
                    Place::Listener(name) => format!("listener {name}: "),
                    _ => String::new(),
                };
                if !said.contains(&(listener.clone(), message)) {
                    lines.push(format!("{listener}{reason}: {message}"));
                    said.push((listener, message));
                }
            }
        }
        let unsaid = |why: &&String| said.iter().all(|(_, message)| **message != **why);
        lines.extend(self.idle.iter().filter(unsaid).map(|why| format!("ServesNothing: {why}")));
        lines
    }

    /// Adds a fault that concerns the whole object: under each parent or ancestor if it has any. It takes the place
    /// of a good condition of its type, and adds its message to a bad one.
    pub fn note(&mut self, fault: &Condition) {
        let is_nested = !self.parents.is_empty() || !self.ancestors.is_empty();
        for (place, conditions) in self.places_mut() {
            if matches!((place, is_nested), (Place::Object, false) | (Place::Parent(_), true)) {
                merge(conditions, fault);
            }
        }
    }
}

/// See [`Status::note`].
pub(crate) fn merge(conditions: &mut Vec<Condition>, fault: &Condition) {
    match conditions.iter_mut().find(|it| it.r#type == fault.r#type) {
        None => conditions.push(fault.clone()),
        Some(known) if !known.is_fault() => *known = fault.clone(),
        Some(known) if known.message.ends_with(MORE) || known.message.contains(&*fault.message) => {
        }
        Some(known) if known.message.len() > MAX_MESSAGE_CHARS / 2 => {
            known.message.to_mut().push_str(MORE);
        }
        Some(known) => known.message = format!("{}; {}", known.message, fault.message).into(),
    }
}

/// What the translators say while they run. An object that nobody mentions has no status: it is not ours.
#[derive(Default)]
pub(crate) struct Statuses {
    pub of_object: HashMap<ObjectId, Status>,
    /// Applied once all have run, so that the order of the translators does not matter.
    pub notes: Vec<(ObjectId, Condition)>,
}

impl Statuses {
    pub fn of(&mut self, object: &Object) -> &mut Status {
        self.of_object.entry(object.id.clone()).or_default()
    }

    /// See [`Status::note`].
    pub fn note(&mut self, id: &ObjectId, fault: Condition) {
        self.notes.push((id.clone(), fault));
    }
}
