//! Tests of the crate through its public functions.

mod both;
mod closed;
mod endpoints;
mod gateway;
mod golden;
mod istio;
mod properties;
mod reading;

use chancery_manifests::{Batch, Objects, ReadOptions, read};
use chancery_proto::{Problems, Source};

fn read_text(text: &str) -> Result<Batch, Problems> {
    read(&[Source { name: None, bytes: text.as_bytes() }], ReadOptions::default())
}

/// Also accepts what an earlier release would store and this one refuses.
fn read_stored(text: &str) -> Batch {
    let options = ReadOptions { for_deletion: true, ..ReadOptions::default() };
    read(&[Source { name: None, bytes: text.as_bytes() }], options)
        .unwrap_or_else(|problems| panic!("{text}{problems}"))
}

/// Each object is a second younger than the one before it, unless it gives its own `creationTimestamp`.
fn admit(batch: &Batch) -> Objects {
    let times = (1_700_000_000_000..).step_by(1000);
    batch
        .objects
        .iter()
        .zip(times)
        .map(|(submitted, now_ms)| submitted.admit(None, now_ms).unwrap())
        .collect()
}
