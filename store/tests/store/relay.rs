//! A TCP relay in front of one member, which delays, holds and cuts the calls made to it.

use std::{net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    pub addr: SocketAddr,
    pub hold_calls: watch::Sender<bool>,
    pub hold_replies: watch::Sender<bool>,
    cuts: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn start(target: SocketAddr, delay: Duration) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let ((hold_calls, calls), (hold_replies, replies)) =
            (watch::channel(false), watch::channel(false));
        let (cuts, cut) = watch::channel(());
        let task = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let (calls, replies, mut cut) = (calls.clone(), replies.clone(), cut.clone());
                cut.mark_unchanged();
                tokio::spawn(async move {
                    let far = TcpStream::connect(target).await.ok()?;
                    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
                    let ((from_near, to_near), (from_far, to_far)) =
                        (near.into_split(), far.into_split());
                    tokio::select! {
                        biased;
                        _ = cut.changed() => None,
                        end = carry(from_near, to_far, delay, calls) => end,
                        end = carry(from_far, to_near, delay, replies) => end,
                    }
                });
            }
        });
        Relay { addr, hold_calls, hold_replies, cuts, _task: AbortOnDropHandle::new(task) }
    }

    /// Ends all connections. What they hold is lost.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }
}

async fn carry(
    mut from: tcp::OwnedReadHalf,
    mut to: tcp::OwnedWriteHalf,
    delay: Duration,
    mut held: watch::Receiver<bool>,
) -> Option<()> {
    let (queue, mut queued) = mpsc::channel(1024);
    let read = async move {
        loop {
            let mut piece = Vec::with_capacity(64 << 10);
            from.read_buf(&mut piece).await.ok().filter(|read| *read > 0)?;
            queue.send((Instant::now() + delay, piece)).await.ok()?;
        }
    };
    let write = async move {
        loop {
            let (due, piece): (Instant, Vec<u8>) = queued.recv().await?;
            tokio::time::sleep_until(due).await;
            held.wait_for(|held| !held).await.ok()?;
            to.write_all(&piece).await.ok()?;
        }
    };
    tokio::select! { end = read => end, end = write => end }
}
