//! Deciding a command: repeats, idempotency keys, conditions, ops, quota, in that order.

use std::collections::HashMap;

use bytes::Bytes;

use super::{
    State,
    edit::{Draft, invalid},
};
use crate::{
    BodyHash, Key,
    format::{self as pb, Action, Outcome, Verdict},
};

impl State {
    /// The bodies that a command may bring back from history. [`State::apply`] needs them at hand.
    pub fn bodies_to_recall(&self, command: &pb::Command) -> Vec<BodyHash> {
        let Some(Action::Txn(txn)) = &command.action else { return Vec::new() };
        let edits = txn.ops.iter().filter_map(|op| match &op.change {
            Some(pb::Change::Edit(edit)) => Some(edit),
            _ => None,
        });
        let hashes = edits.flat_map(|edit| &edit.puts).filter_map(|put| BodyHash::parse(&put.hash));
        let mut cold: Vec<_> = hashes
            .filter(|hash| self.bodies.get(hash).is_some_and(|b| b.content.is_none()))
            .collect();
        cold.sort_unstable();
        cold.dedup();
        cold
    }

    /// `stamp` is the proposal that the command came in.
    pub fn apply(
        &mut self,
        stamp: &pb::Proposal,
        command: &pb::Command,
        recalled: HashMap<BodyHash, Bytes>,
    ) -> Outcome {
        if self.epoch == 0 {
            self.epoch = (stamp.time_ms / 1000).max(1);
        }
        (self.quota, self.memory_quota) = (stamp.quota_bytes, stamp.memory_quota_bytes);
        self.steady_ms = self.steady_ms.max(stamp.steady_ms);
        self.version = self.version.max(stamp.version);
        self.replies.expire(stamp.age_ms());
        if let Some(outcome) = self.earlier_outcome(command) {
            return outcome;
        }
        let outcome = match &command.action {
            Some(Action::Txn(txn)) => {
                self.transact(stamp, txn, recalled).unwrap_or_else(|refusal| refusal)
            }
            Some(Action::Admit(admit)) => {
                let member = self.member(admit.member);
                if member.instance.is_empty() {
                    member.instance.clone_from(&admit.instance);
                }
                Verdict::Done.into()
            }
            Some(Action::Announce(region)) => {
                self.member(command.member).region.clone_from(region);
                Verdict::Done.into()
            }
            Some(Action::Prefer(region)) => {
                let changed =
                    std::mem::replace(&mut self.preferred_region, region.clone()) != *region;
                Outcome { changed, ..Verdict::Done.into() }
            }
            None => invalid("a command of an unknown kind"),
        };
        // After a missing body the writer sends the same request again, whole.
        if outcome.verdict() != Verdict::MissingBody {
            self.keep_outcome(command, &outcome);
        }
        outcome
    }

    fn transact(
        &mut self,
        stamp: &pb::Proposal,
        txn: &pb::Txn,
        mut supplied: HashMap<BodyHash, Bytes>,
    ) -> Result<Outcome, Outcome> {
        if let Some(replay) =
            txn.idempotency.as_ref().and_then(|it| self.replay(&it.key, &it.fingerprint))
        {
            return Ok(replay);
        }
        if !txn.conditions.iter().all(|condition| self.holds(condition)) {
            return Err(Verdict::Conflict.into());
        }
        for body in &txn.bodies {
            let (hash, bytes) =
                body.open().ok_or_else(|| invalid("a body in an unknown envelope"))?;
            supplied.insert(hash, bytes);
        }
        let mut draft = Draft::new(self, supplied, txn.time_ms);
        for op in &txn.ops {
            draft.run(op)?;
        }
        let Draft { mut state, versions, exempt, .. } = draft;
        // Only now, so that a transaction can pin the version that its own edit would push out.
        for op in &txn.ops {
            state.trim(&Key::from(&op.key));
        }
        state.fit_quotas(self, exempt, txn.urgency())?;

        let changed = state.revision != self.revision;
        let outcome =
            Outcome { revision: state.revision, changed, versions, ..Verdict::Done.into() };
        *self = state;
        if let Some(request) = &txn.idempotency {
            self.replies.remember(request, &outcome, stamp.age_ms());
        }
        Ok(outcome)
    }

    fn holds(&self, condition: &pb::Condition) -> bool {
        let record = self.records.get(&Key::from(&condition.key));
        let revision = match &condition.item {
            None => record.map(|record| record.revision),
            Some(it) => {
                record.and_then(|record| record.item(&it.group, &it.name)).map(|item| item.revision)
            }
        };
        revision == condition.revision
    }
}
