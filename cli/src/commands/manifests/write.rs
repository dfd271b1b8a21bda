//! Applying, deleting and comparing manifests.

use std::time::{Duration, Instant};

use chancery_api::client::{Client, Reply, routes};
use chancery_api::delivery::Delivery;
use chancery_api::manifests::{
    CompiledSnapshot, ManifestDeliveryParams, ManifestWriteParams, ManifestsWritten,
};
use serde_json::json;

use super::names::{api_id, object_id, parse_kind};
use super::report::{object_title, show_differences, show_summary, totals};
use crate::failure::{Failure, Outcome, Reason};
use crate::flags::input::InputFlags;
use crate::flags::wait::WaitFlags;
use crate::flags::write::WriteFlags;
use crate::input::Input;
use crate::output::Output;
use crate::term;
use crate::wait::{delivery, rollout};

/// With more snapshots than fit in a URL, the wait is for all compiled ones.
const MAX_NAMED_SNAPSHOTS: usize = 50;

pub async fn apply(
    client: &Client,
    input: &Input,
    flags: &InputFlags,
    write: &WriteFlags,
) -> Outcome {
    let params = with_input_flags(write.manifest_params(), flags);
    let request = |body| routes::apply_manifests(&params, body).if_match(write.if_version);
    let reply = input.upload(client, request, |written| &mut written.warnings).await?;
    finish(client, write, reply).await
}

pub async fn delete_files(input: &Input, flags: &InputFlags, write: &WriteFlags) -> Outcome {
    let client = write.api.client()?;
    let params = with_input_flags(write.manifest_params(), flags);
    let request = |body| routes::delete_manifests(&params, body).if_match(write.if_version);
    let reply = input.upload(&client, request, |written| &mut written.warnings).await?;
    let found_none = reply.counts.deleted == 0;
    let exit = finish(&client, write, reply).await?;
    if found_none {
        Err(Failure::answer(Reason::NotFound, "none of the objects exists").quiet())
    } else {
        Ok(exit)
    }
}

pub async fn delete(
    kind: &str,
    name: &str,
    namespace: Option<&str>,
    write: &WriteFlags,
) -> Outcome {
    let (id, client) = (object_id(parse_kind(kind)?, name, namespace)?, write.api.client()?);
    let request = routes::delete_manifest(api_id(&id), &write.manifest_params());
    let reply = client.send(&request.if_match(write.if_version)).await?;
    finish(&client, write, reply).await
}

/// Returns whether anything differs.
pub async fn diff(
    client: &Client,
    input: &Input,
    flags: &InputFlags,
    reveal: bool,
    output: Output,
) -> Result<bool, Failure> {
    let params = ManifestWriteParams { dry_run: true, reveal, ..ManifestWriteParams::default() };
    let params = with_input_flags(params, flags);
    let request = |body| routes::apply_manifests(&params, body);
    let reply = input.upload(client, request, |written| &mut written.warnings).await?;
    term::warn_all(&reply.warnings);
    output.report_pending(&reply.json, |page| show_differences(page, &reply))?;
    Ok(reply.changed)
}

fn with_input_flags(params: ManifestWriteParams, flags: &InputFlags) -> ManifestWriteParams {
    let (namespace, skip_kind) = (flags.namespace.clone(), flags.skip_kind.clone());
    ManifestWriteParams { namespace, skip_kind, ..params }
}

/// Reports the write, and with `--wait` waits until it is live.
async fn finish(
    client: &Client,
    write: &WriteFlags,
    mut reply: Reply<ManifestsWritten>,
) -> Outcome {
    term::warn_all(&reply.warnings);
    let (output, is_table) = (write.api.output, write.api.output.is_table());
    let Some(options) = write.wait_options() else {
        return output.report_pending(&reply.json, |page| {
            if write.dry_run {
                show_differences(page, &reply);
                page.line(&format!("{}; nothing was stored", totals(&reply.counts, "would be ")));
            } else {
                show_summary(page, &reply);
            }
        });
    };
    // However the wait ends, the user must learn what was committed.
    if is_table || !reply.unaccepted.is_empty() {
        output.report_pending(&reply.json, |page| show_summary(page, &reply))?;
    }
    if !reply.unaccepted.is_empty() {
        let objects = reply.unaccepted.iter();
        let lines =
            objects.map(|object| format!("{}: {}", object_title(&object.id), object.reason));
        let message = "the write is committed, but these objects are not accepted";
        return Err(Failure::answer(Reason::NotAccepted, message).details(lines));
    }
    let rollouts = wait_for_rollouts(client, &reply.snapshots, options.timeout, is_table).await;
    let options = if rollouts.is_ok() { options } else { options.immediate() };
    let state = poll_delivery(client, &reply, options).await;
    if let Ok(state) = &state {
        reply.json["delivery"] = state.json.clone();
    }
    output.report_as_data(&reply.json)?;
    rollouts?;
    delivery::check(&state?.body, options, is_table)
}

/// Waits for the rollouts that release the objects, and fails unless all of them complete.
async fn wait_for_rollouts(
    client: &Client,
    snapshots: &[CompiledSnapshot],
    timeout: Option<Duration>,
    print_success: bool,
) -> Result<(), Failure> {
    let started = Instant::now();
    for CompiledSnapshot { name, version, staged, undone, .. } in snapshots {
        if undone.is_some() {
            let message =
                format!("the objects are stored, but a rollout of {name} has undone them");
            let hint = "`apply --force` releases them again as they are";
            return Err(Failure::answer(Reason::RolloutUndone, message).hint(hint));
        }
        if *staged != Some(true) {
            continue;
        }
        let left = timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
        match rollout::poll(client, name, Some(*version), left).await {
            Err(failure) if failure.has_code("forbidden") => term::warn(&rollout::unreadable(name)),
            ended => {
                rollout::check(&ended?.body, print_success)
                    .map_err(|failure| failure.context(name))?;
            }
        }
    }
    Ok(())
}

async fn poll_delivery(
    client: &Client,
    written: &ManifestsWritten,
    options: WaitFlags,
) -> Result<Reply<Delivery>, Failure> {
    let snapshots = &written.snapshots[..];
    if snapshots.is_empty() {
        let body = Delivery { live: options.required_proxies() == 0, ..Delivery::default() };
        return Ok(Reply { json: json!(body), body });
    }
    let named = if snapshots.len() > MAX_NAMED_SNAPSHOTS { &[] } else { snapshots };
    let staged_earlier =
        snapshots.iter().filter(|snapshot| snapshot.staged == Some(true) && !snapshot.changed);
    let name = |snapshot: &CompiledSnapshot| snapshot.name.clone();
    let request = |wait| {
        routes::manifest_delivery(&ManifestDeliveryParams {
            revision: written.revision,
            snapshot: named.iter().map(name).collect(),
            staged: staged_earlier.clone().take(MAX_NAMED_SNAPSHOTS).map(name).collect(),
            wait: Some(wait),
            min_proxies: options.min_proxies,
        })
    };
    delivery::poll(client, request, options).await
}
