//! Makes a snapshot from an earlier one, by writing a few of its virtual hosts again.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Kind;
use itertools::Itertools;

use super::{Generated, Generator, Snapshot, note_assignment, table};
use crate::model::{Proxy, RoutePlace};

impl Generator {
    /// `proxy` is the one that was generated, with other routes at `places`. Those are sorted, and are all the places of
    /// their objects. No table may have gained or lost a cluster.
    ///
    /// Returns `None`, and changes nothing, if the proxy has to be generated as a whole.
    pub fn replace_routes(
        &mut self,
        generated: &mut Generated,
        proxy: &Proxy,
        places: &[RoutePlace],
    ) -> Option<()> {
        let routes = || places.iter().map(|at| proxy.route(*at));
        let encoded = routes().map(|it| self.routes.get(it, || table::encode_route(it)));
        let encoded = encoded.collect_vec();
        let is_sound = generated.faults.is_empty() && encoded.iter().all(|it| it.fault.is_none());
        (is_sound && proxy.patches.is_empty()).then_some(())?;

        for (at, encoded) in places.iter().zip(encoded) {
            generated.tables[at.table].routes[at.host][at.route] = encoded;
        }
        for places in places.chunk_by(|a, b| a.table == b.table) {
            let (at, hosts) = (places[0].table, places.iter().map(|place| place.host).dedup());
            let (table, model) = (&mut generated.tables[at], &proxy.tables[at]);
            table.rewrite(hosts.map(|host| (host, &*model.hosts[host])), &mut self.tables);
            set_table(&mut generated.snapshot, &table.name, &table.body);
        }
        for origin in routes().flat_map(|route| &route.origin) {
            generated.assignments.remove(&origin.object);
        }
        for route in routes() {
            let (all, origin) = (&mut generated.assignments, route.origin.as_ref());
            route.clusters().for_each(|cluster| note_assignment(all, origin, cluster));
        }
        self.tables.sweep();
        self.routes.sweep_if_grown();
        Some(())
    }
}

fn set_table(snapshot: &mut Arc<Snapshot>, name: &str, body: &Bytes) {
    let resources = &mut Arc::make_mut(snapshot).resources;
    let at = resources.binary_search_by_key(&(Kind::Route, name), |it| (it.kind, it.name.as_str()));
    resources[at.expect("each table is a resource")].body = body.clone();
}
