//! Plans the versions of layers, stacks and snapshots as one transaction.

use std::collections::{BTreeMap, BTreeSet};

use chancery_api::policy::{Request, Stages};
use chancery_proto::{Diff, Resource};
use chancery_store::{Key, Op, Txn, View};

use super::expand::{Changes, Library};
use super::stack::{Edit, Stack};
use super::{release, resolve};
use crate::model::applied::SnapshotChange;
use crate::model::definition::Definition;
use crate::model::feature::Feature;
use crate::model::{Error, Intent, Outcome, WriteOptions, layout, names, rollouts, snapshot};
use crate::transaction::{Plan, if_unchanged, require_feature};
use crate::versions::staging::SharedRollout;
use crate::versions::{self, Planner, Stored};

/// The stacks that no snapshot uses any more are kept for the old versions that did, up to this many.
const MAX_UNUSED_STACKS: usize = 32;
/// A dry run compares this many of the snapshots that patch what it changes.
const MAX_DIFFS: usize = 20;
/// And this many of those that it writes. Each diff may be as long as all that the snapshot inherits.
const MAX_WRITTEN_DIFFS: usize = 200;

#[derive(Default)]
pub struct Planned {
    pub txn: Txn,
    /// For each snapshot and layer that was given a definition.
    pub outcomes: BTreeMap<String, Outcome>,
    /// The snapshots that use one of the layers, sorted by name.
    pub users: Vec<SnapshotChange>,
    /// In a dry run: how what those snapshots serve would change.
    pub served_diff: Diff,
    pub warnings: Vec<String>,
}

/// The caller adds the operations that delete a record. `planner.name` is not used.
pub fn plan(planner: &Planner<'_>, changes: &Changes) -> Result<Planned, Error> {
    let Planner { view, options, now_ms, .. } = *planner;
    require_feature(view, Feature::Layers)?;
    let Layers { named, changed, deleted } = Layers::of(planner, changes)?;
    let stacks = resolve::resolve(planner, changes, &named)?;
    let is_used = |layer: &str| stacks.iter().any(|stack| stack.concerns.contains(layer));
    if let Some(layer) =
        deleted.iter().find(|layer| is_used(layer) && !options.force && !options.prunes)
    {
        return Err(Error::Guard(vec![format!(
            "deletes layer {layer:?}, which is in use through a pattern"
        )]));
    }

    let mut writer =
        Writer { planner, changes, rollout: None, diffs: 0, planned: Planned::default() };
    let is_undo = matches!(options.intent, Intent::Undo(..));
    match release::obstacle(view, &stacks, &changed).filter(|_| !is_undo) {
        Some(why) if !options.dry_run => return Err(Error::Rollout(why)),
        Some(why) => writer.planned.warnings.push(format!("this write would be refused: {why}")),
        None => writer.rollout = release::shared_rollout(planner, &stacks, &changed, &deleted)?,
    }
    for layer in changes.values().flatten().filter(|definition| definition.layering().layer) {
        writer.layer(layer, is_used(&layer.name))?;
    }
    for stack in &stacks {
        let causes: Vec<_> =
            changed.iter().copied().filter(|layer| stack.concerns.contains(*layer)).collect();
        writer.stack(stack, &causes, stack.has_any(&named))?;
    }

    let mut planned = writer.planned;
    planned.users.sort_by(|a, b| a.name.cmp(&b.name));
    planned.txn.ops.extend(remove_unused_stacks(view, &stacks, &deleted));
    // Every write of a layer, or of a snapshot that has layers, changes this record. So one condition covers them all.
    planned.txn.conditions.push(if_unchanged(view, layout::layers_key()));
    planned.txn.conditions.push(if_unchanged(view, crate::model::secrets::supply_key()));
    if !planned.txn.ops.is_empty() || changes.values().any(Option::is_none) {
        planned.txn.ops.push(layout::touch_layers(view));
    }
    planned.txn.time_ms = now_ms;
    Ok(planned)
}

/// The layers among a write's changes.
#[derive(Default)]
struct Layers<'a> {
    named: BTreeSet<&'a str>,
    /// Those that get a version or are deleted.
    changed: BTreeSet<&'a str>,
    deleted: BTreeSet<&'a str>,
}

impl<'a> Layers<'a> {
    /// Also checks what needs no composing.
    fn of(planner: &Planner<'_>, changes: &'a Changes) -> Result<Layers<'a>, Error> {
        let (view, mut layers) = (planner.view, Layers::default());
        let library = Library::new(view, changes);
        for (name, change) in changes {
            let (stored, was_layer) =
                (snapshot::existing(view, name).ok(), snapshot::is_layer(view, name));
            let Some(definition) = change else {
                check_deletion(view, name, changes)?;
                layers.deleted.extend(was_layer.then_some(name.as_str()));
                continue;
            };
            if stored.is_some() && was_layer != definition.layering().layer {
                let (is, fix) = if was_layer { ("layer", "add") } else { ("snapshot", "remove") };
                let why = format!(
                    "{name:?} is a {is}, and stays one; {fix} `layer: true`, use another name, or delete it first"
                );
                return Err(Error::invalid("layer", why));
            }
            library.check_access(&planner.options.conditions.caller, definition)?;
            if definition.layering().layer {
                library.expand(definition)?;
                layers.named.insert(name);
                let stored = stored.and_then(|record| record.version.as_ref());
                layers.changed.extend(
                    stored
                        .is_none_or(|stored| stored.hash != definition.hash())
                        .then_some(name.as_str()),
                );
            }
        }
        layers.named.extend(&layers.deleted);
        layers.changed.extend(&layers.deleted);
        Ok(layers)
    }
}

