//! `sync`.

use std::path::PathBuf;
use std::time::Instant;

use chancery_api::client::{Client, Reply, routes};
use chancery_api::manifests::ManifestWriteParams;
use chancery_api::sync::{
    SyncAction, SyncChange, SyncDeliveryParams, SyncFiles, SyncKind, SyncParams, SyncRollout,
    Synced,
};
use chancery_proto::Diff;

use super::manifests::report::object_title;
use crate::failure::{Exit, Failure, Outcome, Reason};
use crate::flags::input::InputFlags;
use crate::flags::override_help;
use crate::flags::wait::WaitFlags;
use crate::flags::write::WriteFlags;
use crate::input::Input;
use crate::output::diff;
use crate::term::{self, Colour, Page, count};
use crate::values::{self, shell_quote};
use crate::wait::{delivery, rollout};

#[derive(clap::Args)]
#[command(mut_args(override_help("recursive", "Changes nothing: subfolders are always read")))]
#[command(mut_args(override_help("dry_run", "Print the plan with its diffs, and store nothing")))]
#[command(mut_args(override_help(
    "force",
    "Pass the guards, such as that on pruning a snapshot which proxies get, and release again what a rollout undid"
)))]
#[command(mut_args(override_help(
    "if_version",
    "Write only if this is still the `owner_revision` that a plan showed; 0 means only for a new owner"
)))]
pub struct Sync {
    /// The folder, whose .yaml, .yml and .json files are all read
    #[arg(short, long, value_name = "DIR", required = true)]
    file: Vec<PathBuf>,
    /// Who owns what the folder holds, such as the repository's name
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    owner: String,
    /// Delete what this owner has and the folder no longer holds
    #[arg(long)]
    prune: bool,
    /// Take what the folder holds from other owners
    #[arg(long)]
    take_over: bool,
    /// Print the plan and store nothing; exit 5 unless it is empty
    #[arg(long, conflicts_with = "dry_run")]
    check: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    write: WriteFlags,
}

impl Sync {
    pub async fn run(self) -> Outcome {
        let (client, params) = (self.write.api.client()?, self.params());
        let is_empty =
            |folder: &PathBuf| folder.read_dir().is_ok_and(|mut all| all.next().is_none());
        let files = match self.prune && self.write.force && self.file.iter().all(is_empty) {
            true => Vec::new(),
            false => Input::read(&self.file, true)?.named_files()?,
        };
        let request = routes::sync(&params, &SyncFiles { files }).if_match(self.write.if_version);
        let mut reply = client.send(&request).await?;
        term::warn_all(&reply.warnings);
        self.write.api.output.report_pending(&reply.json, |page| show(page, &reply))?;
        if params.dry_run {
            term::warn_all(&reply.rejected);
            return if self.check && reply.changed {
                Err(differences(&reply))
            } else {
                Ok(Exit::Done)
            };
        }
        let waiting = self.write.wait_options();
        check_standing(&reply, waiting.is_some())?;
        match waiting {
            Some(options) => self.wait(&client, &mut reply, options).await,
            None => Ok(Exit::Done),
        }
    }

    fn params(&self) -> SyncParams {
        let ManifestWriteParams {
            dry_run,
            force,
            message,
            author,
            rollout,
            bake,
            patience,
            tolerate,
            ..
        } = self.write.manifest_params();
        SyncParams {
            owner: self.owner.clone(),
            prune: self.prune,
            take_over: self.take_over,
            dry_run: dry_run || self.check,
            check: self.check,
            namespace: self.input.namespace.clone(),
            skip_kind: self.input.skip_kind.clone(),
            force,
            message,
            author,
            rollout,
            bake,
            patience,
            tolerate,
            ..SyncParams::default()
        }
    }

    /// Waits for each rollout to complete, and then for the proxies of all that the owner has.
    async fn wait(
        &self,
        client: &Client,
        reply: &mut Reply<Synced>,
        options: WaitFlags,
    ) -> Outcome {
        let (output, started) = (self.write.api.output, Instant::now());
        let mut tolerant = None;
        for SyncRollout { name, version } in &reply.body.rollouts {
            let left = options.timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
            let ended = match rollout::poll(client, name, Some(*version), left).await {
                Err(failure) if failure.has_code("forbidden") => {
                    term::warn(&rollout::unreadable(name));
                    continue;
                }
                ended => ended?,
            };
            rollout::check(&ended, output.is_table()).map_err(|failure| failure.context(name))?;
            tolerant =
                tolerant.or((!rollout::must_reach_all(&ended)).then_some(options.immediate()));
        }
        let request = |wait| {
            let (owner, min_proxies) = (self.owner.clone(), options.min_proxies);
            routes::sync_delivery(&SyncDeliveryParams { owner, wait: Some(wait), min_proxies })
        };
        let state = delivery::poll(client, request, tolerant.unwrap_or(options)).await?;
        reply.json["delivery"] = state.json.clone();
        output.report_as_data(&reply.json)?;
        let check = if tolerant.is_some() { delivery::check_min_proxies } else { delivery::check };
        check(&state, options, output.is_table())
    }
}

