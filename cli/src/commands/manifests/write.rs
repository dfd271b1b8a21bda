//! Applying, deleting and comparing manifests.

use std::time::{Duration, Instant};

use chancery_manifests::ObjectId;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Namespace, Reading, kind, path_of};
use crate::client::{Client, Request};
use crate::commands::rollout;
use crate::commands::snapshots::apply::{self, Write};
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::values::shell_word;
use crate::input::Input;
use crate::output::diff as changes;
use crate::output::{Output, cell, items, number, short_hash};
use crate::term::{self, Colour, Page, count};
use crate::wait::delivery;

/// With more snapshots than fit in a URL, the wait is for all compiled ones.
const MAX_NAMED_SNAPSHOTS: usize = 50;

pub async fn apply(input: &Input, reading: &Reading, write: &Write) -> Outcome {
    let client = write.connection.client()?;
    let reply = upload(&client, &["manifests"], input, reading, |it| write.qualify(it)).await?;
    finish(&client, write, reply).await
}

pub async fn delete_files(input: &Input, reading: &Reading, write: &Write) -> Outcome {
    let (client, path) = (write.connection.client()?, ["manifests", "delete"]);
    let reply = upload(&client, &path, input, reading, |it| write.qualify(it)).await?;
    let found_none = reply["counts"]["deleted"] == 0;
    let exit = finish(&client, write, reply).await?;
    Ok(if found_none { Exit::Negative } else { exit })
}

pub async fn delete(kind_word: &str, name: &str, namespace: &Namespace, write: &Write) -> Outcome {
    let (id, client) = (namespace.id(kind(kind_word)?, name)?, write.connection.client()?);
    let reply = client.send(&write.qualify(Request::delete(&path_of(&id)))).await?;
    finish(&client, write, reply).await
}

/// Tells whether anything differs.
pub async fn diff(
    client: &Client,
    input: &Input,
    reading: &Reading,
    reveal: bool,
    output: Output,
) -> Result<bool, Failure> {
    let look = |request: Request| request.dry_run().switch("reveal", reveal);
    let reply = upload(client, &["manifests"], input, reading, look).await?;
    apply::warnings(&reply);
    output.report(&reply, |page| differences(page, &reply))?;
    Ok(reply["changed"] == true)
}

async fn upload(
    client: &Client,
    path: &[&str],
    input: &Input,
    reading: &Reading,
    qualify: impl FnOnce(Request) -> Request,
) -> Result<Value, Failure> {
    apply::upload(client, input, |body| {
        let request =
            Request::write(Method::POST, path, body).query("namespace", reading.namespace.given());
        let skip = |request: Request, kind| request.query("skip_kind", Some(kind));
        qualify(reading.skip_kind.iter().fold(request, skip))
    })
    .await
}

async fn finish(client: &Client, write: &Write, mut reply: Value) -> Outcome {
    apply::warnings(&reply);
    let Some(terms) = write.wait.terms().filter(|_| !write.dry_run) else {
        write.output.report(&reply, |page| match write.dry_run {
            true => {
                differences(page, &reply);
                page.line(&format!("{}; nothing was stored", totals(&reply, "would be ")));
            }
            false => summary(page, &reply),
        })?;
        return Ok(Exit::Done);
    };
    if let unaccepted @ [_, ..] = items(&reply["unaccepted"]) {
        write.output.report(&reply, |page| summary(page, &reply))?;
        let line = |it: &Value| format!("{}: {}", title(it), cell(&it["reason"]));
        return Err(Failure::negative(
            "the write is committed, but these objects are not accepted",
        )
        .details(unaccepted.iter().map(line)));
    }
    // However the wait ends, the user must learn what was committed.
    if write.output.is_table() {
        write.output.report(&reply, |page| summary(page, &reply))?;
    }
    let (snapshots, speak) = (items(&reply["snapshots"]).to_vec(), write.output.is_table());
    let staged = outlast(client, &snapshots, terms.limit, speak).await;
    let terms = if staged.is_ok() { terms } else { terms.at_once() };
    let named = if snapshots.len() > MAX_NAMED_SNAPSHOTS { &[] } else { &snapshots[..] };
    let request = named.iter().fold(Request::get(&["manifests", "delivery"]), |request, it| {
        request.query("snapshot", Some(cell(&it["name"])))
    });
    let earlier = snapshots.iter().filter(|it| it["staged"] == true && it["changed"] == false);
    let request = earlier
        .take(MAX_NAMED_SNAPSHOTS)
        .fold(request, |request, it| request.query("staged", Some(cell(&it["name"]))));
    let state = match snapshots[..] {
        [] => Ok(
            json!({"live": terms.needs_no_proxy(), "synced": 0, "pending": [], "rejected": [], "unreachable": []}),
        ),
        _ => delivery::follow_at(client, request, &reply["revision"], terms).await,
    };
    if !speak {
        if let Ok(state) = &state {
            reply["delivery"] = state.clone();
        }
        write.output.report(&reply, |_| {})?;
    }
    staged?;
    delivery::conclude(&state?, terms, speak)
}

