//! Every live secret and every certificate within a version, with its expiry and who gets it.

use std::collections::{BTreeMap, HashMap};

use chancery_api::common::rfc3339;
use chancery_api::secrets::{SecretSource, SecretSummary};
use chancery_proto::{Certificate, Kind, Schema};
use chancery_store::{BodyHash, Content, View};

use super::index::Index;
use crate::model::layout::{self, SHARED};
use crate::model::secrets::{self, GROUP, SecretMeta};
use crate::model::snapshot;
use crate::model::token::Scope;

const MAX_USERS_NAMED: usize = 20;

/// Orders the list: live secrets by scope and name, and then certificates within versions.
type Id = (bool, String, String, String);

pub struct Listed {
    /// The `after` that continues past it.
    pub cursor: String,
    pub summary: SecretSummary,
    pub expires_ms: Option<u64>,
}

/// The certificates of each distinct body that the last listing met, so that each is decoded once.
#[derive(Default)]
pub struct Parsed {
    known: HashMap<(Kind, BodyHash), Vec<Certificate>>,
    earlier: HashMap<(Kind, BodyHash), Vec<Certificate>>,
}

impl Parsed {
    fn of(&mut self, schema: &Schema, kind: Kind, name: &str, item: &Content) -> &[Certificate] {
        let parse = || schema.certificates(kind, name, item.body.clone());
        let key = (kind, item.hash);
        self.known.entry(key).or_insert_with(|| self.earlier.remove(&key).unwrap_or_else(parse))
    }
}

/// What `scope` may see, sorted by cursor: of all snapshots, or what `only` has or gets.
pub fn list(
    view: &View,
    schema: &Schema,
    index: &Index,
    parsed: &mut Parsed,
    scope: &Scope,
    only: Option<&str>,
) -> Vec<Listed> {
    if only.is_none() && !scope.is_limited() {
        parsed.earlier = std::mem::take(&mut parsed.known);
    }
    let is_chosen = |name: &str| scope.covers(name) && only.is_none_or(|only| only == name);
    let mut rows = BTreeMap::<Id, Listed>::new();
    let live_id =
        |owner: &str, name: &str| (false, owner.to_owned(), name.to_owned(), String::new());
    for (owner, record) in layout::records(view, layout::SECRETS, None) {
        for (name, item) in
            layout::items(record, GROUP).filter(|_| owner == SHARED || is_chosen(owner))
        {
            let SecretMeta { holds, mut prefixes } = layout::decode(&item.meta);
            prefixes.retain(|prefix| overlaps(scope, prefix));
            let summary = SecretSummary {
                name: name.to_owned(),
                source: if owner == SHARED { SecretSource::Shared } else { SecretSource::Snapshot },
                snapshot: (owner != SHARED).then(|| owner.to_owned()),
                holds,
                prefixes,
                revision: Some(item.revision),
                ..SecretSummary::default()
            };
            let certificates = parsed.of(schema, Kind::Secret, name, &item);
            let mut row = listed(summary, certificates.iter().min_by_key(|it| it.expires_ms));
            // A proxy can ask for its snapshot's own secret although no resource names it.
            if leaves_to_live(view, owner, name) {
                add_users(&mut row.summary, &[owner]);
            }
            rows.insert(live_id(owner, name), row);
        }
    }

    let names = snapshot::all(view, None).map(|(name, _)| name).filter(|name| is_chosen(name));
    for group in index.alike(view, names) {
        let served = index.served(view, group[0]);
        for name in served.named {
            let Some(row) = rows.get_mut(&live_id(SHARED, name)) else { continue };
            let gets =
                |user: &&str| secrets::find(view, user, name).is_some_and(|live| live.is_shared);
            add_users(&mut row.summary, &group.iter().copied().filter(gets).collect::<Vec<_>>());
        }
        // Both sides of a rollout may have it, and count once.
        let mut inline = BTreeMap::new();
        for (kind, name, item) in served.certified {
            for found in parsed.of(schema, kind, name, item) {
                let which = format!("{}/{}/{}", found.field, found.expires_ms, found.subject);
                inline
                    .insert((true, kind.label().to_owned(), name.to_owned(), which), found.clone());
            }
        }
        for (id, found) in inline {
            let row = rows.entry(id).or_insert_with_key(|(_, kind, name, _)| {
                let holds =
                    if found.is_authority { "validation_context" } else { "tls_certificate" };
                let summary = SecretSummary {
                    name: name.clone(),
                    source: SecretSource::Version,
                    resource: Some(kind.clone()),
                    field: Some(found.field.clone()),
                    holds: holds.to_owned(),
                    ..SecretSummary::default()
                };
                listed(summary, Some(&found))
            });
            add_users(&mut row.summary, &group);
        }
    }

    let is_visible = |SecretSummary { source, prefixes, users, .. }: &SecretSummary| {
        let is_offered = only.is_none() && (!scope.is_limited() || !prefixes.is_empty());
        *source != SecretSource::Shared || *users > 0 || is_offered
    };
    let with_cursor = |((is_inline, owner, name, which), row): (Id, Listed)| Listed {
        // No name holds a control character, so these sort as the ids do.
        cursor: format!("{}\t{owner}\t{name}\t{which}", u8::from(is_inline)),
        ..row
    };
    rows.into_iter().filter(|(_, row)| is_visible(&row.summary)).map(with_cursor).collect()
}

/// Whether the snapshot is served, and its current version does not hold the secret.
fn leaves_to_live(view: &View, snapshot: &str, secret: &str) -> bool {
    let Ok(own) = snapshot::existing(view, snapshot) else { return false };
    let mut records = [own].into_iter().chain(snapshot::stack(view, own).map(|(_, stack)| stack));
    !layout::meta(own).is_layer && records.all(|record| record.item(GROUP, secret).is_none())
}

/// Whether some name is covered by both.
fn overlaps(scope: &Scope, prefix: &str) -> bool {
    scope.covers(prefix) || scope.0.iter().any(|own| Scope(vec![prefix.to_owned()]).covers(own))
}

fn listed(summary: SecretSummary, certificate: Option<&Certificate>) -> Listed {
    let expires_ms = certificate.map(|it| it.expires_ms);
    let (subject, expires) = (certificate.map(|it| it.subject.clone()), expires_ms.map(rfc3339));
    Listed {
        cursor: String::new(),
        summary: SecretSummary { subject, expires, ..summary },
        expires_ms,
    }
}

/// `users` is sorted.
fn add_users(summary: &mut SecretSummary, users: &[&str]) {
    summary.users += users.len();
    summary.used_by.extend(users.iter().take(MAX_USERS_NAMED).map(|user| (*user).to_owned()));
    summary.used_by.sort();
    summary.used_by.truncate(MAX_USERS_NAMED);
}
