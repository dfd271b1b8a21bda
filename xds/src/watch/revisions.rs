//! The revisions that versions carry, from which another replica can tell what a proxy has seen.

use chancery_proto::Kind;

use crate::model::{Phase, Snapshot, phase};
use crate::response::References;

/// The kinds that are delivered in the same step as `kind`, and before it.
fn preceding(kind: Kind) -> impl Iterator<Item = Kind> {
    let is_route = |kind| phase(kind) == Phase::Routes;
    Kind::ALL.into_iter().filter(move |other| is_route(kind) && is_route(*other) && *other < kind)
}

/// When anything that can name a resource of `kind` last changed. A response carries at least this revision, which
/// tells the next replica whether the proxy had it after that change or before.
pub fn referrers_revision(kind: Kind, snapshot: &Snapshot) -> u64 {
    preceding(kind).map(|other| snapshot.table(other).revision).max().unwrap_or(0)
}

/// What may have been subscribed to anew since a proxy accepted resources of `kind` at revision `seen`.
pub fn referenced_since(kind: Kind, seen: u64, snapshot: &Snapshot) -> References {
    let mut references = References::default();
    for other in preceding(kind) {
        let table = snapshot.table(other);
        let is_resent = references.covers_all(other)
            || (other == Kind::Route && references.of(other).next().is_some());
        if is_resent || table.revision > seen {
            let new = table.entries().filter(|entry| is_resent || entry.revision > seen);
            new.for_each(|entry| references.add(other, entry));
        }
    }
    references
}

/// When the snapshot lost its last listener, scope or virtual host. In delta nothing of that kind is left to show it,
/// so clusters carry this revision, and a stale replica does not bring back what was removed.
pub fn emptied_revision(snapshot: &Snapshot) -> u64 {
    let tables =
        [Kind::Listener, Kind::ScopedRoute, Kind::VirtualHost].map(|kind| snapshot.table(kind));
    tables.iter().filter(|table| table.is_empty()).map(|table| table.revision).max().unwrap_or(0)
}
