//! Cuts a gRPC request body into messages, within bounded memory and time.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use chancery_net::{Port, Stage};
use tonic::Status;

use crate::time::{Micros, micros};
use crate::wire::response::FRAME_HEADER;

/// The limit is high, because a reconnecting delta client lists all its resources and would retry for ever if refused.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;
/// A partly received request above this size counts against `MAX_BUFFERED_BYTES`, which all streams share.
const ORDINARY_BYTES: usize = 128 << 10;
const MAX_BUFFERED_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Framer {
    /// Empty, and without an allocation, between messages.
    partial: Vec<u8>,
    counted: usize,
    /// Since when the stream has waited for its first message, or for the rest of a later one.
    waiting_since: Option<Micros>,
}

impl Framer {
    /// Calls `each` with every message that `chunk` completes. `buffered` is the count that all streams share.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        buffered: &AtomicUsize,
        mut each: impl FnMut(&[u8]) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let mut joined = std::mem::take(&mut self.partial);
        if !joined.is_empty() {
            joined.extend_from_slice(chunk);
        }
        let whole = if joined.is_empty() { chunk } else { &joined };
        let mut rest = whole;
        while let Some((message, after)) = split(rest)? {
            each(message)?;
            self.waiting_since = None;
            rest = after;
        }
        let is_unconsumed = rest.len() == joined.len() && rest.len() == whole.len();
        self.partial = if is_unconsumed { joined } else { rest.to_vec() };

        let counted = if self.partial.len() > ORDINARY_BYTES { self.partial.len() } else { 0 };
        if counted != self.counted {
            self.release(buffered);
            self.counted = counted;
            if buffered.fetch_add(counted, Relaxed) + counted > MAX_BUFFERED_BYTES && counted > 0 {
                return Err(Status::resource_exhausted(
                    "too many large requests are arriving at once; try again",
                ));
            }
        }
        Ok(())
    }

    /// When the awaited message is due, or an error once it is late. `what` names it in that error.
    pub fn deadline(
        &mut self,
        port: &Port,
        awaits_first: bool,
        now: Micros,
        what: &str,
    ) -> Result<Option<Micros>, Status> {
        let due = (awaits_first || !self.is_between_messages())
            .then(|| *self.waiting_since.get_or_insert(now) + micros(port.idle()));
        if due.is_some_and(|at| at <= now) {
            port.count_timeout(Stage::Request);
            return Err(Status::deadline_exceeded(format!(
                "a whole {what} did not arrive in time"
            )));
        }
        Ok(due)
    }

    pub fn is_between_messages(&self) -> bool {
        self.partial.is_empty()
    }

    pub fn release(&mut self, buffered: &AtomicUsize) {
        buffered.fetch_sub(std::mem::take(&mut self.counted), Relaxed);
    }
}

type Split<'a> = (&'a [u8], &'a [u8]);

fn split(bytes: &[u8]) -> Result<Option<Split<'_>>, Status> {
    let Some((&[compressed, length @ ..], rest)) = bytes.split_first_chunk::<FRAME_HEADER>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    if compressed != 0 {
        return Err(Status::unimplemented("compressed requests are not supported"));
    }
    if length > MAX_REQUEST_BYTES {
        let limit = MAX_REQUEST_BYTES >> 20;
        return Err(Status::resource_exhausted(format!(
            "a request of {length} bytes exceeds the limit of {limit} MiB"
        )));
    }
    Ok(rest.split_at_checked(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_whole_however_the_body_is_cut() {
        let messages = [vec![], vec![7; 3], vec![1; 200_000], vec![9]];
        let frame =
            |message: &Vec<u8>| [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
        let body: Vec<u8> = messages.iter().flat_map(frame).collect();
        for size in [1, 2, 5, 7, 16_384, body.len()] {
            let (mut framer, buffered, mut seen) =
                (Framer::default(), AtomicUsize::new(0), Vec::new());
            for chunk in body.chunks(size) {
                let keep = |message: &[u8]| {
                    seen.push(message.to_vec());
                    Ok(())
                };
                framer.feed(chunk, &buffered, keep).unwrap();
            }
            assert_eq!(seen, messages);
            assert_eq!((framer.partial.capacity(), buffered.into_inner()), (0, 0));
        }
    }

    #[test]
    fn an_oversized_request_is_refused_from_its_header() {
        let error =
            Framer::default().feed(&[0, 2, 0, 0, 1], &AtomicUsize::new(0), |_| Ok(())).unwrap_err();
        assert_eq!(error.code(), tonic::Code::ResourceExhausted);
    }

    #[test]
    fn large_partial_requests_share_one_budget() {
        let (mut framer, buffered) = (Framer::default(), AtomicUsize::new(MAX_BUFFERED_BYTES));
        let start = [&[0, 1, 0, 0, 0][..], &[0; ORDINARY_BYTES]].concat();
        let error = framer.feed(&start, &buffered, |_| Ok(())).unwrap_err();
        assert_eq!(error.code(), tonic::Code::ResourceExhausted);
        framer.release(&buffered);
        assert_eq!(buffered.into_inner(), MAX_BUFFERED_BYTES);
    }
}
