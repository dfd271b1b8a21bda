//! The checker: what was written and when, against what each proxy received.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use foldhash::fast::FixedState;
use prost::Message;

use super::Mode;
use super::wire::next_field;
use crate::mesh::{Id, Identity, Kind, Mesh};
use crate::messages::{Any, DeltaResource};
use crate::stats::Histogram;

/// One fleet's books. Instants are kept as microseconds since `start`.
pub struct Ledger {
    mesh: Mesh,
    mode: Mode,
    proxies: u64,
    start: Instant,
    /// By slot, then by generation less one.
    changes: Vec<Vec<Change>>,
    /// Each distinct encoding is decoded and compared once. After that, finding its bytes here is the whole check.
    by_bytes: HashMap<Box<[u8]>, u32, FixedState>,
    verified: Vec<Verified>,
    /// Pairs of a proxy and a change that it does not hold yet.
    owed: u64,
    last_delivery: Instant,
    delays: Delays,
}

struct Change {
    due: u64,
    holders: u64,
}

struct Verified {
    identity: Identity,
    slot: usize,
    /// The resource's version in the delta protocol.
    version: String,
}

/// From a write being due to a proxy holding it or a later one, for every proxy and write.
#[derive(Default)]
pub struct Delays([Histogram; Kind::ALL.len()]);

impl Delays {
    pub fn of(&self, kind: Kind) -> &Histogram {
        &self.0[kind as usize]
    }
}

/// What one proxy holds.
pub struct Holding {
    snapshot: String,
    /// By slot, an index of `Ledger::verified`.
    entries: Box<[u32]>,
}

const NOTHING: u32 = u32::MAX;

impl Holding {
    pub fn new(mesh: Mesh, snapshot: &str) -> Holding {
        Holding { snapshot: snapshot.into(), entries: vec![NOTHING; mesh.ids().count()].into() }
    }
}

/// What it takes to acknowledge a response.
#[derive(Debug)]
pub struct Receipt<'a> {
    pub kind: Kind,
    pub version: &'a [u8],
    pub nonce: &'a [u8],
}

impl Ledger {
    /// The first generation of everything is due at `start`.
    pub fn new(mesh: Mesh, mode: Mode, proxies: usize, start: Instant) -> Ledger {
        Ledger {
            mesh,
            mode,
            proxies: proxies as u64,
            start,
            changes: mesh.ids().map(|_| vec![Change { due: 0, holders: 0 }]).collect(),
            by_bytes: HashMap::default(),
            verified: Vec::new(),
            owed: (mesh.ids().count() * proxies) as u64,
            last_delivery: start,
            delays: Delays::default(),
        }
    }

    /// Books the next generation of a resource, and returns it. Call this before the write is sent.
    pub fn book(&mut self, id: Id, due: Instant) -> u32 {
        let due = self.micros(due);
        let changes = &mut self.changes[self.mesh.slot(id)];
        changes.push(Change { due, holders: 0 });
        self.owed += self.proxies;
        changes.len() as u32
    }

