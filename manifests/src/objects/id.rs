//! The kind, namespace and name that identify an object.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::kind::{ISTIO, Kind};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub kind: Kind,
    /// Empty for a kind that has none.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectId {
    /// The tie-break between objects of equal age: the Gateway API compares namespaces first, and Istio names.
    pub(crate) fn precedence(&self) -> (&str, &str) {
        let ObjectId { kind, namespace, name } = self;
        if kind.group() == ISTIO { (name, namespace) } else { (namespace, name) }
    }

    pub fn new(kind: Kind, namespace: &str, name: &str) -> ObjectId {
        ObjectId { kind, namespace: namespace.into(), name: name.into() }
    }

    /// `KIND/NAMESPACE/NAME`, with `-` for no namespace, as in the API's routes.
    pub fn path(&self) -> String {
        let namespace = if self.namespace.is_empty() { "-" } else { &self.namespace };
        format!("{}/{namespace}/{}", self.kind.label(), self.name)
    }

    /// The inverse of [`ObjectId::path`].
    pub fn from_path(path: &str) -> Option<ObjectId> {
        let (kind, rest) = path.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        let namespace = if namespace == "-" { "" } else { namespace };
        Some(ObjectId::new(Kind::from_label(kind)?, namespace, name))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

impl Serialize for ObjectId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.path())
    }
}
