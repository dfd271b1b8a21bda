//! Follows live endpoints: joins each service's origins into the assignment that proxies get.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use chancery_catalog::endpoints::Union;
use chancery_catalog::hosts::{
    CHANGES_GROUP, DRAINED_GROUP, HOSTS_GROUP, INCLUDED_GROUP, SPLIT_GROUP, Stored, parse_place,
};
use chancery_catalog::layout::{self, ENDPOINTS_GROUP, SHARED};
use chancery_proto::Kind;
use chancery_store::{Record, View};
use chancery_xds::{Content, Entry, Name, Table, World};

use super::contents::{Contents, for_each_change, group};

/// What has changed of one service.
#[derive(Clone, Default)]
struct Touched {
    whole: bool,
    addresses: Vec<SocketAddr>,
}

/// The unions of each scope's services, but for those that are served just as they were written.
#[derive(Default)]
pub struct LiveEndpoints(HashMap<String, HashMap<Name, Union>>);

impl LiveEndpoints {
    /// `before` is the scope's record in the last view.
    pub fn advance(
        &mut self,
        scope: &str,
        before: Option<&Record>,
        view: &View,
        contents: &mut Contents,
        world: &mut World,
    ) {
        let after = view.records.get(&layout::endpoints_key(scope)).map(|record| &**record);
        let mut table = match scope {
            SHARED => Table::clone(&world.shared_live),
            _ => world.live.remove(scope).map(Arc::unwrap_or_clone).unwrap_or_default(),
        };
        let mut unions = self.0.remove(scope).unwrap_or_default();
        for (name, touched) in touched(scope, before, after, world) {
            let (stored, known) = (Stored::new(view, scope, &name), unions.remove(&name));
            let content = match stored.written() {
                _ if !stored.exists() => {
                    table.remove(&name);
                    continue;
                }
                Some(item) if stored.is_as_written() => contents.content(Kind::Endpoints, &item),
                _ => {
                    let union = match known {
                        Some(mut union) if !touched.whole => {
                            touched
                                .addresses
                                .iter()
                                .for_each(|address| union.update(stored, *address));
                            union
                        }
                        _ => Union::new(stored, false),
                    };
                    let content = Arc::new(Content::of_assignment(&name, union.served()));
                    unions.insert(name.clone(), union);
                    content
                }
            };
            table.insert(Entry { content, revision: stored.revision() });
        }
        if !unions.is_empty() {
            self.0.insert(scope.to_owned(), unions);
        }
        let served = [ENDPOINTS_GROUP, CHANGES_GROUP, INCLUDED_GROUP].into_iter();
        table.revision =
            served.filter_map(|name| Some(group(after, name)?.revision)).max().unwrap_or(0);
        table.share();
        match after {
            _ if scope == SHARED => world.shared_live = Arc::new(table),
            Some(_) => drop(world.live.insert(scope.into(), Arc::new(table))),
            None => {}
        }
    }
}

/// Also brings the world's inclusions up to date.
fn touched(
    scope: &str,
    before: Option<&Record>,
    after: Option<&Record>,
    world: &mut World,
) -> BTreeMap<Name, Touched> {
    let mut touched = BTreeMap::<Name, Touched>::new();
    for kind in
        [ENDPOINTS_GROUP, INCLUDED_GROUP, SPLIT_GROUP, CHANGES_GROUP, HOSTS_GROUP, DRAINED_GROUP]
    {
        for_each_change(group(before, kind), group(after, kind), |name, old, new| {
            if let Some((service, address)) = parse_place(name) {
                return touched.entry(service.into()).or_default().addresses.push(address);
            }
            touched.entry(name.clone()).or_default().whole |= match kind {
                CHANGES_GROUP => false,
                SPLIT_GROUP => old.is_some() != new.is_some(),
                _ => true,
            };
            if kind == INCLUDED_GROUP {
                let pair = |meta: &[u8]| (Name::from(String::from_utf8_lossy(meta)), name.clone());
                old.inspect(|item| _ = world.inclusions.remove(&pair(&item.meta)));
                world.inclusions.extend(new.map(|item| pair(&item.meta)));
            }
        });
    }
    let included = touched.iter().filter(|_| scope == SHARED);
    let includers = included
        .flat_map(|(name, what)| world.includers(name).map(|it| (it.clone(), what.clone())));
    for (includer, Touched { whole, addresses }) in includers.collect::<Vec<_>>() {
        let own = touched.entry(includer).or_default();
        own.whole |= whole;
        own.addresses.extend(addresses);
    }
    touched
}
