//! `descriptors`: protobuf types beyond the built-in ones.

use std::path::PathBuf;

use reqwest::Method;

use crate::client::{Connection, Request};
use crate::commands::snapshots::apply;
use crate::failure::{Exit, Outcome};
use crate::flags::values;
use crate::input;
use crate::output::{Output, cell, items, table};
use crate::term;

#[derive(clap::Args)]
pub struct Descriptors {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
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
                let reply = client
                    .send(&Request::write(
                        Method::PUT,
                        &["descriptors", name],
                        input::read_file(file)?,
                    ))
                    .await?;
                apply::warnings(&reply);
                let state = if reply["changed"] == false { "unchanged" } else { "stored" };
                self.output.report(&reply, |page| {
                    page.line(&format!("Descriptor set {name} is {state}"))
                })?;
            }
            Action::Remove { name } => {
                let reply = client.send(&Request::delete(&["descriptors", name])).await?;
                self.output.report(&reply, |page| {
                    page.line(&format!("Descriptor set {name} is removed"))
                })?;
            }
            Action::List => {
                let list = client.send(&Request::get(&["descriptors"])).await?;
                self.output.report(&list, |page| match items(&list["descriptors"]) {
                    [] => term::note("No descriptor sets; Envoy's core types are built in"),
                    sets => {
                        let rows = sets.iter().map(|set| {
                            ["name", "bytes", "revision"].map(|field| cell(&set[field]))
                        });
                        table(page, ["NAME", "BYTES", "REVISION"], rows);
                    }
                })?;
            }
        }
        Ok(Exit::Done)
    }
}
