//! One listener of a Gateway: whether it can serve, and which routes it allows.

use super::hostname::Hostname;
use super::references::{References, keep_loaded};
use super::streams::Streams;
use super::virtual_hosts::VirtualHosts;
use crate::model::{ClientAuth, ClientCertMode, Origin, ServerTls, TlsSide};
use crate::objects::gateway_api::{
    FromNamespaces, Gateway, GroupKind, ListenerSpec, TlsMode, is_kind,
};
use crate::objects::kube::{self, NAMESPACE_LABEL};
use crate::objects::{Kind, ObjectId, Objects};
use crate::status::{
    CONFLICTED, Condition, ListenerStatus, PROGRAMMED, Problem, accepted, positive_condition,
    resolved_refs,
};

const INVALID_CERTIFICATE: &str = "InvalidCertificateRef";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenerProtocol {
    Http,
    Https,
    Terminate,
    Passthrough,
    Tcp,
}

impl ListenerProtocol {
    fn of(spec: &ListenerSpec) -> Option<ListenerProtocol> {
        match (&*spec.protocol, spec.tls.as_ref().map(|tls| tls.mode)) {
            ("HTTP", _) => Some(ListenerProtocol::Http),
            ("HTTPS", _) => Some(ListenerProtocol::Https),
            ("TLS", Some(TlsMode::Passthrough)) => Some(ListenerProtocol::Passthrough),
            ("TLS", _) => Some(ListenerProtocol::Terminate),
            ("TCP", _) => Some(ListenerProtocol::Tcp),
            _ => None,
        }
    }

    fn kinds(self) -> &'static [Kind] {
        match self {
            ListenerProtocol::Http | ListenerProtocol::Https => &[Kind::HttpRoute, Kind::GrpcRoute],
            ListenerProtocol::Terminate => &[Kind::TlsRoute, Kind::TcpRoute],
            ListenerProtocol::Passthrough => &[Kind::TlsRoute],
            ListenerProtocol::Tcp => &[Kind::TcpRoute],
        }
    }

    /// TLS listeners can share a port, because the server name tells them apart.
    fn is_tls(self) -> bool {
        !matches!(self, ListenerProtocol::Http | ListenerProtocol::Tcp)
    }
}

pub struct ListenerBuilder<'a> {
    pub origin: Origin,
    pub spec: &'a ListenerSpec,
    /// `None` if the protocol is not supported.
    pub protocol: Option<ListenerProtocol>,
    pub host: Hostname<'a>,
    /// The hostnames of the other listeners on this port. A listener that cannot serve keeps its hostname, so that a
    /// lost certificate does not hand the host to a wider listener.
    pub sibling_hosts: Vec<Hostname<'a>>,
    pub tls: Option<ServerTls>,
    pub refusal: Option<Problem>,
    pub unresolved: Vec<Problem>,
    pub attached: u32,
    /// Keeps a route that selects this listener through several references from being attached twice.
    pub last_attached: Option<&'a ObjectId>,
    pub hosts: VirtualHosts<'a>,
    pub streams: Streams<'a>,
    /// The kinds of route that the listener allows.
    pub kinds: Vec<Kind>,
    /// The conditions that result from sharing a port.
    warnings: Vec<Condition>,
}

impl<'a> ListenerBuilder<'a> {
    pub fn new(
        references: &References<'_>,
        id: &ObjectId,
        gateway: &'a Gateway,
        index: usize,
    ) -> Self {
        let spec = &gateway.listeners[index];
        let host = host_of(spec);
        let mut listener = ListenerBuilder {
            origin: Origin::new(id, format!("listeners[{index}]")),
            spec,
            protocol: ListenerProtocol::of(spec),
            host,
            sibling_hosts: Vec::new(),
            tls: None,
            refusal: None,
            unresolved: Vec::new(),
            attached: 0,
            last_attached: None,
            hosts: VirtualHosts::new(host),
            streams: Streams::default(),
            kinds: Vec::new(),
            warnings: Vec::new(),
        };
        let Some(protocol) = listener.protocol else {
            let message = format!("the protocol {} is not HTTP, HTTPS, TLS or TCP", spec.protocol);
            listener.refusal = Some(Problem::new("UnsupportedProtocol", message));
            return listener;
        };
        listener.check_port_sharing(protocol, gateway);
        if listener.terminates_tls() {
            listener.load_tls(references, id, gateway);
        }
        listener.choose_kinds(protocol);
        listener
    }

    fn terminates_tls(&self) -> bool {
        matches!(self.protocol, Some(ListenerProtocol::Https | ListenerProtocol::Terminate))
    }

    fn check_port_sharing(&mut self, protocol: ListenerProtocol, gateway: &'a Gateway) {
        let port = self.spec.port;
        let mut overlapping = Vec::new();
        let on_port = gateway.listeners.iter().filter(|other| other.port == port);
        for other in on_port.filter(|other| other.name != self.spec.name) {
            let Some(theirs) = ListenerProtocol::of(other) else { continue };
            let (host, name) = (host_of(other), &*other.name);
            if protocol != theirs && !(protocol.is_tls() && theirs.is_tls()) {
                let message = format!("listener {name} takes {} on port {port}", other.protocol);
                self.refusal = Some(Problem::new("ProtocolConflict", message));
            } else if host == self.host {
                let message = format!("listener {name} has the same hostname on port {port}");
                self.refusal.get_or_insert(Problem::new("HostnameConflict", message));
            } else if !self.sibling_hosts.contains(&host) {
                self.sibling_hosts.push(host);
                overlapping.extend(self.host.intersect(host).map(|_| name));
            }
        }
        if let Some(conflict) = &self.refusal {
            self.warnings.push(conflict.condition(CONFLICTED));
        } else if protocol.is_tls() && !overlapping.is_empty() {
            let message = format!(
                "its hostname overlaps with that of {}; each host is served by the most specific listener alone",
                overlapping.join(", ")
            );
            let overlap = Condition::fault("OverlappingTLSConfig", "OverlappingHostnames", message);
            self.warnings.push(overlap);
        }
    }

