//! The state as rows, and back. Counts, usage and indexes are not stored: loading derives them.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;

use super::{
    State, detach,
    history::{Past, PastId, Version},
    item_cost, record_cost,
    replies::Writer,
};
use crate::{
    BodyHash, Group, Item, Key, Record, VersionInfo,
    format::{self as pb, Content},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RowId {
    Head,
    Record(Arc<Key>),
    Version(Arc<Key>, u64),
    Item(Arc<Key>, Arc<str>, Arc<str>),
    Past(Arc<Key>, PastId),
    Deleted(Arc<Key>),
    Reply(u64),
    Writer(u64),
    Member(u64),
}

fn named<'a>(pairs: impl Iterator<Item = (&'a String, u64)>) -> Vec<pb::Named> {
    pairs.map(|(name, number)| pb::Named { name: name.clone(), number }).collect()
}

impl State {
    pub fn head(&self) -> pb::HeadRow {
        pb::HeadRow {
            applied: self.applied,
            membership_id: self.membership_id,
            membership: (*self.membership).clone(),
            epoch: self.epoch,
            revision: self.revision,
            quota_bytes: self.quota,
            memory_quota_bytes: self.memory_quota,
            steady_ms: self.steady_ms,
            version: self.version,
            preferred_region: self.preferred_region.clone(),
            ..Default::default()
        }
    }

    /// Every row but the bodies, in an order that [`Loader`] takes.
    pub fn row_ids(&self) -> impl Iterator<Item = RowId> + Send + use<> {
        let State { records, histories, deleted, replies, writers, members, .. } = self.clone();
        let of_record = move |(key, record): (Key, Arc<Record>)| {
            let (history, key) = (histories.get(&key).cloned().unwrap_or_default(), Arc::new(key));
            let mut ids = vec![RowId::Record(key.clone())];
            for (name, group) in &record.groups {
                let group_name: Arc<str> = name.as_str().into();
                ids.extend(
                    group
                        .items
                        .keys()
                        .map(|it| RowId::Item(key.clone(), group_name.clone(), it.clone())),
                );
            }
            ids.extend(
                history.versions.keys().map(|version| RowId::Version(key.clone(), *version)),
            );
            ids.into_iter()
                .chain(history.past.into_iter().map(move |(id, _)| RowId::Past(key.clone(), id)))
        };
        std::iter::once(RowId::Head)
            .chain(records.into_iter().flat_map(of_record))
            .chain(deleted.into_iter().map(|(key, _)| RowId::Deleted(Arc::new(key))))
            .chain(replies.rows.into_iter().map(|(position, _)| RowId::Reply(position)))
            .chain(writers.into_iter().map(|(member, _)| RowId::Writer(member)))
            .chain(members.into_iter().map(|(member, _)| RowId::Member(member)))
    }

    /// `None` if there is no such row.
    pub fn row(&self, id: &RowId) -> Option<pb::Row> {
        let item_row = |key: &Key, group: &str, name: &str, item: &Past, superseded| {
            Some(Content::Item(pb::ItemRow {
                key: key.into(),
                group: group.into(),
                name: name.into(),
                hash: item.hash.to_bytes(),
                size: self.bodies.get(&item.hash)?.size,
                meta: item.meta.clone(),
                revision: item.revision,
                superseded,
            }))
        };
        let content = match id {
            RowId::Head => Content::Head(self.head()),
            RowId::Record(key) => {
                let record = self.records.get(&**key)?;
                Content::Record(pb::RecordRow {
                    key: (&**key).into(),
                    revision: record.revision,
                    created: record.created,
                    meta: record.meta.clone(),
                    groups: named(record.groups.iter().map(|(name, group)| (name, group.revision))),
                    pins: named(record.pins.iter().map(|(label, version)| (label, *version))),
                    keep: self.histories.get(&**key).map_or(0, |history| history.keep),
                })
            }
            RowId::Version(key, number) => {
                let Version { info, meta, groups } =
                    &**self.histories.get(&**key)?.versions.get(number)?;
                Content::Version(pb::VersionRow {
                    key: (&**key).into(),
                    version: info.version,
                    revision: info.revision,
                    hash: info.hash.clone(),
                    author: info.author.clone(),
                    message: info.message.clone(),
                    time_ms: info.time_ms,
                    meta: meta.clone(),
                    groups: named(groups.iter().map(|(name, revision)| (name, *revision))),
                })
            }
            RowId::Item(key, group, name) => {
                let item = self.records.get(&**key)?.item(group, name)?;
                let stored =
                    Past { hash: item.hash, meta: item.meta.clone(), revision: item.revision };
                item_row(key, group, name, &stored, 0)?
            }
            RowId::Past(key, id) => item_row(
                key,
                &id.group,
                &id.name,
                self.histories.get(&**key)?.past.get(id)?,
                id.superseded,
            )?,
            RowId::Deleted(key) => Content::Deleted(pb::DeletedRow {
                key: (&**key).into(),
                revision: *self.deleted.get(&**key)?,
            }),
            RowId::Reply(position) => Content::Reply((**self.replies.rows.get(position)?).clone()),
            RowId::Writer(member) => {
                let Writer { boot, settled, outcomes } = self.writers.get(member)?;
                let outcomes = outcomes
                    .iter()
                    .map(|(sequence, it)| pb::PendingOutcome {
                        sequence: *sequence,
                        outcome: (**it).clone(),
                    })
                    .collect();
                Content::Writer(pb::WriterRow {
                    member: *member,
                    boot: *boot,
                    settled: *settled,
                    outcomes,
                })
            }
            RowId::Member(member) => Content::Member(self.members.get(member)?.clone()),
        };
        Some(pb::Row { content: Some(content) })
    }
}

