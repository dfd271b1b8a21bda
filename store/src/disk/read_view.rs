//! A state, and where its bodies are: in memory if they are current, else in the checkpoint or in the log after it.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

use super::{held::CUT_SIZES, image_reader::ImageBodies};
use crate::{
    BodyHash, OpenError, format as pb,
    state::{
        State,
        apply::{Undo, apply, bodies_to_recall},
    },
};

/// The state at one log index, whose bodies stay readable for as long as this lives. A clone is cheap.
#[derive(Clone, Default)]
pub struct ReadView {
    pub state: Arc<State>,
    image: Option<Arc<ImageBodies>>,
    /// The bodies that came after the checkpoint. They share their memory with the log or the state where they can.
    /// All views of one checkpoint share the map, since a body that came later does an earlier view no harm.
    recent: Arc<Mutex<HashMap<BodyHash, Bytes>>>,
}

impl ReadView {
    /// For a state whose bodies are all in that image.
    pub fn from_image(state: State, image: ImageBodies) -> ReadView {
        ReadView { state: Arc::new(state), image: Some(Arc::new(image)), recent: Arc::default() }
    }

    pub fn body(&self, hash: &BodyHash) -> Result<Bytes, OpenError> {
        let current = self.state.bodies.in_memory(hash).cloned();
        let found = current.or_else(|| self.recent.lock().get(hash).cloned());
        let found = found.map(Ok).or_else(|| self.image.as_ref()?.body(hash));
        found.unwrap_or_else(|| Err(OpenError::start(format!("body {hash} is in no file"))))
    }

    pub fn needs_reencryption(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.needs_reencryption)
    }

    /// Applies the entries in place. Only if one is refused midway are they applied again, each with a copy to go back to.
    pub fn apply(&mut self, entries: &[pb::Entry]) -> Result<Vec<pb::Outcome>, OpenError> {
        let before = self.clone();
        let mut apply_all = |undo| {
            self.state = before.state.clone();
            let outcomes = entries.iter().map(|entry| self.apply_entry(entry, undo));
            outcomes.collect::<Result<Option<Vec<_>>, _>>()
        };
        match apply_all(if entries.len() > 1 { Undo::ByCaller } else { Undo::FromCopy })? {
            Some(outcomes) => Ok(outcomes),
            None => Ok(apply_all(Undo::FromCopy)?.unwrap_or_default()),
        }
    }

    fn apply_entry(
        &mut self,
        entry: &pb::Entry,
        undo: Undo,
    ) -> Result<Option<pb::Outcome>, OpenError> {
        let outcome = match &entry.payload {
            None => Some(pb::Outcome::default()),
            Some(pb::Payload::Membership(membership)) => {
                Arc::make_mut(&mut self.state).set_membership(entry.id, membership.clone());
                Some(pb::Outcome::default())
            }
            Some(pb::Payload::Proposal(proposal)) => self.apply_proposal(proposal, undo)?,
        };
        Arc::make_mut(&mut self.state).applied = Some(entry.id);
        Ok(outcome)
    }

    fn apply_proposal(
        &mut self,
        proposal: &pb::Proposal,
        undo: Undo,
    ) -> Result<Option<pb::Outcome>, OpenError> {
        // Every member fails to decode the same bytes, and so skips the same command.
        let command = pb::Command::decode(proposal.command.clone()).unwrap_or_default();
        let mut recalled = HashMap::new();
        for hash in bodies_to_recall(&self.state, &command) {
            recalled.insert(hash, self.body(&hash)?);
        }
        let outcome = apply(Arc::make_mut(&mut self.state), proposal, &command, recalled, undo);
        let is_done = outcome.as_ref().is_some_and(|it| it.verdict() == pb::Verdict::Done);
        if let Some(action) = command.action.filter(|_| is_done) {
            let bodies = action.bodies().iter().filter_map(pb::Body::plain_content);
            // A command that the log holds in pieces was put together for this call, and a slice would keep it alive.
            let is_cut = CUT_SIZES.contains(&proposal.command.len());
            let keep = |(hash, body): (BodyHash, Bytes)| match is_cut
                .then(|| self.state.bodies.in_memory(&hash))
            {
                None => (hash, body),
                Some(Some(current)) => (hash, current.clone()),
                Some(None) => (hash, Bytes::copy_from_slice(&body)),
            };
            self.recent.lock().extend(bodies.map(keep));
        }
        Ok(outcome)
    }

    /// Switches to the checkpoint that was written from `source`, unless another one has been installed since.
    pub fn rebase(&mut self, source: &ReadView, image: ImageBodies) {
        if self.image.as_ref().map(Arc::as_ptr) != source.image.as_ref().map(Arc::as_ptr) {
            return;
        }
        let is_needed = |hash: &BodyHash| {
            !image.locations.contains_key(hash) && self.state.bodies.contains(hash)
        };
        let recent = self.recent.lock();
        let needed = recent.iter().filter(|(hash, _)| is_needed(hash));
        let needed = needed.map(|(hash, body)| (*hash, body.clone())).collect();
        drop(recent);
        self.recent = Arc::new(Mutex::new(needed));
        self.image = Some(Arc::new(image));
    }
}
