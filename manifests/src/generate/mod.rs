//! Generates Envoy resources from the route model. Equal models give equal bytes; the caches affect only speed.

mod access;
mod chain_choice;
mod client_address;
mod cluster;
mod edits;
mod encode;
mod ext_authz;
mod forward;
mod jwt;
mod listener;
mod locality;
mod matchers;
mod patches;
mod rate_limit;
mod rbac;
mod rewrite;
mod route;
mod table;
mod telemetry;
mod tls;
mod udp;
mod variant;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::{Kind, Reference, Resource};
use itertools::Itertools;

use self::access::EncodedAccess;
use self::encode::Cache;
use self::locality::Agreement;
use self::patches::{BrokenPatch, Positions};
use self::table::{EncodedRoute, EncodedTable, TableSettings};
pub use self::variant::Variant;
use crate::hash::HashMap;
use crate::model::{
    Access, Cluster, Discovery, Listener, NetworkFilter, Origin, Proxy, RateLimits, Route,
    RouteTable, Secret, UdpListener,
};
use crate::objects::ObjectId;
use crate::status::Condition;

type Assignments = HashMap<ObjectId, Vec<Arc<str>>>;
type Encoded = Result<Resource, String>;

#[derive(Default)]
pub struct Generator {
    routes: Cache<Arc<Route>, EncodedRoute>,
    clusters: Cache<Arc<Cluster>, Encoded>,
    secrets: Cache<Arc<Secret>, Encoded>,
    listeners: Cache<Listener, Encoded>,
    udp_listeners: Cache<UdpListener, Encoded>,
    access: Cache<Arc<Access>, EncodedAccess>,
    limits: Cache<RateLimits, Result<Vec<Resource>, String>>,
    /// Gateways that have the same routes share one encoded table.
    tables: table::Bodies,
}

/// The result of generating one proxy.
pub struct Generated {
    pub snapshot: Arc<Snapshot>,
    /// The live endpoints that each object's routes send to.
    pub assignments: Assignments,
    /// What Envoy's field rules refused, with the object that caused it. Each is a case that a translator missed.
    pub faults: Vec<(ObjectId, String)>,
    /// With a broken patch the snapshot has no patches at all, and denies everything.
    pub patched: Result<Vec<(ObjectId, Positions)>, BrokenPatch>,
    pub conflicts: Vec<(ObjectId, Condition)>,
    /// In the order of the proxy's, and without patches.
    tables: Vec<EncodedTable>,
    /// Keeps the snapshot's other encoded parts in the caches.
    _parts: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Generated {
    /// Whether the two add the same faults and positions to statuses.
    pub fn has_same_reports(&self, other: &Generated) -> bool {
        let Generated { faults, patched, conflicts, .. } = other;
        (&self.faults, &self.patched, &self.conflicts) == (faults, patched, conflicts)
    }
}

fn note_assignment(assignments: &mut Assignments, origin: Option<&Origin>, cluster: &Cluster) {
    if let (Some(origin), Discovery::Eds(assignment)) = (origin, &cluster.discovery) {
        assignments.entry(origin.object.clone()).or_default().push(assignment.clone());
    }
}

impl Generator {
    pub fn generate(&mut self, proxy: &Proxy) -> Generated {
        let mut builder = SnapshotBuilder::default();
        builder.sources.extend(&proxy.sources);
        for listener in proxy.listeners.iter().filter(|listener| !listener.chains.is_empty()) {
            builder.listener(self, listener);
        }
        proxy.udp_listeners.iter().for_each(|listener| builder.udp_listener(self, listener));
        let access = builder.access(self, proxy);
        let by_table = builder.access_by_port(self, proxy);
        builder.limits(self, proxy);
        let sampling = proxy.telemetry.tracing.as_ref().map(|tracing| tracing.sampling);
        for table in &proxy.tables {
            let settings = by_table.get(&*table.name).unwrap_or(&access).table.clone();
            builder.table(self, table, settings.with_sampling(sampling));
        }
        let agreement = Agreement::among(&builder.clusters);
        for cluster in std::mem::take(&mut builder.clusters).into_values() {
            let agreed = agreement.applied_to(cluster);
            let encode = || encode::resource(Kind::Cluster, cluster::cluster(&agreed));
            builder.add(self.clusters.get(&agreed, encode), &cluster.sources);
            let secrets =
                cluster.tls.iter().flat_map(|tls| tls.trust.iter().chain(&tls.certificate));
            builder.secrets.extend(secrets.map(|secret| (&*secret.name, secret)));
        }
        for secret in std::mem::take(&mut builder.secrets).into_values() {
            let encode = || encode::resource(Kind::Secret, tls::secret(secret));
            builder.add(self.secrets.get(secret, encode), &secret.sources);
        }

        let SnapshotBuilder {
            mut resources, sources, assignments, mut faults, tables, parts, ..
        } = builder;
        resources.sort_unstable_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        let patched = patches::apply(&proxy.patches, &mut resources);
        if let Err(BrokenPatch { policy, why, .. }) = &patched {
            let mut closed = Proxy { patches: Vec::new(), ..proxy.clone() };
            closed.close(policy, why);
            return Generated { patched, ..self.generate(&closed) };
        }
        faults.sort();
        let sources = sources.into_iter().sorted_unstable().dedup().cloned().collect();
        let (snapshot, conflicts) =
            (Arc::new(Snapshot { resources, sources }), agreement.conflicts);
        Generated { snapshot, assignments, faults, patched, conflicts, tables, _parts: parts }
    }

