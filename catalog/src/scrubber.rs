//! A snapshot's secrets: checked when they are written, and kept out of what its proxies say about it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use chancery_proto::{Document, Resource, Secrets};
use chancery_store::View;
use parking_lot::Mutex;

use super::plan::Planner;
use super::{Catalog, Error, layout};

/// Finding the secrets means decoding a snapshot, and a client that waits for delivery asks every second.
const KEPT: usize = 64;

/// By the snapshot's name and revision.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<(String, u64, Arc<Secrets>)>>);

impl Planner<'_> {
    /// Refuses a faulty certificate that the current version does not have, and warns of one that it has.
    pub(super) fn check_certificates(
        &self,
        resources: &[Resource],
        written: &Document,
    ) -> Result<Vec<String>, Error> {
        let current = self.view.records.get(&layout::snapshot_key(self.name));
        let stored = || current.map(|it| layout::resources(it)).unwrap_or_default();
        Ok(self.schema.check_certificates(resources, Some(written), stored, self.now_ms)?)
    }

    /// For a rollback, which nothing that was stored may stop.
    pub(super) fn certificate_warnings(&self, resources: &[Resource]) -> Vec<String> {
        let stored = || resources.to_vec();
        self.schema.check_certificates(resources, None, stored, self.now_ms).unwrap_or_default()
    }
}

impl Catalog {
    /// Each text comes with the snapshot that its proxy gets, if that is known.
    pub async fn scrub(&self, texts: Vec<(Option<String>, &mut String)>) -> Result<(), Error> {
        if texts.is_empty() {
            return Ok(());
        }
        let (catalog, view) = (self.clone(), self.store.view());
        let (given, places): (Vec<_>, Vec<_>) = texts
            .into_iter()
            .map(|(snapshot, text)| ((snapshot, std::mem::take(text)), text))
            .unzip();
        let work = move || {
            // A fleet tends to reject with one voice.
            let mut done = HashMap::new();
            let scrub = |(snapshot, text): &(Option<String>, String)| {
                let secrets = snapshot.as_ref().and_then(|name| catalog.secrets(&view, name));
                secrets.unwrap_or_default().scrub(text)
            };
            given.into_iter().map(|it| done.entry(it).or_insert_with_key(scrub).clone()).collect()
        };
        let scrubbed: Vec<String> = self.render(work).await?;
        places.into_iter().zip(scrubbed).for_each(|(place, text)| *place = text);
        Ok(())
    }

    fn secrets(&self, view: &View, snapshot: &str) -> Option<Arc<Secrets>> {
        let record = view.records.get(&layout::snapshot_key(snapshot))?;
        let is_it = |it: &&(String, u64, _)| it.0 == snapshot && it.1 == record.revision;
        if let Some((.., secrets)) = self.secrets.0.lock().iter().find(is_it) {
            return Some(Arc::clone(secrets));
        }
        let mut served = layout::resources(record);
        served.extend(super::rollouts::last_good(view, snapshot).into_iter().flatten());
        let secrets = Arc::new(self.schema(view).secrets(&served));
        let mut recent = self.secrets.0.lock();
        recent.push_front((snapshot.to_owned(), record.revision, secrets.clone()));
        recent.truncate(KEPT);
        Some(secrets)
    }
}
