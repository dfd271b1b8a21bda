//! Keeps a snapshot's secrets out of the errors that its proxies report.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use chancery_proto::Secrets;
use chancery_store::View;
use parking_lot::Mutex;

use crate::model::{Error, layout, rollouts};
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
        let record = view.records.get(&layout::snapshot_key(snapshot))?;
        let is_it =
            |cached: &&(String, u64, _)| cached.0 == snapshot && cached.1 == record.revision;
        if let Some((.., secrets)) = self.recent.lock().iter().find(is_it) {
            return Some(Arc::clone(secrets));
        }
        let mut served = layout::resources(record);
        served.extend(rollouts::last_good(view, snapshot).into_iter().flatten());
        let secrets = Arc::new(self.runner.schema(view).secrets(&served));
        let mut recent = self.recent.lock();
        recent.push_front((snapshot.to_owned(), record.revision, secrets.clone()));
        recent.truncate(KEPT);
        Some(secrets)
    }
}
