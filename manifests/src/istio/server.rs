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
        let origin = Origin::new(&gateway.id, format!("servers[{at}]"));
        let mut note = |condition| statuses.note(&gateway.id, condition);
        let settings = spec.tls.as_ref();
        let mode = match spec.port.protocol() {
            PortProtocol::Udp => Err("UDP"),
            PortProtocol::Http if settings.is_some_and(|it| it.https_redirect) => {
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
        let (mode, ip) = both
            .map_err(|what| note(ServerError::Unsupported(what).condition(&origin.field)))
            .ok()?;

        let termination = settings.filter(|_| matches!(mode, ServerMode::Https | ServerMode::Tls));
        if let Some(unknown) = termination.map(|tls| tls.ciphers().1).filter(|it| !it.is_empty()) {
            let (field, names) = (&origin.field, unknown.join(", "));
            note(partially_invalid(format!(
                "{field} does not offer these, which Envoy lacks: {names}"
            )));
        }
        let host = |written: &'a String| match written.split_once('/').unwrap_or(("*", written)) {
            (".", host) => (&*gateway.id.namespace, host.to_ascii_lowercase()),
            (namespace, host) => (namespace, host.to_ascii_lowercase()),
        };
        Some(Server {
            origin,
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

    /// Why the server serves nothing on proxies that run in `proxy_namespace`.
    pub fn fault_in(&self, objects: &Objects, proxy_namespace: &str) -> Option<Condition> {
        self.tls(objects, proxy_namespace).err().map(|error| error.condition(&self.origin.field))
    }

    fn tls(
        &self,
        objects: &Objects,
        proxy_namespace: &str,
    ) -> Result<Option<ServerTls>, ServerError> {
        let own = &*self.origin.object.namespace;
        let namespaces = &[own, proxy_namespace][usize::from(own == proxy_namespace)..];
        let credentials = Credentials { objects, namespaces };
        self.termination.map(|tls| server_tls(&credentials, tls)).transpose()
    }
}

enum ServerError {
    Unsupported(&'static str),
    Certificate(String),
}

impl ServerError {
    fn condition(self, field: &str) -> Condition {
        match self {
            ServerError::Certificate(why) => {
                let message = format!("{field} serves nothing: {why}");
                Condition::fault(RESOLVED_REFS, "InvalidCertificateRef", message)
            }
            ServerError::Unsupported(what) => partially_invalid(format!(
                "{field} serves nothing, because {what} is not supported"
            )),
        }
    }
}

fn server_tls(
    credentials: &Credentials<'_>,
    tls: &ServerTlsSettings,
) -> Result<ServerTls, ServerError> {
    let mode = match tls.mode {
        ServerTlsMode::IstioMutual => return Err(ServerError::Unsupported("ISTIO_MUTUAL")),
        ServerTlsMode::AutoPassthrough => return Err(ServerError::Unsupported("AUTO_PASSTHROUGH")),
        ServerTlsMode::Simple | ServerTlsMode::Passthrough => None,
        _ if tls.is_pinned() => {
            return Err(ServerError::Unsupported("pinning clients' certificates"));
        }
        _ if !tls.ca_crl.is_empty() && tls.trust_file().is_none() => {
            return Err(ServerError::Unsupported("caCrl beside a Secret"));
        }
        ServerTlsMode::Mutual => Some(ClientCertMode::Required),
        ServerTlsMode::OptionalMutual => Some(ClientCertMode::Optional),
    };
    let named = tls.credentials().map(|name| credentials.certificate(name, TlsSide::Server));
    let mut certificates =
        named.collect::<Result<Vec<_>, _>>().map_err(ServerError::Certificate)?;
    if certificates.is_empty() {
        certificates.extend(tls.files().map(|(chain, key)| certificate_files(chain, key)));
    }
    certificates.dedup();
    if certificates.is_empty() {
        return Err(ServerError::Certificate("it names no certificate".to_owned()));
    }
    let clients = |mode| {
        let trust = match (non_empty(&tls.ca_cert_credential_name), tls.trust_file()) {
            (Some(name), _) => credentials.trust(name),
            (None, Some(path)) => Ok(trust_file(path, non_empty(&tls.ca_crl))),
            (None, None) => credentials.trust(tls.credentials().next().unwrap_or_default()),
        };
        let trust = trust.map_err(ServerError::Certificate)?;
        Ok(ClientAuth { trust, mode, names: alt_names(&tls.subject_alt_names) })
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