    /// Checks a discovery response, and credits the proxy with what is new in it.
    pub fn receive<'a>(
        &mut self,
        holding: &mut Holding,
        mut response: &'a [u8],
        now: Instant,
    ) -> Result<Receipt<'a>> {
        let (mut version, mut type_url, mut nonce) = (&[][..], &[][..], &[][..]);
        let mut counts = [0; Kind::ALL.len()];
        let (owed, micros) = (self.owed, self.micros(now));
        // The two kinds of response number these fields alike.
        while let Some((tag, value)) = next_field(&mut response)? {
            match tag {
                1 => version = value,
                2 => counts[self.accept(holding, value, micros)? as usize] += 1,
                4 => type_url = value,
                5 => nonce = value,
                6 | 8 if self.mode == Mode::Delta => bail!("a resource was removed"),
                _ => {}
            }
        }
        let kind = Kind::from_type_url(type_url)?;
        let count = counts[kind as usize];
        ensure!(count == counts.iter().sum::<usize>(), "a {kind:?} response holds another type");
        if self.mode == Mode::Sotw && kind.is_wildcard() {
            ensure!(count == self.mesh.count(kind), "a {kind:?} response holds {count} resources");
        }
        if self.owed < owed {
            self.last_delivery = now;
        }
        Ok(Receipt { kind, version, nonce })
    }

    fn accept(&mut self, holding: &mut Holding, resource: &[u8], now: u64) -> Result<Kind> {
        let entry = match self.by_bytes.get(resource) {
            Some(&entry) => entry,
            None => self.verify(resource)?,
        };
        let Verified { identity: Identity { id, generation, snapshot }, slot, .. } =
            &self.verified[entry as usize];
        if let Some(snapshot) = snapshot {
            ensure!(*snapshot == holding.snapshot, "got the listener of snapshot {snapshot:?}");
        }
        let before = std::mem::replace(&mut holding.entries[*slot], entry);
        let held = self.verified.get(before as usize).map_or(0, |it| it.identity.generation);
        ensure!(
            held <= *generation,
            "{} went back from generation {held} to {generation}",
            id.name()
        );
        for change in &mut self.changes[*slot][held as usize..*generation as usize] {
            change.holders += 1;
            self.owed -= 1;
            self.delays.0[id.kind as usize].record(now.saturating_sub(change.due), 1);
        }
        Ok(id.kind)
    }

    #[cold]
    fn verify(&mut self, resource: &[u8]) -> Result<u32> {
        let (any, name, version) = match self.mode {
            Mode::Sotw => (Any::decode(resource)?, None, String::new()),
            Mode::Delta => {
                let DeltaResource { version, resource, name } = Message::decode(resource)?;
                (resource.with_context(|| format!("{name:?} has no body"))?, Some(name), version)
            }
        };
        let identity =
            self.mesh.identify(Kind::from_type_url(any.type_url.as_bytes())?, &any.value)?;
        let Identity { id, generation, .. } = identity;
        ensure!(name.is_none_or(|name| name == id.name()), "{} came under another name", id.name());
        let slot = self.mesh.slot(id);
        let is_written = generation as usize <= self.changes[slot].len();
        ensure!(is_written, "generation {generation} of {} was never written", id.name());
        let entry = self.verified.len() as u32;
        self.verified.push(Verified { identity, slot, version });
        self.by_bytes.insert(resource.into(), entry);
        Ok(entry)
    }

    /// The delta version under which a proxy holds a resource.
    pub fn version(&self, holding: &Holding, id: Id) -> Option<&str> {
        Some(&self.verified.get(holding.entries[self.mesh.slot(id)] as usize)?.version)
    }

    /// When the last proxy got the last change, if they all have.
    pub fn completed(&self) -> Option<Instant> {
        (self.owed == 0).then_some(self.last_delivery)
    }

    /// Fails, naming a change, unless every proxy holds every one.
    pub fn ensure_complete(&self, waited: Duration) -> Result<()> {
        for (id, changes) in self.mesh.ids().zip(&self.changes) {
            if let Some(index) = changes.iter().position(|it| it.holders < self.proxies) {
                let (lacking, generation) = (self.proxies - changes[index].holders, index + 1);
                bail!(
                    "after {waited:?}, {lacking} of {} proxies lack generation {generation} of {:?} {}",
                    self.proxies,
                    id.kind,
                    id.name()
                );
            }
        }
        Ok(())
    }

    /// The delays since the last call. What has not arrived counts as arriving `now`, which makes them a lower bound.
    pub fn take_delays(&mut self, now: Instant) -> Delays {
        let (mut delays, now) = (std::mem::take(&mut self.delays), self.micros(now));
        for (id, changes) in self.mesh.ids().zip(&self.changes) {
            for change in changes {
                let lacking = self.proxies - change.holders;
                delays.0[id.kind as usize].record(now.saturating_sub(change.due), lacking);
            }
        }
        delays
    }

    fn micros(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.start).as_micros() as u64
    }
}
