//! Merges a Gateway's listeners into Envoy listeners, one for each address and port.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::hostname::Hostname;
use super::listener::{ListenerBuilder, ListenerProtocol};
use super::{auth_headers, streams};
use crate::model::{
    self, Action, FilterChain, HttpMode, NetworkFilter, Origin, Proxy, Route, RouteTable,
    VirtualHost, block_host_bypasses,
};
use crate::objects::ObjectId;

pub fn assemble(
    gateway: &ObjectId,
    listeners: Vec<ListenerBuilder<'_>>,
    addresses: &[IpAddr],
) -> Proxy {
    let mut ports: BTreeMap<u16, Vec<(Origin, ListenerBuilder<'_>)>> = BTreeMap::new();
    let numbered = listeners.into_iter().enumerate();
    for (index, listener) in numbered.filter(|(_, listener)| listener.protocol.is_some()) {
        let origin = Origin::new(gateway, format!("listeners[{index}]"));
        ports.entry(listener.spec.port).or_default().push((origin, listener));
    }
    ports.retain(|_, listeners| {
        !addresses.is_empty() && listeners.iter().any(|(_, listener)| listener.can_serve())
    });

    let mut proxy = Proxy::default();
    for (port, listeners) in ports {
        // If any listener of a port can serve, their protocols do not conflict.
        let chains = match listeners[0].1.protocol {
            Some(ListenerProtocol::Http) => vec![plain_http(port, listeners, &mut proxy.tables)],
            _ => by_server_name(port, listeners, &mut proxy.tables),
        };
        proxy.listeners.extend(addresses.iter().map(|address| model::Listener {
            address: SocketAddr::new(*address, port),
            intercepts: false,
            chains: chains.clone(),
        }));
    }
    auth_headers::strip_spoofed_headers(&mut proxy.tables);
    proxy
}

fn http_filter(
    name: String,
    hosts: Vec<Arc<VirtualHost>>,
    tables: &mut Vec<RouteTable>,
) -> NetworkFilter {
    let hosts = block_host_bypasses(hosts);
    tables.push(RouteTable { name: name.clone(), ignore_port: true, hosts });
    NetworkFilter::Http { table: name, mode: HttpMode::Edge }
}

/// The listeners share one table. No two have the same domain, because each leaves a host to the more specific one.
fn plain_http(
    port: u16,
    listeners: Vec<(Origin, ListenerBuilder<'_>)>,
    tables: &mut Vec<RouteTable>,
) -> FilterChain {
    let origin = listeners.first().map(|(origin, _)| origin.clone());
    let hosts =
        listeners.into_iter().flat_map(|(_, listener)| listener.hosts.virtual_hosts()).collect();
    FilterChain::new(origin, http_filter(format!("http.{port}"), hosts, tables))
}

fn by_server_name(
    port: u16,
    listeners: Vec<(Origin, ListenerBuilder<'_>)>,
    tables: &mut Vec<RouteTable>,
) -> Vec<FilterChain> {
    let mut chains = BTreeMap::new();
    for (origin, listener) in listeners {
        let mut add = |host: Hostname<'_>, origin, tls, filter| {
            let server_names = Vec::from_iter((host != Hostname::ANY).then(|| host.domain()));
            let chain = FilterChain { server_names, tls, ..FilterChain::new(Some(origin), filter) };
            chains.insert(host.domain(), chain);
        };
        // This closed chain keeps a wider listener from getting the connection, unless a chain below replaces it.
        if listener.sibling_hosts.iter().any(|other| other.covers(listener.host)) {
            add(listener.host, origin.clone(), None, NetworkFilter::Tcp(Vec::new()));
        }
        if !listener.can_serve() {
            continue;
        }
        if listener.protocol == Some(ListenerProtocol::Https) {
            let mut hosts = listener.hosts.virtual_hosts();
            hosts.extend(misdirected(&listener.sibling_hosts));
            let name = format!("https.{port}.{}", listener.spec.name);
            add(listener.host, origin, listener.tls.clone(), http_filter(name, hosts, tables));
        }
        for (domain, stream) in listener.streams.0 {
            let filter = NetworkFilter::Tcp(stream.backends);
            add(domain, streams::origin(stream.route), listener.tls.clone(), filter);
        }
    }
    chains.into_values().collect()
}

/// Answers 421, so that a client that reuses a connection for another listener's host opens a new one.
fn misdirected(sibling_hosts: &[Hostname<'_>]) -> Option<Arc<VirtualHost>> {
    (!sibling_hosts.is_empty()).then(|| {
        let domains = sibling_hosts.iter().map(|host| host.domain()).collect();
        let routes = vec![Arc::new(Route::catch_all(Action::status(421)))];
        Arc::new(VirtualHost::new("@misdirected".to_owned(), domains, routes))
    })
}
