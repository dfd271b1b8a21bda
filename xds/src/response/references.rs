//! The resources that Envoy subscribes to because other resources refer to them.

use chancery_proto::Kind;

use crate::model::Entry;
use crate::names::Name;

const HTTP_MANAGER: &[u8] = b".HttpConnectionManager";

#[derive(Debug, Default)]
pub struct References {
    /// May hold duplicates. It never holds clusters, because a route looks its cluster up without subscribing.
    pub names: Vec<(Kind, Name)>,
    /// Scopes and virtual hosts are subscribed to by wildcard, so a reference covers all of them.
    scopes: bool,
    virtual_hosts: bool,
}

impl References {
    pub fn add(&mut self, kind: Kind, entry: &Entry) {
        let content = &entry.content;
        self.names
            .extend(content.references.iter().filter(|(to, _)| *to != Kind::Cluster).cloned());
        match kind {
            Kind::Listener | Kind::Extension if !self.scopes => {
                let body = content.body.as_deref().unwrap_or_default();
                self.scopes = body.windows(HTTP_MANAGER.len()).any(|part| part == HTTP_MANAGER);
            }
            // Envoy drops virtual hosts that arrive before their route configuration.
            Kind::Route => self.virtual_hosts = true,
            _ => {}
        }
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Name> {
        self.names.iter().filter(move |(to, _)| *to == kind).map(|(_, name)| name)
    }

    pub fn covers_all(&self, kind: Kind) -> bool {
        match kind {
            Kind::ScopedRoute => self.scopes,
            Kind::VirtualHost => self.virtual_hosts,
            _ => false,
        }
    }
}
