//! The resources of one kind that a proxy holds, or should hold, as a few pointers to shared tables.

use std::sync::Arc;

use super::entry::Entry;
use super::region_preference::RegionPreference;
use super::table::Table;
use crate::names::{Name, NameSet, combine};

#[derive(Clone, Debug)]
pub struct ResourceSet {
    pub table: Arc<Table>,
    /// Set for endpoints only. Live endpoints are layered under `table` and not merged into it, so that a change to the
    /// shared ones costs nothing per snapshot.
    pub live: Option<LiveEndpoints>,
}

#[derive(Clone, Debug)]
pub struct LiveEndpoints {
    pub own: Arc<Table>,
    pub shared: Arc<Table>,
    pub live_names: Arc<NameSet>,
    pub preference: Option<Arc<RegionPreference>>,
    /// The client is gRPC, which rejects some assignments that Envoy accepts.
    pub for_grpc: bool,
}

impl LiveEndpoints {
    fn preference_id(&self) -> u64 {
        self.preference.as_ref().map_or(0, |preference| preference.id())
    }
}

impl ResourceSet {
    pub fn empty() -> ResourceSet {
        ResourceSet { table: Table::empty(), live: None }
    }

    pub fn id(&self) -> u64 {
        match &self.live {
            None => self.table.id(),
            Some(live) => combine([
                self.table.id(),
                live.own.id(),
                live.shared.id(),
                live.live_names.id(),
                live.preference_id(),
                live.for_grpc.into(),
            ]),
        }
    }

    fn layers(&self) -> impl Iterator<Item = &Arc<Table>> {
        std::iter::once(&self.table)
            .chain(self.live.iter().flat_map(|live| [&live.own, &live.shared]))
    }

    fn preference(&self) -> Option<&RegionPreference> {
        self.live.as_ref()?.preference.as_deref()
    }

    fn is_for_grpc(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.for_grpc)
    }

    pub fn revision(&self) -> u64 {
        self.layers().map(|layer| layer.revision).max().unwrap_or(0)
    }

    pub fn digest(&self) -> u64 {
        let preference = self.preference().map_or(0, RegionPreference::digest);
        let form = preference.wrapping_add(self.is_for_grpc().into());
        self.layers().fold(form, |sum, layer| sum.wrapping_add(layer.digest()))
    }

    pub fn get(&self, name: &Name) -> Option<Entry> {
        let live_names = || self.live.as_ref().is_some_and(|live| live.live_names.contains(name));
        self.layers()
            .find_map(|layer| layer.get(name))
            .map(|entry| {
                self.preference().and_then(|preference| preference.variant(&entry)).unwrap_or(entry)
            })
            .map(|entry| if self.is_for_grpc() { entry.for_grpc() } else { entry })
            .or_else(|| live_names().then(|| Entry::empty(name)))
    }

    /// Every name whose resource may differ in `next`. A name may come more than once.
    pub fn changed_names<'a>(&'a self, next: &'a ResourceSet) -> impl Iterator<Item = &'a Name> {
        let layers = self.layers().zip(next.layers()).filter(|(old, new)| old.id() != new.id());
        let live_names = self
            .live
            .iter()
            .zip(&next.live)
            .filter(|(old, new)| old.live_names.id() != new.live_names.id());
        let reordered = self.preference().map(RegionPreference::id)
            != next.preference().map(RegionPreference::id);
        let preference =
            self.preference().into_iter().chain(next.preference()).filter(move |_| reordered);
        layers
            .flat_map(|(old, new)| old.changes(new).map(|change| change.name))
            .chain(preference.flat_map(RegionPreference::names))
            .chain(live_names.flat_map(|(old, new)| old.live_names.differences(&new.live_names)))
    }
}
