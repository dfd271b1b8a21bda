//! What the members hold, against what writers were told.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::history::{History, LedgerWrite, Outcome, Replica};

/// Every member has every acknowledged entry at the revision that was acknowledged, and none that was deleted.
pub fn no_acknowledged_write_is_lost(history: &History) -> Result<()> {
    let maybe_deleted = names(history, |write| write.deletes && write.outcome != Outcome::Refused);
    let mut revisions = BTreeMap::new();
    for write in history.ledger.iter().filter(|write| write.outcome == Outcome::Acknowledged) {
        let other = revisions.insert(write.revision, write);
        ensure!(other.is_none(), "two writes got one revision: {other:?} and {write:?}");
        for (member, replica) in replicas(history) {
            let held = replica.ledger.get(&write.name).copied();
            let is_right = match held {
                None => maybe_deleted.contains(&*write.name),
                Some(_) => !write.deletes && held == write.revision,
            };
            ensure!(is_right, "{member} has revision {held:?} after {write:?}");
        }
    }
    ensure!(!revisions.is_empty(), "no write was acknowledged");
    ensure!(replicas(history).next().is_some(), "no member showed its ledger");
    Ok(())
}

pub fn no_refused_write_appears(history: &History) -> Result<()> {
    let maybe_written = names(history, |write| !write.deletes && write.outcome != Outcome::Refused);
    for (member, replica) in replicas(history) {
        let stray = replica.ledger.keys().find(|name| !maybe_written.contains(name.as_str()));
        ensure!(stray.is_none(), "{member} holds {stray:?}, which was refused or never sent");
    }
    let stray = history
        .generations
        .iter()
        .find(|generation| generation.committed && generation.outcome == Outcome::Refused);
    ensure!(stray.is_none(), "a read found {stray:?}");
    Ok(())
}

pub fn equal_revision_means_equal_state(history: &History) -> Result<()> {
    let (mut firsts, mut compared) = (BTreeMap::new(), false);
    for sample in &history.hashes {
        let first = *firsts.entry((sample.epoch, sample.revision)).or_insert(sample);
        ensure!(first.hash == sample.hash, "{first:?} differs from {sample:?}");
        compared |= first.member != sample.member;
    }
    ensure!(compared, "no two members were seen at one revision");
    Ok(())
}

fn names(history: &History, wanted: impl Fn(&LedgerWrite) -> bool) -> BTreeSet<&str> {
    history.ledger.iter().filter(|write| wanted(write)).map(|write| &*write.name).collect()
}

fn replicas(history: &History) -> impl Iterator<Item = (&String, &Replica)> {
    history.end.members.iter().filter_map(|(name, replica)| Some((name, replica.as_ref()?)))
}
