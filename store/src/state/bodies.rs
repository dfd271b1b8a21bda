//! Bodies, stored once and counted. Those of current items are in memory; those that only history holds are on disk.

use std::sync::Arc;

use bytes::Bytes;

use super::{State, Usage, detach};
use crate::{BodyHash, Content};

#[derive(Clone, Debug, Default)]
pub(super) struct Body {
    pub size: u64,
    /// How many current items have it.
    pub current: u64,
    /// How many superseded items have it.
    pub past: u64,
    /// The item that last took it, to be shared with the next if that is the same. Present while `current` is above 0.
    pub content: Option<Arc<Content>>,
}

impl PartialEq for Body {
    fn eq(&self, other: &Body) -> bool {
        let parts = |body: &Body| (body.size, body.current, body.past, body.content.is_some());
        parts(self) == parts(other)
    }
}

impl State {
    pub fn has_body(&self, hash: &BodyHash) -> bool {
        self.bodies.contains_key(hash)
    }

    pub fn body_in_memory(&self, hash: &BodyHash) -> Option<&Bytes> {
        Some(&self.bodies.get(hash)?.content.as_ref()?.body)
    }

    pub(super) fn body_size(&self, hash: &BodyHash) -> u64 {
        self.bodies.get(hash).map_or(0, |body| body.size)
    }

    pub fn body_sizes(&self) -> impl Iterator<Item = (BodyHash, u64)> + Send + use<> {
        self.bodies.clone().into_iter().map(|(hash, body)| (hash, body.size))
    }

    /// Changes a body's counts, keeping the usage in step, and collects the body when nothing has it any more.
    pub(super) fn recount(&mut self, hash: BodyHash, change: impl FnOnce(&mut Body)) {
        let mut body = self.bodies.get(&hash).cloned().unwrap_or_default();
        self.count(&body, u64::wrapping_sub);
        change(&mut body);
        if body.current == 0 && body.past == 0 {
            self.bodies.remove(&hash);
            return;
        }
        if body.current == 0 {
            body.content = None;
        }
        self.count(&body, u64::wrapping_add);
        self.bodies.insert(hash, body);
    }

    /// Counts one more current item with this body, and returns its content, sharing all that can be shared.
    pub(super) fn hold_body(
        &mut self,
        hash: BodyHash,
        (name, meta): (&str, &[u8]),
        bytes: impl FnOnce() -> Bytes,
    ) -> Arc<Content> {
        let content = match self.bodies.get(&hash).and_then(|body| body.content.as_ref()) {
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

    fn count(&mut self, body: &Body, change: fn(u64, u64) -> u64) {
        let Usage { current, history, on_disk } = &mut self.usage;
        if body.current > 0 {
            *current = change(*current, body.size);
        } else {
            (*history, *on_disk) = (change(*history, body.size), change(*on_disk, body.size));
        }
    }
}
