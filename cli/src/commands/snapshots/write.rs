//! What the commands that make a version share: reporting and awaiting the result.

use chancery_api::client::{Client, Reply};
use chancery_api::snapshots::SnapshotWritten;
use serde_json::Value;

use crate::failure::{Exit, Outcome};
use crate::flags::wait::WaitFlags;
use crate::flags::write::WriteFlags;
use crate::output::table::short_hash;
use crate::output::{Output, diff};
use crate::term::{self, Page};
use crate::values::shell_quote;
use crate::wait::{delivery, rollout};

/// Reports the write, and with `--wait` waits until it is live.
pub async fn finish(
    client: &Client,
    flags: &WriteFlags,
    name: &str,
    mut reply: Reply<SnapshotWritten>,
) -> Outcome {
    term::warn_all(&reply.warnings);
    let (output, summary) = (flags.api.output, summary(name, &reply, flags.dry_run));
    let Some(options) = flags.wait_options() else {
        return output.report(&reply.json, |page| {
            show_diff(page, &reply);
            page.line(&summary);
            page.lines(rollout_notice(&reply));
        });
    };
    // However the wait ends, the user must learn which version was committed.
    if output.is_table() {
        term::print_line(&summary)?;
    }
    if reply.staged == Some(true) {
        return wait_for_rollout(client, name, reply, options, output).await;
    }
    let state = delivery::poll_snapshot(client, name, Some(reply.revision), options).await;
    if let Ok(state) = &state {
        reply.json["delivery"] = state.json.clone();
    }
    output.report_as_data(&reply.json)?;
    let hint = format!("`chancery rollback {name}` returns to the last accepted version");
    delivery::check(&state?.body, options, output.is_table()).map_err(|failure| {
        match failure.exit {
            Exit::Negative if reply.changed && reply.version != 1 => failure.hint(hint),
            _ => failure,
        }
    })
}

/// Adds what a dry run would change.
pub fn show_diff(page: &mut Page, written: &SnapshotWritten) {
    if let Some(changes) = written.diff.as_ref().filter(|_| written.changed) {
        diff::show(page, changes, written.proxies.unwrap_or(0));
    }
}

fn summary(name: &str, written: &SnapshotWritten, dry_run: bool) -> String {
    let version = format!("version {} (hash {})", written.version, short_hash(&written.hash));
    let Some(users) = &written.snapshots else {
        return match (written.changed, dry_run) {
            (false, _) => format!("Snapshot {name} is unchanged at {version}"),
            (true, true) => format!("Snapshot {name} would be at {version}; nothing was stored"),
            (true, false) => format!("Snapshot {name} is now at {version}"),
        };
    };
    let changed = users.iter().filter(|user| user.changed).count();
    let share = format!("{changed} of its {}", term::count(users.len(), "snapshot"));
    match (written.changed, dry_run) {
        (false, _) => format!("Layer {name} is unchanged at {version}"),
        (true, true) => {
            format!("Layer {name} would be at {version}, and change {share}; nothing was stored")
        }
        (true, false) if users.is_empty() => {
            format!("Layer {name} is now at {version}; no snapshot uses it yet")
        }
        (true, false) => format!("Layer {name} is now at {version}, and has changed {share}"),
    }
}

fn rollout_notice(written: &SnapshotWritten) -> Option<String> {
    if written.staged == Some(true) && written.dry_run == Some(true) {
        return Some("It would go out in waves".to_owned());
    }
    let rollout = written.rollout.as_ref().filter(|rollout| rollout.state.is_active())?;
    let (policy, name) = (&rollout.policy, shell_quote(&rollout.name));
    Some(format!("It goes out in {policy}; see `chancery rollout status {name}`"))
}

async fn wait_for_rollout(
    client: &Client,
    name: &str,
    mut reply: Reply<SnapshotWritten>,
    options: WaitFlags,
    output: Output,
) -> Outcome {
    let ended = match rollout::poll(client, name, Some(reply.version), options.timeout).await {
        Ok(ended) => ended,
        Err(failure) => return output.report_as_data(&reply.json).and(Err(failure)),
    };
    let options = rollout::delivery_options(&ended, options);
    let state = delivery::poll_snapshot(client, name, Some(reply.revision), options).await;
    reply.json["rollout"] = ended.json;
    reply.json["delivery"] = state.as_ref().map_or(Value::Null, |state| state.json.clone());
    output.report_as_data(&reply.json)?;
    rollout::check(&ended.body, output.is_table())?;
    rollout::check_delivery(&ended.body, &state?.body, options)
}
