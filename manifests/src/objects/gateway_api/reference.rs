//! References from one object to another.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::objects::id::ObjectId;
use crate::objects::kind::Kind;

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

impl ParentRef {
    /// The parent's namespace. `route` is the object that holds the reference.
    pub(crate) fn namespace_for<'a>(&'a self, route: &'a ObjectId) -> &'a str {
        self.namespace.as_deref().unwrap_or(&*route.namespace)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupKind {
    pub group: Cow<'static, str>,
    pub kind: Cow<'static, str>,
}

#[derive(Clone, Deserialize)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl Reference {
    pub fn is(&self, kind: Kind) -> bool {
        is_kind(&self.group, &self.kind, kind)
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

pub fn is_kind(group: &str, name: &str, kind: Kind) -> bool {
    name == kind.name() && (group == kind.group() || (group == "core" && kind.group().is_empty()))
}

#[derive(Clone, Deserialize)]
pub struct BackendTarget {
    #[serde(flatten)]
    pub to: Reference,
    pub port: Option<u16>,
    /// Whether the backend speaks gRPC regardless of the route's kind, as a gRPC auth service does.
    #[serde(skip)]
    pub speaks_grpc: bool,
}

impl BackendTarget {
    pub fn lacks_port(&self) -> bool {
        self.port.is_none() && self.to.is(Kind::Service)
    }
}

pub fn parent_ref(ObjectId { kind, namespace, name }: &ObjectId) -> ParentRef {
    let (namespace, name) = (Some(namespace.clone()), name.clone());
    let (group, kind) = (kind.group().into(), kind.name().into());
    ParentRef { group, kind, namespace, name, section_name: None, port: None }
}
