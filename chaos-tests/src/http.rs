//! Requests through a proxy, on connections that the test controls.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::{DEADLINE, eventually_eq, loopback};

/// One HTTP/1.1 connection to a loopback port. It never reconnects or retries.
pub struct Connection(SendRequest<Empty<Bytes>>);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Connection {
    pub async fn open(port: u16) -> Result<Connection> {
        let socket = TcpStream::connect(loopback(port)).await.context("connect")?;
        socket.set_nodelay(true)?;
        let (sender, driver) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(Connection(sender))
    }

    pub async fn get(&mut self, path: &str, headers: &[(&str, &str)]) -> Result<Answer> {
        let mut request = Request::get(path);
        let host = headers.iter().all(|(name, _)| *name != "host").then_some(&("host", "test"));
        for (name, value) in headers.iter().chain(host) {
            request = request.header(*name, *value);
        }
        let exchange = async {
            self.0.ready().await.context("closed without notice")?;
            let (head, body) = self.0.send_request(request.body(Empty::new())?).await?.into_parts();
            let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
            Ok(Answer { status: head.status.as_u16(), headers: head.headers, body })
        };
        tokio::time::timeout(DEADLINE, exchange).await.context("no answer")?
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The name of the backend that answered. Anything but a 200 from a backend is an error.
    pub fn backend(&self) -> Result<&str> {
        match self.header("x-backend") {
            Some(name) if self.status == 200 => Ok(name),
            _ => bail!("{}", format!("{} {}", self.status, self.body).trim_end()),
        }
    }
}

/// One request on a new connection.
pub async fn get(port: u16, path: &str, headers: &[(&str, &str)]) -> Result<Answer> {
    Connection::open(port).await?.get(path, headers).await
}

/// The name of the backend that answers one request, or else the status or the error.
pub async fn answered_by(port: u16, path: &str, headers: &[(&str, &str)]) -> String {
    let backend =
        get(port, path, headers).await.and_then(|answer| answer.backend().map(str::to_owned));
    backend.unwrap_or_else(|error| format!("{error:#}"))
}

pub async fn served_by(port: u16) -> String {
    answered_by(port, "/", &[]).await
}

pub async fn wait_for_backend(port: u16, name: &str) {
    eventually_eq(&format!("the backend behind port {port}"), name, async || served_by(port).await)
        .await;
}