fn check_deletion(view: &View, name: &str, changes: &Changes) -> Result<(), Error> {
    if let Some(why) = release::busy(view, name) {
        return Err(Error::Rollout(why));
    }
    if !snapshot::is_layer(view, name) {
        return Ok(());
    }
    let lists_it = |layers: &[String]| layers.iter().any(|layer| layer == name);
    let stored = snapshot::all(view, None).filter(|(user, record)| {
        !changes.contains_key(*user) && lists_it(&layout::meta(record).layers)
    });
    let written = changes.values().flatten().filter(|user| lists_it(&user.layering().layers));
    let users: Vec<_> =
        stored.map(|(user, _)| user).chain(written.map(|user| user.name.as_str())).collect();
    if users.is_empty() {
        return Ok(());
    }
    let more =
        users.len().checked_sub(5).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    let users: Vec<_> = users.iter().take(5).map(|user| format!("{user:?}")).collect();
    let (users, more) = (users.join(", "), more.unwrap_or_default());
    Err(Error::InUse(format!(
        "layer {name:?} is in use by {users}{more}; take it out of their `layers` first"
    )))
}

struct Writer<'a> {
    planner: &'a Planner<'a>,
    changes: &'a Changes,
    rollout: Option<SharedRollout>,
    diffs: usize,
    planned: Planned,
}

/// How one record's version goes out.
#[derive(Clone, Copy, PartialEq)]
enum Release {
    /// As the request and the snapshot's own policy say.
    Own,
    /// With the layers' rollout, if there is one.
    Shared,
    AtOnce,
}

