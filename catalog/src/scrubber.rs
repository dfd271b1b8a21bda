//! Keeps a snapshot's secrets out of the errors that its proxies report.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use chancery_proto::Secrets;
use chancery_store::View;
use parking_lot::Mutex;

use crate::model::{Error, layout, rollouts, secrets, snapshot};
use crate::transaction::Runner;

/// Finding the secrets means decoding a snapshot, and a client that waits for delivery asks every second.
const KEPT: usize = 64;

/// The secrets of the snapshots last asked for, each with its name and revision.
type Recent = VecDeque<(String, u64, Arc<Secrets>)>;

#[derive(Clone)]
pub struct Scrubber {
    runner: Arc<Runner>,
    recent: Arc<Mutex<Recent>>,
}

impl Scrubber {
    pub(crate) fn new(runner: Arc<Runner>) -> Scrubber {
        Scrubber { runner, recent: Arc::default() }
    }

    /// Removes secrets from the texts, in place. Each comes with the snapshot that its proxy gets, if that is known.
    pub async fn scrub(&self, texts: Vec<(Option<String>, &mut String)>) -> Result<(), Error> {
        if texts.is_empty() {
            return Ok(());
        }
        let (scrubber, view) = (self.clone(), self.runner.store.view());
        let (given, places): (Vec<_>, Vec<_>) = texts
            .into_iter()
            .map(|(snapshot, text)| ((snapshot, std::mem::take(text)), text))
            .unzip();
        let work = move || {
            // Most proxies report the same error, so each distinct text is scrubbed once.
            let mut done = HashMap::new();
            let scrub = |(snapshot, text): &(Option<String>, String)| {
                let secrets = snapshot.as_ref().and_then(|name| scrubber.secrets(&view, name));
                secrets.unwrap_or_default().scrub(text)
            };
            let once = |text| done.entry(text).or_insert_with_key(scrub).clone();
            given.into_iter().map(once).collect()
        };
        let scrubbed: Vec<String> = self.runner.blocking_read(work).await?;
        places.into_iter().zip(scrubbed).for_each(|(place, text)| *place = text);
        Ok(())
    }

    fn secrets(&self, view: &View, snapshot: &str) -> Option<Arc<Secrets>> {
        let record = snapshot::current(view, snapshot)?;
        // The errors that are reported for a layer come from the proxies of any snapshot that has layers.
        let is_layer = layout::meta(&record).is_layer;
        let revision = view
            .records
            .get(&layout::layers_key())
            .filter(|_| is_layer)
            .unwrap_or(&record)
            .revision;
        let others = layout::records(view, layout::SECRETS, None).take_while(|_| is_layer);
        let scopes = [snapshot, layout::SHARED].into_iter().chain(others.map(|(scope, _)| scope));
        let revision = scopes.map(|scope| secrets::revision(view, scope)).fold(revision, u64::max);
        let is_it = |cached: &&(String, u64, _)| cached.0 == snapshot && cached.1 == revision;
        if let Some((.., secrets)) = self.recent.lock().iter().find(is_it) {
            return Some(Arc::clone(secrets));
        }
        let mut names = vec![snapshot.to_owned()];
        names.extend(layout::meta(&record).link.map(|link| link.stack));
        if is_layer {
            let layered =
                snapshot::all(view, None).filter(|(_, own)| layout::meta(own).link.is_some());
            names.extend(layered.chain(snapshot::stacks(view)).map(|(name, _)| name.to_owned()));
        }
        let (mut served, mut seen) = (secrets::resources(view, layout::SHARED), HashSet::new());
        for name in &names {
            served.extend(secrets::resources(view, name));
            let own = snapshot::existing(view, name)
                .map(|own| layout::resources(own))
                .unwrap_or_default();
            let both_sides =
                own.into_iter().chain(rollouts::last_good(view, name).into_iter().flatten());
            served.extend(both_sides.filter(|resource| seen.insert(resource.body.as_ptr())));
        }
        let secrets = Arc::new(self.runner.schema(view).secrets(&served));
        let mut recent = self.recent.lock();
        recent.push_front((snapshot.to_owned(), revision, secrets.clone()));
        recent.truncate(KEPT);
        Some(secrets)
    }
}
