//! Assembles a route table from encoded routes, so that changing one route of thousands encodes only that one.
//!
//! These messages have the field numbers of Envoy's, with bytes in place of nested messages.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::{Kind, Reference, Splice};
use prost::Message;
use serde_json::{Map, Value, json};

use super::encode::Cache;
use super::forward::RandomRange;
use super::{encode, route};
use crate::model::{self, Action, MAX_BODY_BYTES, Route, RouteTable, Share};

#[derive(Message)]
struct RouteConfiguration {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    virtual_hosts: Vec<VirtualHost>,
    #[prost(string, repeated, tag = "3")]
    internal_only_headers: Vec<String>,
    #[prost(message, optional, tag = "11")]
    max_direct_response_body_size_bytes: Option<u32>,
    #[prost(bool, tag = "14")]
    ignore_port_in_host_matching: bool,
    #[prost(bytes = "bytes", repeated, tag = "16")]
    typed_per_filter_config: Vec<Bytes>,
}

#[derive(Message)]
struct VirtualHost {
    #[prost(bytes = "bytes", repeated, tag = "3")]
    routes: Vec<Bytes>,
}

/// A route with nothing but its `tracing`. No other field that routes have comes after that one, so it can be appended.
#[derive(Message)]
struct TracedRoute {
    #[prost(message, required, tag = "15")]
    tracing: Tracing,
}

#[derive(Message)]
struct Tracing {
    #[prost(message, required, tag = "2")]
    random_sampling: FractionalPercent,
}

#[derive(Message)]
struct FractionalPercent {
    #[prost(uint32, tag = "1")]
    numerator: u32,
    #[prost(uint32, tag = "2")]
    denominator: u32,
}

/// A value of `FractionalPercent.denominator`.
const MILLION: u32 = 2;

pub struct EncodedRoute {
    pub routes: Vec<Bytes>,
    /// Why the route could not be encoded. It then fails its requests or, if the fault is in the match, is left out.
    pub fault: Option<String>,
}

pub fn encode_route(route: &Route) -> EncodedRoute {
    let encode = |routes: Vec<Value>| {
        let table = json!({"name": "-", "virtual_hosts": [{"name": "-", "domains": ["*"], "routes": routes}]});
        let body = encode::resource(Kind::Route, table)?.body;
        let table = RouteConfiguration::decode(body).map_err(|error| error.to_string())?;
        Ok::<_, String>(table.virtual_hosts.into_iter().flat_map(|host| host.routes).collect())
    };
    match encode(route::routes(route, RandomRange::ALL)) {
        Ok(routes) => EncodedRoute { routes, fault: None },
        Err(fault) => EncodedRoute {
            routes: encode(vec![route::refusal(route)]).unwrap_or_default(),
            fault: Some(fault.replace("virtual_hosts[0].routes[0].", "")),
        },
    }
}

/// What every route table of a proxy has besides its routes.
#[derive(Clone, Default)]
pub struct TableSettings {
    filters: Vec<Bytes>,
    removed_headers: Vec<String>,
    /// Envoy applies a table's settings only to requests that match a route. So with settings, this one matches the
    /// rest and answers 404.
    last_route: Vec<Bytes>,
    pub references: Vec<Reference>,
    /// What follows each route's own fields, to have a share of its requests traced.
    tracing: Vec<u8>,
}

impl TableSettings {
    /// `filters` has the settings of HTTP filters by name. `removed_headers` go before any filter sees a request.
    pub fn new(
        filters: Map<String, Value>,
        removed_headers: &[String],
    ) -> Result<TableSettings, String> {
        let removed_headers = removed_headers.to_vec();
        if filters.is_empty() {
            return Ok(TableSettings { removed_headers, ..TableSettings::default() });
        }
        let table = encode::resource(
            Kind::Route,
            json!({"name": "-", "typed_per_filter_config": filters}),
        )?;
        let decoded = RouteConfiguration::decode(table.body).map_err(|error| error.to_string())?;
        Ok(TableSettings {
            filters: decoded.typed_per_filter_config,
            removed_headers,
            last_route: not_found(),
            references: table.references,
            tracing: Vec::new(),
        })
    }

    pub fn with_sampling(self, sampling: Option<Share>) -> TableSettings {
        let Some(share) = sampling else { return self };
        let random_sampling =
            FractionalPercent { numerator: share.millionths(), denominator: MILLION };
        let tracing = TracedRoute { tracing: Tracing { random_sampling } }.encode_to_vec();
        TableSettings { tracing, last_route: not_found(), ..self }
    }

    /// Appends a virtual host to its table, and returns how many bytes that took. One without domains is left out.
    fn put_host(
        &self,
        table: &mut Vec<u8>,
        host: &model::VirtualHost,
        routes: &[Arc<EncodedRoute>],
    ) -> usize {
        if host.domains.is_empty() {
            return 0;
        }
        let name = (!host.name.is_empty()).then_some(&host.name);
        let texts = name.map(|name| (1, name)).into_iter();
        let texts = texts.chain(host.domains.iter().map(|domain| (2, domain)));
        let routes = routes.iter().flat_map(|route| &route.routes).chain(&self.last_route);
        let fields = (texts.map(|(tag, text)| (tag, text.as_bytes(), &[][..])))
            .chain(routes.map(|route| (3, &route[..], &self.tracing[..])));
        let lengths = fields.clone().map(|(_, value, end)| value.len() + end.len());
        let start = table.len();
        put_header(table, 2, lengths.map(field_bytes).sum());
        for (tag, value, end) in fields {
            put_header(table, tag, value.len() + end.len());
            table.extend_from_slice(value);
            table.extend_from_slice(end);
        }
        table.len() - start
    }
}

