//! The flags that say how `-f` is read, and the check that they suit the input.

use std::path::PathBuf;

use chancery_manifests::ReadOptions;

use crate::failure::Failure;
use crate::input::Input;
use crate::values;

pub const DEFAULT_NAMESPACE: &str = "default";
pub const ONLY_FOR_MANIFESTS: &str = "is only for manifests";
const NOT_FOR_MANIFESTS: &str = "is for Envoy's own configuration, and the input holds manifests";

#[derive(clap::Args)]
pub struct InputFlags {
    /// Read the subfolders of a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of manifests that name none [default: default]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = values::name)]
    pub namespace: Option<String>,
    /// Leave out the manifests of this kind, even if they are policies that nothing then enforces
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = values::name)]
    pub skip_kind: Vec<String>,
}

impl InputFlags {
    pub fn read(&self, files: &[PathBuf]) -> Result<Input, Failure> {
        Input::read(files, self.recursive)
    }

    pub fn read_options(&self) -> ReadOptions<'_> {
        let namespace = self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        ReadOptions { namespace, skip_kinds: &self.skip_kind, for_deletion: false }
    }

    /// Tells manifests from Envoy's own configuration, and refuses the flags of the other kind.
    pub fn holds_manifests(
        &self,
        input: &Input,
        snapshot: Option<&str>,
        external_clusters: &[String],
    ) -> Result<bool, Failure> {
        if !input.holds_manifests() {
            return self.refuse_manifest_flags().map(|()| false);
        }
        refuse_flag("--snapshot", snapshot.is_some(), NOT_FOR_MANIFESTS)?;
        refuse_flag("--external-cluster", !external_clusters.is_empty(), NOT_FOR_MANIFESTS)?;
        Ok(true)
    }

    pub fn refuse_manifest_flags(&self) -> Result<(), Failure> {
        refuse_flag("--namespace", self.namespace.is_some(), ONLY_FOR_MANIFESTS)?;
        refuse_flag("--skip-kind", !self.skip_kind.is_empty(), ONLY_FOR_MANIFESTS)
    }
}

pub fn refuse_flag(flag: &str, is_given: bool, why: &str) -> Result<(), Failure> {
    if is_given { Err(Failure::usage(format!("{flag} {why}"))) } else { Ok(()) }
}
