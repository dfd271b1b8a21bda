//! Checks what each proxy received against what was written, and measures the delays.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use foldhash::fast::FixedState;
use prost::Message;

use super::config::Mode;
use super::wire::next_field;
use crate::mesh::{Id, Identity, Kind, Mesh};
use crate::messages::{Any, DeltaResource};
use crate::stats::Histogram;

/// The writes and deliveries of one fleet. Instants are kept as microseconds since `start`.
pub struct Checker {
    mesh: Mesh,
    mode: Mode,
    proxies: u64,
    start: Instant,
    /// Indexed by a resource's slot, then by its generation minus one.
    changes: Vec<Vec<Change>>,
    /// Each distinct encoding is decoded and compared once. After that, finding its bytes here is the whole check.
    by_bytes: HashMap<Box<[u8]>, u32, FixedState>,
    verified: Vec<Verified>,
    /// How many deliveries are still due, counting each change once for each proxy.
    pending: u64,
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

/// For every proxy and write, the time from when the write was due until the proxy held it or a later one.
#[derive(Default)]
pub struct Delays([Histogram; Kind::ALL.len()]);

impl Delays {
    pub fn of(&self, kind: Kind) -> &Histogram {
        &self.0[kind as usize]
    }
}

/// What one proxy holds.
pub struct HeldResources {
    snapshot: String,
    /// By slot, an index of `Checker::verified`.
    entries: Box<[u32]>,
}

const NOTHING: u32 = u32::MAX;

impl HeldResources {
    pub fn new(mesh: Mesh, snapshot: &str) -> HeldResources {
        HeldResources {
            snapshot: snapshot.into(),
            entries: vec![NOTHING; mesh.ids().count()].into(),
        }
    }
}

/// The parts of a response that its ACK repeats.
#[derive(Debug)]
pub struct Ack<'a> {
    pub kind: Kind,
    pub version: &'a [u8],
    pub nonce: &'a [u8],
}

impl Checker {
    /// The first generation of everything is due at `start`.
    pub fn new(mesh: Mesh, mode: Mode, proxies: usize, start: Instant) -> Checker {
        Checker {
            mesh,
            mode,
            proxies: proxies as u64,
            start,
            changes: mesh.ids().map(|_| vec![Change { due: 0, holders: 0 }]).collect(),
            by_bytes: HashMap::default(),
            verified: Vec::new(),
            pending: (mesh.ids().count() * proxies) as u64,
            last_delivery: start,
            delays: Delays::default(),
        }
    }

    /// Records the next generation of a resource, and returns it. Call this before the write is sent.
    pub fn record_write(&mut self, id: Id, due: Instant) -> u32 {
        let due = self.micros(due);
        let changes = &mut self.changes[self.mesh.slot(id)];
        changes.push(Change { due, holders: 0 });
        self.pending += self.proxies;
        changes.len() as u32
    }

    /// Checks a discovery response, and records the changes that it delivers to the proxy.
    pub fn receive<'a>(
        &mut self,
        resources: &mut HeldResources,
        mut response: &'a [u8],
        now: Instant,
    ) -> Result<Ack<'a>> {
        let (mut version, mut type_url, mut nonce) = (&[][..], &[][..], &[][..]);
        let mut counts = [0; Kind::ALL.len()];
        let (pending, micros) = (self.pending, self.micros(now));
        // SotW and delta responses use the same numbers for these fields.
        while let Some((tag, value)) = next_field(&mut response)? {
            match tag {
                1 => version = value,
                2 => counts[self.accept(resources, value, micros)? as usize] += 1,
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
        if self.pending < pending {
            self.last_delivery = now;
        }
        Ok(Ack { kind, version, nonce })
    }

    fn accept(&mut self, resources: &mut HeldResources, resource: &[u8], now: u64) -> Result<Kind> {
        let entry = match self.by_bytes.get(resource) {
            Some(&entry) => entry,
            None => self.verify(resource)?,
        };
        let Verified { identity: Identity { id, generation, snapshot }, slot, .. } =
            &self.verified[entry as usize];
        if let Some(snapshot) = snapshot {
            ensure!(*snapshot == resources.snapshot, "got {} of snapshot {snapshot:?}", id.name());
        }
        let before = std::mem::replace(&mut resources.entries[*slot], entry);
        let held = self.verified.get(before as usize).map_or(0, |held| held.identity.generation);
        ensure!(
            held <= *generation,
            "{} went back from generation {held} to {generation}",
            id.name()
        );
        for change in &mut self.changes[*slot][held as usize..*generation as usize] {
            change.holders += 1;
            self.pending -= 1;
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
    pub fn version(&self, resources: &HeldResources, id: Id) -> Option<&str> {
        Some(&self.verified.get(resources.entries[self.mesh.slot(id)] as usize)?.version)
    }

    /// When the last proxy got the last change, if they all have.
    pub fn completed(&self) -> Option<Instant> {
        (self.pending == 0).then_some(self.last_delivery)
    }

    /// Whether every proxy holds the last write of a resource.
    pub fn all_hold(&self, id: Id) -> bool {
        self.changes[self.mesh.slot(id)].last().is_some_and(|last| last.holders == self.proxies)
    }

    /// Fails, naming a change, unless every proxy holds every one.
    pub fn ensure_complete(&self, waited: Duration) -> Result<()> {
        for (id, changes) in self.mesh.ids().zip(&self.changes) {
            if let Some(index) = changes.iter().position(|change| change.holders < self.proxies) {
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