impl Writer<'_> {
    /// Plans one record's version, and adds it to the transaction.
    fn version(
        &mut self,
        name: &str,
        release: Release,
        mut options: WriteOptions,
        resources: &[Resource],
        stored: Stored,
    ) -> Result<Outcome, Error> {
        let shared = self.rollout.as_ref().filter(|_| release == Release::Shared);
        if release != Release::Own {
            options.rollout = Request { stages: Some(Stages::None), ..Request::default() };
        }
        let planner = Planner { name, options: &options, shared, ..*self.planner };
        let Plan { mut txn, outcome } =
            planner.version(resources, stored, Vec::new()).map_err(|error| {
                if self.changes.len() == 1 || snapshot::is_stack(name) {
                    error
                } else {
                    error.in_snapshot(name)
                }
            })?;
        self.planned.txn.conditions.append(&mut txn.conditions);
        self.planned.txn.ops.append(&mut txn.ops);
        Ok(outcome)
    }

    fn layer(&mut self, layer: &Definition, is_used: bool) -> Result<(), Error> {
        let items = layer.resources.iter().map(layout::put).chain(layer.items()).collect();
        let stored = Stored {
            hash: layer.hash(),
            meta: layer.meta(),
            items: Some(items),
            is_relinked: false,
        };
        let release = if is_used { Release::Shared } else { Release::AtOnce };
        let mut outcome = self.version(
            &layer.name,
            release,
            self.planner.options.clone(),
            &layer.resources,
            stored,
        )?;
        if outcome.changed
            && !outcome.staged
            && matches!(self.planner.options.rollout.stages, Some(Stages::In(_)))
        {
            outcome.warnings.push(format!(
                "{} changes what no running snapshot serves, so it has no waves",
                layer.label()
            ));
        }
        self.planned.outcomes.insert(layer.name.clone(), outcome);
        Ok(())
    }

    /// `causes` are its layers that change. With `is_named`, its users are reported.
    fn stack(&mut self, stack: &Stack, causes: &[&str], is_named: bool) -> Result<(), Error> {
        let (view, options) = (self.planner.view, self.planner.options);
        let inherited = WriteOptions { message: self.message(causes), ..options.clone() };
        let (stack_version, is_staged) = self.stack_version(stack, &inherited)?;
        for user in &stack.users {
            let (name, is_written) =
                (&user.definition.name, self.changes.contains_key(&user.definition.name));
            let content = match &user.edit {
                Edit::None => None,
                Edit::Rewrite(composition) => {
                    Some(stack.rewrite(view, stack_version, user, composition))
                }
                Edit::Detach => Some(user.detach(view)),
            };
            let mut outcome = match content {
                None => {
                    Outcome { staged: is_staged && user.serves_change, ..stack.inherit(view, user) }
                }
                Some((resources, stored)) => {
                    let release = match causes {
                        [] if is_written => Release::Own,
                        _ if is_written || user.serves_change => Release::Shared,
                        _ => Release::AtOnce,
                    };
                    self.diffs += usize::from(!is_written);
                    let mut options = if is_written { options.clone() } else { inherited.clone() };
                    options.dry_run &= match is_written {
                        true => self.planned.outcomes.len() < MAX_WRITTEN_DIFFS,
                        false => self.diffs <= MAX_DIFFS,
                    };
                    self.version(name, release, options, &resources, stored)?
                }
            };
            if is_named {
                let (name, hash, changed) =
                    (name.clone(), outcome.hash.clone(), outcome.changed && user.serves_change);
                let Outcome { version, staged, .. } = outcome;
                self.planned.users.push(SnapshotChange {
                    name,
                    version,
                    hash,
                    changed,
                    staged,
                    ..SnapshotChange::default()
                });
            }
            if is_written {
                let staged = stack
                    .concerns
                    .iter()
                    .find(|layer| user.own.is_none() && rollouts::active(view, layer).is_some());
                outcome.warnings.extend(staged.map(|layer| {
                    format!("it gets the version of layer {layer:?} that is still being rolled out")
                }));
                self.planned.outcomes.insert(name.clone(), outcome);
            } else if let Some(diff) = outcome.diff {
                self.planned.served_diff.merge(diff);
            }
        }
        Ok(())
    }

    /// Returns the stack's version after the write, and whether that goes out in waves.
    fn stack_version(
        &mut self,
        stack: &Stack,
        options: &WriteOptions,
    ) -> Result<(u64, bool), Error> {
        let Some(name) = stack.name.as_ref().filter(|_| stack.is_changed) else {
            return Ok((stack.record.as_deref().map_or(0, layout::version_number), false));
        };
        // The guards are for the proxies that inherit the change. No proxy holds a version that it has rejected.
        let mut inheriting = stack
            .users
            .iter()
            .filter(|user| matches!(user.edit, Edit::None) && user.serves_change)
            .peekable();
        let is_inherited = inheriting.peek().is_some();
        let is_guarded = is_inherited
            && !inheriting
                .any(|user| versions::is_rejected(self.planner.view, &user.definition.name));
        let options = WriteOptions { force: options.force || !is_guarded, ..options.clone() };
        let release = if stack.had_users { Release::Shared } else { Release::AtOnce };
        let outcome = self.version(
            name,
            release,
            options,
            &stack.composition.to_resources(),
            stack.stored(),
        )?;
        self.planned.warnings.extend(outcome.warnings.into_iter().filter(|_| is_guarded));
        self.planned.served_diff.merge(outcome.diff.filter(|_| is_inherited).unwrap_or_default());
        Ok((outcome.version, outcome.staged))
    }

    /// What a snapshot's history says of a version that it got from its layers.
    fn message(&self, layers: &[&str]) -> String {
        let describe = |layer: &&str| match self.planned.outcomes.get(*layer) {
            Some(outcome) => format!("{layer} version {}", outcome.version),
            None => format!("{layer} deleted"),
        };
        let mut message = match layers {
            [] => "Layers composed again".to_owned(),
            _ => format!(
                "Layer {}",
                layers.iter().take(5).map(describe).collect::<Vec<_>>().join(", ")
            ),
        };
        if !self.planner.options.message.is_empty() {
            message = format!("{message}: {}", self.planner.options.message);
        }
        message.truncate(message.floor_char_boundary(names::MAX_MESSAGE_BYTES));
        message
    }
}

/// Runs when a stack is added, which bounds their number, and when a layer is deleted, whose content they may hold.
fn remove_unused_stacks(view: &View, stacks: &[Stack], deleted: &BTreeSet<&str>) -> Vec<Op> {
    if deleted.is_empty()
        && stacks.iter().all(|stack| stack.name.is_none() || stack.record.is_some())
    {
        return Vec::new();
    }
    let mut used: BTreeSet<_> =
        resolve::users(view).keys().map(|list| snapshot::stack_name(list)).collect();
    used.extend(stacks.iter().filter_map(|stack| stack.name.clone()));
    let mut unused: Vec<_> =
        snapshot::stacks(view).filter(|(name, _)| !used.contains(*name)).collect();
    unused.sort_by_key(|(_, record)| std::cmp::Reverse(record.revision));
    let has_deleted =
        |record| layout::meta(record).layers.iter().any(|layer| deleted.contains(layer.as_str()));
    let removed = unused
        .iter()
        .enumerate()
        .filter(|(index, (_, record))| *index >= MAX_UNUSED_STACKS || has_deleted(record));
    removed
        .flat_map(|(_, (name, _))| {
            layout::PARTS.map(|kind| Op::Delete { key: Key::new(kind, *name) })
        })
        .collect()
}
