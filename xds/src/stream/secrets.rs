//! Live secrets on one stream. They join the version's secrets in one table, and so retire as those do.

use std::sync::Arc;

use chancery_proto::Kind;

use super::state::Stream;
use crate::model::{Entry, Snapshot, Table, Target};
use crate::names::combine;
use crate::response::Caches;
use crate::status::Verdict;

/// `base` with the live secrets that neither version hides. While the goal trails, `base` has those that were sent.
pub fn with_live(base: Arc<Table>, goal: &Target, latest: &Target, caches: &Caches) -> Arc<Table> {
    let source = if goal.snapshot.name == latest.snapshot.name { latest } else { goal };
    let live = &source.secrets;
    if live.revision == 0 {
        return base;
    }
    let [old, new] = [goal, source].map(|target| target.snapshot.table(Kind::Secret));
    caches.tables.intern(
        combine([base.id(), live.id(), old.id(), new.id(), Kind::Secret as u64]),
        || {
            let is_hidden =
                |name: &str| base.contains(name) && (old.contains(name) || new.contains(name));
            let mut table = Table::clone(&base);
            for entry in live.entries().filter(|entry| !is_hidden(entry.name())) {
                // It may have taken the place of one of the version's, and must not seem older than that.
                table.insert(Entry { revision: entry.revision.max(old.revision), ..entry.clone() });
            }
            table.revision = base.revision.max(live.revision);
            table
        },
    )
}

/// The digest of a version's secrets together with the live ones.
pub fn digest(version: &Snapshot, live: &Table) -> u64 {
    let own = version.table(Kind::Secret);
    let hidden =
        own.entries().take_while(|_| !live.is_empty()).filter_map(|entry| live.get(entry.name()));
    hidden
        .fold(own.digest().wrapping_add(live.digest()), |sum, entry| sum.wrapping_sub(entry.hash()))
}

/// Whether the proxy has accepted the live secret as it is now. `None` if it is not served that, or has not asked.
pub fn verdict(stream: &Stream, target: &Target, name: &str) -> Option<Verdict> {
    let version =
        stream.fallback_from(target).map_or(&target.snapshot, |fallback| &fallback.served);
    let wanted =
        target.secrets.get(name).filter(|_| !version.table(Kind::Secret).contains(name))?;
    let watch = stream.watch(Kind::Secret).filter(|watch| watch.subscription.covers(name))?;
    let is_sent = watch.sent.get(wanted.name()).is_some_and(|sent| sent.hash() == wanted.hash())
        && !watch.pending.all
        && !watch.pending.names.contains(name);
    if !is_sent || watch.unanswered().any(|summary| summary.names.contains(wanted.name())) {
        return Some(Verdict::Pending);
    }
    let rejection = watch.rejection.as_ref().filter(|_| watch.is_uncertain(name));
    Some(
        rejection.map_or(Verdict::Accepted, |rejection| Verdict::Rejected(rejection.error.clone())),
    )
}
