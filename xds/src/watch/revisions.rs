//! The revisions that versions carry, from which another replica can tell what a proxy has seen.

use chancery_proto::Kind;

use crate::model::{Phase, Snapshot, phase};
use crate::response::References;

/// The kinds that are delivered in the same phase as `kind`, and before it.
fn preceding(kind: Kind) -> impl Iterator<Item = Kind> {
    let is_route = |kind| phase(kind) == Phase::Routes;
    Kind::ALL.into_iter().filter(move |other| is_route(kind) && is_route(*other) && *other < kind)
}

/// The last revision that changed a kind which can refer to `kind`. A response carries at least this revision, which
/// tells the next replica whether the proxy got it before or after that change.
pub fn referrers_revision(kind: Kind, snapshot: &Snapshot) -> u64 {
    preceding(kind).map(|other| snapshot.table(other).revision).max().unwrap_or(0)
}

/// The resources that a proxy may have subscribed to again since it accepted `kind` at revision `seen`.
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

/// The revision at which the snapshot lost its last listener, scope or virtual host. In delta no resource of that kind
/// is left to carry the revision, so clusters do. This keeps a stale replica from bringing back what was removed.
pub fn emptied_revision(snapshot: &Snapshot) -> u64 {
    let tables =
        [Kind::Listener, Kind::ScopedRoute, Kind::VirtualHost].map(|kind| snapshot.table(kind));
    tables.iter().filter(|table| table.is_empty()).map(|table| table.revision).max().unwrap_or(0)
}
