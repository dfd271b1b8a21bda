//! Detects dead connections with HTTP/2 pings. TCP keepalive cannot, when a relay or a load balancer answers for the
//! proxy.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use h2::{Ping, PingPong};
use tokio::time::{Instant, Sleep};

use crate::hub::Connection;
use crate::time::Clock;

/// `INTERVAL` and `TIMEOUT` together must stay under the 45 s that the manual promises.
pub const INTERVAL: Duration = Duration::from_secs(15);
/// Envoy answers from its main thread, which a large configuration keeps busy for seconds.
pub const TIMEOUT: Duration = Duration::from_secs(25);

pub struct Pinger {
    pings: PingPong,
    interval: Duration,
    timeout: Duration,
    timer: Pin<Box<Sleep>>,
    is_under_way: bool,
}

impl Pinger {
    pub fn new(pings: PingPong, interval: Duration, timeout: Duration) -> Pinger {
        let timer = Box::pin(tokio::time::sleep(interval));
        Pinger { pings, interval, timeout, timer, is_under_way: false }
    }

    /// Ready once the connection is to be dropped. Poll the connection first, so that a pong which has arrived is seen.
    pub fn poll_end(
        &mut self,
        connection: &Connection,
        clock: Clock,
        task: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            if self.is_under_way {
                match self.pings.poll_pong(task) {
                    Poll::Ready(Ok(_)) => connection.note_pong(clock.now()),
                    Poll::Ready(Err(_)) => return Poll::Ready(()),
                    Poll::Pending => {
                        let late = self.timer.as_mut().poll(task);
                        return late.map(|()| connection.is_dead.store(true, Relaxed));
                    }
                }
            } else {
                connection.waker.register(task.waker());
                if !connection.is_ping_requested() && self.timer.as_mut().poll(task).is_pending() {
                    return Poll::Pending;
                }
                connection.request_ping(clock.now());
                if self.pings.send_ping(Ping::opaque()).is_err() {
                    return Poll::Ready(());
                }
            }
            self.is_under_way = !self.is_under_way;
            let next = if self.is_under_way { self.timeout } else { self.interval };
            self.timer.as_mut().reset(Instant::now() + next);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use bytes::Bytes;

    use super::*;

    const SOON: Duration = Duration::from_millis(1);
    const NEVER: Duration = Duration::from_secs(3600);

    /// Runs a connection until it has answered three pings or is given up, and says whether it was.
    async fn is_given_up(interval: Duration, timeout: Duration, client_runs: bool) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (_requests, mut client) = h2::client::handshake(far).await.unwrap();
        let mut server = h2::server::Builder::new().handshake::<_, Bytes>(near).await.unwrap();
        let mut pinger = Pinger::new(server.ping_pong().unwrap(), interval, timeout);
        let clock = Clock::start();
        let connection = Connection::new(([127, 0, 0, 1], 0).into(), None, 0);
        let mut answers = std::collections::BTreeSet::new();
        poll_fn(|task| {
            assert!(!client_runs || Pin::new(&mut client).poll(task).is_pending());
            assert!(server.poll_accept(task).is_pending());
            let end = pinger.poll_end(&connection, clock, task);
            if answers.insert(connection.last_pong()) && interval == NEVER {
                connection.request_ping(clock.now());
            }
            if answers.len() > 3 { Poll::Ready(()) } else { end }
        })
        .await;
        connection.is_dead.load(Relaxed)
    }

    #[tokio::test]
    async fn only_a_connection_that_leaves_a_ping_unanswered_is_given_up() {
        assert!(!is_given_up(SOON, NEVER, true).await);
        assert!(!is_given_up(NEVER, NEVER, true).await, "pings that are asked for");
        assert!(is_given_up(SOON, SOON, false).await);
    }
}
