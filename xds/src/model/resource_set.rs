//! A stream's cursor for one kind: a few pointers that say what the proxy holds, or is to hold.

use std::sync::Arc;

use super::entry::Entry;
use super::region_preference::Regional;
use super::table::Table;
use crate::names::{Name, Names, combine};

#[derive(Clone, Debug)]
pub struct Holding {
    pub table: Arc<Table>,
    /// Endpoints only. They are layered, not merged, so that a shared change costs nothing for each snapshot.
    pub live: Option<Live>,
}

#[derive(Clone, Debug)]
pub struct Live {
    pub own: Arc<Table>,
    pub shared: Arc<Table>,
    pub wanted: Arc<Names>,
    pub regional: Option<Arc<Regional>>,
    /// The client is gRPC, which takes less than Envoy does.
    pub for_grpc: bool,
}

impl Live {
    fn regional_id(&self) -> u64 {
        self.regional.as_ref().map_or(0, |regional| regional.id())
    }
}

impl Holding {
    pub fn nothing() -> Holding {
        Holding { table: Table::empty(), live: None }
    }

    pub fn id(&self) -> u64 {
        match &self.live {
            None => self.table.id(),
            Some(live) => combine([
                self.table.id(),
                live.own.id(),
                live.shared.id(),
                live.wanted.id(),
                live.regional_id(),
                live.for_grpc.into(),
            ]),
        }
    }

    fn layers(&self) -> impl Iterator<Item = &Arc<Table>> {
        std::iter::once(&self.table)
            .chain(self.live.iter().flat_map(|live| [&live.own, &live.shared]))
    }

    fn regional(&self) -> Option<&Regional> {
        self.live.as_ref()?.regional.as_deref()
    }

    fn is_for_grpc(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.for_grpc)
    }

    pub fn revision(&self) -> u64 {
        self.layers().map(|layer| layer.revision).max().unwrap_or(0)
    }

    pub fn digest(&self) -> u64 {
        let regional = self.regional().map_or(0, Regional::digest);
        let form = regional.wrapping_add(self.is_for_grpc().into());
        self.layers().fold(form, |sum, layer| sum.wrapping_add(layer.digest()))
    }

    pub fn get(&self, name: &Name) -> Option<Entry> {
        let wanted = || self.live.as_ref().is_some_and(|live| live.wanted.contains(name));
        self.layers()
            .find_map(|layer| layer.get(name))
            .map(|entry| {
                self.regional().and_then(|it| it.variant(entry)).unwrap_or_else(|| entry.clone())
            })
            .map(|entry| if self.is_for_grpc() { entry.for_grpc() } else { entry })
            .or_else(|| wanted().then(|| Entry::blank(name)))
    }

    /// Every name that may resolve differently in `next`, some more than once.
    pub fn touched<'a>(&'a self, next: &'a Holding) -> impl Iterator<Item = &'a Name> {
        let layers = self.layers().zip(next.layers()).filter(|(old, new)| old.id() != new.id());
        let wanted = self
            .live
            .iter()
            .zip(&next.live)
            .filter(|(old, new)| old.wanted.id() != new.wanted.id());
        let reordered = self.regional().map(Regional::id) != next.regional().map(Regional::id);
        let regional =
            self.regional().into_iter().chain(next.regional()).filter(move |_| reordered);
        layers
            .flat_map(|(old, new)| old.changes(new).map(|change| change.name))
            .chain(regional.flat_map(Regional::names))
            .chain(wanted.flat_map(|(old, new)| old.wanted.differences(&new.wanted)))
    }
}
