//! Sends everything that one poll of a connection produces in one system call.
//!
//! `h2` writes and flushes each 16 KiB frame by itself, and most of a push's cost is the kernel's for each write.
//! A `BufWriter` would obey those flushes, and keep its buffer while the connection is idle.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// With this many bytes held, a write waits until the socket has taken them.
const MAX_HELD: usize = 64 << 10;

thread_local! {
    /// Connections pass one buffer on. Freed buffers would become `h2`'s, whose unused pages then count as resident.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A socket that holds what is written, flushed or not, until `poll_send`. `h2` gets a clone.
pub struct Coalescing<S>(Arc<Mutex<Shared<S>>>);

struct Shared<S> {
    socket: S,
    held: Vec<u8>,
}

impl<S: AsyncWrite + Unpin> Coalescing<S> {
    pub fn new(socket: S) -> Self {
        Coalescing(Arc::new(Mutex::new(Shared { socket, held: Vec::new() })))
    }

    pub fn poll_send(&self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_send(task)
    }
}

impl<S: AsyncWrite + Unpin> Shared<S> {
    fn poll_send(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(task, &self.held))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => _ = self.held.drain(..count),
            }
        }
        if self.held.capacity() > 0 {
            SPARE.set(std::mem::take(&mut self.held));
        }
        Pin::new(&mut self.socket).poll_flush(task)
    }
}

impl<S> Clone for Coalescing<S> {
    fn clone(&self) -> Self {
        Coalescing(self.0.clone())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Coalescing<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().socket).poll_read(task, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Coalescing<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.0.lock();
        if shared.held.len() >= MAX_HELD {
            ready!(shared.poll_send(task))?;
        }
        if shared.held.capacity() == 0 {
            shared.held = SPARE.take();
        }
        Poll::Ready(io::Write::write_vectored(&mut shared.held, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        ready!(shared.poll_send(task))?;
        Pin::new(&mut shared.socket).poll_shutdown(task)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn flushed_writes_leave_together_and_leave_no_buffer() {
        let (near, mut far) = duplex(64);
        let mut socket = Coalescing::new(near);
        for part in ["one ", "two"] {
            socket.write_all(part.as_bytes()).await.unwrap();
            socket.flush().await.unwrap();
        }
        let mut read = Vec::new();
        assert!(far.read_buf(&mut read).now_or_never().is_none());
        poll_fn(|task| socket.poll_send(task)).await.unwrap();
        far.read_buf(&mut read).await.unwrap();
        assert_eq!(read, b"one two");
        assert_eq!(socket.0.lock().held.capacity(), 0);
    }

    #[tokio::test]
    async fn a_slow_reader_gets_every_byte_and_the_writer_holds_few() {
        const FRAME: usize = 16 << 10;
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (near, mut far) = duplex(random.usize(100..2 * MAX_HELD));
            let mut socket = Coalescing::new(near);
            let mut sent = vec![0; 5 * MAX_HELD];
            random.fill(&mut sent);
            let write = async {
                for frame in sent.chunks(random.usize(100..=FRAME)) {
                    socket.write_all(frame).await.unwrap();
                    assert!(socket.0.lock().held.len() < MAX_HELD + FRAME, "seed {seed}");
                }
                socket.shutdown().await.unwrap();
            };
            let mut received = Vec::new();
            tokio::join!(write, far.read_to_end(&mut received)).1.unwrap();
            assert!(received == sent, "seed {seed}");
        }
    }
}
