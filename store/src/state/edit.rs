//! The ops of one transaction, applied to the state.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;

use super::{
    State,
    bodies::detach,
    history::{SupersededId, Version},
    uploads::{Upload, UploadedPut},
    usage::{Usage, item_cost, record_cost},
};
use crate::{
    BodyHash, Content, Item, Key, Record, VersionInfo,
    format::{self as pb, Outcome, Verdict},
};

/// A record's groups and pins are copied on every change, so their numbers are bounded.
pub(super) const MAX_GROUPS: usize = 256;
pub(super) const MAX_PINS: usize = 64;
pub(super) const MAX_DELETED: usize = 10_000;

pub(super) struct Draft<'a> {
    state: &'a mut State,
    supplied: HashMap<BodyHash, Bytes>,
    /// The bodies that an earlier op of this transaction has taken out of memory.
    released: HashMap<BodyHash, Bytes>,
    time_ms: u64,
    /// The revision that the transaction gets if it changes anything.
    revision: u64,
    pub versions: Vec<pb::MadeVersion>,
    /// The usage that notes and renames add, for which no transaction is refused.
    pub exempt: Usage,
}

fn has_item(record: &Record, group: &str, name: &str, (hash, meta): (&BodyHash, &Bytes)) -> bool {
    record.item(group, name).is_some_and(|item| item.hash == *hash && item.meta == meta)
}

