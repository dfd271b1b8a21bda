mod cases;
mod model;

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;

use super::{Effects, Loader, RowId, Stamp, State};
use crate::{BodyHash, Committed, Key, NewVersion, Op, Put, Record, Txn, WriteError, format as pb};

/// A state, and a disk that learns only what the effects tell it.
#[derive(Clone)]
pub struct Bench {
    pub state: State,
    stamp: Stamp,
    sequence: u64,
    rows: std::collections::BTreeMap<Vec<u8>, Vec<u8>>,
    bodies: HashMap<BodyHash, Bytes>,
}

impl Bench {
    pub fn new(quota: u64) -> Bench {
        let stamp = Stamp { time_ms: 1_700_000_000_000, quota, version: pb::NEWEST_VERSION };
        Bench {
            state: State::default(),
            stamp,
            sequence: 0,
            rows: Default::default(),
            bodies: HashMap::new(),
        }
    }

    pub fn command(&mut self, txn: &Txn) -> pb::Command {
        self.sequence += 1;
        let action = Some(pb::Action::Txn(self.state.prepare(txn)));
        pb::Command { member: 1, boot: 1, sequence: self.sequence, settled: self.sequence, action }
    }

    pub fn apply(&mut self, command: &pb::Command) -> (pb::Outcome, Effects) {
        let recalled = self
            .state
            .bodies_to_recall(command)
            .into_iter()
            .map(|it| (it, self.bodies[&it].clone()));
        let mut effects = Effects::default();
        let outcome = self.state.apply(self.stamp, command, recalled.collect(), &mut effects);
        self.bodies.extend(effects.bodies.clone());
        for id in effects.rows.iter().chain([&RowId::Head]) {
            match (id, self.state.row(id)) {
                (RowId::Body(hash), _) if !self.state.has_body(hash) => {
                    drop(self.bodies.remove(hash))
                }
                (_, Some(row)) => drop(self.rows.insert(id.to_key(), row.encode_to_vec())),
                (_, None) => drop(self.rows.remove(&id.to_key())),
            }
        }
        (outcome, effects)
    }

    fn write(&mut self, txn: &Txn) -> Result<Committed, WriteError> {
        txn.check()?;
        let command = self.command(txn);
        self.apply(&command).0.into_result()
    }

    fn run(&mut self, ops: impl Into<Vec<Op>>) -> Result<Committed, WriteError> {
        self.write(&txn(ops))
    }

    fn versions(&self, name: &str) -> Vec<u64> {
        self.state.history(&key(name), None, usize::MAX).iter().map(|info| info.version).collect()
    }

    fn at(&self, name: &str, version: u64) -> Option<Record> {
        self.state
            .record_at(&key(name), version, |hash| self.bodies.get(hash).cloned().ok_or(*hash))
            .unwrap()
    }

    fn load(&self, rows: impl Iterator<Item = pb::Row>) -> State {
        let mut loader = Loader::default();
        rows.for_each(|row| loader.add(row).unwrap());
        self.bodies.iter().for_each(|(hash, bytes)| loader.offer(*hash, bytes));
        loader.finish().unwrap()
    }

    fn state_from_disk(&self) -> State {
        self.load(self.rows.values().map(|row| pb::Row::decode(&row[..]).unwrap()))
    }

    fn state_from_checkpoint(&self) -> State {
        self.load(self.state.row_ids().map(|id| self.state.row(&id).unwrap()))
    }
}

pub fn txn(ops: impl Into<Vec<Op>>) -> Txn {
    Txn { ops: ops.into(), ..Txn::default() }
}

pub fn key(name: &str) -> Key {
    Key::new("test", name)
}

fn put(name: &str, body: &str) -> Put {
    Put {
        group: "g".into(),
        name: name.into(),
        body: Bytes::copy_from_slice(body.as_bytes()),
        meta: Bytes::new(),
    }
}

/// A `keep` of 0 makes no version.
pub fn edit(name: &str, puts: &[(&str, &str)], removes: &[&str], keep: u32) -> Op {
    Op::Edit {
        key: key(name),
        puts: puts.iter().map(|(name, body)| put(name, body)).collect(),
        removes: removes.iter().map(|name| ("g".into(), (*name).into())).collect(),
        meta: None,
        version: (keep > 0).then(|| NewVersion { keep, ..NewVersion::default() }),
    }
}

fn pin(name: &str, label: &str, version: Option<u64>) -> Op {
    Op::Pin { key: key(name), label: label.into(), version }
}
