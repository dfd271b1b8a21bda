//! `serve`.

use std::path::PathBuf;

use crate::failure::{Exit, Failure, Outcome};

#[derive(clap::Args)]
pub struct Serve {
    /// YAML or JSON file whose keys are these flags' names; flags and variables win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    options: chancery_server::serve::ServeOptions,
}

impl Serve {
    pub fn run(self) -> Outcome {
        chancery_server::serve::run(self.options)
            .map_err(|error| Failure::negative(format!("{error:#}")))?;
        Ok(Exit::Done)
    }
}
