//! Plans the versions of compiled snapshots. For many sidecars, that costs one comparison and then what has changed.

use std::collections::HashMap;

use chancery_manifests::{ProxyRole, Snapshot};
use chancery_proto::Kind;
use chancery_store::{Put, Record};

use super::outputs::Output;
use crate::model::Error;
use crate::model::feature::{self, Feature};
use crate::model::layout::{self, ItemMeta, VariantMeta};
use crate::transaction::Plan;
use crate::versions::{Edits, Planner, resource_edits};

/// A dry run compares snapshots until their changed resources have this size.
const MAX_DIFFED_BYTES: usize = 16 << 20;

/// One for each transaction.
#[derive(Default)]
pub struct Versions {
    /// By what sidecars share: the record that was last compared with it, and the edits but those of its tables.
    compared: HashMap<*const Snapshot, (Record, Edits)>,
    diffed_bytes: usize,
    /// How many changed snapshots of a dry run have no diff.
    pub without_diff: usize,
}

impl Versions {
    pub fn plan(
        &mut self,
        planner: &Planner<'_>,
        role: &ProxyRole,
        output: &Output,
    ) -> Result<Plan, Error> {
        let own = planner.own();
        let hash = own.and_then(|record| record.version.as_ref()).map(|info| &info.hash);
        let has_same_clusters = hash.is_some() && hash == output.same_clusters_as.as_ref();
        let left_out = Vec::from_iter(has_same_clusters.then_some(Kind::Cluster));
        let edits = match role {
            ProxyRole::Sidecar(_) if feature::supports(planner.view, Feature::Variants) => {
                self.of_sidecar(own.unwrap_or(&Record::default()), output, left_out)
            }
            _ => resource_edits(own, &output.variant.whole().resources, &left_out),
        };

        let has_room = self.diffed_bytes < MAX_DIFFED_BYTES;
        self.diffed_bytes += edits.0.iter().map(|put| put.body.len()).sum::<usize>();
        let mut plan = planner.compiled(output.shared_resources(), output.hash.clone(), edits)?;
        if planner.options.dry_run && plan.outcome.changed {
            plan.outcome.diff =
                has_room.then(|| planner.diff(own, &output.variant.whole().resources));
            self.without_diff += usize::from(!has_room);
        }
        Ok(plan)
    }

    fn of_sidecar(&mut self, own: &Record, output: &Output, mut left_out: Vec<Kind>) -> Edits {
        let shared = std::sync::Arc::as_ptr(&output.variant.shared);
        let (mut puts, mut removes) = match self.compared.get(&shared) {
            Some((other, edits)) if differ_only_in_tables(own, other) => edits.clone(),
            _ => {
                left_out.push(Kind::Route);
                let edits = resource_edits(Some(own), output.shared_resources(), &left_out);
                self.compared.insert(shared, (own.clone(), edits.clone()));
                edits
            }
        };

        let (group, tables) = (Kind::Route.label(), output.shared_tables());
        for (table, plain) in tables {
            let name = &**table.name();
            let splices = output.variant.splices.get(name).cloned().unwrap_or_default();
            let variant = Some(VariantMeta { splices, ..*plain });
            let meta = layout::encode(&ItemMeta { variant, ..ItemMeta::default() });
            if own.item(group, name).is_none_or(|item| item.hash != table.hash || item.meta != meta)
            {
                let body = table.body.clone();
                puts.push(Put { group: group.to_owned(), name: name.to_owned(), body, meta });
            }
        }
        let is_gone =
            |name: &&str| tables.binary_search_by_key(name, |(table, _)| table.name()).is_err();
        let gone = layout::items(own, group).map(|(name, _)| name).filter(is_gone);
        removes.extend(gone.map(|name| (group.to_owned(), name.to_owned())));
        (puts, removes)
    }
}

fn differ_only_in_tables(a: &Record, b: &Record) -> bool {
    Kind::ALL.into_iter().filter(|kind| *kind != Kind::Route).all(|kind| {
        let [a, b] = [a, b].map(|record| layout::group(Some(record), kind.label()));
        a.shares_values_with(&b)
    })
}
