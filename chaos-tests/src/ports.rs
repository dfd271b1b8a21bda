//! Loopback ports that nothing else will take, even while the process that uses them is down.
//!
//! Asking the kernel for port 0 is not enough: once released, such a port can go to any outgoing connection. These lie
//! below the ephemeral range, and test processes share them out in blocks through file locks.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tokio::net::TcpSocket;

const PORTS: Range<u16> = 20_000..32_000;
const BLOCK: u16 = 200;

struct Claims {
    unused: Range<u16>,
    /// Held until this process ends, so no port is given out twice.
    locks: Vec<File>,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims { unused: 0..0, locks: Vec::new() });

pub fn free_port() -> u16 {
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        match claims.unused.next() {
            Some(port) if can_bind(port) => return port,
            Some(_) => {}
            None => claims.claim_block(),
        }
    }
}

pub fn free_addr() -> SocketAddr {
    loopback(free_port())
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Claims {
    fn claim_block(&mut self) {
        let folder = std::env::temp_dir().join("chancery-test-ports");
        fs::create_dir_all(&folder).expect("the temporary folder is writable");
        for first in PORTS.step_by(BLOCK.into()) {
            let lock = File::create(folder.join(first.to_string()))
                .expect("the folder of port locks is writable");
            if lock.try_lock().is_ok() {
                self.locks.push(lock);
                self.unused = first..first + BLOCK;
                return;
            }
        }
        panic!("running tests have claimed all of the ports {PORTS:?}");
    }
}

/// Binds without listening: a child that another thread forks just now may hold the socket for a moment.
fn can_bind(port: u16) -> bool {
    let socket = TcpSocket::new_v4().expect("a socket can be opened");
    socket.set_reuseaddr(true).and_then(|()| socket.bind(loopback(port))).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_distinct_across_blocks() {
        let ports: std::collections::BTreeSet<u16> = (0..BLOCK + 10).map(|_| free_port()).collect();
        assert_eq!(ports.len(), usize::from(BLOCK) + 10);
    }

    #[test]
    fn a_port_in_use_is_noticed() {
        let listener = std::net::TcpListener::bind(free_addr()).unwrap();
        assert!(!can_bind(listener.local_addr().unwrap().port()));
    }
}
