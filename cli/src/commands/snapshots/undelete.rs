//! `undelete`.

use reqwest::Method;
use serde_json::Value;

use crate::args::{Target, reword};
use crate::client::Request;
use crate::commands::snapshots::apply::Write;
use crate::failure::{Exit, Outcome};
use crate::output::{cell, items, table, time};
use crate::term;

#[derive(clap::Args)]
#[command(mut_args(reword(
    "positional_name",
    "The deleted snapshot; without one, they are listed"
)))]
#[command(mut_args(reword("if_version", "Undelete only if it was deleted at this version")))]
#[command(mut_args(|arg| {
    let is_unused = ["force", "rollout", "bake", "patience", "tolerate"].contains(&arg.get_id().as_str());
    if is_unused { arg.hide(true) } else { arg }
}))]
pub struct Undelete {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    write: Write,
}

impl Undelete {
    pub async fn run(self) -> Outcome {
        let client = self.write.connection.client()?;
        if let Some(name) = self.target.name() {
            let request = Request::write(Method::POST, &["snapshots", name, "undelete"], "");
            let reply = client.send(&self.write.qualify(request)).await?;
            return self.write.finish(&client, name, reply).await;
        }
        let list = client.list(Request::get(&["deleted-snapshots"]), "snapshots", None).await?;
        let row = |it: &Value| {
            [cell(&it["name"]), cell(&it["version"]), time(&it["time"]), time(&it["kept_until"])]
        };
        self.write.output.report(&list, |page| match items(&list["snapshots"]) {
            [] => term::note("No deleted snapshot is kept"),
            all => table(page, ["NAME", "VERSION", "DELETED", "KEPT UNTIL"], all.iter().map(row)),
        })?;
        Ok(Exit::Done)
    }
}
