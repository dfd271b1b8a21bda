//! Deciding a command: repeats, idempotency keys, conditions, ops, quota, in that order.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;

use super::{
    Effects, State, Usage,
    edit::{Draft, invalid},
};
use crate::{
    BodyHash, Key,
    format::{self as pb, Action, Outcome, Verdict},
};

/// The leader's clock, quota and cluster version when it proposed a command.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub time_ms: u64,
    pub quota: u64,
    pub version: u32,
}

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

    pub fn apply(
        &mut self,
        stamp: Stamp,
        command: &pb::Command,
        recalled: HashMap<BodyHash, Bytes>,
        effects: &mut Effects,
    ) -> Outcome {
        if self.epoch == 0 {
            self.epoch = (stamp.time_ms / 1000).max(1);
        }
        self.quota = stamp.quota;
        self.version = self.version.max(stamp.version);
        self.replies.expire(stamp.time_ms, effects);
        if let Some(outcome) = self.earlier_outcome(command, effects) {
            return outcome;
        }
        let outcome = match &command.action {
            Some(Action::Txn(txn)) => {
                self.transact(stamp, txn, recalled, effects).unwrap_or_else(|refusal| refusal)
            }
            Some(Action::Admit(admit)) => {
                let member = self.member(admit.member, effects);
                if member.instance.is_empty() {
                    member.instance.clone_from(&admit.instance);
                }
                Verdict::Done.into()
            }
            Some(Action::Announce(region)) => {
                self.member(command.member, effects).region.clone_from(region);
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
        stamp: Stamp,
        txn: &pb::Txn,
        mut supplied: HashMap<BodyHash, Bytes>,
        effects: &mut Effects,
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
        let Draft { mut state, effects: mut made, versions, exempt_bytes, .. } = draft;
        // Only now, so that a transaction can pin the version that its own edit would push out.
        for op in &txn.ops {
            state.trim(&Arc::new(Key::from(&op.key)), &mut made);
        }
        state.fit_quota(
            Usage { current: self.usage.current + exempt_bytes, ..self.usage },
            &mut made,
        )?;

        let changed = state.revision != self.revision;
        let outcome =
            Outcome { revision: state.revision, changed, versions, ..Verdict::Done.into() };
        *self = state;
        effects.rows.append(&mut made.rows);
        effects.bodies.append(&mut made.bodies);
        if let Some(request) = &txn.idempotency {
            self.replies.remember(request, &outcome, stamp.time_ms, effects);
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

    /// History yields to new content, so it can never fill the store for good. Only a write that adds to the current
    /// content can be refused.
    fn fit_quota(&mut self, before: Usage, effects: &mut Effects) -> Result<(), Outcome> {
        let allowed = self.quota.max(before.total());
        let grew = self.usage.current > before.current;
        let hopeless = grew && self.usage.current > self.quota;
        if !hopeless && self.usage.total() > allowed {
            self.shed_history(allowed, effects);
        }
        if grew && self.usage.total() > allowed {
            let needed_bytes = self.usage.total();
            return Err(Outcome {
                needed_bytes,
                quota_bytes: self.quota,
                ..Verdict::OverQuota.into()
            });
        }
        Ok(())
    }
}
