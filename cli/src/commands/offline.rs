//! `validate` and `render`, which read files exactly as a replica would.

use std::path::PathBuf;
use std::time::Duration;

use chancery_manifests::ProxyRole;
use chancery_proto::{Document, Kind, Reference, Schema, canonical_name};
use chancery_store::system_ms;
use itertools::Itertools;
use serde_json::{Value, json};

use super::manifests::offline::CompiledManifests;
use crate::failure::{Failure, Outcome};
use crate::flags::input::{InputFlags, ONLY_FOR_MANIFESTS, refuse_flag};
use crate::flags::target::RoleFlags;
use crate::input::{self, Input};
use crate::json::items;
use crate::output::Output;
use crate::output::table::resource_table;
use crate::{envoy, term, values};

#[derive(clap::Args)]
struct FileFlags {
    /// A file, a directory of .yaml, .yml and .json files, or - for stdin; all together form one snapshot, or are manifests
    #[arg(short, long, value_name = "FILE|DIR|-", required = true)]
    file: Vec<PathBuf>,
    /// A cluster that the proxies' own bootstrap defines, so that naming it is no error
    #[arg(long, value_name = "NAME")]
    external_cluster: Vec<String>,
    /// A name that a live secret supplies, so that using it is no error
    #[arg(long, value_name = "NAME")]
    live_secret: Vec<String>,
    /// A binary FileDescriptorSet with types that are not built in
    #[arg(long, value_name = "FILE")]
    descriptors: Vec<PathBuf>,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(clap::Args)]
pub struct Validate {
    #[command(flatten)]
    files: FileFlags,
    /// Exit 1 if a manifest has any fault, such as a conflict, a hidden route or a missing backend
    #[arg(long)]
    strict: bool,
    /// Also ask a local Envoy: the one on PATH, or the one given
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = "envoy")]
    #[arg(conflicts_with = "live_secret")]
    envoy: Option<PathBuf>,
    /// How long Envoy may take
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Render {
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    role: RoleFlags,
    #[command(flatten)]
    output: Output,
}

struct CheckedDocument {
    schema: Schema,
    document: Document,
    hash: String,
}

/// The built-in schema, with the descriptor sets in these files.
pub fn schema_with(descriptors: &[PathBuf]) -> Result<Schema, Failure> {
    let sets: Vec<_> = descriptors.iter().map(|path| input::read_file(path)).try_collect()?;
    Ok(Schema::with_descriptors(sets.iter().map(Vec::as_slice))?)
}

impl FileFlags {
    /// Reads the input, and compiles it if it holds manifests.
    fn read(
        &self,
        role: Option<&ProxyRole>,
    ) -> Result<(Input, Option<CompiledManifests>), Failure> {
        let input = self.input.read(&self.file)?;
        let is_manifests = self.input.holds_manifests(&input, None, &self.external_cluster)?;
        let compile = || CompiledManifests::compile(&input, &self.input, role);
        let manifests = is_manifests.then(compile).transpose()?;
        Ok((input, manifests))
    }

    fn check(&self, input: &Input) -> Result<CheckedDocument, Failure> {
        let schema = schema_with(&self.descriptors)?;
        let is_live = |to: &Reference| {
            to.kind == Kind::Secret
                && self.live_secret.iter().any(|name| canonical_name(name) == to.name)
        };
        let mut document =
            schema.read_checked_part(&input.sources(), &self.external_cluster, &is_live)?;
        if document.layering.is_used() {
            return Err(Failure::usage("a file with layers or patches is checked where its layers are")
                .hint("use `chancery apply --dry-run` or `chancery sync --dry-run`, and `chancery get --resolved` to print it"));
        }
        document.external_clusters.extend(self.external_cluster.iter().cloned());
        document.external_clusters.sort();
        document.external_clusters.dedup();
        term::warn_all(&document.warnings);
        let hash = chancery_proto::content_hash(&document.resources, &document.external_clusters);
        Ok(CheckedDocument { schema, document, hash })
    }
}

impl CheckedDocument {
    fn resources(&self) -> Result<Vec<Value>, Failure> {
        self.document.resources.iter().map(|resource| Ok(self.schema.to_json(resource)?)).collect()
    }
}

impl Validate {
    pub async fn run(self) -> Outcome {
        let (input, manifests) = self.files.read(None)?;
        if let Some(manifests) = manifests {
            let envoy = self.envoy.as_deref().map(|program| (program, self.timeout));
            return manifests.validate(self.strict, envoy, self.output).await;
        }
        let checked = self.files.check(&input)?;
        let CheckedDocument { schema, document, hash } = &checked;
        schema.check_certificates(&document.resources, Some(document), Vec::new, system_ms())?;
        if let Some(program) = &self.envoy {
            let resources = checked.resources()?;
            envoy::validate(program, resources, &document.external_clusters, self.timeout).await?;
        }
        let report = json!({
            "valid": true,
            "hash": hash,
            "resources": document.resources.len(),
            "checked_by_envoy": self.envoy.is_some(),
            "warnings": document.warnings,
        });
        let verdict = if self.envoy.is_some() { "Valid, and Envoy accepts it" } else { "Valid" };
        let resources = term::count(document.resources.len(), "resource");
        self.output.sentence(&report, &format!("{verdict}: {resources}, hash {hash}"))
    }
}

impl Render {
    pub fn run(self) -> Outcome {
        let role = self.role.get();
        let (input, manifests) = self.files.read(role)?;
        if let Some(manifests) = manifests {
            return manifests.render(role, self.output);
        }
        refuse_flag("a role", role.is_some(), ONLY_FOR_MANIFESTS)?;
        let checked = self.files.check(&input)?;
        let mut rendered =
            json!({"hash": checked.hash, "external_clusters": checked.document.external_clusters});
        rendered["resources"] = checked.resources()?.into();
        self.output.document(&rendered, |page| {
            resource_table(page, items(&rendered["resources"]));
            page.line("");
            page.line(&format!("Hash {}", checked.hash));
        })
    }
}
