//! The state as rows, which checkpoints, backups and the state's hash are made of.

use std::sync::Arc;

use super::{
    State,
    history::{SupersededId, SupersededItem, Version},
    replies::Session,
};
use crate::{
    Key, Record,
    format::{self as pb, Content},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RowId {
    Head,
    Record(Arc<Key>),
    Version(Arc<Key>, u64),
    Item(Arc<Key>, Arc<str>, Arc<str>),
    Superseded(Arc<Key>, SupersededId),
    Deleted(Arc<Key>),
    Reply(u64),
    Session(u64),
    Member(u64),
}

fn named<'a>(pairs: impl Iterator<Item = (&'a String, u64)>) -> Vec<pb::Named> {
    pairs.map(|(name, number)| pb::Named { name: name.clone(), number }).collect()
}

/// Every row but the bodies, in an order that the loader takes.
pub fn row_ids(state: &State) -> impl Iterator<Item = RowId> + Send + use<> {
    let State { records, histories, deleted, replies, sessions, members, .. } = state.clone();
    let of_record = move |(key, record): (Key, Arc<Record>)| {
        let (history, key) =
            (histories.by_key.get(&key).cloned().unwrap_or_default(), Arc::new(key));
        let mut ids = vec![RowId::Record(key.clone())];
        for (name, group) in &record.groups {
            let group_name: Arc<str> = name.as_str().into();
            ids.extend(
                group
                    .items
                    .keys()
                    .map(|item| RowId::Item(key.clone(), group_name.clone(), item.clone())),
            );
        }
        ids.extend(history.versions.keys().map(|version| RowId::Version(key.clone(), *version)));
        ids.into_iter().chain(
            history.superseded.into_iter().map(move |(id, _)| RowId::Superseded(key.clone(), id)),
        )
    };
    std::iter::once(RowId::Head)
        .chain(records.into_iter().flat_map(of_record))
        .chain(deleted.into_iter().map(|(key, _)| RowId::Deleted(Arc::new(key))))
        .chain(replies.rows.into_iter().map(|(position, _)| RowId::Reply(position)))
        .chain(sessions.0.into_iter().map(|(member, _)| RowId::Session(member)))
        .chain(members.into_iter().map(|(member, _)| RowId::Member(member)))
}

/// `None` if there is no such row.
pub fn row(state: &State, id: &RowId) -> Option<pb::Row> {
    let item_row = |key: &Key, group: &str, name: &str, item: &SupersededItem, superseded| {
        Some(Content::Item(pb::ItemRow {
            key: key.into(),
            group: group.into(),
            name: name.into(),
            hash: item.hash.to_bytes(),
            size: state.bodies.by_hash.get(&item.hash)?.size,
            meta: item.meta.clone(),
            revision: item.revision,
            superseded,
        }))
    };
    let content = match id {
        RowId::Head => Content::Head(state.head()),
        RowId::Record(key) => {
            let record = state.records.get(&**key)?;
            Content::Record(pb::RecordRow {
                key: (&**key).into(),
                revision: record.revision,
                created: record.created,
                meta: record.meta.clone(),
                groups: named(record.groups.iter().map(|(name, group)| (name, group.revision))),
                pins: named(record.pins.iter().map(|(label, version)| (label, *version))),
                keep: state.histories.by_key.get(&**key).map_or(0, |history| history.keep),
            })
        }
        RowId::Version(key, number) => {
            let Version { info, meta, groups } =
                &**state.histories.by_key.get(&**key)?.versions.get(number)?;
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
            let item = state.records.get(&**key)?.item(group, name)?;
            let stored = SupersededItem {
                hash: item.hash,
                meta: item.meta.clone(),
                revision: item.revision,
            };
            item_row(key, group, name, &stored, 0)?
        }
        RowId::Superseded(key, id) => item_row(
            key,
            &id.group,
            &id.name,
            state.histories.by_key.get(&**key)?.superseded.get(id)?,
            id.superseded,
        )?,
        RowId::Deleted(key) => Content::Deleted(pb::DeletedRow {
            key: (&**key).into(),
            revision: *state.deleted.get(&**key)?,
        }),
        RowId::Reply(position) => Content::Reply((**state.replies.rows.get(position)?).clone()),
        RowId::Session(member) => {
            let Session { boot, settled, outcomes } = state.sessions.0.get(member)?;
            let outcomes = outcomes
                .iter()
                .map(|(sequence, outcome)| pb::PendingOutcome {
                    sequence: *sequence,
                    outcome: (**outcome).clone(),
                })
                .collect();
            Content::Session(pb::SessionRow {
                member: *member,
                boot: *boot,
                settled: *settled,
                outcomes,
            })
        }
        RowId::Member(member) => Content::Member(state.members.get(member)?.clone()),
    };
    Some(pb::Row { content: Some(content) })
}
