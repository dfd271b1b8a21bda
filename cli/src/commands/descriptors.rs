//! `descriptors`: protobuf types beyond the built-in ones.

use std::path::PathBuf;

use chancery_api::client::routes;
use chancery_api::common::ListParams;
use chancery_api::descriptors::DescriptorsSummary;

use crate::failure::{Exit, Outcome};
use crate::flags::connection::ConnectionFlags;
use crate::output::Output;
use crate::output::table::table;
use crate::{input, term, values};

#[derive(clap::Args)]
pub struct Descriptors {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a descriptor set on every replica, or replace the one of that name
    Add {
        /// A name of your choice for the set
        #[arg(value_parser = values::name)]
        name: String,
        /// A binary FileDescriptorSet (protoc --include_imports -o FILE), or - for stdin
        #[arg(short, long, value_name = "FILE|-")]
        file: PathBuf,
    },
    /// List the stored descriptor sets
    List,
    /// Remove a descriptor set
    Remove {
        /// The set's name
        #[arg(value_parser = values::name)]
        name: String,
    },
}

impl Descriptors {
    pub async fn run(self) -> Outcome {
        let client = self.connection.client()?;
        match &self.action {
            Action::Add { name, file } => {
                let reply =
                    client.send(&routes::put_descriptors(name, input::read_file(file)?)).await?;
                let state = if reply.changed { "stored" } else { "unchanged" };
                let line = format!("Descriptor set {name} is {state}");
                self.output.report(&reply.json, |page| page.line(&line))?;
            }
            Action::Remove { name } => {
                let reply = client.send(&routes::delete_descriptors(name)).await?;
                let line = format!("Descriptor set {name} is removed");
                self.output.report(&reply.json, |page| page.line(&line))?;
            }
            Action::List => {
                let list = client.send(&routes::list_descriptors(&ListParams::default())).await?;
                let row = |set: &DescriptorsSummary| {
                    [set.name.clone(), set.bytes.to_string(), set.revision.to_string()]
                };
                self.output.report(&list.json, |page| match &list.descriptors[..] {
                    [] => term::note("No descriptor sets; Envoy's core types are built in"),
                    sets => table(page, ["NAME", "BYTES", "REVISION"], sets.iter().map(row)),
                })?;
            }
        }
        Ok(Exit::Done)
    }
}