/// Waits for the rollouts that release the objects, and fails unless all of them complete.
async fn outlast(
    client: &Client,
    snapshots: &[Value],
    limit: Option<Duration>,
    speak: bool,
) -> Result<(), Failure> {
    let started = Instant::now();
    for snapshot in snapshots {
        let name = cell(&snapshot["name"]);
        if snapshot["undone"].is_string() {
            let hint = "`apply --force` releases them again as they are";
            return Err(Failure::negative(format!(
                "the objects are stored, but a rollout of {name} has undone them"
            ))
            .hint(hint));
        }
        if snapshot["staged"] != true {
            continue;
        }
        let left = limit.map(|limit| limit.saturating_sub(started.elapsed()));
        match rollout::follow(client, &name, snapshot["version"].as_u64(), left).await {
            Err(failure) if failure.is("forbidden") => term::warn(&format!(
                "this token cannot read the rollout of {name}, so the wait ends when all proxies have the version"
            )),
            ended => {
                let ending = rollout::conclude(&ended?, speak);
                ending
                    .map_err(|it| Failure { message: format!("{name}: {}", it.message), ..it })?;
            }
        }
    }
    Ok(())
}

fn title(object: &Value) -> String {
    let path = cell(&object["id"]);
    ObjectId::from_path(&path).map_or(path, |id| id.to_string())
}

fn totals(reply: &Value, verb: &str) -> String {
    let counted =
        ["created", "changed", "deleted", "unchanged"].map(|it| (number(&reply["counts"][it]), it));
    let parts = counted.iter().filter(|(n, _)| *n > 0);
    let parts: Vec<_> =
        parts.map(|(n, what)| format!("{} {verb}{what}", count(*n, "object"))).collect();
    if parts.is_empty() { "No objects".to_owned() } else { parts.join(", ") }
}

fn summary(page: &mut Page, reply: &Value) {
    let objects = items(&reply["objects"]);
    for object in objects.iter().filter(|it| it["action"] != "absent") {
        page.line(&format!("{} {}", title(object), cell(&object["action"])));
    }
    let all: usize =
        reply["counts"].as_object().into_iter().flatten().map(|(_, n)| number(n)).sum();
    if all > objects.len() {
        page.line(&format!("In all: {}", totals(reply, "")));
    } else if all == 0 {
        term::note("The input holds no object of a kind that Chancery uses");
    }
    for snapshot in items(&reply["snapshots"]).iter().filter(|it| it["changed"] == true) {
        let (name, hash) = (cell(&snapshot["name"]), short_hash(&snapshot["hash"]));
        page.line(&format!(
            "Snapshot {name} is now at version {} (hash {hash})",
            snapshot["version"]
        ));
    }
    for snapshot in items(&reply["snapshots"]).iter().filter(|it| it["staged"] == true) {
        let name = shell_word(&cell(&snapshot["name"]));
        page.line(&format!("{name} goes out in waves; see `chancery rollout status {name}`"));
    }
    if let changed @ 1.. = number(&reply["endpoints"]) {
        page.line(&format!("Live endpoints changed: {}", count(changed, "assignment")));
    }
}

/// The objects that would change, and then what that would do to proxies.
fn differences(page: &mut Page, reply: &Value) {
    for object in items(&reply["objects"]) {
        let (sign, colour) = match object["action"].as_str() {
            Some("created") => ('+', Colour::Green),
            Some("deleted") => ('-', Colour::Red),
            Some("changed") => ('~', Colour::Yellow),
            _ => continue,
        };
        page.coloured_line(&format!("{sign} {}", title(object)), colour);
        items(&object["fields"]).iter().for_each(|field| changes::show_field(page, field));
    }
    for snapshot in items(&reply["snapshots"]).iter().filter(|it| it["changed"] == true) {
        page.line("");
        page.line(&format!(
            "Snapshot {} would be at version {}",
            cell(&snapshot["name"]),
            snapshot["version"]
        ));
        if snapshot["diff"].is_object() {
            changes::show(page, &snapshot["diff"], &snapshot["proxies"]);
        }
    }
    if reply["endpoints"] != 0 {
        page.line("");
        page.line("Live endpoints");
        changes::list(page, &reply["endpoints_diff"]);
    }
}