    /// Drops the cache entries that no [`Generated`] holds any more.
    pub fn sweep(&mut self) {
        self.routes.sweep();
        self.clusters.sweep();
        self.secrets.sweep();
        self.listeners.sweep();
        self.udp_listeners.sweep();
        self.access.sweep();
        self.limits.sweep();
        self.tables.sweep();
    }
}

#[derive(Default)]
struct SnapshotBuilder<'a> {
    resources: Vec<Resource>,
    sources: Vec<&'a ObjectId>,
    assignments: Assignments,
    tables: Vec<EncodedTable>,
    faults: Vec<(ObjectId, String)>,
    parts: Vec<Arc<dyn Any + Send + Sync>>,
    clusters: HashMap<&'a str, &'a Arc<Cluster>>,
    secrets: BTreeMap<&'a str, &'a Arc<Secret>>,
    /// Keyed by address, since many virtual hosts often share one route.
    routes: HashMap<*const Route, Arc<EncodedRoute>>,
}

impl<'a> SnapshotBuilder<'a> {
    fn add(&mut self, encoded: Arc<Encoded>, sources: impl IntoIterator<Item = &'a ObjectId>) {
        for source in sources {
            self.sources.push(source);
            if let Err(fault) = &*encoded {
                self.faults.push((source.clone(), fault.clone()));
            }
        }
        self.resources.extend(encoded.as_ref().as_ref().ok().cloned());
        self.parts.push(encoded);
    }

    fn send_to(&mut self, cluster: &'a Arc<Cluster>, origin: Option<&Origin>) {
        let known = self.clusters.entry(&cluster.name).or_insert(cluster);
        debug_assert_eq!(*known, cluster, "two clusters have one name");
        note_assignment(&mut self.assignments, origin, cluster);
    }

    fn listener(&mut self, generator: &mut Generator, listener: &'a Listener) {
        let mut encode = |listener: &Listener| {
            let encode = || encode::resource(Kind::Listener, listener::listener(listener));
            generator.listeners.get(listener, encode)
        };
        let mut encoded = encode(listener);
        // A fault in logs or traces must not take the port away.
        if let Err(fault) = &*encoded.clone() {
            let policies = listener.telemetry.policies.iter();
            self.faults.extend(policies.map(|id| (id.clone(), fault.clone())));
            encoded = encode(&Listener { telemetry: Arc::default(), ..listener.clone() });
        }
        let origins = listener.chains.iter().flat_map(|chain| &chain.origin);
        self.add(encoded, origins.map(|origin| &origin.object));
        let has_http = listener.chains.iter().any(|chain| chain.is_http());
        listener.telemetry.clusters(has_http).for_each(|cluster| self.send_to(cluster, None));
        for chain in &listener.chains {
            if let NetworkFilter::Tcp(backends) = &chain.filter {
                for (cluster, _) in listener::tcp_clusters(backends) {
                    self.send_to(cluster, chain.origin.as_ref());
                }
            }
            let Some(tls) = &chain.tls else { continue };
            let secrets =
                tls.certificates.iter().chain(tls.clients.as_ref().map(|auth| &auth.trust));
            self.secrets.extend(secrets.map(|secret| (&*secret.name, secret)));
        }
    }

    fn udp_listener(&mut self, generator: &mut Generator, listener: &'a UdpListener) {
        let encode = || encode::resource(Kind::Listener, udp::listener(listener));
        self.add(generator.udp_listeners.get(listener, encode), [&listener.origin.object]);
        for cluster in udp::clusters(listener) {
            self.send_to(cluster, Some(&listener.origin));
        }
    }