/// Starts a length-delimited field whose number is under 16.
fn put_header(out: &mut Vec<u8>, tag: u8, length: usize) {
    out.push((tag << 3) | 2);
    prost::encode_length_delimiter(length, out).expect("a vector has room");
}

/// The size of such a field with its header.
fn field_bytes(length: usize) -> usize {
    1 + prost::length_delimiter_len(length) + length
}

fn not_found() -> Vec<Bytes> {
    encode_route(&Route::catch_all(Action::status(404))).routes
}

/// A table's body, with what it takes to write some of its virtual hosts again.
pub struct EncodedTable {
    pub name: String,
    pub body: Arc<Bytes>,
    /// The encoded routes of each virtual host.
    pub routes: Vec<Vec<Arc<EncodedRoute>>>,
    /// Where in the body the first virtual host starts, and the length of each.
    start: usize,
    lengths: Vec<usize>,
    settings: TableSettings,
}

/// Equal bodies share one allocation.
pub type Bodies = Cache<Bytes, Bytes>;

fn share(bodies: &mut Bodies, body: Vec<u8>) -> Arc<Bytes> {
    let body = Bytes::from(body.into_boxed_slice());
    bodies.get(&body, || body.clone())
}

impl EncodedTable {
    pub fn new(
        table: &RouteTable,
        routes: Vec<Vec<Arc<EncodedRoute>>>,
        settings: TableSettings,
        bodies: &mut Bodies,
    ) -> EncodedTable {
        let head = RouteConfiguration { name: table.name.clone(), ..RouteConfiguration::default() };
        let mut body = head.encode_to_vec();
        let (start, hosts) = (body.len(), table.hosts.iter().zip(&routes));
        let lengths = hosts.map(|(host, own)| settings.put_host(&mut body, host, own)).collect();
        let mut domains = table.hosts.iter().flat_map(|host| &host.domains);
        if !settings.last_route.is_empty() && !domains.any(|domain| domain == "*") {
            let rest = model::VirtualHost::new("@unrouted".into(), vec!["*".into()], Vec::new());
            settings.put_host(&mut body, &rest, &[]);
        }
        let tail = RouteConfiguration {
            internal_only_headers: settings.removed_headers.clone(),
            typed_per_filter_config: settings.filters.clone(),
            max_direct_response_body_size_bytes: Some(MAX_BODY_BYTES as u32),
            ignore_port_in_host_matching: table.ignore_port,
            ..RouteConfiguration::default()
        };
        body.extend(tail.encode_to_vec());
        let (name, body) = (table.name.clone(), share(bodies, body));
        EncodedTable { name, body, routes, start, lengths, settings }
    }

    /// Writes the virtual hosts at these positions again, from [`EncodedTable::routes`], and copies all others. The
    /// positions must rise, and no host may gain or lose the domain `*`.
    pub fn rewrite<'a>(
        &mut self,
        hosts: impl Iterator<Item = (usize, &'a model::VirtualHost)>,
        bodies: &mut Bodies,
    ) {
        const ROOM_TO_GROW: usize = 4096;
        let mut body = Vec::with_capacity(self.body.len() + ROOM_TO_GROW);
        body.extend_from_slice(&self.body[..self.start]);
        let (mut next, mut rest) = (0, &self.body[self.start..]);
        for (at, host) in hosts {
            let kept = self.lengths[next..at].iter().sum();
            body.extend_from_slice(&rest[..kept]);
            (next, rest) = (at + 1, &rest[kept + self.lengths[at]..]);
            self.lengths[at] = self.settings.put_host(&mut body, host, &self.routes[at]);
        }
        body.extend_from_slice(rest);
        self.body = share(bodies, body);
    }

    /// What gives the virtual hosts at these rising positions more domains. Each comes as it is and as it is to be.
    pub fn more_domains<'a>(
        &self,
        hosts: impl Iterator<Item = (usize, [&'a model::VirtualHost; 2])>,
    ) -> Vec<Splice> {
        let (mut splices, mut done) = (Vec::<Splice>::new(), 0);
        let (mut next, mut start) = (0, self.start);
        for (at, [plain, named]) in hosts {
            start += self.lengths[next..at].iter().sum::<usize>();
            next = at;
            let length = prost::decode_length_delimiter(&self.body[start + 1..]).unwrap_or(0);
            let (first, header) = (splices.len(), self.lengths[at] - length);
            let (kept, removed) = ((start - done) as u64, header as u64);
            splices.push(Splice { kept, removed, inserted: Vec::new() });
            done = start + header;

            let (mut kept, mut old) =
                (field_bytes(plain.name.len()), plain.domains.iter().peekable());
            for domain in &named.domains {
                if old.next_if_eq(&domain).is_some() {
                    kept += field_bytes(domain.len());
                    continue;
                }
                let mut inserted = Vec::new();
                put_header(&mut inserted, 2, domain.len());
                inserted.extend_from_slice(domain.as_bytes());
                splices.push(Splice { kept: kept as u64, removed: 0, inserted });
                done += std::mem::take(&mut kept);
            }
            let added: usize = splices[first..].iter().map(|splice| splice.inserted.len()).sum();
            put_header(&mut splices[first].inserted, 2, length + added);
        }
        splices
    }
}
