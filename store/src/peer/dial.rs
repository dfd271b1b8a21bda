//! Opening a connection to another member. Its name is resolved afresh every time.

use std::{io, net::ToSocketAddrs, time::Duration};

use chancery_net::{Port, Socket};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpStream, sync::Semaphore};

const TIMEOUT: Duration = Duration::from_secs(2);
/// The head start of each of a name's addresses over the next, unless it fails sooner.
const STAGGER: Duration = Duration::from_millis(200);
const MAX_ADDRESSES: usize = 8;
/// A lookup cannot be cancelled. While DNS is down, lookups must not take all blocking threads: the disk needs
/// them too.
static LOOKUPS: Semaphore = Semaphore::const_new(24);

pub async fn dial(addr: String, port: Port) -> io::Result<Socket> {
    let open = async {
        let socket = connect(addr).await?;
        socket.set_nodelay(true)?;
        match port.tls() {
            Some(tls) => tls.connect(socket).await,
            None => Ok(Socket::Left(socket)),
        }
    };
    let late = |_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no connection within {TIMEOUT:?}")))
    };
    tokio::time::timeout(TIMEOUT, open).await.unwrap_or_else(late)
}

async fn connect(addr: String) -> io::Result<TcpStream> {
    if let Ok(literal) = addr.parse::<std::net::SocketAddr>() {
        return TcpStream::connect(literal).await;
    }
    let permit = LOOKUPS.acquire().await;
    let lookup = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        addr.to_socket_addrs()
    });
    let (mut addresses, mut attempts) =
        (lookup.await??.take(MAX_ADDRESSES), FuturesUnordered::new());
    let mut last_error = io::Error::other("the name has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        match tokio::time::timeout(STAGGER, attempts.next()).await {
            Ok(Some(Ok(socket))) => return Ok(socket),
            Ok(Some(Err(error))) => last_error = error,
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}
