//! `freeze`.

use bytes::Bytes;
use reqwest::Method;
use serde_json::Value;

use crate::client::{Connection, Request};
use crate::failure::{Exit, Outcome};
use crate::flags::attribution::{AUTHOR_HELP, login_name};
use crate::output::{Output, cell, time};
use crate::term;

#[derive(clap::Args)]
pub struct Freeze {
    #[command(subcommand)]
    action: Option<Action>,
    /// Why, for the audit trail and for the writers who are refused
    #[arg(short, long, value_name = "TEXT", global = true)]
    message: Option<String>,
    #[arg(long, value_name = "NAME", global = true, help = AUTHOR_HELP)]
    author: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show whether configuration is frozen, by whom and why
    Status {
        /// Read what the replica has, which works without a quorum but may be out of date
        #[arg(long)]
        stale: bool,
    },
    /// Let configuration change again
    Lift {
        /// Lift it only if it is still the freeze of this revision, which `freeze status -o json` gives
        #[arg(long, value_name = "REVISION")]
        if_revision: Option<u64>,
    },
}

impl Freeze {
    pub async fn run(self) -> Outcome {
        let write = |method| {
            Request::write(method, &["freeze"], Bytes::new())
                .query("message", self.message.as_ref())
                .query("author", self.author.clone().or_else(login_name))
        };
        let request = match self.action {
            None => write(Method::PUT),
            Some(Action::Lift { if_revision }) => write(Method::DELETE).if_match(if_revision),
            Some(Action::Status { stale }) => Request::get(&["freeze"]).switch("stale", stale),
        };
        let reply = self.connection.client()?.send(&request).await?;
        let line = match (describe(&reply["freeze"]), reply["changed"].as_bool()) {
            (Some(freeze), Some(false)) => format!("Configuration was already {freeze}"),
            (Some(freeze), _) => format!("Configuration is {freeze}"),
            (None, Some(true)) => "The freeze is lifted".to_owned(),
            (None, _) => "Configuration is not frozen".to_owned(),
        };
        self.output.report(&reply, |page| page.line(&line))?;
        if self.action.is_none() && self.output.is_table() {
            term::note("Endpoints and rollbacks still pass. `chancery freeze lift` ends it");
        }
        Ok(Exit::Done)
    }
}

/// `None` if there is no freeze.
pub fn describe(freeze: &Value) -> Option<String> {
    let part = |lead: &str, field: &str| match cell(&freeze[field]) {
        text if text.is_empty() => text,
        text => format!("{lead}{text}"),
    };
    let (by, why) = (part(" by ", "author"), part(": ", "message"));
    freeze.is_object().then(|| format!("frozen{by} since {}{why}", time(&freeze["time"])))
}
