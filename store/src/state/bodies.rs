//! Bodies, stored once and counted. Those of current items are in memory; those that only history holds are on disk.

use bytes::Bytes;

use super::{Effects, RowId, State};
use crate::BodyHash;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Body {
    pub size: u64,
    /// How many current items have it.
    pub current: u64,
    /// How many superseded items have it.
    pub past: u64,
    /// Present while `current` is above 0.
    pub bytes: Option<Bytes>,
}

impl State {
    pub fn has_body(&self, hash: &BodyHash) -> bool {
        self.bodies.contains_key(hash)
    }

    pub fn body_in_memory(&self, hash: &BodyHash) -> Option<&Bytes> {
        self.bodies.get(hash)?.bytes.as_ref()
    }

    pub fn body_hashes(&self) -> impl Iterator<Item = BodyHash> + '_ {
        self.bodies.keys().copied()
    }

    /// Changes a body's counts, keeping the usage in step, and collects the body when nothing has it any more.
    pub(super) fn recount(
        &mut self,
        hash: BodyHash,
        effects: &mut Effects,
        change: impl FnOnce(&mut Body),
    ) {
        let known = self.bodies.get(&hash).cloned();
        let is_new = known.is_none();
        let mut body = known.unwrap_or_default();
        *self.account_of(&body) -= body.size;
        change(&mut body);
        if body.current == 0 && body.past == 0 {
            self.bodies.remove(&hash);
            effects.rows.push(RowId::Body(hash));
            return;
        }
        if body.current == 0 {
            body.bytes = None;
        }
        if is_new && let Some(bytes) = &body.bytes {
            effects.bodies.push((hash, bytes.clone()));
        }
        *self.account_of(&body) += body.size;
        self.bodies.insert(hash, body);
    }

    /// Counts one more current item with this body, and returns the allocation that they all share.
    pub(super) fn hold_body(
        &mut self,
        hash: BodyHash,
        bytes: impl FnOnce() -> Bytes,
        effects: &mut Effects,
    ) -> Bytes {
        let shared = self.body_in_memory(&hash).cloned().unwrap_or_else(bytes);
        self.recount(hash, effects, |body| {
            body.current += 1;
            body.size = shared.len() as u64;
            body.bytes = Some(shared.clone());
        });
        shared
    }

    fn account_of(&mut self, body: &Body) -> &mut u64 {
        if body.current > 0 { &mut self.usage.current } else { &mut self.usage.history }
    }
}
