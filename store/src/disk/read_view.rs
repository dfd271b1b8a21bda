//! A state, and where its bodies are: in memory if they are current, else in the checkpoint or in the log after it.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use imbl::OrdMap;
use prost::Message;

use super::image_reader::Archive;
use crate::{BodyHash, OpenError, format as pb, state::State};

/// Its bodies stay readable for as long as it lives. A clone costs nothing.
#[derive(Clone, Default)]
pub struct Cut {
    pub state: Arc<State>,
    archive: Option<Arc<Archive>>,
    /// The bodies that came after the checkpoint. They are slices of log entries, and so take no memory of their own.
    recent: OrdMap<BodyHash, Bytes>,
}

impl Cut {
    /// For a state whose bodies are all in that image.
    pub fn of_image(state: State, archive: Archive) -> Cut {
        Cut { state: Arc::new(state), archive: Some(Arc::new(archive)), recent: OrdMap::new() }
    }

    pub fn body(&self, hash: &BodyHash) -> Result<Bytes, OpenError> {
        let found = self.state.body_in_memory(hash).or_else(|| self.recent.get(hash));
        let found = found.cloned().map(Ok).or_else(|| self.archive.as_ref()?.body(hash));
        found.unwrap_or_else(|| Err(OpenError::start(format!("body {hash} is in no file"))))
    }

    pub fn has_stale_archive(&self) -> bool {
        self.archive.as_ref().is_some_and(|archive| archive.is_stale)
    }

    pub fn apply(&mut self, entry: pb::Entry) -> Result<pb::Outcome, OpenError> {
        let outcome = match entry.payload {
            None => pb::Outcome::default(),
            Some(pb::Payload::Membership(membership)) => {
                Arc::make_mut(&mut self.state).set_membership(entry.id, membership);
                pb::Outcome::default()
            }
            Some(pb::Payload::Proposal(proposal)) => self.run(&proposal)?,
        };
        Arc::make_mut(&mut self.state).applied = Some(entry.id);
        Ok(outcome)
    }

    fn run(&mut self, proposal: &pb::Proposal) -> Result<pb::Outcome, OpenError> {
        // Every member fails to decode the same bytes, and so skips the same command.
        let command = pb::Command::decode(proposal.command.clone()).unwrap_or_default();
        let mut recalled = HashMap::new();
        for hash in self.state.bodies_to_recall(&command) {
            recalled.insert(hash, self.body(&hash)?);
        }
        let outcome = Arc::make_mut(&mut self.state).apply(proposal, &command, recalled);
        if let Some(pb::Action::Txn(txn)) = &command.action {
            let bodies = txn.bodies.iter().filter_map(pb::Body::open);
            self.recent.extend(bodies.filter(|(hash, _)| self.state.has_body(hash)));
        }
        Ok(outcome)
    }

    /// Reads from a checkpoint that was written from the cut `source`, unless another has taken its place since.
    pub fn rebase(&mut self, source: &Cut, archive: Archive) {
        if self.archive.as_ref().map(Arc::as_ptr) != source.archive.as_ref().map(Arc::as_ptr) {
            return;
        }
        let is_needed = |hash: &BodyHash| self.state.has_body(hash) && !archive.has(hash);
        let recent = std::mem::take(&mut self.recent).into_iter();
        self.recent = recent.filter(|(hash, _)| is_needed(hash)).collect();
        self.archive = Some(Arc::new(archive));
    }
}
