//! `freeze`.

use chancery_api::client::routes;
use chancery_api::common::ReadParams;
use chancery_api::freeze::{self, FreezeParams};

use crate::failure::{Exit, Outcome};
use crate::flags::api::{ApiFlags, StaleFlag};
use crate::flags::write::{AUTHOR_HELP, author_or_login_name};
use crate::output::table::time;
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
    api: ApiFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show whether configuration is frozen, by whom and why
    Status(StaleFlag),
    /// Let configuration change again
    Lift {
        /// Lift it only if it is still the freeze of this revision, which `freeze status -o json` gives
        #[arg(long, value_name = "REVISION")]
        if_revision: Option<u64>,
    },
}

impl Freeze {
    pub async fn run(self) -> Outcome {
        let client = self.api.client()?;
        let params = FreezeParams {
            message: self.message.unwrap_or_default(),
            author: author_or_login_name(self.author),
        };
        let request = match self.action {
            None => routes::freeze(&params),
            Some(Action::Lift { if_revision }) => {
                routes::lift_freeze(&params).if_match(if_revision)
            }
            Some(Action::Status(StaleFlag { stale })) => {
                let reply = client.send(&routes::get_freeze(&ReadParams { stale })).await?;
                return self.api.output.sentence(&reply.json, &status(reply.freeze.as_ref()));
            }
        };
        let reply = client.send(&request).await?;
        let line = match (&reply.state.freeze, reply.changed) {
            (Some(freeze), false) => format!("Configuration was already {}", describe(freeze)),
            (None, true) => "The freeze is lifted".to_owned(),
            (freeze, _) => status(freeze.as_ref()),
        };
        self.api.output.sentence(&reply.json, &line)?;
        if self.action.is_none() && self.api.output.is_table() {
            term::note("Endpoints and rollbacks still pass. `chancery freeze lift` ends it");
        }
        Ok(Exit::Done)
    }
}

pub fn status(freeze: Option<&freeze::Freeze>) -> String {
    format!("Configuration is {}", freeze.map_or_else(|| "not frozen".to_owned(), describe))
}

fn describe(freeze: &freeze::Freeze) -> String {
    let part = |lead: &str, text: &str| {
        if text.is_empty() { String::new() } else { format!("{lead}{text}") }
    };
    let (by, why) = (part(" by ", &freeze.author), part(": ", &freeze.message));
    format!("frozen{by} since {}{why}", time(&freeze.time))
}