/// Builds a state from rows. Bodies come last. Errors say what is wrong with the rows.
#[derive(Default)]
pub struct Loader {
    state: State,
    /// Current items, waiting for their bodies.
    items: Vec<(BodyHash, pb::ItemRow)>,
    wanted: HashSet<BodyHash>,
    bodies: std::collections::HashMap<BodyHash, Bytes>,
}

impl Loader {
    /// Takes any row but a body.
    pub fn add(&mut self, row: pb::Row) -> Result<(), String> {
        let state = &mut self.state;
        match row.content.ok_or("a row of an unknown kind")? {
            Content::Head(head) => {
                state.applied = head.applied;
                state.version = head.version;
                (state.memory_quota, state.steady_ms) = (head.memory_quota_bytes, head.steady_ms);
                state.preferred_region = head.preferred_region;
                state.membership_id = head.membership_id;
                state.membership = Arc::new(head.membership);
                (state.epoch, state.revision, state.quota) =
                    (head.epoch, head.revision, head.quota_bytes);
            }
            Content::Record(row) => {
                let key = Key::from(&row.key);
                let group =
                    |it: pb::Named| (it.name, Group { revision: it.number, ..Group::default() });
                let record = Record {
                    revision: row.revision,
                    created: row.created,
                    version: None,
                    meta: detach(&row.meta),
                    groups: row.groups.into_iter().map(group).collect(),
                    pins: row.pins.into_iter().map(|it| (it.name, it.number)).collect(),
                };
                if row.keep > 0 {
                    state.histories.entry(key.clone()).or_default().keep = row.keep;
                }
                state.usage.current += record_cost(&key, &record);
                state.records.insert(key, Arc::new(record));
            }
            Content::Version(row) => {
                let pb::VersionRow {
                    key,
                    version,
                    revision,
                    hash,
                    author,
                    message,
                    time_ms,
                    meta,
                    groups,
                } = row;
                let (key, info) = (
                    Key::from(&key),
                    VersionInfo { version, revision, hash, author, message, time_ms },
                );
                record_mut(state, &key)?.version = Some(info.clone());
                let groups = groups.into_iter().map(|it| (it.name, it.number)).collect();
                state.add_version(&key, Version { info, meta: detach(&meta), groups });
            }
            Content::Item(row) => {
                let hash = BodyHash::parse(&row.hash).ok_or("an item without a hash")?;
                if row.size > crate::MAX_TXN_BYTES as u64 {
                    return Err("an item of an impossible size".into());
                }
                if row.superseded == 0 {
                    self.wanted.insert(hash);
                    self.items.push((hash, row));
                } else {
                    let id = PastId {
                        superseded: row.superseded,
                        group: row.group.into(),
                        name: row.name.into(),
                    };
                    let past = Past { hash, meta: detach(&row.meta), revision: row.revision };
                    state.add_past(&Key::from(&row.key), id, past, row.size);
                }
            }
            Content::Deleted(row) => {
                state.deleted.insert(Key::from(&row.key), row.revision);
                state.deletion_order.insert((row.revision, Key::from(&row.key)));
            }
            Content::Reply(row) => state.replies.insert(row),
            Content::Writer(row) => {
                let outcomes = row
                    .outcomes
                    .into_iter()
                    .map(|it| (it.sequence, Arc::new(it.outcome)))
                    .collect();
                state
                    .writers
                    .insert(row.member, Writer { boot: row.boot, settled: row.settled, outcomes });
            }
            Content::Member(row) => drop(state.members.insert(row.id, row)),
            Content::Body(_) => return Err("a body among the other rows".into()),
        }
        Ok(())
    }

    pub fn wants(&self, hash: &BodyHash) -> bool {
        self.wanted.contains(hash)
    }

    /// Keeps the body if a current item has it.
    pub fn offer(&mut self, hash: BodyHash, bytes: &Bytes) {
        if self.wanted.remove(&hash) {
            self.bodies.insert(hash, bytes.clone());
        }
    }

    pub fn finish(self) -> Result<State, String> {
        let Loader { mut state, items, bodies, .. } = self;
        for (hash, row) in items {
            let key = Key::from(&row.key);
            let bytes = bodies.get(&hash).ok_or_else(|| format!("body {hash} is missing"))?;
            let content = state.hold_body(hash, (&row.name, &row.meta), || bytes.clone());
            state.usage.current += item_cost(&key, &row.group, &row.name, &row.meta);
            let group = record_mut(&mut state, &key)?
                .groups
                .get_mut(&row.group)
                .ok_or("an item without its group")?;
            group.items.insert(content.name.clone(), Item { content, revision: row.revision });
        }
        Ok(state)
    }
}

fn record_mut<'a>(state: &'a mut State, key: &Key) -> Result<&'a mut Record, String> {
    state.records.get_mut(key).map(Arc::make_mut).ok_or_else(|| format!("record {key} is missing"))
}
