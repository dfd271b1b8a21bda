//! `watch`.

use std::num::NonZeroUsize;

use chancery_api::watch::{Change, Position};

use crate::failure::{Exit, Failure, Outcome};
use crate::flags::api::ApiFlags;
use crate::output::table::time;
use crate::term;

#[derive(clap::Args)]
pub struct Watch {
    /// Start with the changes after this revision [default: now]
    #[arg(long, value_name = "REVISION")]
    after: Option<Position>,
    /// Exit after N changes
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    api: ApiFlags,
}

impl Watch {
    pub async fn run(self) -> Outcome {
        let Watch { after, limit, api } = self;
        let client = api.client()?;
        let (mut watcher, mut left) = (client.watch(after), limit.map_or(usize::MAX, usize::from));
        while left > 0 {
            let before = watcher.position();
            let changes =
                watcher.next().await.map_err(|error| match (Failure::from(error), before) {
                    (failure, Some(position)) if !failure.has_code("gone") && before != after => {
                        failure
                            .hint(format!("`chancery watch --after {position}` goes on from here"))
                    }
                    (failure, _) => failure,
                })?;
            if before.is_none() {
                term::note("Watching for changes");
            }
            for change in changes.iter().take(left) {
                if !api.output.stream(&change.json, &line(change))? {
                    return Ok(Exit::Done);
                }
                left -= 1;
            }
        }
        Ok(Exit::Done)
    }
}

/// Later lines are not known yet, so the columns have fixed widths.
fn line(change: &Change) -> String {
    let Change { revision, action, name, snapshot, version, .. } = change;
    let (time, subject) = (time(&change.time), name.as_deref().unwrap_or("-"));
    let mut line = format!("{revision:<7} {time}  {action:<18} {subject}");
    if let Some(snapshot) = snapshot.as_ref().filter(|_| snapshot != name) {
        line += &format!(" of {snapshot}");
    }
    if let Some(version) = version {
        line += &format!(" v{version}");
    }
    line
}