impl<'a> Draft<'a> {
    /// Runs the transaction's ops, and releases its upload. After an error the state must be dropped.
    pub fn run(
        state: &'a mut State,
        supplied: HashMap<BodyHash, Bytes>,
        upload: &Upload,
        txn: &pb::Txn,
    ) -> Result<Draft<'a>, Outcome> {
        let expected = txn.ops.iter().filter_map(pb::Op::edit).map(|edit| edit.uploaded as usize);
        if expected.sum::<usize>() != upload.parts.iter().map(|part| part.len()).sum::<usize>() {
            return Err(Verdict::MissingBody.into());
        }
        let mut uploaded = upload.puts();
        let (revision, time_ms) = (state.revision + 1, txn.time_ms);
        let (released, versions, exempt) = Default::default();
        let mut draft = Draft { state, supplied, released, time_ms, revision, versions, exempt };
        for pb::Op { key, change } in &txn.ops {
            match change.as_ref().ok_or_else(|| Outcome::invalid("an op of an unknown kind"))? {
                pb::Change::Edit(edit) => {
                    draft.edit(key, edit, uploaded.by_ref().take(edit.uploaded as usize))?
                }
                pb::Change::Pin(pin) => draft.pin(key, pin)?,
                pb::Change::Delete(()) => draft.delete(key),
                pb::Change::Note(entry) => draft.note(key, entry),
                pb::Change::Rename(to) => draft.rename(key, to)?,
            }
        }
        Ok(draft)
    }

    fn edit<'p>(
        &mut self,
        key: &Key,
        edit: &pb::Edit,
        uploaded: impl Iterator<Item = &'p UploadedPut>,
    ) -> Result<(), Outcome> {
        let mut changed = !self.state.records.contains_key(key);
        let mut record = self.record_or_new(key);
        for pb::ItemName { group, name } in &edit.removes {
            changed |= self.remove(key, &mut record, group, name);
        }
        for UploadedPut { group, content } in uploaded {
            let Content { name, hash, meta, .. } = &**content;
            let is_new = !has_item(&record, group, name, (hash, meta));
            let content = self.state.bodies.take_uploaded(content, is_new);
            if is_new {
                self.insert(key, &mut record, group, content)?;
                changed = true;
            }
        }
        for put in &edit.puts {
            changed |= self.put(key, &mut record, put)?;
        }
        if let Some(meta) = edit.meta.as_ref().filter(|meta| **meta != record.meta) {
            record.meta = detach(meta);
            changed = true;
        }
        if !changed {
            return Ok(());
        }
        for group in record.groups.values_mut().filter(|group| group.revision == self.revision) {
            group.items.share();
        }
        if let Some(version) = &edit.version {
            self.make_version(key, &mut record, version);
        }
        self.save(key, record);
        Ok(())
    }

    fn put(&mut self, key: &Key, record: &mut Record, put: &pb::Put) -> Result<bool, Outcome> {
        let hash = BodyHash::parse(&put.hash)
            .ok_or_else(|| Outcome::invalid("a body's hash is not 32 bytes"))?;
        if has_item(record, &put.group, &put.name, (&hash, &put.meta)) {
            return Ok(false);
        }
        let known = self.state.bodies.in_memory(&hash).or_else(|| self.released.get(&hash));
        let supplied = || self.supplied.get(&hash).map(|bytes| detach(bytes));
        let bytes = known.cloned().or_else(supplied).ok_or(Verdict::MissingBody)?;
        let content = self.state.bodies.hold(hash, (&put.name, &put.meta), || bytes);
        self.insert(key, record, &put.group, content)?;
        Ok(true)
    }

    /// The content's body has been counted already.
    fn insert(
        &mut self,
        key: &Key,
        record: &mut Record,
        group_name: &str,
        content: Arc<Content>,
    ) -> Result<(), Outcome> {
        self.state.row_bytes += item_cost(key, group_name, &content.name, &content.meta);
        let group = match record.groups.get_mut(group_name) {
            Some(group) => group,
            None => record.groups.entry(group_name.to_owned()).or_default(),
        };
        group.revision = self.revision;
        let old = group.items.insert(content, self.revision);
        if record.groups.len() > MAX_GROUPS {
            return Err(Outcome::invalid(format!(
                "{key} would have more than {MAX_GROUPS} groups"
            )));
        }
        if let Some((content, revision)) = &old {
            let old = Item { content, revision: *revision };
            self.supersede(key, record.version.as_ref(), group_name, old);
        }
        Ok(())
    }

    fn remove(&mut self, key: &Key, record: &mut Record, group_name: &str, name: &str) -> bool {
        let Some(group) = record.groups.get_mut(group_name) else { return false };
        let Some((content, revision)) = group.items.remove(name) else { return false };
        group.revision = self.revision;
        let old = Item { content: &content, revision };
        self.supersede(key, record.version.as_ref(), group_name, old);
        true
    }

    /// Releases a current item. It moves to history if the latest version has it.
    fn supersede(&mut self, key: &Key, latest: Option<&VersionInfo>, group: &str, old: Item<'_>) {
        let name = &old.name;
        if latest.is_some_and(|version| version.revision >= old.revision) {
            let id =
                SupersededId { superseded: self.revision, group: group.into(), name: name.clone() };
            let State { histories, bodies, .. } = &mut *self.state;
            histories.add_superseded(bodies, key, id, old.into(), old.body.len() as u64);
        }
        self.state.row_bytes -= item_cost(key, group, name, &old.meta);
        let left = self.state.bodies.recount(old.hash, |body| {
            body.current -= 1;
            body.current
        });
        if left == 0 {
            self.released.insert(old.hash, old.body.clone());
        }
    }

    fn make_version(&mut self, key: &Key, record: &mut Record, new: &pb::NewVersion) {
        let version =
            record.version.as_ref().map_or(1, |latest| latest.version + 1).saturating_add(new.skip);
        let info = VersionInfo {
            version,
            revision: self.revision,
            hash: new.hash.clone(),
            author: new.author.clone(),
            message: new.message.clone(),
            time_ms: self.time_ms,
        };
        record.version = Some(info.clone());
        let groups =
            record.groups.iter().map(|(name, group)| (name.clone(), group.revision)).collect();
        let added = Version { info, meta: record.meta.clone(), groups };
        self.state.histories.add_version(key, added);
        self.state.histories.by_key.entry(key.clone()).or_default().keep = new.keep;
        self.versions.push(pb::MadeVersion { key: key.clone(), version });
    }

    fn note(&mut self, key: &Key, entry: &pb::NewVersion) {
        if self.state.revision != self.revision {
            return;
        }
        let (before, mut record) = (self.state.usage(), self.record_or_new(key));
        self.make_version(key, &mut record, entry);
        self.save(key, record);
        self.exempt_since(before);
    }

    fn exempt_since(&mut self, before: Usage) {
        self.exempt.current += self.state.usage().current.saturating_sub(before.current);
        self.exempt.history += self.state.usage().history.saturating_sub(before.history);
    }

    fn record_or_new(&self, key: &Key) -> Record {
        let new = || Record { created: self.revision, ..Record::default() };
        self.state.records.get(key).map_or_else(new, |record| Record::clone(record))
    }

    fn pin(&mut self, key: &Key, pin: &pb::Pin) -> Result<(), Outcome> {
        let history = self.state.histories.by_key.get(key);
        if let Some(version) = pin.version
            && !history.is_some_and(|history| history.versions.contains_key(&version))
        {
            return Err(Outcome::invalid(format!("{key} has no version {version} to pin")));
        }
        let Some(record) = self.state.records.get(key) else { return Ok(()) };
        if record.pins.get(&pin.label).copied() == pin.version {
            return Ok(());
        }
        let mut record = Record::clone(record);
        match pin.version {
            Some(version) => record.pins.insert(pin.label.clone(), version),
            None => record.pins.remove(&pin.label),
        };
        if record.pins.len() > MAX_PINS {
            return Err(Outcome::invalid(format!("{key} would have more than {MAX_PINS} pins")));
        }
        self.save(key, record);
        Ok(())
    }

    fn save(&mut self, key: &Key, mut record: Record) {
        record.revision = self.revision;
        self.state.revision = self.revision;
        self.state.row_bytes += record_cost(key, &record);
        match self.state.records.insert(key.clone(), Arc::new(record)) {
            Some(old) => self.state.row_bytes -= record_cost(key, &old),
            None => self.forget_deletion(key),
        }
    }

    fn delete(&mut self, key: &Key) {
        let Some(record) = self.state.records.remove(key) else { return };
        self.state.revision = self.revision;
        self.state.row_bytes -= record_cost(key, &record);
        for (group_name, group) in &record.groups {
            for item in group.items.values() {
                self.supersede(key, None, group_name, item);
            }
        }
        self.state.histories.remove(&mut self.state.bodies, key);
        self.remember_deletion(key);
    }

    fn rename(&mut self, from: &Key, to: &Key) -> Result<(), Outcome> {
        if self.state.version() < 2 {
            return Err(Outcome::invalid("renaming a record needs cluster version 2"));
        }
        let Some(record) = self.state.records.remove(from) else { return Ok(()) };
        self.delete(to);
        let before = self.state.usage();
        self.state.row_bytes -= record_cost(from, &record);
        for (group_name, group) in &record.groups {
            for (name, item) in group.items.iter() {
                self.state.row_bytes += item_cost(to, group_name, name, &item.meta);
                self.state.row_bytes -= item_cost(from, group_name, name, &item.meta);
            }
        }
        self.state.histories.rename(from, to);
        self.save(to, Record::clone(&record));
        self.remember_deletion(from);
        self.exempt_since(before);
        Ok(())
    }

    fn remember_deletion(&mut self, key: &Key) {
        self.state.deleted.insert(key.clone(), self.revision);
        self.state.deletion_order.insert((self.revision, key.clone()));
        if self.state.deleted.len() > MAX_DELETED
            && let Some((_, oldest)) = self.state.deletion_order.get_min().cloned()
        {
            self.forget_deletion(&oldest);
        }
    }

    fn forget_deletion(&mut self, key: &Key) {
        if let Some(revision) = self.state.deleted.remove(key) {
            self.state.deletion_order.remove(&(revision, key.clone()));
        }
    }
}
