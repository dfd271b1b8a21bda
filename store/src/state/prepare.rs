//! A caller's transaction on its way into the log, and the outcome on its way back.

use std::collections::{HashMap, HashSet};

use prost::Message;

use super::State;
use crate::{
    BodyHash, Committed, Condition, Key, Op, Put, Txn, WriteError,
    format::{self as pb, Outcome, Verdict},
};

/// Encodes a transaction without the bodies and puts that `state` shows to be unnecessary. The state may be stale, and
/// with an empty one nothing is left out.
pub fn prepare(state: &State, txn: &Txn) -> pb::Txn {
    // Where a condition ties a record to the revision seen here, its items are known for certain.
    let mut certain: HashSet<&Key> = HashSet::new();
    let conditions = txn.conditions.iter().map(|condition| {
        let (key, item, revision) = match condition {
            Condition::Record { key, revision } => (key, None, *revision),
            Condition::Item { key, group, name, revision } => {
                (key, Some(item_name(group, name)), *revision)
            }
        };
        if item.is_none() && state.records.get(key).map(|record| record.revision) == revision {
            certain.insert(key);
        }
        pb::Condition { key: key.clone(), item, revision }
    });
    let mut prepared = pb::Txn {
        conditions: conditions.collect(),
        time_ms: txn.time_ms,
        idempotency: txn.idempotency.clone(),
        urgency: txn.urgency.into(),
        ..Default::default()
    };

    // Puts that share one allocation are hashed once.
    let (mut carried, mut hashes) = (HashSet::new(), HashMap::new());
    for op in &txn.ops {
        let (Op::Edit { key, .. }
        | Op::Delete { key }
        | Op::Rename { key, .. }
        | Op::Pin { key, .. }
        | Op::Note { key, .. }) = op;
        let record = certain.take(key).and_then(|key| state.records.get(key));
        let change = match op {
            Op::Delete { .. } => pb::Change::Delete(()),
            Op::Rename { to, .. } => {
                certain.remove(to);
                pb::Change::Rename(to.clone())
            }
            Op::Note { entry, .. } => pb::Change::Note(entry.clone()),
            Op::Pin { label, version, .. } => {
                pb::Change::Pin(pb::Pin { label: label.clone(), version: *version })
            }
            Op::Edit { puts, removes, meta, version, .. } => {
                let mut edit = pb::Edit { meta: meta.clone(), ..Default::default() };
                edit.version = version.clone();
                let mut named = HashSet::new();
                let last = puts.iter().rev().filter(|put| named.insert((&put.group, &put.name)));
                // In the caller's order, which is mostly the one in which a map takes them fastest.
                for Put { group, name, body, meta } in Vec::from_iter(last).into_iter().rev() {
                    let hash =
                        *hashes.entry(body.as_ptr_range()).or_insert_with(|| BodyHash::of(body));
                    let current = record.and_then(|record| record.item(group, name));
                    if current.is_some_and(|item| item.hash == hash && item.meta == meta) {
                        continue;
                    }
                    if !state.bodies.contains(&hash) && carried.insert(hash) {
                        prepared.bodies.push(pb::Body::plain(hash, body.clone()));
                    }
                    let (group, name, meta) = (group.clone(), name.clone(), meta.clone());
                    edit.puts.push(pb::Put { group, name, hash: hash.to_bytes(), meta });
                }
                let removes = removes.iter().filter(|(group, name)| named.insert((group, name)));
                edit.removes = removes.map(|(group, name)| item_name(group, name)).collect();
                pb::Change::Edit(edit)
            }
        };
        prepared.ops.push(pb::Op { key: key.clone(), change: Some(change) });
    }
    prepared
}

/// Moves the puts and bodies of a prepared transaction into parts of about `part_bytes`, unless it is that small.
pub fn split(txn: &mut pb::Txn, upload: u64, part_bytes: usize) -> Vec<pb::Part> {
    let (mut parts, mut bytes) = (Vec::new(), 0);
    if txn.encoded_len() <= part_bytes {
        return parts;
    }
    txn.upload = upload;
    // They are in the order of their first puts.
    let mut bodies = std::mem::take(&mut txn.bodies).into_iter().peekable();
    let mut part = pb::Part { upload, ..Default::default() };
    for op in &mut txn.ops {
        let Some(pb::Change::Edit(edit)) = &mut op.change else { continue };
        for put in std::mem::take(&mut edit.puts) {
            let body = bodies.next_if(|body| body.hash == put.hash);
            bytes += put.encoded_len() + body.as_ref().map_or(0, Message::encoded_len);
            edit.uploaded += 1;
            part.puts.push(put);
            part.bodies.extend(body);
            if bytes >= part_bytes {
                let next = pb::Part { upload, number: part.number + 1, ..Default::default() };
                parts.push(std::mem::replace(&mut part, next));
                bytes = 0;
            }
        }
    }
    parts.extend((bytes > 0).then_some(part));
    parts
}

fn item_name(group: &str, name: &str) -> pb::ItemName {
    pb::ItemName { group: group.into(), name: name.into() }
}

impl Outcome {
    pub fn into_result(self) -> Result<Committed, WriteError> {
        let (needed, quota) = (self.needed_bytes, self.quota_bytes);
        let unknown = |why: &str| Err(WriteError::Unknown(why.into()));
        match self.verdict() {
            Verdict::Done => Ok(Committed {
                revision: self.revision,
                changed: self.changed,
                versions: self.versions.into_iter().map(|made| (made.key, made.version)).collect(),
                replayed: self.replayed,
                reply: self.reply,
            }),
            Verdict::Conflict => Err(WriteError::Conflict),
            Verdict::KeyReused => Err(WriteError::KeyReused),
            Verdict::OverQuota => Err(WriteError::QuotaExceeded { needed, quota }),
            Verdict::OverMemoryQuota => Err(WriteError::MemoryQuotaExceeded { needed, quota }),
            Verdict::Invalid => Err(WriteError::Invalid(self.detail)),
            Verdict::MissingBody => unknown("a body did not reach the leader"),
            Verdict::Abandoned => unknown("the cluster knows a later run of this member"),
        }
    }
}
