//! Bodies, stored once and reference-counted. Those of current items and of uploads are in memory; those that only
//! history holds are on disk.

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
    /// How many puts of uploads have it.
    pub uploaded: u64,
    /// The content of the last item that got this body, which an equal item shares. Present while `current` or
    /// `uploaded` is above 0.
    pub content: Option<Arc<Content>>,
}

impl PartialEq for Body {
    fn eq(&self, other: &Body) -> bool {
        let parts = |body: &Body| {
            (body.size, body.current, body.superseded, body.uploaded, body.content.is_some())
        };
        parts(self) == parts(other)
    }
}

impl Body {
    /// What it adds to the current bytes, to those of history, and to the count.
    fn totals(&self) -> [u64; 3] {
        match (self.current, self.superseded) {
            (0, 0) => [0, 0, 0],
            (0, _) => [0, self.size, 1],
            _ => [self.size, 0, 1],
        }
    }

    /// Shares all that can be shared.
    fn content(
        &mut self,
        hash: BodyHash,
        (name, meta): (&str, &[u8]),
        bytes: impl FnOnce() -> Bytes,
    ) -> Arc<Content> {
        let content = match self.content.take() {
            Some(known) if *known.name == *name && known.meta == meta => known,
            known => {
                let body = known.map_or_else(bytes, |known| known.body.clone());
                Arc::new(Content { name: name.into(), hash, body, meta: detach(meta) })
            }
        };
        self.size = content.body.len() as u64;
        self.content.insert(content).clone()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bodies {
    pub(super) by_hash: OrdMap<BodyHash, Body>,
    /// The size of the bodies that a current item has.
    pub(super) current_bytes: u64,
    /// The size of those that only superseded items have.
    pub(super) history_bytes: u64,
    /// How many there are of both sorts.
    pub(super) count: u64,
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

    /// Changes a body's counts, keeping the totals in step, and removes the body when nothing has it any more.
    pub(super) fn recount<T>(&mut self, hash: BodyHash, change: impl FnOnce(&mut Body) -> T) -> T {
        let Bodies { by_hash, current_bytes, history_bytes, count } = self;
        let mut new = Body::default();
        let known = by_hash.get_mut(&hash);
        let (is_new, body) = (known.is_none(), known.unwrap_or(&mut new));
        let before = body.totals();
        let result = change(body);
        let changes = before.into_iter().zip(body.totals());
        for (total, (before, after)) in
            [current_bytes, history_bytes, count].into_iter().zip(changes)
        {
            *total = *total - before + after;
        }
        if body.current + body.uploaded == 0 {
            body.content = None;
        }
        if body.current + body.superseded + body.uploaded == 0 {
            by_hash.remove(&hash);
        } else if is_new {
            by_hash.insert(hash, new);
        }
        result
    }

    /// Counts one more current item with this body, and returns its content.
    pub(super) fn hold(
        &mut self,
        hash: BodyHash,
        name_and_meta: (&str, &[u8]),
        bytes: impl FnOnce() -> Bytes,
    ) -> Arc<Content> {
        self.recount(hash, |body| {
            body.current += 1;
            body.content(hash, name_and_meta, bytes)
        })
    }

    /// The same for a put of an upload.
    pub(super) fn hold_uploaded(
        &mut self,
        hash: BodyHash,
        name_and_meta: (&str, &[u8]),
        bytes: Bytes,
    ) -> Arc<Content> {
        self.recount(hash, |body| {
            body.uploaded += 1;
            body.content(hash, name_and_meta, || bytes)
        })
    }

    /// Releases a put of an upload, and with `is_current` counts it as a current item instead.
    pub(super) fn take_uploaded(&mut self, put: &Arc<Content>, is_current: bool) -> Arc<Content> {
        self.recount(put.hash, |body| {
            (body.uploaded, body.current) =
                (body.uploaded - 1, body.current + u64::from(is_current));
            body.content(put.hash, (&put.name, &put.meta), || put.body.clone())
        })
    }
}

/// Copies a decoded field. It is a slice of a whole log entry, which the state must not keep alive.
pub(super) fn detach(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
