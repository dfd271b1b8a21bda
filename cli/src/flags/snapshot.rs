//! The name of the snapshot that a command acts on.

use crate::failure::Failure;
use crate::values;

pub const NAME_OR_KIND_HELP: &str = "A snapshot's name, or a kind of manifest such as httproute";

/// The snapshot that a command acts on, as an argument or as a flag.
#[derive(clap::Args)]
pub struct SnapshotArg {
    /// The snapshot's name
    #[arg(value_name = "NAME", value_parser = values::name)]
    positional_name: Option<String>,
    /// The snapshot's name, in place of the argument
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    snapshot: Option<String>,
}

impl SnapshotArg {
    pub fn name(&self) -> Option<&str> {
        self.positional_name.as_deref().or(self.snapshot.as_deref())
    }

    pub fn argument(&self) -> Option<&str> {
        self.positional_name.as_deref()
    }

    pub fn required(&self) -> Result<&str, Failure> {
        self.name().ok_or_else(|| {
            Failure::usage("a snapshot's name is required").hint("`chancery get` lists them")
        })
    }
}
