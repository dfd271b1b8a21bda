//! A discovery response, encoded once for all the streams that send it.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Kind;

use crate::model::Entry;
use crate::names::Name;
use crate::version::Version;
use crate::wire::response::{self, Resource};

const HTTP_MANAGER: &[u8] = b".HttpConnectionManager";

pub struct EncodedResponse {
    pub frame: Bytes,
    pub summary: Arc<ResponseSummary>,
}

/// What a stream remembers of a response until it is answered.
#[derive(Debug, Default)]
pub struct ResponseSummary {
    pub nonce: u64,
    pub version: Version,
    /// The names that the response adds, changes or removes. A NACK makes all of them uncertain.
    pub names: Vec<Name>,
    /// The resources that the proxy may wait for once it has applied the response.
    pub references: References,
}

pub fn delta_frame(
    kind: Kind,
    summary: &ResponseSummary,
    resources: Vec<Resource>,
    removed_resources: Vec<String>,
) -> Bytes {
    response::frame(&response::Delta {
        system_version_info: summary.version.to_string(),
        resources,
        type_url: kind.type_url().to_owned(),
        nonce: summary.nonce.to_string(),
        removed_resources,
    })
}

/// The resources that Envoy subscribes to because other resources refer to them.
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
