//! What the latest versions of a snapshot removed or replaced.

use chancery_proto::Kind;
use imbl::OrdMap;

use super::entry::Entry;
use crate::names::Name;

/// This is replicated, so that any replica can resume a proxy that missed the changes.
#[derive(Clone, Debug, Default)]
pub struct RecentChanges {
    /// Removed resources and replaced clusters, by kind, name and the revision that wrote them.
    pub retired: OrdMap<(Kind, Name, u64), Retired>,
    /// Until when (Unix milliseconds) a draining listener may use a resource that its successor does not.
    pub drains: OrdMap<(Kind, Name), u64>,
}

#[derive(Clone, Debug)]
pub struct Retired {
    pub entry: Entry,
    /// The revision that removed or replaced it.
    pub superseded: u64,
}

impl Retired {
    pub(crate) fn was_current_at(&self, revision: u64) -> bool {
        (self.entry.revision..self.superseded).contains(&revision)
    }
}

impl RecentChanges {
    pub(crate) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Retired> {
        let from = self.retired.range((kind, Name::default(), 0)..);
        from.take_while(move |(key, _)| key.0 == kind).map(|(_, retired)| retired)
    }

    /// Oldest first.
    pub(crate) fn of_name(
        &self,
        kind: Kind,
        name: &Name,
    ) -> impl DoubleEndedIterator<Item = &Retired> {
        self.retired
            .range((kind, name.clone(), 0)..=(kind, name.clone(), u64::MAX))
            .map(|(_, retired)| retired)
    }

    pub(crate) fn drains_until(&self, kind: Kind, name: &Name) -> Option<u64> {
        self.drains.get(&(kind, name.clone())).copied()
    }
}
