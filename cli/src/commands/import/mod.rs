//! `import`: what a running Envoy holds, as a snapshot file.
//!
//! `held` picks the resources from the dump, `convert` makes a snapshot of them, and `hosts` cleans the assignments.

mod convert;
mod held;
mod hosts;
#[cfg(test)]
mod tests;
mod unknown_types;

use std::path::PathBuf;

use super::offline::schema_with;
use crate::envoy::dump::EnvoyFile;
use crate::failure::{Exit, Failure, Outcome};
use crate::json::items;
use crate::output::Output;
use crate::output::table::resource_table;
use crate::{input, term, values};

const HOW_TO_DUMP: &str =
    "save the whole of Envoy's /config_dump?include_eds, without `resource` or `mask`";

#[derive(clap::Args)]
pub struct Import {
    /// What Envoy's admin interface gives at /config_dump?include_eds, or - for stdin
    #[arg(short, long, value_name = "FILE|-")]
    file: PathBuf,
    /// The snapshot's name [default: the proxy's `node.cluster`, else its `node.id`]
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    snapshot: Option<String>,
    /// A binary FileDescriptorSet with types that are not built in
    #[arg(long, value_name = "FILE")]
    descriptors: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Import {
    pub fn run(self) -> Outcome {
        let (schema, name) = (schema_with(&self.descriptors)?, input::display_name(&self.file));
        let EnvoyFile::Dump(dump) = EnvoyFile::read(&input::read_file(&self.file)?, &name)? else {
            return Err(Failure::negative(format!(
                "{name} is not a config dump: it has no `configs`"
            ))
            .hint(format!("{HOW_TO_DUMP}; `chancery apply` takes an envoy.yaml as it is")));
        };
        if dump.sections().next().is_none() {
            return Err(Failure::negative(format!("{name} has no section of a v3 config dump"))
                .hint(HOW_TO_DUMP));
        }
        let (file, findings) = convert::snapshot(&schema, &dump, self.snapshot);
        self.output.document(&file, |page| resource_table(page, items(&file["resources"])))?;
        term::warn_all(&findings.warnings);
        if findings.losses.is_empty() {
            return Ok(Exit::Done);
        }
        let gaps = term::count(findings.losses.len(), "gap");
        Err(Failure::negative(format!(
            "the file is printed, but has {gaps} to fill before you apply it"
        ))
        .details(findings.losses))
    }
}
