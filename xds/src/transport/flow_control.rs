//! Reads and writes one HTTP/2 stream, so that a client can neither hog its thread nor make the server buffer.

use std::task::{Context, Poll};

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use tonic::Status;

/// After this many bytes, a stream is sent nothing more until `h2` confirms that the client is reading.
const UNCONFIRMED_BYTES: usize = 32 << 10;
/// How much of one client's input is read before other connections get a turn.
const CHUNKS_PER_POLL: usize = 64;

/// How a stream ends: with a status to send, or with `None` if the client is gone.
pub type Exit = Option<Status>;

/// Passes each chunk that has arrived to `each`, and returns whether the client has finished sending.
pub fn read(
    body: &mut RecvStream,
    task: &mut Context<'_>,
    mut each: impl FnMut(&[u8]) -> Result<(), Status>,
) -> Result<bool, Exit> {
    for _ in 0..CHUNKS_PER_POLL {
        let chunk = match body.poll_data(task) {
            Poll::Pending => return Ok(false),
            Poll::Ready(None) => return Ok(true),
            Poll::Ready(Some(chunk)) => chunk.map_err(|_| None)?,
        };
        body.flow_control().release_capacity(chunk.len()).map_err(|_| None)?;
        each(&chunk)?;
    }
    task.waker().wake_by_ref();
    Ok(false)
}

/// Applies backpressure, since `h2` would buffer without limit. It grants capacity only once nearly all earlier data
/// has left.
pub fn can_send(
    send: &mut SendStream<Bytes>,
    unconfirmed: &mut usize,
    task: &mut Context<'_>,
) -> Result<bool, Exit> {
    if *unconfirmed < UNCONFIRMED_BYTES {
        return Ok(true);
    }
    send.reserve_capacity(1);
    while send.capacity() == 0 {
        match send.poll_capacity(task) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Some(Ok(_))) => {}
            Poll::Ready(_) => return Err(None),
        }
    }
    send.reserve_capacity(0);
    *unconfirmed = 0;
    Ok(true)
}
