//! The writes of one layer, or of one snapshot that has layers or patches.

use std::collections::HashSet;
use std::sync::Arc;

use chancery_proto::{Class, Document, PLACEHOLDER, Patch, Problems, Resource, ResourcePatch};
use chancery_store::{Op, Txn, View};

use super::expand::Changes;
use super::plan::{Planned, plan};
use crate::model::definition::{Definition, Head};
use crate::model::{Error, Intent, Outcome, WriteOptions, layout, rollouts, snapshot};
use crate::transaction::{Plan, Runner};
use crate::versions::{self, Planner, run_planner, staging};

fn stored(planner: &Planner<'_>) -> Result<Definition, Error> {
    match snapshot::existing(planner.view, planner.name) {
        Ok(record) => Definition::of(planner.name, record),
        Err(_) => Ok(Definition::new(planner.name, Head::default(), Vec::new())),
    }
}

/// The document's resources with the stored secrets in place of placeholders, and the warnings so far.
fn with_secrets(
    planner: &Planner<'_>,
    stored: &Definition,
    document: &Document,
) -> Result<(Vec<Resource>, Vec<String>), Error> {
    let find = |new: &Resource| {
        let index = stored
            .resources
            .binary_search_by_key(&(new.kind, &new.name), |old| (old.kind, &old.name));
        Some(stored.resources[index.ok()?].clone())
    };
    let (resources, restored) = planner.schema.restore(&document.resources, find)?;
    let dated = planner.schema.check_certificates(
        &resources,
        Some(document),
        || stored.resources.clone(),
        planner.now_ms,
    )?;
    Ok((resources.into_owned(), [document.warnings.clone(), restored, dated].concat()))
}

/// The definition that a whole file gives `planner.name`, and its warnings.
pub fn define(
    planner: &Planner<'_>,
    document: &Arc<Document>,
) -> Result<(Definition, Vec<String>), Error> {
    let stored = stored(planner)?;
    let (resources, warnings) = with_secrets(planner, &stored, document)?;
    let external_clusters = planner.external_clusters(document.external_clusters.clone())?;
    let head = Head { layering: document.layering.clone(), external_clusters };
    let mut definition = Definition::new(planner.name, head, resources)
        .written_in(document.clone(), &planner.options.files);
    for (index, patch) in document.layering.patches.iter().enumerate() {
        if !serde_json::to_string(patch)?.contains(PLACEHOLDER) {
            continue;
        }
        let is_shown_so = |old: &&ResourcePatch| planner.schema.redact_patch(old) == *patch;
        let mut candidates = stored.layering().patches.iter().filter(is_shown_so);
        let (Some(old), None) = (candidates.next(), candidates.next()) else {
            let why = format!(
                "holds {PLACEHOLDER}, and is not one stored patch just as it was read; write the real value"
            );
            return Err(Problems {
                class: Class::Invalid,
                errors: vec![definition.patch_problem(index, &why)],
            }
            .into());
        };
        definition.head.layering.patches[index] = old.clone();
    }
    Ok((definition, warnings))
}

pub fn put(planner: &Planner<'_>, document: &Arc<Document>) -> Result<Plan, Error> {
    planner.check_conditions()?;
    let (definition, warnings) = define(planner, document)?;
    write(planner, definition, warnings)
}

/// Changes the resources that were written for it, and leaves its layers and patches.
pub fn patch(planner: &Planner<'_>, patch: &Patch) -> Result<Plan, Error> {
    planner.check_conditions()?;
    let mut definition = stored(planner)?;
    let (put, mut warnings) = with_secrets(planner, &definition, &patch.put)?;
    definition.resources =
        versions::patched(definition.resources, &put, &patch.remove, &mut warnings);
    let declared =
        [definition.head.external_clusters, patch.put.external_clusters.clone()].concat();
    definition.head.external_clusters = planner.external_clusters(declared)?;
    write(
        planner,
        definition.written_in(Arc::new(patch.put.clone()), &planner.options.files),
        warnings,
    )
}

pub fn write(
    planner: &Planner<'_>,
    definition: Definition,
    warnings: Vec<String>,
) -> Result<Plan, Error> {
    let Planner { view, name, schema, options, .. } = *planner;
    let head_change = if options.dry_run {
        definition.head_change(&stored(planner)?, schema, options.reveal)
    } else {
        None
    };
    let is_layer = definition.layering().layer;
    let changes = Changes::from([(name.to_owned(), Some(Arc::new(definition)))]);
    let Planned { txn, mut outcomes, users, served_diff, warnings: shared } =
        plan(planner, &changes)?;
    let mut outcome = outcomes.remove(name).unwrap_or_default();
    outcome.warnings = versions::bounded([shared, outcome.warnings, warnings].concat());
    // What is served shows the resources of others, which a limited token may not be allowed to read.
    let scope = options.conditions.caller.scope();
    if is_layer && !served_diff.is_empty() && users.iter().all(|user| scope.covers(&user.name)) {
        outcome.diff = Some(served_diff);
    }
    if options.dry_run {
        outcome.diff.get_or_insert_default().changes.splice(..0, head_change);
    }
    if !txn.ops.is_empty() && !outcome.changed {
        (outcome.changed, outcome.revision) = (true, view.revision);
    }
    outcome.users = is_layer.then_some(users);
    Ok(Plan { txn, outcome })
}

/// What has to go with deleting `planner.name`.
pub fn delete(planner: &Planner<'_>) -> Result<Txn, Error> {
    Ok(plan(planner, &Changes::from([(planner.name.to_owned(), None)]))?.txn)
}

/// Ends the rollout of `name`, and gives everything that it changed its last good definition back.
pub async fn undo(
    runner: &Runner,
    view: Arc<View>,
    name: &str,
    options: &WriteOptions,
) -> Result<Plan, Error> {
    let (mut changes, mut members) = (Changes::new(), Vec::new());
    let leader = rollouts::active(&view, name).map(|stored| (name, stored));
    let followers =
        leader.as_ref().map(|(_, stored)| rollouts::followers(&view, name, stored.began()));
    for (member, stored) in leader.into_iter().chain(followers.into_iter().flatten()) {
        members.push(member.to_owned());
        let definition = match stored.rollout.last_good.version {
            _ if snapshot::is_stack(member) => continue,
            0 => Definition::empty_layer(member),
            _ => Definition::of(member, &*staging::pinned(&runner.store, &view, member).await?)?,
        };
        changes.insert(member.to_owned(), Some(Arc::new(definition)));
    }
    let options = WriteOptions { force: true, ..options.clone() };
    run_planner(runner, view, name, &options, move |planner| {
        let Planned { mut txn, mut outcomes, users, .. } = plan(planner, &changes)?;
        // A stack that has lost all its users gets no version that would end its part.
        let ended = txn.ops.iter().filter_map(|op| match op {
            Op::Edit { key, .. } if key.kind == layout::ROLLOUT => Some(key.name.clone()),
            _ => None,
        });
        let ended: HashSet<_> = ended.collect();
        if let Intent::Undo(ending, _) = &planner.options.intent {
            for member in members.iter().filter(|member| !ended.contains(*member)) {
                txn.ops.extend(staging::end(planner.view, member, ending.clone(), planner.now_ms)?);
            }
        }
        let users = snapshot::is_layer(planner.view, planner.name).then_some(users);
        Ok(Plan {
            txn,
            outcome: Outcome { users, ..outcomes.remove(planner.name).unwrap_or_default() },
        })
    })
    .await
}
