//! A snapshot as its differences from one that many roles share.

use std::collections::BTreeMap;
use std::sync::Arc;

use chancery_proto::{Kind, Splice, content_hash, spliced};
use prost::Message;

use super::{Generated, Snapshot};
use crate::model::{HostVariant, Proxy};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variant {
    /// While it does not change, a compiler gives the same `Arc`. Keep only a `Weak` to tell that, or the next change
    /// has to copy the snapshot.
    pub shared: Arc<Snapshot>,
    /// By the name of a route table: what makes it this role's.
    pub splices: Arc<BTreeMap<String, Vec<Splice>>>,
}

impl Variant {
    /// `proxy` is the one that was generated, and has no patches. `hosts` come in the order of their positions.
    pub(crate) fn new(generated: &Generated, proxy: &Proxy, hosts: &[HostVariant]) -> Variant {
        let of_table = |hosts: &[HostVariant]| {
            let (table, plain) = (&generated.tables[hosts[0].table], &proxy.tables[hosts[0].table]);
            let hosts = hosts.iter().map(|it| (it.at, [&*plain.hosts[it.at], &*it.host]));
            (table.name.clone(), table.more_domains(hosts))
        };
        let splices = hosts.chunk_by(|a, b| a.table == b.table).map(of_table).collect();
        Variant { shared: generated.snapshot.clone(), splices: Arc::new(splices) }
    }

    /// What the role's proxies get. With splices, this copies the snapshot.
    pub fn whole(&self) -> Arc<Snapshot> {
        let mut snapshot = self.shared.clone();
        for (name, splices) in &*self.splices {
            let mut resources = Arc::make_mut(&mut snapshot).resources.iter_mut();
            if let Some(table) = resources.rfind(|it| it.kind == Kind::Route && it.name == *name) {
                table.body = spliced(&table.body, splices);
            }
        }
        snapshot
    }

    /// The hash of its version, from the [`content_hash`] of what it shares.
    pub fn hash(&self, shared: &str) -> String {
        if self.splices.is_empty() {
            return shared.to_owned();
        }
        let describe = |(table, splices): (&String, &Vec<Splice>)| {
            let bytes = splices.iter().flat_map(Splice::encode_length_delimited_to_vec);
            format!("{shared} {table} {}", bytes.collect::<Vec<_>>().escape_ascii())
        };
        content_hash(&[], &self.splices.iter().map(describe).collect::<Vec<_>>())
    }
}

impl From<Arc<Snapshot>> for Variant {
    fn from(shared: Arc<Snapshot>) -> Variant {
        Variant { shared, splices: Arc::default() }
    }
}
