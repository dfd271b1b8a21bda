//! `validate` and `render` for manifests, which are compiled as if nothing else were stored.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use chancery_manifests::{
    Assignment, Compiled, Compiler, ObjectId, Objects, ProxyRole, Variant, assignments,
};
use chancery_proto::{Kind, Resource, Schema, content_hash};
use serde::Serialize;
use serde_json::{Value, json};

use crate::envoy::{self, settings};
use crate::failure::{Exit, Failure, Outcome, Reason};
use crate::flags::input::InputFlags;
use crate::input::Input;
use crate::output::Output;
use crate::output::table::resource_table;
use crate::term::{self, count};

/// The objects of some files, and the reader's warnings.
pub fn read(input: &Input, flags: &InputFlags) -> Result<(Objects, Vec<String>), Failure> {
    let batch = chancery_manifests::read(&input.sources(), flags.read_options())?;
    // Objects without a date are younger than those with one, as they would be in an apply.
    let now_ms = chancery_store::system_ms();
    let admitted = batch.objects.iter().map(|object| {
        object
            .admit(None, now_ms)
            .map_err(|why| Failure::answer(Reason::Invalid, format!("{}: {why}", object.id)))
    });
    Ok((admitted.collect::<Result<_, _>>()?, batch.warnings))
}

pub struct CompiledManifests {
    objects: Objects,
    compiled: Compiled<Variant>,
    warnings: Vec<String>,
    faults: Vec<(ObjectId, String)>,
}

impl CompiledManifests {
    /// Also prints the warnings and the faults.
    pub fn compile(
        input: &Input,
        flags: &InputFlags,
        role: Option<&ProxyRole>,
    ) -> Result<CompiledManifests, Failure> {
        let (objects, warnings) = read(input, flags)?;
        let wanted = role.into_iter().cloned().collect();
        let compiled = Compiler::default().compile_within(&objects, &wanted, u64::MAX);
        let compiled = compiled.unwrap_or_default();
        compiled.snapshots.keys().try_for_each(|role| {
            chancery_catalog::check_name("name", &role.to_string())
                .map_err(|why| Failure::answer(Reason::Invalid, format!("snapshot {role}: {why}")))
        })?;
        let mut faults = Vec::new();
        for (id, status) in &compiled.statuses {
            if let Some(why) = status.unenforceable() {
                return Err(Failure::answer(Reason::Invalid, format!("{id}: {why}")));
            }
            faults.extend(status.faults().into_iter().map(|fault| (id.clone(), fault)));
        }
        term::warn_all(&warnings);
        faults.iter().for_each(|(id, fault)| term::warn(&format!("{id}: {fault}")));
        Ok(CompiledManifests { objects, compiled, warnings, faults })
    }

    /// Fails for a fault only if `strict` is set: `apply` accepts faults too, and what the files
    /// refer to may be stored already.
    pub async fn validate(
        &self,
        strict: bool,
        envoy: Option<(&Path, Duration)>,
        output: Output,
    ) -> Outcome {
        for (role, snapshot) in &self.compiled.snapshots {
            let Some((program, timeout)) = envoy else { break };
            let mut resources = to_json(&snapshot.whole().resources)?;
            resources.push(
                json!({"@type": Kind::Runtime.type_url(), "name": "manifests", "layer": settings::runtime()}),
            );
            let verdict = envoy::validate(program, resources, &[], timeout).await;
            verdict.map_err(|failure| failure.context(role))?;
        }
        let is_valid = !strict || self.faults.is_empty();
        let describe = |(role, snapshot): (&ProxyRole, &Variant)| {
            let resources = snapshot.shared.resources.len();
            json!({"name": role.to_string(), "hash": hash(snapshot), "resources": resources})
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
        let snapshots = count(self.compiled.snapshots.len(), "snapshot");
        let (objects, faults) = (count(objects, "object"), count(self.faults.len(), "fault"));
        let sentence = format!("{verdict}: {objects}, {snapshots}, {faults}");
        output.report_pending(&report, |page| page.line(&sentence))?;
        if is_valid {
            Ok(Exit::Done)
        } else {
            Err(Failure::answer(Reason::Faults, sentence).quiet())
        }
    }

    /// One role's snapshot, or without a role a list of all.
    pub fn render(&self, role: Option<&ProxyRole>, output: Output) -> Outcome {
        let ids: Vec<_> = self.objects.iter().map(|object| object.id.clone()).collect();
        let live = assignments(&Objects::default(), &self.objects, &ids).current;
        let chosen = (self.compiled.snapshots.iter())
            .filter(|(compiled, _)| role.is_none_or(|role| role == *compiled));
        let all = chosen
            .map(|(role, snapshot)| Rendered::new(role, snapshot, &live))
            .collect::<Result<Vec<_>, _>>()?;
        let document = match role {
            None => json!({"snapshots": all}),
            Some(role) => json!(all.first().ok_or_else(|| {
                Failure::answer(
                    Reason::NotFound,
                    format!("no object gives {role} anything to serve"),
                )
                .hint("without a role, `chancery render` shows all that there are")
            })?),
        };
        output.document(&document, |page| {
            for snapshot in &all {
                page.line(&format!("Snapshot {}, hash {}", snapshot.name, snapshot.hash));
                resource_table(page, &snapshot.resources);
                page.line("");
            }
        })
    }
}

/// One snapshot as `render` prints it.
#[derive(Serialize)]
struct Rendered {
    name: String,
    hash: String,
    sources: Value,
    resources: Vec<Value>,
    /// The live endpoints that its resources refer to.
    endpoints: Vec<Value>,
}

impl Rendered {
    fn new(role: &ProxyRole, variant: &Variant, live: &[Assignment]) -> Result<Rendered, Failure> {
        let snapshot = variant.whole();
        let references = snapshot.resources.iter().flat_map(|resource| &resource.references);
        let used: BTreeSet<_> = references.map(|to| (to.kind, &to.name)).collect();
        let endpoints = (live.iter().map(|assignment| &assignment.resource))
            .filter(|resource| used.contains(&(resource.kind, &resource.name)));
        Ok(Rendered {
            name: role.to_string(),
            hash: hash(variant),
            sources: json!(snapshot.sources),
            resources: to_json(&snapshot.resources)?,
            endpoints: to_json(endpoints)?,
        })
    }
}

fn hash(variant: &Variant) -> String {
    variant.hash(&content_hash(&variant.shared.resources, &[]))
}

fn to_json<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> Result<Vec<Value>, Failure> {
    let schema = Schema::builtin();
    resources.into_iter().map(|resource| Ok(schema.to_json(resource)?)).collect()
}