    /// Must follow the listeners, which name the extensions that are needed.
    fn access(&mut self, generator: &mut Generator, proxy: &'a Proxy) -> Arc<EncodedAccess> {
        let access = &proxy.access;
        let encoded = generator.access.get(access, || access::encode_access(access));
        self.extensions(&encoded.extensions);
        if let Some(fault) = &encoded.fault {
            self.faults.extend(access.objects().unique().map(|id| (id.clone(), fault.clone())));
        } else if !proxy.tables.is_empty() {
            for issuer in &access.issuers {
                issuer.cluster.iter().for_each(|to| self.send_to(to, Some(&issuer.origin)));
            }
            access.custom.iter().for_each(|custom| self.send_to(&custom.ext_authz.cluster, None));
        }
        self.parts.push(encoded.clone());
        encoded
    }

    /// Adds those that a listener names.
    fn extensions(&mut self, offered: &[Resource]) {
        for extension in offered {
            let own = extension.reference();
            let is_named = self.resources.iter().any(|listener| listener.references.contains(&own));
            if is_named && !self.resources.contains(extension) {
                self.resources.push(extension.clone());
            }
        }
    }

    /// The listeners that take the PROXY protocol have rules of their own. Returns those of their route tables.
    fn access_by_port(
        &mut self,
        generator: &mut Generator,
        proxy: &'a Proxy,
    ) -> HashMap<&'a str, Arc<EncodedAccess>> {
        let mut by_table = HashMap::default();
        for listener in
            proxy.listeners.iter().filter(|listener| listener.proxy_protocol().is_some())
        {
            let access = Arc::new(proxy.access.on_port(listener.address.port()));
            let encoded = generator.access.get(&access, || access::encode_access(&access));
            self.extensions(&encoded.extensions);
            for chain in &listener.chains {
                if let NetworkFilter::Http { table, .. } = &chain.filter {
                    by_table.insert(table.as_str(), encoded.clone());
                }
            }
            self.parts.push(encoded);
        }
        by_table
    }

    fn limits(&mut self, generator: &mut Generator, Proxy { limits, tables, .. }: &'a Proxy) {
        let encoded = generator.limits.get(limits, || rate_limit::extensions(limits));
        for limit in limits.gateway.iter().chain(&limits.routes).filter(|_| !tables.is_empty()) {
            if let Some(global) = &limit.global {
                self.send_to(
                    &global.cluster,
                    Some(&Origin::new(&limit.policy, "rateLimit.global")),
                );
            }
            self.faults.extend(
                encoded.as_ref().as_ref().err().map(|fault| (limit.policy.clone(), fault.clone())),
            );
        }
        self.extensions(Result::as_deref(&encoded).unwrap_or_default());
        self.parts.push(encoded);
    }

    fn table(&mut self, generator: &mut Generator, table: &'a RouteTable, settings: TableSettings) {
        let (mut hosts, mut clusters) = (Vec::new(), Vec::new());
        for host in &table.hosts {
            hosts.push(host.routes.iter().map(|route| self.route(generator, route)).collect());
            let used = host.routes.iter().flat_map(|route| route.clusters());
            clusters.extend(used.map(|cluster| cluster.name.as_str()));
        }
        clusters.extend(settings.references.iter().map(|to| to.name.as_str()));
        let reference = |name: &str| Reference { kind: Kind::Cluster, name: name.to_owned() };
        let references = clusters.into_iter().sorted_unstable().dedup().map(reference).collect();
        let encoded = EncodedTable::new(table, hosts, settings, &mut generator.tables);
        self.resources.push(Resource {
            kind: Kind::Route,
            name: table.name.clone(),
            body: Bytes::clone(&encoded.body),
            ttl: None,
            references,
            aliases: Vec::new(),
        });
        self.tables.push(encoded);
    }

    fn route(&mut self, generator: &mut Generator, route: &'a Arc<Route>) -> Arc<EncodedRoute> {
        if let Some(known) = self.routes.get(&Arc::as_ptr(route)) {
            return known.clone();
        }
        let encoded = generator.routes.get(route, || table::encode_route(route));
        if let Some(Origin { object, field }) = &route.origin {
            self.sources.push(object);
            if let Some(fault) = &encoded.fault {
                self.faults.push((object.clone(), format!("{field}: {fault}")));
            }
        }
        route.clusters().for_each(|cluster| self.send_to(cluster, route.origin.as_ref()));
        self.routes.insert(Arc::as_ptr(route), encoded.clone());
        encoded
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Sorted by kind and name.
    pub resources: Vec<Resource>,
    /// The objects that the snapshot was compiled from, sorted. Workloads are not among them.
    pub sources: Arc<[ObjectId]>,
}
