//! One server of a Gateway, with its certificates.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;

use crate::model::{ClientAuth, ClientCertMode, Origin, Route, ServerTls, StreamRoute, TlsSide};
use crate::objects::istio::{
    PortProtocol, ServerSpec, ServerTlsMode, ServerTlsSettings, non_empty,
};
use crate::objects::{Object, ObjectId, Objects, covers};
use crate::services::credentials::{Credentials, alt_names, certificate_files, trust_file};
use crate::status::{Condition, RESOLVED_REFS, Statuses, partially_invalid};

pub struct Server<'a> {
    pub origin: Origin,
    pub address: SocketAddr,
    pub port_name: &'a str,
    /// The hosts in lower case, each with the namespace that may use it, or `*`.
    pub hosts: Vec<(&'a str, String)>,
    pub mode: ServerMode,
    /// The TLS settings, if this server terminates TLS.
    termination: Option<&'a ServerTlsSettings>,
    /// The attached VirtualServices, oldest first.
    pub attached: Vec<Attachment>,
}

/// A server with its certificates loaded for one role, whose namespace decides which Secrets it can use.
pub struct ResolvedServer<'a> {
    server: &'a Server<'a>,
    /// Whether the server serves nothing. It still keeps its hosts, so that no less strict server gets their traffic.
    pub is_refused: bool,
    pub tls: Option<ServerTls>,
}

impl<'a> Deref for ResolvedServer<'a> {
    type Target = Server<'a>;

    fn deref(&self) -> &Server<'a> {
        self.server
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerMode {
    Http,
    /// Plain HTTP that is redirected to HTTPS.
    Redirect,
    Tcp,
    Https,
    /// TLS is terminated, and its content is proxied as TCP.
    Tls,
    Passthrough,
}

/// What one VirtualService adds to a server.
pub struct Attachment {
    pub source: ObjectId,
    /// The VirtualService's position among all, from the oldest.
    pub rank: usize,
    /// The hosts that the server and the VirtualService share.
    pub hosts: Vec<String>,
    pub routes: Vec<Arc<Route>>,
    pub streams: Vec<StreamRoute>,
}

impl Attachment {
    /// The intersection of a stream route's TLS server names with the attachment's hosts.
    pub fn server_names<'a>(&'a self, stream: &'a StreamRoute) -> impl Iterator<Item = &'a str> {
        let names = stream.server_names.iter();
        let pairs = names.flat_map(|name| self.hosts.iter().map(move |host| (&**name, &**host)));
        pairs.filter_map(|(a, b)| covers(a, b).then_some(b).or(covers(b, a).then_some(a)))
    }
}

impl ServerMode {
    /// Servers can share a port only if their outer protocol is the same.
    pub fn outer_protocol(self) -> &'static str {
        match self {
            ServerMode::Http | ServerMode::Redirect => "HTTP",
            ServerMode::Tcp => "TCP",
            ServerMode::Https | ServerMode::Tls | ServerMode::Passthrough => "TLS",
        }
    }
}

impl<'a> Server<'a> {
    /// `None` if the server cannot have a port at all.
    pub fn new(
        gateway: &'a Object,
        at: usize,
        spec: &'a ServerSpec,
        statuses: &mut Statuses,
    ) -> Option<Server<'a>> {
        let (id, field) = (&gateway.id, &format!("servers[{at}]"));
        let settings = spec.tls.as_ref();
        let mode = match spec.port.protocol() {
            PortProtocol::Udp => Err("UDP"),
            PortProtocol::Http if settings.is_some_and(|tls| tls.https_redirect) => {
                Ok(ServerMode::Redirect)
            }
            PortProtocol::Http => Ok(ServerMode::Http),
            PortProtocol::Tcp => Ok(ServerMode::Tcp),
            _ if settings.is_none_or(|tls| tls.mode == ServerTlsMode::Passthrough) => {
                Ok(ServerMode::Passthrough)
            }
            PortProtocol::Https => Ok(ServerMode::Https),
            PortProtocol::Tls => Ok(ServerMode::Tls),
        };
        let ip = non_empty(&spec.bind).map_or(Ok(Ipv4Addr::UNSPECIFIED.into()), str::parse);
        let both = mode.and_then(|mode| Ok((mode, ip.map_err(|_| "binding a socket file")?)));
        let (mode, ip) = both.map_err(|what| statuses.note(id, unsupported(field, what))).ok()?;

