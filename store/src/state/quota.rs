//! The two quotas: one bounds the data folder, and one what the store keeps in memory.
//!
//! Old versions yield to new content. A write is refused only if that does not make enough room.

use std::ops::Bound::{Excluded, Unbounded};

use super::{State, Usage};
use crate::{
    Key,
    format::{Outcome, Urgency, Verdict},
};

/// The memory that the indexes take for one body, here and in those who serve it.
const BODY_MEMORY: u64 = 512;

/// How full the store is, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fill {
    /// Current content and history.
    pub used: u64,
    /// Without history.
    pub current: u64,
    pub quota: u64,
    /// Current content, and the index of history.
    pub memory: u64,
    /// 0 before cluster version 2.
    pub memory_quota: u64,
}

impl State {
    pub fn fill(&self) -> Fill {
        let used = self.usage.total();
        Fill {
            used,
            current: self.usage.current,
            quota: self.quota,
            memory: used - self.usage.on_disk + BODY_MEMORY * self.bodies.len() as u64,
            memory_quota: self.memory_quota,
        }
    }

    /// For the draft of a transaction, which is dropped after an error.
    pub(super) fn fit_quotas(
        &mut self,
        before: &State,
        exempt: Usage,
        urgency: Urgency,
    ) -> Result<(), Outcome> {
        let has_grown = self.usage.current > before.usage.current + exempt.current;
        if self.version() < 2 {
            return self.fit_quota_of_version_1(before.usage.total(), has_grown);
        }
        let limit = |quota: u64, had: u64| match urgency {
            Urgency::Vital => u64::MAX,
            Urgency::Ordinary if has_grown => quota.max(had + exempt.total()),
            _ => quota.saturating_add((quota / 16).max(64 << 10)).max(had + exempt.total()),
        };
        let (quota, before) = (self.quota, before.fill());
        let memory_quota = if self.memory_quota == 0 { u64::MAX } else { self.memory_quota };
        let (disk, memory) = (limit(quota, before.used), limit(memory_quota, before.memory));
        if self.usage.current <= disk.min(memory) {
            // A quota that was lowered by mistake must not take all history with it.
            self.shed_history(quota.max(before.used), memory_quota.max(before.memory));
        }
        match self.fill() {
            now if now.used > disk => Err(refusal(Verdict::OverQuota, now.used, quota)),
            now if now.memory > memory => {
                Err(refusal(Verdict::OverMemoryQuota, now.memory, memory_quota))
            }
            _ => Ok(()),
        }
    }

    /// Drops the oldest version of the record with the largest history, until both fit or none is left.
    fn shed_history(&mut self, used: u64, memory: u64) {
        let mut below = Unbounded;
        while (self.fill().used > used || self.fill().memory > memory)
            && let Some(holder) =
                self.holders.range((Unbounded, below.clone())).next_back().cloned()
        {
            match self.oldest_spare_version(&holder.1) {
                Some(number) => self.drop_version(&holder.1, number),
                None => below = Excluded(holder),
            }
        }
    }

    /// The last two stay, so that every record can be rolled back.
    fn oldest_spare_version(&self, key: &Key) -> Option<u64> {
        let versions = &self.histories.get(key)?.versions;
        let mut older = versions.keys().take(versions.len().saturating_sub(2)).copied();
        older.find(|number| !self.is_pinned(key, *number))
    }

    /// Log entries of version 1 must have the outcome that they had when they were written.
    fn fit_quota_of_version_1(&mut self, had: u64, has_grown: bool) -> Result<(), Outcome> {
        let allowed = self.quota.max(had);
        let is_hopeless = has_grown && self.usage.current > self.quota;
        if !is_hopeless && self.usage.total() > allowed {
            let mut old = Vec::new();
            for (key, history) in &self.histories {
                let earlier = history.versions.iter().rev().skip(1);
                old.extend(earlier.map(|(number, it)| (it.info.revision, key.clone(), *number)));
            }
            old.sort();
            for (_, key, number) in old {
                if self.usage.total() > allowed && !self.is_pinned(&key, number) {
                    self.drop_version(&key, number);
                }
            }
        }
        if has_grown && self.usage.total() > allowed {
            return Err(refusal(Verdict::OverQuota, self.usage.total(), self.quota));
        }
        Ok(())
    }
}

fn refusal(verdict: Verdict, needed_bytes: u64, quota_bytes: u64) -> Outcome {
    Outcome { needed_bytes, quota_bytes, ..verdict.into() }
}
