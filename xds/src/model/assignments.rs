//! What a snapshot's clusters say about their assignments. Snapshots with the same clusters work that out once.

use std::sync::{Arc, LazyLock};

use chancery_map::Interner;
use chancery_proto::Kind;

use super::entry::Content;
use super::locality_rules::LocalityRules;
use super::recent_changes::RecentChanges;
use super::table::Table;
use crate::names::{Name, NameSet, combine, fingerprint};

#[derive(Clone, Debug)]
pub struct Assignments {
    /// Those that a cluster needs and the version does not hold. They come from live endpoints, or are empty.
    pub live: Arc<NameSet>,
    /// Those that go to each proxy with its own region first.
    pub regional: Arc<NameSet>,
    pub rules: Arc<LocalityRules>,
}

impl Assignments {
    /// `held` has the version's own assignments.
    pub(super) fn shared(
        clusters: &Table,
        held: &Table,
        external_clusters: &[String],
        recent: &RecentChanges,
    ) -> Arc<Assignments> {
        static KNOWN: LazyLock<Interner<Assignments>> = LazyLock::new(Interner::default);
        let externals = external_clusters.iter().map(|name| fingerprint(name.as_bytes()));
        let retired = recent.of_kind(Kind::Cluster).map(|retired| retired.entry.hash());
        let own = combine([clusters.content_id(), held.content_id()]);
        let id = externals.chain(retired).fold(own, |id, next| combine([id, next]));
        KNOWN.intern(id, || {
            let live: NameSet = clusters
                .contents()
                .flat_map(|cluster| cluster.references_to(Kind::Endpoints).cloned())
                .chain(external_clusters.iter().map(|name| Name::from(name.as_str())))
                .filter(|name| !held.contains(name))
                .collect();
            Assignments {
                live: Arc::new(live.shared()),
                regional: Arc::new(regional_names(clusters, recent)),
                rules: Arc::new(LocalityRules::new(clusters, recent)),
            }
        })
    }
}

/// The assignments of clusters that prefer a proxy's own region. A retiring cluster counts, unless a current one has
/// taken over its assignment.
pub(super) fn regional_names(clusters: &Table, recent: &RecentChanges) -> NameSet {
    let assignments = |cluster: &Arc<Content>| {
        cluster.references_to(Kind::Endpoints).cloned().collect::<Vec<_>>()
    };
    let prefers = |cluster: &&Arc<Content>| cluster.prefers_own_region;
    let retired = recent.of_kind(Kind::Cluster).map(|retired| &retired.entry.content);
    let mut names: NameSet = retired.filter(prefers).flat_map(assignments).collect();
    if !names.is_empty() {
        clusters.contents().flat_map(assignments).for_each(|name| _ = names.remove(&name));
    }
    names.extend(clusters.contents().filter(prefers).flat_map(assignments));
    names.shared()
}
