//! Listeners' addresses, and the names that are generated from them.

use std::fmt;
use std::net::IpAddr;

use crate::hash::short_hash;
use crate::message::Message;

pub(super) const UDP: i128 = 1;

/// The fields of a listener that [`bindings`] reads.
pub(super) const LISTENER_FIELDS: &[&str] =
    &["address", "additional_addresses", "api_listener", "internal_listener"];

/// An address that only one listener can bind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Binding {
    Socket { host: String, port: i128, udp: bool, namespace: String },
    Pipe(String),
}

impl Binding {
    /// Returns `None` for an internal address, and for port 0, which binds a free port each time.
    pub fn of(address: &Message<'_>) -> Option<Binding> {
        if let Some(pipe) = address.child("pipe") {
            return Some(Binding::Pipe(pipe.string("path").to_owned()));
        }
        let socket =
            address.child("socket_address").filter(|socket| socket.int("port_value") != 0)?;
        let host = socket.string("address");
        Some(Binding::Socket {
            host: host.parse::<IpAddr>().map_or_else(|_| host.to_owned(), |ip| ip.to_string()),
            port: socket.int("port_value"),
            udp: socket.int("protocol") == UDP,
            namespace: socket.string("network_namespace_filepath").to_owned(),
        })
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Binding::Pipe(path) => f.write_str(path),
            Binding::Socket { host, port, udp, .. } => {
                let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
                write!(f, "{open}{host}{close}:{port}{}", if *udp { " (UDP)" } else { "" })
            }
        }
    }
}

pub(super) fn has_no_socket(listener: &Message<'_>) -> bool {
    listener.has("api_listener") || listener.has("internal_listener")
}

/// A listener's addresses, each with its field.
pub(super) fn addresses<'m, 's>(listener: &'m Message<'s>) -> Vec<(String, &'m Message<'s>)> {
    if has_no_socket(listener) {
        return Vec::new();
    }
    let more = listener.children("additional_addresses").enumerate();
    let more = more.filter_map(|(index, more)| {
        Some((format!("additional_addresses[{index}].address"), more.child("address")?))
    });
    let first = listener.child("address").map(|address| ("address".to_owned(), address));
    first.into_iter().chain(more).collect()
}

pub(super) fn bindings(listener: &Message<'_>) -> Vec<(String, Binding)> {
    let addresses = addresses(listener).into_iter();
    addresses.filter_map(|(field, address)| Some((field, Binding::of(address)?))).collect()
}

/// Identifies a listener in characters that suit a statistic's name. It is made from the listener's address, or from
/// its name if it has no address.
pub(super) fn listener_id(listener: &Message<'_>) -> String {
    match listener.child("address").filter(|_| !has_no_socket(listener)).and_then(Binding::of) {
        Some(Binding::Socket { host, port, udp, namespace }) => {
            let mut id =
                format!("{}_{port}{}", host.replace(':', "-"), if udp { "_udp" } else { "" });
            if !namespace.is_empty() {
                id = format!("{id}_{}", short_hash(namespace.as_bytes()));
            }
            id
        }
        Some(Binding::Pipe(path)) => format!("pipe_{}", short_hash(path.as_bytes())),
        None if listener.has("name") => short_hash(listener.string("name").as_bytes()),
        None => short_hash(&listener.child("address").map(Message::encode).unwrap_or_default()),
    }
}

pub(super) fn listener_name(listener: &Message<'_>) -> String {
    format!("listener_{}", listener_id(listener))
}

/// Whether the socket has an IP address, or a custom resolver for its host name.
pub(super) fn is_ip_or_resolved(socket: &Message<'_>) -> bool {
    let host = socket.string("address");
    let without_zone =
        host.split_once('%').filter(|_| host.contains(':')).map_or(host, |(ip, _)| ip);
    !matches!(socket.string("resolver_name"), "" | "envoy.ip")
        || without_zone.parse::<IpAddr>().is_ok()
}
