//! `descriptors`: protobuf types beyond the built-in ones.

use std::path::PathBuf;

use chancery_api::client::routes;
use chancery_api::common::ListParams;

use crate::failure::Outcome;
use crate::flags::api::ApiCommand;
use crate::{input, values};

#[derive(clap::Subcommand)]
pub enum Action {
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

pub async fn run(ApiCommand { action, api }: ApiCommand<Action>) -> Outcome {
    let (client, output) = (api.client()?, api.output);
    match &action {
        Action::Add { name, file } => {
            let reply =
                client.send(&routes::put_descriptors(name, input::read_file(file)?)).await?;
            let state = if reply.changed { "stored" } else { "unchanged" };
            output.sentence(&reply.json, &format!("Descriptor set {name} is {state}"))
        }
        Action::Remove { name } => {
            let reply = client.send(&routes::delete_descriptors(name)).await?;
            output.sentence(&reply.json, &format!("Descriptor set {name} is removed"))
        }
        Action::List => {
            let mut list =
                client.list(&routes::list_descriptors(&ListParams::default()), None).await?;
            // Scripts may read this field, which `Client::list` leaves out.
            list.json["next"] = serde_json::Value::Null;
            let rows = list.descriptors.iter();
            let rows =
                rows.map(|set| [set.name.clone(), set.bytes.to_string(), set.revision.to_string()]);
            let if_empty = "No descriptor sets; Envoy's core types are built in";
            output.list(&list.json, ["NAME", "BYTES", "REVISION"], rows, if_empty)
        }
    }
}
