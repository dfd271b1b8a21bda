mod cases;
mod model;
mod quota;
mod uploads;

use std::collections::HashMap;

use bytes::Bytes;

use super::{
    State,
    apply::{Undo, apply, bodies_to_recall},
    loader::Loader,
    prepare::prepare,
    rows::rows,
};
use crate::{BodyHash, Committed, Key, NewVersion, Op, Put, Record, Txn, WriteError, format as pb};

/// A state, and every body that was ever sent to it.
#[derive(Clone)]
pub struct Fixture {
    pub state: State,
    stamp: pb::Proposal,
    sequence: u64,
    bodies: HashMap<BodyHash, Bytes>,
}

impl Fixture {
    pub fn new(quota_bytes: u64) -> Fixture {
        let (time_ms, version) = (1_700_000_000_000, pb::NEWEST_VERSION);
        let stamp = pb::Proposal { time_ms, quota_bytes, version, ..Default::default() };
        Fixture { state: State::default(), stamp, sequence: 0, bodies: HashMap::new() }
    }

    pub fn command(&mut self, txn: &Txn) -> pb::Command {
        self.sequence += 1;
        let action = Some(pb::Action::Txn(prepare(&self.state, txn)));
        pb::Command { member: 1, boot: 1, sequence: self.sequence, settled: self.sequence, action }
    }

    pub fn apply(&mut self, command: &pb::Command) -> pb::Outcome {
        let bodies = command.action.iter().flat_map(pb::Action::bodies);
        self.bodies.extend(bodies.filter_map(pb::Body::plain_content));
        let cold = bodies_to_recall(&self.state, command).into_iter();
        let recalled: HashMap<_, _> = cold.map(|hash| (hash, self.bodies[&hash].clone())).collect();
        apply(&mut self.state, &self.stamp, command, recalled, Undo::FromCopy).unwrap()
    }

    fn write(&mut self, txn: &Txn) -> Result<Committed, WriteError> {
        txn.check()?;
        let command = self.command(txn);
        self.apply(&command).into_result()
    }

    fn run(&mut self, ops: impl Into<Vec<Op>>) -> Result<Committed, WriteError> {
        self.write(&txn(ops))
    }

    fn versions(&self, name: &str) -> Vec<u64> {
        let versions = self.state.histories.versions(&key(name), None, usize::MAX);
        versions.iter().map(|info| info.version).collect()
    }

    fn at(&self, name: &str, version: u64) -> Option<Record> {
        let fetch = |hash: &BodyHash| self.bodies.get(hash).cloned().ok_or(*hash);
        self.state.record_at(&key(name), version, fetch).unwrap()
    }

    fn reloaded(&self) -> State {
        let mut loader = Loader::default();
        rows(&self.state, self.state.head(), true).for_each(|row| loader.add(row).unwrap());
        self.bodies.iter().for_each(|(hash, bytes)| loader.offer(*hash, bytes));
        loader.finish().unwrap()
    }
}

pub fn txn(ops: impl Into<Vec<Op>>) -> Txn {
    Txn { ops: ops.into(), ..Txn::default() }
}

pub fn key(name: &str) -> Key {
    Key::new("test", name)
}

fn put(name: &str, body: &str) -> Put {
    let body = Bytes::copy_from_slice(body.as_bytes());
    Put { group: "g".into(), name: name.into(), body, meta: Bytes::new() }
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

/// Sets the body of the record's item `x`.
pub fn set(name: &str, body: &str, keep: u32) -> Op {
    edit(name, &[("x", body)], &[], keep)
}

pub fn delete(name: &str) -> Op {
    Op::Delete { key: key(name) }
}

fn pin(name: &str, label: &str, version: Option<u64>) -> Op {
    Op::Pin { key: key(name), label: label.into(), version }
}