    fn load_tls(&mut self, references: &References<'_>, id: &ObjectId, gateway: &Gateway) {
        let written = self.spec.tls.as_ref().map_or(&[][..], |tls| &tls.certificate_refs);
        if written.is_empty() {
            self.unresolved
                .push(Problem::new(INVALID_CERTIFICATE, "it has no tls.certificateRefs"));
        }
        let load = |to| references.certificate(id, to, TlsSide::Server, INVALID_CERTIFICATE);
        let certificates = keep_loaded(written.iter().map(load), &mut self.unresolved);

        let mut clients = None;
        let validation = gateway.tls.frontend.validation(self.spec.port);
        let is_https = self.protocol == Some(ListenerProtocol::Https);
        if let Some(validation) = validation.filter(|_| is_https) {
            let (written, wrong_kind) =
                (&validation.ca_certificate_refs, "InvalidCACertificateKind");
            let Some(trust) = references.authorities(id, written, wrong_kind, &mut self.unresolved)
            else {
                let message = "none of the CA certificates for checking clients is usable";
                self.refusal.get_or_insert(Problem::new("NoValidCACertificate", message));
                return;
            };
            let mode = match validation.is_insecure() {
                true => ClientCertMode::AcceptUntrusted,
                false => ClientCertMode::Required,
            };
            clients = Some(ClientAuth { trust, mode, names: Vec::new() });
        }
        if !certificates.is_empty() {
            self.tls = Some(ServerTls { certificates, clients, ..ServerTls::default() });
        }
    }

    fn choose_kinds(&mut self, protocol: ListenerProtocol) {
        let written = &self.spec.allowed_routes.kinds;
        let names =
            |allowed: &GroupKind, kind: &Kind| is_kind(&allowed.group, &allowed.kind, *kind);
        let is_wanted =
            |kind: &Kind| written.is_empty() || written.iter().any(|allowed| names(allowed, kind));
        self.kinds = protocol.kinds().iter().copied().filter(is_wanted).collect();
        let is_unknown = |allowed: &&GroupKind| !self.kinds.iter().any(|kind| names(allowed, kind));
        for GroupKind { group, kind } in written.iter().filter(is_unknown) {
            let message = format!("this listener cannot take a {kind} of the group {group}");
            self.unresolved.push(Problem::new("InvalidRouteKinds", message));
        }
    }

    pub fn can_serve(&self) -> bool {
        self.refusal.is_none() && (self.tls.is_some() || !self.terminates_tls())
    }

    /// A namespace that is not stored has only the label with its name.
    pub fn allows_namespace(&self, objects: &Objects, namespace: &str) -> bool {
        let allowed = &self.spec.allowed_routes.namespaces;
        match allowed.from {
            FromNamespaces::All => true,
            FromNamespaces::Same => namespace == &*self.origin.object.namespace,
            FromNamespaces::Selector => allowed.selector.as_ref().is_some_and(|selector| {
                let stored = objects.find::<kube::Namespace>("", namespace);
                selector.selects(|key| match stored {
                    Some((object, _)) => object.labels.get(key).map(String::as_str),
                    None => (key == NAMESPACE_LABEL).then_some(namespace),
                })
            }),
        }
    }

    /// The stored Namespace whose labels the listener's selector reads.
    pub fn selected_namespace<'o>(
        &self,
        objects: &'o Objects,
        namespace: &str,
    ) -> Option<&'o ObjectId> {
        let selects = matches!(self.spec.allowed_routes.namespaces.from, FromNamespaces::Selector);
        selects.then(|| Some(&objects.find::<kube::Namespace>("", namespace)?.0.id))?
    }

    /// False if the hostname does not fit this listener, or if a more specific listener gets all its requests.
    pub fn serves(&self, hostname: Hostname<'a>) -> bool {
        let shadows = |other: &Hostname<'a>| self.host.covers(*other) && other.covers(hostname);
        self.host.intersect(hostname).is_some() && !self.sibling_hosts.iter().any(shadows)
    }

    /// `gateway_problem` is why the whole Gateway serves nothing.
    pub fn status(&self, gateway_problem: Option<&Problem>) -> ListenerStatus {
        let cause = match self.can_serve() {
            true => gateway_problem,
            false => self.refusal.as_ref().or(self.unresolved.first()),
        };
        let idle = cause.map(|cause| Problem::new("Invalid", cause.message.clone()));
        let mut conditions = vec![
            accepted(&self.refusal),
            resolved_refs(&self.unresolved),
            positive_condition(PROGRAMMED, "it is in the Gateway's snapshot", &idle),
        ];
        conditions.extend_from_slice(&self.warnings);
        let name_of =
            |kind: &Kind| GroupKind { group: kind.group().into(), kind: kind.name().into() };
        ListenerStatus {
            name: self.spec.name.clone(),
            supported_kinds: self.kinds.iter().map(name_of).collect(),
            attached_routes: self.attached,
            conditions,
        }
    }
}

fn host_of(spec: &ListenerSpec) -> Hostname<'_> {
    spec.hostname.as_deref().map_or(Hostname::ANY, Hostname::new)
}
