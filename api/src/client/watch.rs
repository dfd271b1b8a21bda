//! Follows the stream of changes from replica to replica.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Incoming;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::Client;
use super::error::Error;
use super::request::{Reply, Request};
use crate::watch::{Change, KEEP_ALIVE, Position, WatchParams};

/// A replica that is silent for this long is frozen or cut off.
const MAX_SILENCE: Duration = KEEP_ALIVE.saturating_mul(3);
/// Keeps the client from spinning if every stream ends at once.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// Far more than the events of one revision take.
const MAX_UNCONFIRMED_BYTES: usize = 1 << 20;

/// Gives each change once and in order, whichever replicas fail meanwhile.
pub struct Watcher<'a> {
    client: &'a Client,
    position: Option<Position>,
    stream: Option<(Incoming, Parser)>,
}

impl Client {
    /// Without `after`, it starts at the first call of [`Watcher::next`].
    pub fn watch(&self, after: Option<Position>) -> Watcher<'_> {
        Watcher { client: self, position: after, stream: None }
    }
}

impl Watcher<'_> {
    /// Every change up to here has been returned.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    /// The next changes; none if a replica only confirms the position. It fails if no replica takes the request, and
    /// with the code `gone` if changes have been missed.
    pub async fn next(&mut self) -> Result<Vec<Reply<Change>>, Error> {
        loop {
            let Some((body, parser)) = &mut self.stream else {
                let params = WatchParams { after: self.position };
                let request = Request::<IgnoredAny>::new(Method::GET, &["watch"], &params);
                self.client.send(&request).await?;
                let body = request.parts.events.lock().take();
                let body = body.ok_or_else(|| malformed("the reply is not a stream of events"))?;
                self.stream = Some((body, Parser::default()));
                continue;
            };
            if let Ok(Some(Ok(frame))) = timeout(MAX_SILENCE, body.frame()).await {
                let (changes, position) = parser.feed(&frame.into_data().unwrap_or_default())?;
                if position.is_some() {
                    self.position = position;
                    return Ok(changes);
                }
                continue;
            }
            // The next request finds out why the stream has ended. It starts at another replica.
            self.stream = None;
            self.client.prefer_next_replica();
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }
}

fn malformed(why: &str) -> Error {
    Error::MalformedList("changes", serde::de::Error::custom(why))
}

/// Holds events back until an id follows them, since a stream can be resumed only from an id.
#[derive(Default)]
struct Parser {
    unconfirmed: Vec<u8>,
}

impl Parser {
    /// Returns the changes that `bytes` complete, and the position after them.
    fn feed(&mut self, bytes: &[u8]) -> Result<(Vec<Reply<Change>>, Option<Position>), Error> {
        self.unconfirmed.extend_from_slice(bytes);
        let (mut changes, mut id) = (Vec::new(), None);
        let (mut read, mut confirmed) = (0, (0, 0, None));
        for line in self.unconfirmed.split_inclusive(|byte| *byte == b'\n') {
            let Some(text) = line.strip_suffix(b"\n") else { break };
            read += line.len();
            if let Some(data) = text.strip_prefix(b"data: ") {
                let change = serde_json::from_slice(data).and_then(Reply::from_json);
                changes.push(change.map_err(|why| Error::MalformedList("changes", why))?);
            } else if let Some(text) = text.strip_prefix(b"id: ") {
                id = Some(String::from_utf8_lossy(text).parse().map_err(malformed)?);
            } else if text.is_empty() && id.is_some() {
                confirmed = (read, changes.len(), id.take());
            }
        }
        let (read, count, position) = confirmed;
        self.unconfirmed.drain(..read);
        if self.unconfirmed.len() > MAX_UNCONFIRMED_BYTES {
            return Err(malformed("an event does not end"));
        }
        changes.truncate(count);
        Ok((changes, position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a replica sends after a revision. Each revision has two events, and the id comes with the second.
    fn stream(after: u64) -> Vec<u8> {
        let event = |revision, name| {
            format!(r#"data: {{"revision":{revision},"action":"a","name":"{name}","time":""}}"#)
        };
        let both = |n| format!("{}\n\nid: 7-{n}\n{}\n\n", event(n, "é"), event(n, "b"));
        let events: String = (after + 1..=9).map(both).collect();
        format!(": keep-alive\nid: 7-{after}\n\n{events}").into_bytes()
    }

    #[test]
    fn no_event_is_lost_or_repeated_wherever_streams_are_split_and_cut() {
        for seed in 0..200 {
            let (mut rng, mut after, mut seen) = (fastrand::Rng::with_seed(seed), 0, Vec::new());
            while after < 9 {
                let (mut text, mut parser) = (stream(after), Parser::default());
                text.truncate(rng.usize(..500));
                for chunk in text.chunks(rng.usize(1..200)) {
                    let (changes, position) = parser.feed(chunk).unwrap();
                    seen.extend(changes.iter().map(|change| change.revision));
                    after = position.map_or(after, |position| position.revision);
                }
            }
            assert_eq!(seen, (1..=9).flat_map(|n| [n, n]).collect::<Vec<_>>(), "seed {seed}");
        }
    }
}
