//! A host as the sidecars of one namespace see it: its ports, its addresses and its other names.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::objects::hostnames::{patterns_over, service_of};
use crate::objects::{ObjectId, Objects};
use crate::services::{Service, Speech, abbreviated};

#[derive(Debug)]
pub struct Host {
    pub name: String,
    pub ports: Vec<(u16, Speech)>,
    pub addresses: BTreeSet<(IpAddr, u8)>,
    pub nature: Nature,
    /// The Service, or the oldest ServiceEntry.
    pub object: Option<ObjectId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Service,
    Entry,
    /// Only a VirtualService knows of it.
    Virtual,
}

impl Host {
    pub fn seen_by(objects: &Objects, name: &str, client: &str) -> Option<Host> {
        let service = Service::seen_by(objects, name, client)?;
        Some(Host {
            ports: service.ports.iter().map(|it| (it.number, it.speech)).collect(),
            addresses: service.addresses(),
            nature: if service.entries().is_empty() { Nature::Service } else { Nature::Entry },
            object: Some(service.object.id.clone()),
            name: service.host,
        })
    }

    /// For a VirtualService's host that is no service, which Istio serves on port 80. `None` if it looks like one.
    ///
    /// Under a ServiceEntry's wildcard it also has the ports on which a client names it, or that entry would pass on
    /// what the VirtualService is there to stop.
    pub fn invented(objects: &Objects, name: &str, client: &str) -> Option<Host> {
        let is_free = !name.starts_with('*')
            && service_of(name).is_none()
            && abbreviated(objects, name).is_none();
        let (mut ports, addresses) = Host::over(objects, name, client)
            .map(|it| (it.ports, it.addresses))
            .unwrap_or_default();
        ports.retain(|(_, speech)| names_host(*speech));
        if ports.iter().all(|(port, _)| *port != 80) {
            ports.push((80, Speech::Http1));
        }
        is_free.then(|| Host {
            name: name.to_owned(),
            ports,
            addresses,
            nature: Nature::Virtual,
            object: None,
        })
    }

    /// The most specific service that covers a name.
    pub fn over(objects: &Objects, name: &str, client: &str) -> Option<Host> {
        patterns_over(name).find_map(|it| Host::seen_by(objects, &it, client))
    }

    /// What else a request's host may be, without its port.
    pub fn aliases(&self, client: &str) -> Vec<String> {
        let mut aliases = Vec::new();
        if let Some((namespace, name)) = service_of(&self.name) {
            aliases.extend([format!("{name}.{namespace}.svc"), format!("{name}.{namespace}")]);
            aliases.extend((namespace == client).then(|| name.to_owned()));
        }
        aliases.extend(self.addresses.iter().filter_map(|address| match address {
            (IpAddr::V4(ip), 32) => Some(ip.to_string()),
            (IpAddr::V6(ip), 128) => Some(format!("[{ip}]")),
            _ => None,
        }));
        aliases
    }
}

/// Whether HTTP routes can apply to a port.
pub fn may_be_http(speech: Speech) -> bool {
    !matches!(speech, Speech::Tls | Speech::Opaque)
}

/// Whether a client says on such a port which host it means.
pub fn names_host(speech: Speech) -> bool {
    matches!(speech, Speech::Http1 | Speech::Http2 | Speech::Tls)
}
