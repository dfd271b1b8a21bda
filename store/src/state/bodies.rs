//! Bodies, stored once and reference-counted. Those of current items are in memory; those that only history
//! holds are on disk.

use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;

use crate::{BodyHash, Content};

#[derive(Clone, Debug, Default)]
pub(super) struct Body {
    pub size: u64,
    /// How many current items have it.
    pub current: u64,
    /// How many superseded items have it.
    pub superseded: u64,
    /// The content of the last item that got this body, which an equal item shares. Present while `current` is above 0.
    pub content: Option<Arc<Content>>,
}

impl PartialEq for Body {
    fn eq(&self, other: &Body) -> bool {
        let parts =
            |body: &Body| (body.size, body.current, body.superseded, body.content.is_some());
        parts(self) == parts(other)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bodies {
    pub(super) by_hash: OrdMap<BodyHash, Body>,
    /// The size of the bodies that a current item has.
    pub(super) current_bytes: u64,
    /// The size of the rest, which are not in memory.
    pub(super) history_bytes: u64,
}

impl Bodies {
    pub fn contains(&self, hash: &BodyHash) -> bool {
        self.by_hash.contains_key(hash)
    }

    pub fn in_memory(&self, hash: &BodyHash) -> Option<&Bytes> {
        Some(&self.by_hash.get(hash)?.content.as_ref()?.body)
    }

    pub(super) fn size(&self, hash: &BodyHash) -> u64 {
        self.by_hash.get(hash).map_or(0, |body| body.size)
    }

    pub fn sizes(&self) -> impl Iterator<Item = (BodyHash, u64)> + Send + use<> {
        self.by_hash.clone().into_iter().map(|(hash, body)| (hash, body.size))
    }

    /// Changes a body's counts, keeping the totals in step, and removes the body when no item has it any more.
    pub(super) fn recount(&mut self, hash: BodyHash, change: impl FnOnce(&mut Body)) {
        let mut body = self.by_hash.get(&hash).cloned().unwrap_or_default();
        *self.total_for(&body) -= body.size;
        change(&mut body);
        if body.current == 0 && body.superseded == 0 {
            self.by_hash.remove(&hash);
            return;
        }
        if body.current == 0 {
            body.content = None;
        }
        *self.total_for(&body) += body.size;
        self.by_hash.insert(hash, body);
    }

    fn total_for(&mut self, body: &Body) -> &mut u64 {
        if body.current > 0 { &mut self.current_bytes } else { &mut self.history_bytes }
    }

    /// Counts one more current item with this body, and returns its content, sharing all that can be shared.
    pub(super) fn hold(
        &mut self,
        hash: BodyHash,
        (name, meta): (&str, &[u8]),
        bytes: impl FnOnce() -> Bytes,
    ) -> Arc<Content> {
        let content = match self.by_hash.get(&hash).and_then(|body| body.content.as_ref()) {
            Some(known) if *known.name == *name && known.meta == meta => known.clone(),
            known => {
                let body = known.map_or_else(bytes, |known| known.body.clone());
                Arc::new(Content { name: name.into(), hash, body, meta: detach(meta) })
            }
        };
        self.recount(hash, |body| {
            body.current += 1;
            body.size = content.body.len() as u64;
            body.content = Some(content.clone());
        });
        content
    }
}

/// Copies a decoded field. It is a slice of a whole log entry, which the state must not keep alive.
pub(super) fn detach(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
