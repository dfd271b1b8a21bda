//! One HTTP/1.1 exchange on a connection of its own, with or without TLS, directly or through a
//! proxy.
//!
//! No connection is kept. On a kept one, a replica that died before the request would look like one
//! that died while handling it, and the write would be in doubt for no reason.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::Full;
use hyper::Response;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt};
use url::Url;

use super::config::{host, is_loopback};
use super::request::HttpRequest;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A name may have more addresses than anyone would wait for.
const MAX_ADDRESSES: usize = 64;
const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("chancery/", env!("CARGO_PKG_VERSION")));

/// One replica: a server's URL, and one address for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub url: Url,
    pub address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Direct(SocketAddr),
    /// The proxy resolves the name.
    Proxied,
    /// Why the name has no address.
    Unresolved(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.as_str().trim_end_matches('/'))?;
        match self.address {
            Address::Direct(socket) if self.url.domain().is_some() => {
                write!(f, " ({})", socket.ip())
            }
            _ => Ok(()),
        }
    }
}

/// No request has been sent.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no connection in time")]
    TimedOut,
    #[error("cannot connect")]
    Failed(#[source] BoxError),
}

impl ConnectError {
    pub fn tls_error(&self) -> Option<&rustls::Error> {
        let ConnectError::Failed(error) = self else { return None };
        error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
    }
}

pub struct Transport {
    tls: TlsConnector,
    pub proxies: Matcher,
    /// Applies to resolving a name, and again to connecting, including any tunnel and TLS.
    connect_timeout: Duration,
}

impl Transport {
    pub fn new(tls: ClientConfig, request_timeout: Duration) -> Transport {
        let connect_timeout = CONNECT_TIMEOUT.min(request_timeout / 2);
        Transport { tls: Arc::new(tls).into(), proxies: Matcher::from_env(), connect_timeout }
    }

    fn proxy(&self, url: &Url) -> Option<Intercept> {
        self.proxies.intercept(&url.as_str().parse().ok()?).filter(|_| !is_loopback(url))
    }

    /// Each address of a name is a replica of its own, because one that accepts connections may
    /// still be unable to answer.
    pub async fn resolve(&self, url: &Url) -> Vec<Target> {
        let name = (host(url), url.port_or_known_default().unwrap_or_default());
        let addresses = match self.proxy(url) {
            Some(_) => vec![Address::Proxied],
            None => match timeout(self.connect_timeout, lookup_host(name)).await {
                Ok(Ok(found)) => found.take(MAX_ADDRESSES).map(Address::Direct).collect(),
                Ok(Err(error)) => vec![Address::Unresolved(error.to_string())],
                Err(_) => vec![Address::Unresolved("the name was not resolved in time".to_owned())],
            },
        };
        addresses.into_iter().map(|address| Target { url: url.clone(), address }).collect()
    }

    pub async fn connect(&self, target: &Target) -> Result<Connection, ConnectError> {
        let connected = timeout(self.connect_timeout, self.dial(target)).await;
        connected.map_err(|_| ConnectError::TimedOut)?.map_err(ConnectError::Failed)
    }

    async fn dial(&self, Target { url, address }: &Target) -> Result<Connection, BoxError> {
        let (socket, forward_proxy) = match (address, self.proxy(url)) {
            (Address::Direct(address), _) => (TcpStream::connect(address).await?, None),
            (Address::Unresolved(reason), _) => return Err(reason.as_str().into()),
            (Address::Proxied, Some(proxy)) if proxy.uri().scheme_str() == Some("http") => {
                if url.scheme() == "https" {
                    let tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
                    let tunnel = tunnel.with_headers(headers(Some(&proxy)));
                    (tunnel.oneshot(url.as_str().parse()?).await?.into_inner(), None)
                } else {
                    let socket = HttpConnector::new().oneshot(proxy.uri().clone()).await?;
                    (socket.into_inner(), Some(proxy))
                }
            }
            (Address::Proxied, _) => return Err("only an http:// proxy can be used".into()),
        };
        socket.set_nodelay(true)?;
        if url.scheme() != "https" {
            return Connection::new(socket, forward_proxy).await;
        }
        let name = ServerName::try_from(host(url).to_owned())?;
        Connection::new(self.tls.connect(name, socket).await?, None).await
    }
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Set if the other end is a proxy that forwards plain HTTP, and not a tunnel.
    forward_proxy: Option<Intercept>,
}

impl Connection {
    async fn new(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        forward_proxy: Option<Intercept>,
    ) -> Result<Connection, BoxError> {
        let (sender, driver) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Connection { sender, forward_proxy })
    }

    /// The request's URI must be absolute.
    pub async fn send(mut self, mut request: HttpRequest) -> hyper::Result<Response<Incoming>> {
        let uri = request.uri().clone();
        let authority = uri.authority().and_then(|authority| authority.as_str().parse().ok());
        request.headers_mut().extend(authority.map(|authority| (HOST, authority)));
        request.headers_mut().extend(headers(self.forward_proxy.as_ref()));
        if let (None, Some(path)) = (&self.forward_proxy, uri.path_and_query()) {
            *request.uri_mut() = path.clone().into();
        }
        self.sender.send_request(request).await
    }
}

/// The headers of every request, with the credentials of the proxy that it is addressed to.
fn headers(proxy: Option<&Intercept>) -> HeaderMap {
    let credentials = proxy.and_then(Intercept::basic_auth);
    let credentials = credentials.map(|value| (PROXY_AUTHORIZATION, value.clone()));
    [(USER_AGENT, AGENT)].into_iter().chain(credentials).collect()
}
