//! `validate` and `render` for manifests: what a store that holds nothing else would make of them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chancery_manifests::{
    Assignment, Compiled, Compiler, ObjectId, Objects, Role, Snapshot, assignments,
};
use chancery_proto::{Kind, Resource, Schema, content_hash};
use serde_json::{Value, json};

use super::{Reading, runtime};
use crate::commands::snapshots::get as snapshots;
use crate::envoy;
use crate::failure::{Exit, Failure, Outcome};
use crate::input::Input;
use crate::output::{Output, cell, items};
use crate::term::{self, count};

/// The objects of some files, and the reader's warnings.
pub fn read(input: &Input, reading: &Reading) -> Result<(Objects, Vec<String>), Failure> {
    let batch = chancery_manifests::read(&input.sources(), reading.options())?;
    // Objects without a date are younger than those with one, as they would be in an apply.
    let now_ms = chancery_store::system_ms();
    let admitted = batch.objects.iter().map(|it| {
        it.admit(None, now_ms).map_err(|why| Failure::negative(format!("{}: {why}", it.id)))
    });
    Ok((admitted.collect::<Result<_, _>>()?, batch.warnings))
}

pub struct World {
    objects: Objects,
    compiled: Compiled,
    warnings: Vec<String>,
    faults: Vec<(ObjectId, String)>,
}

impl World {
    /// Prints the warnings and the faults.
    pub fn compile(
        input: &Input,
        reading: &Reading,
        role: Option<&Role>,
    ) -> Result<World, Failure> {
        let (objects, warnings) = read(input, reading)?;
        let compiled = Compiler::default().compile(&objects, &role.into_iter().cloned().collect());
        compiled.snapshots.keys().try_for_each(|role| {
            chancery_server::catalog::check_name("name", &role.to_string())
                .map_err(|why| Failure::negative(format!("snapshot {role}: {why}")))
        })?;
        let faults = compiled.statuses.iter().flat_map(|(id, status)| {
            status.faults().into_iter().map(move |fault| (id.clone(), fault))
        });
        let faults: Vec<_> = faults.collect();
        warnings.iter().for_each(|warning| term::warn(warning));
        faults.iter().for_each(|(id, fault)| term::warn(&format!("{id}: {fault}")));
        Ok(World { objects, compiled, warnings, faults })
    }

    /// A fault is no reason for `apply` to refuse, and what the files refer to may be stored already. So only
    /// `strict` fails for one.
    pub async fn validate(
        &self,
        strict: bool,
        envoy: Option<(&Path, Duration)>,
        output: Output,
    ) -> Outcome {
        for (role, snapshot) in &self.compiled.snapshots {
            let Some((program, timeout)) = envoy else { break };
            let mut resources = to_json(&snapshot.resources)?;
            resources.push(
                json!({"@type": Kind::Runtime.type_url(), "name": "manifests", "layer": runtime()}),
            );
            let verdict = envoy::validate(program, resources, &[], timeout).await;
            verdict.map_err(|it| Failure { message: format!("{role}: {}", it.message), ..it })?;
        }
        let is_valid = !strict || self.faults.is_empty();
        let describe = |(role, snapshot): (&Role, &Arc<Snapshot>)| {
            let hash = content_hash(&snapshot.resources, &[]);
            json!({"name": role.to_string(), "hash": hash, "resources": snapshot.resources.len()})
        };
        let faults = self.faults.iter().map(|(id, fault)| json!({"id": id, "message": fault}));
        let objects = self.objects.iter().count();
        let report = json!({
            "valid": is_valid,
            "objects": objects,
            "snapshots": self.compiled.snapshots.iter().map(describe).collect::<Value>(),
            "checked_by_envoy": envoy.is_some(),
            "warnings": self.warnings,
            "faults": faults.collect::<Value>(),
        });
        let verdict = match (is_valid, envoy) {
            (false, _) => "Not valid",
            (true, Some(_)) => "Valid, and Envoy accepts it",
            (true, None) => "Valid",
        };
        let [objects, snapshots, faults] = [
            (objects, "object"),
            (self.compiled.snapshots.len(), "snapshot"),
            (self.faults.len(), "fault"),
        ]
        .map(|(n, noun)| count(n, noun));
        output.report(&report, |page| {
            page.line(&format!("{verdict}: {objects}, {snapshots}, {faults}"))
        })?;
        Ok(if is_valid { Exit::Done } else { Exit::Negative })
    }

    /// One role's snapshot, or without a role a list of all.
    pub fn render(&self, role: Option<&Role>, output: Output) -> Outcome {
        let ids: Vec<_> = self.objects.iter().map(|it| it.id.clone()).collect();
        let live = assignments(&Objects::default(), &self.objects, &ids).current;
        let chosen =
            self.compiled.snapshots.iter().filter(|(it, _)| role.is_none_or(|role| role == *it));
        let mut all =
            chosen.map(|(role, it)| rendered(role, it, &live)).collect::<Result<Vec<_>, _>>()?;
        let document = match role {
            None => json!({"snapshots": all}),
            Some(role) => all.pop().ok_or_else(|| {
                Failure::negative(format!("no object gives {role} anything to serve"))
                    .hint("without a role, `chancery render` shows all that there are")
            })?,
        };
        output.document(&document, |page| {
            let all = if role.is_some() {
                std::slice::from_ref(&document)
            } else {
                items(&document["snapshots"])
            };
            for snapshot in all {
                page.line(&format!(
                    "Snapshot {}, hash {}",
                    cell(&snapshot["name"]),
                    cell(&snapshot["hash"])
                ));
                snapshots::resource_table(page, snapshot);
                page.line("");
            }
        })?;
        Ok(Exit::Done)
    }
}

fn rendered(role: &Role, snapshot: &Snapshot, live: &[Assignment]) -> Result<Value, Failure> {
    let references = snapshot.resources.iter().flat_map(|it| &it.references);
    let used: BTreeSet<_> = references.map(|to| (to.kind, &to.name)).collect();
    let endpoints =
        live.iter().map(|it| &it.resource).filter(|it| used.contains(&(it.kind, &it.name)));
    Ok(json!({
        "name": role.to_string(),
        "hash": content_hash(&snapshot.resources, &[]),
        "sources": snapshot.sources,
        "resources": to_json(&snapshot.resources)?,
        "endpoints": to_json(endpoints)?,
    }))
}

fn to_json<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> Result<Vec<Value>, Failure> {
    let schema = Schema::builtin();
    resources.into_iter().map(|resource| Ok(schema.to_json(resource)?)).collect()
}
