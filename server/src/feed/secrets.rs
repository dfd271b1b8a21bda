//! Gives each snapshot a table of its live secrets: its own, and the shared ones that it names and may have.
//!
//! No other shared secret is within a stream's reach. A rotation rebuilds only the tables that have the secret.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chancery_catalog::layout::{self, SHARED};
use chancery_catalog::secrets::{self, GROUP, Index};
use chancery_catalog::{rejections, snapshot};
use chancery_proto::Kind;
use chancery_store::{Group, Record, View};
use chancery_xds::{Entry, Table, World};

use super::contents::{Contents, for_each_change};

#[derive(Default)]
pub struct LiveSecrets {
    index: Index,
    /// The secrets that each snapshot names and does not hold, and the inverse.
    named: HashMap<String, BTreeSet<String>>,
    users: HashMap<String, BTreeSet<String>>,
}

pub struct Change<'a> {
    pub old: &'a View,
    pub new: &'a View,
    /// The snapshots that may serve other resources than before.
    pub snapshots: &'a BTreeSet<&'a str>,
    /// Reads an earlier version of a snapshot.
    pub history: &'a dyn Fn(&str, u64) -> Option<Arc<Record>>,
}

fn group<'a>(view: &'a View, scope: &str) -> Option<&'a Group> {
    view.records.get(&secrets::key(scope))?.groups.get(GROUP)
}

impl LiveSecrets {
    pub fn advance(&mut self, change: Change<'_>, contents: &mut Contents, world: &mut World) {
        let Change { old, new, snapshots, history } = change;
        let mut stale = BTreeSet::new();
        // Names matter only once there has been a shared secret. Their group is never deleted.
        if group(new, SHARED).is_some() {
            self.index.advance(new);
            let all = group(old, SHARED)
                .is_none()
                .then(|| snapshot::all(new, None))
                .into_iter()
                .flatten();
            let supply = |view: &View| {
                view.records.get(&secrets::supply_key()).map(|record| record.revision)
            };
            let rejected = layout::records(new, layout::REJECTIONS, None)
                .take_while(|_| supply(old) != supply(new));
            for name in all.chain(rejected).map(|(name, _)| name).chain(snapshots.iter().copied()) {
                let served = self.index.served(new, name).named.into_iter();
                let mut named: BTreeSet<_> = served.map(str::to_owned).collect();
                let fallback =
                    rejections::fallback(new, name).and_then(|version| history(name, version));
                named.extend(fallback.iter().flat_map(|version| secrets::named_by(new, version)));
                stale.extend(self.set_names(name, named).then(|| name.to_owned()));
            }
        }
        for (key, ..) in layout::changes(&old.records, &new.records)
            .filter(|(key, ..)| key.kind == layout::SECRETS)
        {
            let (name, before, after) =
                (key.name.as_str(), group(old, &key.name), group(new, &key.name));
            if name == SHARED {
                for_each_change(before, after, |secret, _, _| {
                    stale.extend(self.users.get(&**secret).into_iter().flatten().cloned());
                });
                continue;
            }
            let table = contents.table(Kind::Secret, world.own_secrets.get(name), before, after);
            match after {
                Some(_) => world.own_secrets.insert(name.into(), table),
                None => world.own_secrets.remove(name),
            };
            stale.insert(name.to_owned());
        }

        // The snapshots without secrets of their own share a table if they get the same ones.
        let mut tables = HashMap::new();
        for name in &stale {
            let shared = self.named.get(name).into_iter().flatten().filter_map(|secret| {
                Some((
                    secret.as_str(),
                    secrets::find(new, name, secret).filter(|live| live.is_shared)?.item,
                ))
            });
            let (shared, own): (Vec<_>, _) =
                (shared.collect(), world.own_secrets.get(name.as_str()));
            if shared.is_empty() && own.is_none() {
                world.secrets.remove(name.as_str());
                continue;
            }
            let names: Vec<_> = shared.iter().map(|(secret, _)| *secret).collect();
            let table = tables.entry((own.map(|_| name), names)).or_insert_with(|| {
                let mut table = own.map(|own| Table::clone(own)).unwrap_or_default();
                // A shared secret may have taken the place of an own one, and must not seem older than that.
                let since = table.revision;
                for (_, item) in shared {
                    let content = contents.content(Kind::Secret, &item);
                    table.insert(Entry { content, revision: item.revision.max(since) });
                    table.revision = table.revision.max(item.revision);
                }
                Arc::new(table)
            });
            world.secrets.insert(name.as_str().into(), table.clone());
        }
    }

    /// Returns whether they differ from those before.
    fn set_names(&mut self, snapshot: &str, named: BTreeSet<String>) -> bool {
        let before = self.named.remove(snapshot).unwrap_or_default();
        for secret in before.difference(&named) {
            if self
                .users
                .get_mut(secret)
                .is_some_and(|users| users.remove(snapshot) && users.is_empty())
            {
                self.users.remove(secret);
            }
        }
        for secret in named.difference(&before) {
            self.users.entry(secret.clone()).or_default().insert(snapshot.to_owned());
        }
        let differs = before != named;
        self.named.extend((!named.is_empty()).then(|| (snapshot.to_owned(), named)));
        differs
    }
}