fn differences(plan: &Synced) -> Failure {
    let is_drift = |change: &SyncChange| change.drifted && change.action != SyncAction::Stale;
    let (reason, message) = match plan.changes.iter().any(is_drift) {
        true => (
            Reason::Drift,
            "the cluster was changed since the last sync, and differs from the files",
        ),
        false => (Reason::Differs, "the cluster differs from the files"),
    };
    Failure { exit: Exit::OutOfSync, ..Failure::answer(reason, message) }
}

/// A job that is run again must not pass for what its first run failed to make live.
fn check_standing(synced: &Synced, is_waiting: bool) -> Result<(), Failure> {
    let (is_strict, is_repeat) = (is_waiting || !synced.changed, !synced.changed);
    let fail = |reason, what: &str, lines: Vec<String>| {
        Err(Failure::answer(reason, format!("the files are stored, but {what}")).details(lines))
    };
    if is_strict && !synced.undone.is_empty() {
        return fail(Reason::RolloutUndone, "a rollout has undone them", synced.undone.clone());
    }
    if is_repeat && !synced.rejected.is_empty() {
        return fail(Reason::Rejected, "proxies reject them", synced.rejected.clone());
    }
    if is_waiting && !synced.unaccepted.is_empty() {
        let objects = synced.unaccepted.iter();
        let lines =
            objects.map(|object| format!("{}: {}", object_title(&object.id), object.reason));
        return fail(Reason::NotAccepted, "these objects are not accepted", lines.collect());
    }
    if is_repeat && !is_waiting && !synced.rollouts.is_empty() {
        let names = synced.rollouts.iter().map(|rollout| rollout.name.clone());
        return fail(Reason::RollingOut, "these are still being rolled out", names.collect())
            .map_err(|failure: Failure| failure.hint("--wait waits for the end"));
    }
    term::warn_all(&synced.rejected);
    Ok(())
}

fn show(page: &mut Page, synced: &Synced) {
    for change in &synced.changes {
        page.coloured_line(&heading(change), Colour::Bold);
        change.diff.iter().for_each(|diff| show_diff(page, diff));
        for field in &change.fields {
            diff::show_field(page, &field.path, Some(&field.old), Some(&field.new));
        }
    }
    if synced.indirect > 0 {
        let snapshots = count(synced.indirect, "snapshot");
        page.coloured_line(
            &format!("Changed through layers or manifests: {snapshots}"),
            Colour::Bold,
        );
    }
    synced.indirect_diff.iter().for_each(|diff| show_diff(page, diff));
    let (owner, counts) = (&synced.owner, synced.counts);
    if synced.dry_run == Some(true) {
        return page.line(&format!("Plan for {owner}: {counts}; nothing was stored"));
    }
    page.line(&format!("Synced {owner}: {counts}"));
    for name in synced.rollouts.iter().map(|rollout| shell_quote(&rollout.name)) {
        page.line(&format!("{name} goes out in waves; see `chancery rollout status {name}`"));
    }
}

fn show_diff(page: &mut Page, diff: &Diff) {
    diff::show_changes(page, diff);
    diff::show_drains(page, diff);
}

fn heading(change: &SyncChange) -> String {
    let SyncChange { kind, name, action, .. } = change;
    let title =
        if *kind == SyncKind::Manifest { object_title(name) } else { format!("{kind} {name}") };
    let notes = [
        change.version.map(|version| format!("version {version}")),
        change.drifted.then(|| "it has drifted since the last sync".to_owned()),
        change.taken_from.as_ref().map(|owner| match owner.as_str() {
            "" => "it had no owner".to_owned(),
            owner => format!("taken from {owner}"),
        }),
        (*action == SyncAction::Stale).then(|| "--prune deletes it".to_owned()),
    ];
    notes
        .into_iter()
        .flatten()
        .fold(format!("{title}: {action}"), |line, note| format!("{line}, {note}"))
}
