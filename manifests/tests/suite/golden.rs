//! Each `testdata/NAME.yaml` compiles to `testdata/NAME.out`. `CHANCERY_BLESS=1` writes those anew.
//!
//! In an input, `{CERTIFICATE}` and `{KEY}` become a fresh pair in base64, `{CERTIFICATE_TEXT}` the certificate as a
//! quoted string, and a line `# wanted: ROLE` asks for that role's snapshot.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chancery_manifests::{Compiled, Compiler, Objects, ProxyRole, StatusSection, assignments};
use chancery_proto::{Kind, Problems, Resource, Schema, Source};
use serde_json::json;

use crate::{admit, read_text};

pub struct Case {
    pub path: PathBuf,
    pub text: String,
    pub wanted: BTreeSet<ProxyRole>,
}

pub fn cases() -> Vec<Case> {
    let pair = rcgen::generate_simple_self_signed(["*.example.com".to_owned()]).unwrap();
    let folder = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata")).unwrap();
    let paths: BTreeSet<_> = folder.map(|entry| entry.unwrap().path()).collect();
    let case = |path: PathBuf| {
        let text = (std::fs::read_to_string(&path).unwrap())
            .replace("{CERTIFICATE}", &STANDARD.encode(pair.cert.pem()))
            .replace("{KEY}", &STANDARD.encode(pair.signing_key.serialize_pem()))
            .replace("{CERTIFICATE_TEXT}", &json!(pair.cert.pem()).to_string());
        let wanted = text.lines().filter_map(|line| line.strip_prefix("# wanted: "));
        let wanted = wanted.map(|name| ProxyRole::of_snapshot(name).unwrap()).collect();
        Case { path, text, wanted }
    };
    let cases: Vec<_> = paths
        .into_iter()
        .filter(|file| file.extension() == Some("yaml".as_ref()))
        .map(case)
        .collect();
    assert!(!cases.is_empty());
    cases
}

#[test]
fn inputs_compile_to_their_golden_files() {
    let mut differing = Vec::new();
    for Case { path, text, wanted } in cases() {
        let batch =
            read_text(&text).unwrap_or_else(|problems| panic!("{}:\n{problems}", path.display()));
        let objects = admit(&batch);
        let mut out: String =
            batch.warnings.iter().map(|message| format!("warning: {message}\n")).collect();
        let compiled = Compiler::default().compile(&objects, &wanted);
        write_statuses(&mut out, &compiled).unwrap();
        write_endpoints(&mut out, &objects).unwrap();
        write_snapshots(&mut out, &compiled).unwrap();

        let golden = path.with_extension("out");
        if std::env::var_os("CHANCERY_BLESS").is_some() {
            std::fs::write(&golden, out).unwrap();
        } else if std::fs::read_to_string(&golden).ok() != Some(out) {
            differing.push(golden);
        }
    }
    assert!(differing.is_empty(), "run with CHANCERY_BLESS=1 and read the diff of {differing:?}");
}

fn write_statuses(out: &mut String, compiled: &Compiled) -> std::fmt::Result {
    for (id, status) in &compiled.statuses {
        writeln!(out, "\n== {id}")?;
        if let Some(line) = status.faults().last().filter(|line| line.starts_with("ServesNothing"))
        {
            writeln!(out, "{line}")?;
        }
        for (place, conditions) in
            status.sections().filter(|(_, conditions)| !conditions.is_empty())
        {
            match place {
                StatusSection::Object => write!(out, "object:")?,
                StatusSection::Parent(parent) => write!(out, "parent {}:", json!(parent))?,
                StatusSection::Listener(name) => {
                    let listener =
                        status.listeners.iter().find(|listener| listener.name == name).unwrap();
                    let kinds: Vec<_> =
                        listener.supported_kinds.iter().map(|allowed| &allowed.kind).collect();
                    write!(
                        out,
                        "listener {name}, {} routes of {kinds:?}:",
                        listener.attached_routes
                    )?;
                }
            }
            conditions
                .iter()
                .filter(|condition| !condition.is_fault())
                .try_for_each(|condition| write!(out, " {}", condition.r#type))?;
            for fault in conditions.iter().filter(|condition| condition.is_fault()) {
                write!(
                    out,
                    "\n  {}={:?} {}: {}",
                    fault.r#type, fault.status, fault.reason, fault.message
                )?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

fn write_endpoints(out: &mut String, objects: &Objects) -> std::fmt::Result {
    let all: Vec<_> = objects.iter().map(|object| object.id.clone()).collect();
    for assignment in assignments(&Objects::default(), objects, &all).current {
        writeln!(out, "\n== endpoints {}", assignment.resource.name)?;
        match assignment.empty_reason {
            Some(empty_reason) => writeln!(out, "{empty_reason}")?,
            None => writeln!(
                out,
                "{}",
                Schema::builtin().to_json(&assignment.resource).unwrap()["endpoints"]
            )?,
        }
    }
    Ok(())
}

/// One line for each resource, filter chain and route, so that a diff shows what changed.
fn write_snapshots(out: &mut String, compiled: &Compiled) -> std::fmt::Result {
    for (role, snapshot) in &compiled.snapshots {
        check(&snapshot.resources).unwrap_or_else(|problems| panic!("{role}: {problems}"));
        writeln!(out, "\n== {role}\nfrom {}", json!(snapshot.sources))?;
        for resource in &snapshot.resources {
            let mut json = Schema::builtin().to_json(resource).unwrap();
            let mut take =
                |key| json.as_object_mut().unwrap().shift_remove(key).unwrap_or_default();
            let (_, _, chains, hosts) =
                (take("@type"), take("name"), take("filter_chains"), take("virtual_hosts"));
            let rest =
                if resource.kind == Kind::Secret { String::new() } else { format!(" {json}") };
            writeln!(out, "{} {}{}", resource.kind, resource.name, short(&rest))?;
            for chain in chains.as_array().into_iter().flatten() {
                writeln!(out, "  {}", short(&chain.to_string()))?;
            }
            for host in hosts.as_array().into_iter().flatten() {
                writeln!(out, "  {} {}", host["name"], host["domains"])?;
                for route in host["routes"].as_array().into_iter().flatten() {
                    writeln!(out, "    {}", short(&route.to_string()))?;
                }
            }
        }
    }
    Ok(())
}

fn short(json: &str) -> String {
    json.replace("type.googleapis.com/envoy.extensions.", "").replace('"', "")
}

/// The resources are what reading their own JSON gives, byte for byte, and nothing that they name is missing.
pub fn check(resources: &[Resource]) -> Result<(), Problems> {
    let schema = Schema::builtin();
    let all: Vec<_> = resources.iter().map(|resource| schema.to_json(resource).unwrap()).collect();
    let file = json!({"resources": all}).to_string();
    let read = schema.read_checked(&[Source { name: None, bytes: file.as_bytes() }], &[]);
    assert_eq!(read?.resources, resources);
    Ok(())
}
