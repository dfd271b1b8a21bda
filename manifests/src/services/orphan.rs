//! Assignments that the objects no longer define. Proxies that a rollout holds back, or has rolled back, still use a
//! port or a subset that the objects have dropped, and so still need updates to its hosts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assignment::{Assignment, build_assignment, static_services};
use super::service::Service;
use super::workloads;
use crate::objects::{Kind, Labels, Object, Objects};

/// If a service's objects are larger than this, a dropped port keeps the hosts that it had.
const MAX_DEFINITION_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Orphan {
    pub name: String,
    /// What [`crate::Assignments::of_orphan`] needs to compute the hosts again.
    pub recipe: Vec<u8>,
}

/// What defined an orphan. Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    host: String,
    port: u16,
    labels: Labels,
    is_entry: bool,
    /// The Service or the ServiceEntries, as they were last stored with the port.
    definition: Vec<String>,
}

impl Orphan {
    pub(super) fn new(name: String, service: &Service<'_>, port: u16, labels: &Labels) -> Orphan {
        let size: usize = service.objects().map(|object| object.stored().len()).sum();
        let kept = service.objects().filter(|_| size <= MAX_DEFINITION_BYTES);
        let definition =
            kept.map(|object| String::from_utf8_lossy(object.stored()).into()).collect();
        let (host, is_entry) = (service.host.clone(), service.kubernetes.is_none());
        let recipe = Recipe { host, port, labels: labels.clone(), is_entry, definition };
        Orphan { name, recipe: serde_json::to_vec(&recipe).unwrap_or_default() }
    }
}

impl Recipe {
    /// The assignment as `objects` give it, or `None` if they lack the port.
    pub fn assignment_in(&self, objects: &Objects, name: &str) -> Option<Assignment> {
        let (service, _) = static_services(objects, &self.host)
            .find(|(service, _)| service.assignment(self.port, &self.labels) == name)?;
        let all = workloads::of_port(objects, &service, service.port(self.port)?);
        Some(build_assignment(&service, self.port, &self.labels, &all))
    }

    pub fn restore(&self, objects: &Objects) -> Option<Objects> {
        let kind = if self.is_entry { Kind::ServiceEntry } else { Kind::Service };
        let mut restored = objects.clone();
        for text in &self.definition {
            restored.insert(Arc::new(Object::from_stored(kind, text.clone().into()).ok()?));
        }
        Some(restored)
    }
}
