//! A Gateway's listeners to Envoy's, of which there is one for each address and port.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::hostname::Host;
use super::listener::{Listener, Protocol};
use super::{auth_headers, streams};
use crate::model::{
    self, Action, Chain, Manner, Match, Origin, Proxy, Route, Serve, Table, VirtualHost,
    fence_hosts,
};
use crate::objects::ObjectId;

pub fn assemble(gateway: &ObjectId, listeners: Vec<Listener<'_>>, addresses: &[IpAddr]) -> Proxy {
    let mut ports: BTreeMap<u16, Vec<(Origin, Listener<'_>)>> = BTreeMap::new();
    for (index, listener) in
        listeners.into_iter().enumerate().filter(|(_, it)| it.protocol.is_some())
    {
        let origin =
            Origin { object: gateway.clone(), field: format!("listeners[{index}]").into() };
        ports.entry(listener.spec.port).or_default().push((origin, listener));
    }
    ports.retain(|_, listeners| {
        !addresses.is_empty() && listeners.iter().any(|(_, it)| it.can_serve())
    });

    let mut proxy = Proxy::default();
    for (port, listeners) in ports {
        // Where one can serve, none conflicts in its protocol.
        let chains = match listeners[0].1.protocol {
            Some(Protocol::Http) => vec![plain_http(port, listeners, &mut proxy.tables)],
            _ => by_server_name(port, listeners, &mut proxy.tables),
        };
        proxy.listeners.extend(addresses.iter().map(|address| model::Listener {
            address: SocketAddr::new(*address, port),
            intercepts: false,
            chains: chains.clone(),
        }));
    }
    auth_headers::remove_forgeries(&mut proxy.tables);
    proxy
}

fn serve(name: String, hosts: Vec<Arc<VirtualHost>>, tables: &mut Vec<Table>) -> Serve {
    tables.push(Table { name: name.clone(), ignore_port: true, hosts: fence_hosts(hosts) });
    Serve::Http { table: name, manner: Manner::Edge }
}

/// The listeners share a table, in which no two have the same domain: each yields to the more specific.
fn plain_http(port: u16, listeners: Vec<(Origin, Listener<'_>)>, tables: &mut Vec<Table>) -> Chain {
    let origin = listeners.first().map(|(origin, _)| origin.clone());
    let hosts = listeners.into_iter().flat_map(|(_, it)| it.hosts.virtual_hosts()).collect();
    Chain::new(origin, serve(format!("http.{port}"), hosts, tables))
}

fn by_server_name(
    port: u16,
    listeners: Vec<(Origin, Listener<'_>)>,
    tables: &mut Vec<Table>,
) -> Vec<Chain> {
    let mut chains = BTreeMap::new();
    for (origin, listener) in listeners {
        let mut add = |host: Host<'_>, origin, tls, serve| {
            let server_names = Vec::from_iter((host != Host::ANY).then(|| host.domain()));
            chains.insert(
                host.domain(),
                Chain { server_names, tls, ..Chain::new(Some(origin), serve) },
            );
        };
        // Unless something below takes its place, this keeps a wider listener from getting the connection.
        if listener.neighbours.iter().any(|other| other.covers(listener.host)) {
            add(listener.host, origin.clone(), None, Serve::Tcp(Vec::new()));
        }
        if !listener.can_serve() {
            continue;
        }
        if listener.protocol == Some(Protocol::Https) {
            let mut hosts = listener.hosts.virtual_hosts();
            hosts.extend(misdirected(&listener.neighbours));
            let name = format!("https.{port}.{}", listener.spec.name);
            add(listener.host, origin, listener.tls.clone(), serve(name, hosts, tables));
        }
        for (domain, stream) in listener.streams.0 {
            add(
                domain,
                streams::origin(stream.route),
                listener.tls.clone(),
                Serve::Tcp(stream.backends),
            );
        }
    }
    chains.into_values().collect()
}

/// Tells a client that reuses a connection for another listener's host to open a new one.
fn misdirected(neighbours: &[Host<'_>]) -> Option<Arc<VirtualHost>> {
    (!neighbours.is_empty()).then(|| {
        Arc::new(VirtualHost {
            name: "@misdirected".to_owned(),
            domains: neighbours.iter().map(|host| host.domain()).collect(),
            routes: vec![Arc::new(Route::new(None, Match::default(), Action::status(421)))],
            inherited: 0,
        })
    })
}
