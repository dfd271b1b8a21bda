//! The typed forms of the Gateway API's kinds, and the rules that span their fields.

mod filter;
mod gateway;
mod policy;
mod route;

use serde::Deserialize;

pub use self::filter::*;
pub use self::gateway::*;
pub use self::policy::*;
pub use self::route::*;
use crate::Kind;
use crate::object::Fault;

#[derive(Clone, Deserialize)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl Reference {
    pub fn is(&self, kind: Kind) -> bool {
        names_kind(&self.group, &self.kind, kind)
    }

    /// `own` is the namespace of the object that holds the reference.
    pub fn namespace<'a>(&'a self, own: &'a str) -> &'a str {
        self.namespace.as_deref().unwrap_or(own)
    }

    /// Such as `Bucket.example.com photos`.
    pub fn describe(&self) -> String {
        let dot = if self.group.is_empty() { "" } else { "." };
        format!("{}{dot}{} {}", self.kind, self.group, self.name)
    }
}

pub fn names_kind(group: &str, name: &str, kind: Kind) -> bool {
    name == kind.name()
        && if kind.group().is_empty() {
            group.is_empty() || group == "core"
        } else {
            group == kind.group()
        }
}

fn fault(faults: &mut Vec<Fault>, field: impl Into<String>, message: impl Into<String>) {
    faults.push(Fault { field: field.into(), message: message.into() });
}

/// Faults each item of the list at `field` whose key an earlier item has. The schema keeps such lists short.
fn distinct<'a, T, K: PartialEq>(
    faults: &mut Vec<Fault>,
    field: &str,
    what: &str,
    items: &'a [T],
    key: impl Fn(&'a T) -> Option<K>,
) {
    let keys: Vec<_> = items.iter().map(key).collect();
    for (index, own) in keys.iter().enumerate().filter(|(_, key)| key.is_some()) {
        if let Some(first) = keys[..index].iter().position(|other| other == own) {
            fault(
                faults,
                format!("{field}[{index}]"),
                format!("has the same {what} as item {first}"),
            );
        }
    }
}
