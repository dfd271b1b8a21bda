//! The name of a live secret, and the plans that change it.

use std::collections::HashMap;

use chancery_proto::{Document, Kind, Schema, canonical_name};
use chancery_store::{Condition, Op, Put, View};
use parking_lot::Mutex;

use super::index::Index;
use crate::layers;
use crate::model::feature::Feature;
use crate::model::layout::{self, SHARED};
use crate::model::secrets::{self, GROUP, SecretMeta};
use crate::model::{Conditions, Error, Subject, names, snapshot};
use crate::transaction::schemas::SchemaId;
use crate::transaction::{Plan, if_unchanged, require_feature};

/// For one snapshot, and of the shared ones.
const MAX_SECRETS: usize = 10_000;
const MAX_NAMED: usize = 5;

/// Names a live secret.
#[derive(Clone, Debug)]
pub struct SecretName {
    /// A snapshot's name, or [`SHARED`].
    pub(super) scope: String,
    pub(super) name: String,
}

impl SecretName {
    /// A snapshot's own secret, or with `None` a shared one.
    pub fn new(snapshot: Option<&str>, name: &str) -> Result<SecretName, Error> {
        snapshot.map_or(Ok(()), |snapshot| names::check_name("name", snapshot))?;
        names::check_name("secret", name)?;
        let scope = snapshot.unwrap_or(SHARED).to_owned();
        Ok(SecretName { scope, name: canonical_name(name).into_owned() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn snapshot(&self) -> Option<&str> {
        (self.scope != SHARED).then_some(&self.scope)
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::Secret { snapshot: self.scope.clone(), secret: self.name.clone() }
    }
}

pub struct SecretPlanner<'a> {
    pub view: &'a View,
    pub schema: &'a Schema,
    pub index: &'a Mutex<Index>,
    pub secret: &'a SecretName,
    pub conditions: &'a Conditions,
    pub now_ms: u64,
}

impl SecretPlanner<'_> {
    /// Without `prefixes`, a secret keeps those that it has.
    pub fn put(&self, document: &Document, prefixes: &[String]) -> Result<Plan, Error> {
        let SecretPlanner { view, schema, secret: SecretName { scope, name }, now_ms, .. } = *self;
        require_feature(view, Feature::LiveSecrets)?;
        if snapshot::is_layer(view, scope) {
            let why = "a layer has no proxies, and so no live secrets; share the secret with its users by `for`";
            return Err(Error::invalid("name", why));
        }
        let current = secrets::stored(view, scope, name);
        let count =
            || view.records.get(&secrets::key(scope)).map_or(0, |it| layout::resource_count(it));
        if current.is_none() && count() >= MAX_SECRETS {
            let why = format!(
                "there can be {MAX_SECRETS} shared secrets, and as many of each snapshot's own"
            );
            return Err(Error::TooLarge(why));
        }
        let old = current.as_ref().map(|live| layout::resource(Kind::Secret, name, live.item));
        let (resources, restored) = schema.restore(&document.resources, |_| old.clone())?;
        let new = resources.first().ok_or_else(|| Error::invalid("body", "holds no secret"))?;
        let holds = schema.check_secret(new)?;
        let dated =
            schema.check_certificates(&resources, None, || Vec::from_iter(old.clone()), now_ms)?;
        let prefixes = match &current {
            Some(live) if prefixes.is_empty() => live.meta.prefixes.clone(),
            _ => prefixes.to_vec(),
        };
        let meta = SecretMeta { holds, prefixes };
        let is_same = current.is_some_and(|live| live.meta == meta && live.item.body == new.body);
        let put = Put { meta: layout::encode(&meta), ..layout::put(new) };
        let op = layout::edit_items(secrets::key(scope), vec![put], Vec::new());
        let mut plan = self.plan(Some(&meta), (!is_same).then_some(op))?;
        plan.outcome.warnings = [document.warnings.clone(), restored, dated].concat();
        if snapshot::current(view, scope).is_some_and(|version| version.item(GROUP, name).is_some())
        {
            plan.outcome.warnings.push(format!(
                "snapshot {scope:?} has a secret {name:?} in its current version, which its proxies get instead of \
                 this one; remove it from the snapshot to use the live one"
            ));
        }
        let audience = if meta.prefixes.is_empty() {
            String::new()
        } else {
            format!(" for {}", meta.prefixes.join(", "))
        };
        plan.outcome.summary = Some(format!("Set to a {}{audience}", meta.holds));
        Ok(plan)
    }

    pub fn delete(&self) -> Result<Plan, Error> {
        let SecretName { scope, name } = self.secret;
        secrets::stored(self.view, scope, name)
            .ok_or_else(|| Error::NotFound(self.secret.subject()))?;
        self.plan(None, Some(layout::set_item(secrets::key(scope), GROUP, name, None)))
    }

    fn plan(&self, after: Option<&SecretMeta>, op: Option<Op>) -> Result<Plan, Error> {
        let SecretPlanner { view, secret: SecretName { scope, name }, .. } = *self;
        let current = secrets::stored(view, scope, name);
        let revision = current.as_ref().map(|live| live.item.revision);
        self.conditions.check(&self.secret.subject(), revision)?;
        let (key, group, name) = (secrets::key(scope), GROUP.to_owned(), name.clone());
        let conditions =
            vec![Condition::Item { key, group, name, revision }, SchemaId::of(view).condition()];
        let mut plan = Plan::new(conditions, op, self.now_ms, revision.unwrap_or(0));
        if current.as_ref().map(|live| &live.meta) != after {
            self.check_users(after)?;
            let read = [secrets::supply_key(), secrets::use_key(), layout::layers_key()];
            plan.txn.conditions.extend(read.map(|key| if_unchanged(view, key)));
            plan.txn
                .ops
                .push(layout::set_meta(secrets::supply_key(), view.revision.to_string().into()));
        }
        Ok(plan)
    }

    /// Every snapshot that names the secret must go on getting one of the same type, and one that it may have.
    fn check_users(&self, after: Option<&SecretMeta>) -> Result<(), Error> {
        let (view, name) = (self.view, self.secret.name());
        let mut index = self.index.lock();
        index.advance(view);
        let groups = match self.secret.snapshot() {
            Some(snapshot) => vec![vec![snapshot]],
            None => index.alike(view, snapshot::all(view, None).map(|(name, _)| name)),
        };
        let groups =
            groups.into_iter().filter(|group| index.served(view, group[0]).named.contains(name));
        let (mut teams, mut refused) = (HashMap::new(), Vec::new());
        for user in groups.flatten() {
            let list = layout::meta(snapshot::existing(view, user)?).layers;
            let of_list =
                teams.entry(list).or_insert_with_key(|list| layers::teams_naming(view, list, name));
            let of_list = of_list.as_ref().map_err(Error::clone)?;
            refused.extend(self.objection(user, after, of_list).map(|why| (user, why)));
        }
        refused.sort();
        let Some((_, why)) = refused.first() else { return Ok(()) };
        let users: Vec<_> =
            refused.iter().take(MAX_NAMED).map(|(user, _)| format!("{user:?}")).collect();
        let more = match refused.len() - users.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let (subject, users) = (self.secret.subject(), users.join(", "));
        Err(Error::InUse(format!("{subject} is in use by snapshot {users}{more}{why}")))
    }

    /// The end of a sentence that says why `user` cannot take the change. `teams` are its teams that name the secret.
    fn objection(
        &self,
        user: &str,
        after: Option<&SecretMeta>,
        teams: &[String],
    ) -> Option<String> {
        let (view, name) = (self.view, self.secret.name());
        let before = secrets::find(view, user, name);
        let shared = secrets::stored(view, SHARED, name).map(|live| live.meta);
        let is_limited = self.conditions.caller.scope().is_limited();
        let gets = match (self.secret.snapshot(), after) {
            (None, _) if before.as_ref().is_some_and(|live| !live.is_shared) => return None,
            (None, Some(meta)) if before.is_none() && meta.prefixes.is_empty() => {
                return Some(
                    ", which has named it in advance; say whom it is for, with --for".to_owned(),
                );
            }
            (Some(_), Some(_)) if !teams.is_empty() => {
                return Some(format!(
                    ", whose layer {:?} would get it in place of the shared one",
                    teams[0]
                ));
            }
            (Some(_), None) => {
                shared.as_ref().filter(|meta| !(is_limited && meta.prefixes.is_empty()))
            }
            _ => after,
        };
        let holds = before?.meta.holds;
        match gets.filter(|meta| meta.covers(user)) {
            None if after.is_some() => Some("; --for must go on covering them".to_owned()),
            None => {
                Some("; take its name out of them first, and let their rollouts end".to_owned())
            }
            Some(meta) if meta.holds != holds => {
                Some(format!(" as a {holds}, and a {} would not fit", meta.holds))
            }
            Some(meta) => {
                let team = teams.iter().find(|team| !meta.covers_team(team))?;
                Some(format!(" through layer {team:?}; --for must go on covering that"))
            }
        }
    }
}