        let termination = settings.filter(|_| matches!(mode, ServerMode::Https | ServerMode::Tls));
        let unknown = termination.map(|tls| tls.ciphers().1).unwrap_or_default();
        if !unknown.is_empty() {
            let message =
                format!("{field} does not offer these, which Envoy lacks: {}", unknown.join(", "));
            statuses.note(id, partially_invalid(message));
        }
        let host = |written: &'a String| match written.split_once('/').unwrap_or(("*", written)) {
            (".", host) => (&*gateway.id.namespace, host.to_ascii_lowercase()),
            (namespace, host) => (namespace, host.to_ascii_lowercase()),
        };
        Some(Server {
            origin: Origin::new(id, &**field),
            address: SocketAddr::new(ip, spec.port.number),
            port_name: &spec.port.name,
            hosts: spec.hosts.iter().map(host).collect(),
            mode,
            termination,
            attached: Vec::new(),
        })
    }

    pub fn resolve(&'a self, objects: &Objects, proxy_namespace: &str) -> ResolvedServer<'a> {
        let tls = self.tls(objects, proxy_namespace);
        ResolvedServer { server: self, is_refused: tls.is_err(), tls: tls.ok().flatten() }
    }

    /// The error says why the server serves nothing on proxies that run in `proxy_namespace`.
    pub fn tls(
        &self,
        objects: &Objects,
        proxy_namespace: &str,
    ) -> Result<Option<ServerTls>, Condition> {
        let Some(tls) = self.termination else { return Ok(None) };
        let own = &*self.origin.object.namespace;
        let namespaces = &[own, proxy_namespace][usize::from(own == proxy_namespace)..];
        server_tls(&Credentials { objects, namespaces }, tls, &self.origin.field).map(Some)
    }
}

fn unsupported(field: &str, what: &str) -> Condition {
    partially_invalid(format!("{field} serves nothing, because {what} is not supported"))
}

fn server_tls(
    credentials: &Credentials<'_>,
    tls: &ServerTlsSettings,
    field: &str,
) -> Result<ServerTls, Condition> {
    let refuse = |what| Err(unsupported(field, what));
    let invalid = |why: String| {
        let message = format!("{field} serves nothing: {why}");
        Condition::fault(RESOLVED_REFS, "InvalidCertificateRef", message)
    };
    let mode = match tls.mode {
        ServerTlsMode::IstioMutual => return refuse("ISTIO_MUTUAL"),
        ServerTlsMode::AutoPassthrough => return refuse("AUTO_PASSTHROUGH"),
        ServerTlsMode::Simple | ServerTlsMode::Passthrough => None,
        _ if tls.is_pinned() => return refuse("pinning clients' certificates"),
        _ if !tls.ca_crl.is_empty() && tls.trust_file().is_none() => {
            return refuse("caCrl beside a Secret");
        }
        ServerTlsMode::Mutual => Some(ClientCertMode::Required),
        ServerTlsMode::OptionalMutual => Some(ClientCertMode::Optional),
    };
    let named = tls.credentials().map(|name| credentials.certificate(name, TlsSide::Server));
    let mut certificates = named.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    if certificates.is_empty() {
        certificates.extend(tls.files().map(|(chain, key)| certificate_files(chain, key)));
    }
    certificates.dedup();
    if certificates.is_empty() {
        return Err(invalid("it names no certificate".to_owned()));
    }
    let clients = |mode| {
        let trust = match (non_empty(&tls.ca_cert_credential_name), tls.trust_file()) {
            (Some(name), _) => credentials.trust(name),
            (None, Some(path)) => Ok(trust_file(path, non_empty(&tls.ca_crl))),
            (None, None) => credentials.trust(tls.credentials().next().unwrap_or_default()),
        };
        Ok(ClientAuth {
            trust: trust.map_err(invalid)?,
            mode,
            names: alt_names(&tls.subject_alt_names),
        })
    };
    const VERSIONS: [&str; 4] = ["TLSv1_0", "TLSv1_1", "TLSv1_2", "TLSv1_3"];
    let version = |name: &str| VERSIONS.into_iter().find(|known| known.eq_ignore_ascii_case(name));
    Ok(ServerTls {
        certificates,
        clients: mode.map(clients).transpose()?,
        min_version: version(&tls.min_protocol_version),
        max_version: version(&tls.max_protocol_version),
        ciphers: tls.ciphers().0,
    })
}
