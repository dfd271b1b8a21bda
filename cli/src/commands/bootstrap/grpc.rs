//! The `xds_servers` of a gRPC client.
//!
//! A client moves to the next entry only while it lacks a resource, and Node.js never moves. A
//! channel does fail over among the addresses of one target at any time, but each library has its
//! own syntax for a target with several addresses.

use serde_json::{Value, json};

use super::tls::Files;
use crate::values::HostPort;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Library {
    /// C++, Python, Ruby and PHP
    Core,
    Go,
    Node,
}

pub struct Servers<'a> {
    /// The preferred ones first.
    pub replicas: Vec<&'a HostPort>,
    pub tls: Option<Files<'a>>,
    /// `None` for a bootstrap that all of them can read.
    pub library: Option<Library>,
}

impl Servers<'_> {
    pub fn to_json(&self) -> Value {
        let credentials = match &self.tls {
            None => json!({"type": "insecure"}),
            Some(Files { certificate, key, ca }) => json!({"type": "tls", "config": {
                "certificate_file": certificate,
                "private_key_file": key,
                "ca_certificate_file": ca,
                "refresh_interval": "1s",
            }}),
        };
        let server = |target| json!({"server_uri": target, "channel_creds": [credentials], "server_features": ["xds_v3"]});
        self.targets().into_iter().map(server).collect()
    }

    /// A warning if the client will not fail over although it is given several replicas.
    pub fn warning(&self) -> Option<&'static str> {
        let is_one_target = self.combinable_addresses().is_some()
            && self.replicas.iter().all(|replica| replica.is_ipv4());
        match self.library {
            _ if self.replicas.len() < 2 => None,
            Some(Library::Core | Library::Node) if is_one_target => None,
            None if is_one_target => Some(
                "Go and Node.js fail over only under one name that resolves to all replicas; \
                 for Node.js, --grpc-library node will do too",
            ),
            _ => Some(
                "a gRPC client that has its configuration does not move between these addresses; \
                 for failover give one name that resolves to all replicas",
            ),
        }
    }

    /// The IPv4 addresses, if they can be one target. With TLS they cannot: the client would
    /// expect the whole list as the name in the certificate.
    fn combinable_addresses(&self) -> Option<Vec<String>> {
        let ipv4 = self.replicas.iter().filter(|replica| replica.is_ipv4());
        let ipv4: Vec<String> = ipv4.map(ToString::to_string).collect();
        (ipv4.len() > 1 && self.tls.is_none()).then_some(ipv4)
    }

    fn targets(&self) -> Vec<String> {
        let single = self.replicas.iter().map(|replica| format!("dns:///{replica}"));
        let Some(ipv4) = self.combinable_addresses() else { return single.collect() };
        // The C core also sends the list as `:authority`, where a second colon makes HTTP/2 servers reset the stream.
        // Before an `@` it is valid, and the C core alone ignores what follows the last port.
        let for_core = format!("ipv4:{}@chancery", ipv4.join(","));
        let first = match self.library {
            Some(Library::Core) => vec![for_core],
            Some(Library::Go) => Vec::new(),
            Some(Library::Node) => vec![format!("ipv4:{}", ipv4.join(","))],
            // This names a DNS server, which nobody asks about an IP address. The C core misses its port, and so goes
            // on to the entry that the others cannot read.
            None => vec![format!("dns://127.0.0.1/{}", ipv4[0]), for_core],
        };
        first.into_iter().chain(single).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_target_is_one_that_the_library_can_read() {
        let (both, each) = ("127.0.0.1:1,127.0.0.1:2", "dns:///127.0.0.1:1 dns:///127.0.0.1:2");
        for (xds, library, expected, warns) in [
            ("127.0.0.1:1", None, "dns:///127.0.0.1:1".to_owned(), false),
            ("[::1]:1,localhost:2", None, "dns:///[::1]:1 dns:///localhost:2".to_owned(), true),
            (both, None, format!("dns://127.0.0.1/127.0.0.1:1 ipv4:{both}@chancery {each}"), true),
            (both, Some(Library::Core), format!("ipv4:{both}@chancery {each}"), false),
            (both, Some(Library::Node), format!("ipv4:{both} {each}"), false),
            (both, Some(Library::Go), each.to_owned(), true),
        ] {
            let replicas: Vec<HostPort> =
                xds.split(',').map(|text| text.parse().unwrap()).collect();
            let servers = Servers { replicas: replicas.iter().collect(), tls: None, library };
            assert_eq!(
                (servers.targets().join(" "), servers.warning().is_some()),
                (expected, warns)
            );
        }
        format!("{both}@chancery").parse::<axum::http::uri::Authority>().unwrap();
    }
}
