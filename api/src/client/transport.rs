//! One HTTP/1.1 exchange on a connection of its own, in the clear or in TLS, directly or through a proxy.
//!
//! No connection is kept: on one that was, a replica that died earlier looks like one that died holding the request.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::{Request, Response};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use reqwest::Url;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::failure::Failure;

/// A name may stand for more replicas than anyone would wait for.
const MAX_ADDRESSES: usize = 64;

/// One replica: a server's URL, and one way to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub url: Url,
    pub way: Way,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Way {
    Direct(SocketAddr),
    Proxy,
    /// Why the name has no address.
    Unresolved(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.as_str().trim_end_matches('/'))?;
        match self.way {
            Way::Direct(address) if self.url.domain().is_some() => write!(f, " ({})", address.ip()),
            _ => Ok(()),
        }
    }
}

pub struct Transport {
    pub tls: Option<TlsConnector>,
    pub proxies: Matcher,
    /// For finding a name's addresses, and again for everything up to a connection that takes a request.
    pub connect_timeout: Duration,
}

pub struct Link {
    sender: SendRequest<Full<Bytes>>,
    /// The proxy that is to forward the request, unless it only carries a tunnel.
    forwarder: Option<Intercept>,
}

/// Trusts the certificates in `ca_file`, or else the system's.
pub fn tls(ca_file: Option<&Path>) -> Result<TlsConnector, Failure> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = ca_file {
        let unusable =
            |why: &dyn fmt::Display| Failure::usage(format!("--ca-cert {}: {why}", file.display()));
        let pem = crate::input::read_file(file).map_err(|failure| unusable(&failure.message))?;
        for certificate in CertificateDer::pem_slice_iter(&pem) {
            roots
                .add(certificate.map_err(|error| unusable(&error))?)
                .map_err(|error| unusable(&error))?;
        }
        if roots.is_empty() {
            return Err(unusable(&"it holds no certificate in PEM"));
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let config = ClientConfig::builder_with_provider(chancery_net::crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Failure::io("cannot set up TLS", error))?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or_default()
}

pub fn is_loopback(url: &Url) -> bool {
    let host = host(url).trim_end_matches('.');
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

impl Transport {
    fn proxy(&self, url: &Url) -> Option<Intercept> {
        self.proxies.intercept(&url.as_str().parse().ok()?).filter(|_| !is_loopback(url))
    }

    /// Each address of a name is a replica of its own: one that takes connections may still be unable to answer.
    pub async fn targets(&self, url: &Url) -> Vec<Target> {
        let look_up =
            || timeout(self.connect_timeout, tokio::net::lookup_host((host(url), port(url))));
        let ways = match self.proxy(url) {
            Some(_) => vec![Way::Proxy],
            None => match look_up().await {
                Ok(Ok(addresses)) => addresses.take(MAX_ADDRESSES).map(Way::Direct).collect(),
                Ok(Err(error)) => vec![Way::Unresolved(error.to_string())],
                Err(_) => vec![Way::Unresolved("the name was not resolved in time".to_owned())],
            },
        };
        ways.into_iter().map(|way| Target { url: url.clone(), way }).collect()
    }

    /// After an error, no request has been sent.
    pub async fn connect(&self, target: &Target) -> io::Result<Link> {
        let late = |_| io::Error::new(io::ErrorKind::TimedOut, "no connection in time");
        timeout(self.connect_timeout, self.dial(target)).await.map_err(late)?
    }

    async fn dial(&self, Target { url, way }: &Target) -> io::Result<Link> {
        let proxy = self.proxy(url);
        let socket = match (way, proxy.as_ref().map(Intercept::uri)) {
            (Way::Direct(address), _) => TcpStream::connect(address).await?,
            (Way::Unresolved(why), _) => return Err(io::Error::other(why.clone())),
            (Way::Proxy, Some(uri)) if uri.scheme_str() == Some("http") => {
                let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
                TcpStream::connect((host, uri.port_u16().unwrap_or(80))).await?
            }
            (Way::Proxy, _) => return Err(io::Error::other("only an http:// proxy can be used")),
        };
        socket.set_nodelay(true)?;
        let Some(tls) = self.tls.as_ref().filter(|_| url.scheme() == "https") else {
            return Link::over(socket, proxy).await;
        };
        let name = ServerName::try_from(host(url).to_owned()).map_err(io::Error::other)?;
        match proxy {
            None => Link::over(tls.connect(name, socket).await?, None).await,
            proxy => {
                let tunnel = Link::over(socket, proxy).await?.tunnel(url).await?;
                Link::over(tls.connect(name, tunnel).await?, None).await
            }
        }
    }
}

impl Link {
    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        forwarder: Option<Intercept>,
    ) -> io::Result<Link> {
        let (sender, driver) = handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(driver.with_upgrades());
        Ok(Link { sender, forwarder })
    }

    async fn tunnel(self, url: &Url) -> io::Result<TokioIo<hyper::upgrade::Upgraded>> {
        let authority = format!("{}:{}", url.host_str().unwrap_or_default(), port(url));
        let request =
            Request::connect(authority).body(Full::default()).map_err(io::Error::other)?;
        let response = self.send(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("the proxy answered {}", response.status())));
        }
        hyper::upgrade::on(response).await.map(TokioIo::new).map_err(io::Error::other)
    }

    /// The request's URI is absolute.
    pub async fn send(
        mut self,
        mut request: Request<Full<Bytes>>,
    ) -> hyper::Result<Response<Incoming>> {
        let uri = request.uri().clone();
        let headers = request.headers_mut();
        headers
            .extend(uri.authority().and_then(|it| it.as_str().parse().ok()).map(|it| (HOST, it)));
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("chancery/", env!("CARGO_PKG_VERSION"))),
        );
        match (&self.forwarder, uri.path_and_query()) {
            (Some(proxy), _) => {
                headers.extend(proxy.basic_auth().map(|it| (PROXY_AUTHORIZATION, it.clone())))
            }
            (None, Some(path)) => *request.uri_mut() = path.clone().into(),
            (None, None) => {}
        }
        self.sender.send_request(request).await
    }
}
