//! A request to the admin API, in a form that can be sent again to another replica.

use std::fs::File;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use reqwest::{Method, Url};

type Built = hyper::http::Result<hyper::Request<Full<Bytes>>>;

#[derive(Clone)]
pub struct Request {
    method: Method,
    /// The segments after `/v1`, not yet percent-encoded.
    path: Vec<String>,
    query: Vec<(&'static str, String)>,
    body: Bytes,
    if_match: Option<u64>,
    /// Made once, so that however often the request is sent it is applied at most once.
    idempotency_key: Option<String>,
    /// How long the replica was asked to hold its answer back.
    pub(super) held: Duration,
    /// Where a reply that is not JSON goes.
    pub(super) download: Option<Rc<File>>,
}

impl Request {
    pub fn get(path: &[&str]) -> Request {
        Request {
            method: Method::GET,
            path: path.iter().map(|&segment| segment.to_owned()).collect(),
            query: Vec::new(),
            body: Bytes::new(),
            if_match: None,
            idempotency_key: None,
            held: Duration::ZERO,
            download: None,
        }
    }

    pub fn write(method: Method, path: &[&str], body: impl Into<Bytes>) -> Request {
        Request {
            method,
            body: body.into(),
            idempotency_key: Some(fresh_key()),
            ..Request::get(path)
        }
    }

    pub fn delete(path: &[&str]) -> Request {
        Request::write(Method::DELETE, path, Bytes::new())
    }

    pub fn query(mut self, name: &'static str, value: Option<impl ToString>) -> Request {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub fn switch(self, name: &'static str, on: bool) -> Request {
        self.query(name, on.then_some(true))
    }

    /// Zero stands for "does not exist".
    pub fn if_match(self, if_match: Option<u64>) -> Request {
        Request { if_match, ..self }
    }

    /// A dry run stores nothing, so its outcome is never in doubt.
    pub fn dry_run(self) -> Request {
        Request { idempotency_key: None, ..self.switch("dry_run", true) }
    }

    pub fn wait(self, held: Duration) -> Request {
        Request { held, ..self.query("wait", Some(format!("{}ms", held.as_millis()))) }
    }

    pub fn download(self, file: File) -> Request {
        Request { download: Some(file.into()), ..self }
    }

    pub(super) fn is_write(&self) -> bool {
        self.idempotency_key.is_some()
    }

    pub(super) fn build(&self, server: &Url, token: Option<&str>) -> Built {
        let mut url =
            below(server, std::iter::once("v1").chain(self.path.iter().map(String::as_str)));
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        let mut builder = hyper::Request::builder()
            .method(self.method.clone())
            .uri(url.as_str())
            .header("accept", "application/json")
            .header(chancery_server::api::NOT_A_PAGE, "cli");
        if let Some(token) = token {
            builder = builder.header("authorization", format!("Bearer {token}"));
        }
        if let Some(key) = &self.idempotency_key {
            builder = builder.header("idempotency-key", key);
        }
        builder = match self.if_match {
            None => builder,
            Some(0) => builder.header("if-none-match", "*"),
            Some(version) => builder.header("if-match", format!("\"{version}\"")),
        };
        builder.body(self.body.clone().into())
    }
}

pub(super) fn probe(server: &Url) -> Built {
    hyper::Request::get(below(server, ["livez"]).as_str()).body(Full::default())
}

/// Appends segments to the server's path, which is not empty behind a gateway that adds a prefix.
fn below<'a>(server: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    // `Url`'s own segment encoder drops tabs and newlines, which would address another name.
    let mut path = server.path().trim_end_matches('/').to_owned();
    for segment in segments {
        path.push('/');
        for byte in segment.bytes() {
            match byte {
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => {
                    path.push(byte as char)
                }
                _ => path.push_str(&format!("%{byte:02X}")),
            }
        }
    }
    let mut url = server.clone();
    url.set_path(&path);
    url
}

/// `RandomState` is keyed by the operating system. A generator seeded from the clock could give one key to two
/// machines that run the same job at the same moment.
fn fresh_key() -> String {
    use std::hash::{BuildHasher, RandomState};
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_one_segment() {
        let server = Url::parse("http://127.0.0.1:1/prefix/").unwrap();
        let url = below(&server, ["v1", "a/b c?#%\n\\é"]);
        assert_eq!(url.as_str(), "http://127.0.0.1:1/prefix/v1/a%2Fb%20c%3F%23%25%0A%5C%C3%A9");
    }

    #[test]
    fn each_write_has_its_own_key_and_a_dry_run_has_none() {
        let (one, other) = (Request::delete(&["x"]), Request::delete(&["x"]));
        assert_ne!(one.idempotency_key, other.idempotency_key);
        assert!(one.is_write() && !other.dry_run().is_write());
    }
}
