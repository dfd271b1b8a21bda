//! The flags of every command that makes a version.

use chancery_api::manifests::ManifestWriteParams;
use chancery_api::snapshots::SnapshotWriteParams;

use super::attribution::Attribution;
use super::connection::ConnectionFlags;
use super::input::{ONLY_FOR_MANIFESTS, refuse_flags};
use super::rollout::{RolloutFlags, RolloutLimits};
use super::wait::{WaitFlags, WaitOptions};
use crate::failure::Failure;
use crate::output::Output;

#[derive(clap::Args)]
pub struct WriteFlags {
    #[command(flatten)]
    attribution: Attribution,
    /// Write only if this is still the current version; 0 means only if the snapshot does not exist
    #[arg(long, value_name = "VERSION")]
    pub if_version: Option<u64>,
    /// Show what would change, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Write even if that removes the last listener or over half of the resources; compile manifests even if none changes
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    rollout: RolloutFlags,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

impl WriteFlags {
    /// A dry run has nothing to wait for.
    pub fn wait_options(&self) -> Option<WaitOptions> {
        self.wait.options().filter(|_| !self.dry_run)
    }

    pub fn snapshot_params(&self) -> SnapshotWriteParams {
        let RolloutLimits { bake, patience, tolerate } = self.rollout.limits;
        SnapshotWriteParams {
            dry_run: self.dry_run,
            force: self.force,
            message: self.attribution.message(),
            author: self.attribution.author(),
            rollout: self.rollout.rollout.clone(),
            bake,
            patience,
            tolerate,
            ..SnapshotWriteParams::default()
        }
    }

    pub fn manifest_params(&self) -> ManifestWriteParams {
        let RolloutLimits { bake, patience, tolerate } = self.rollout.limits;
        ManifestWriteParams {
            dry_run: self.dry_run,
            force: self.force,
            message: self.attribution.message(),
            author: self.attribution.author(),
            rollout: self.rollout.rollout.clone(),
            bake,
            patience,
            tolerate,
            ..ManifestWriteParams::default()
        }
    }

    /// Refuses the flags that mean nothing when a snapshot is deleted.
    pub fn check_for_snapshot_deletion(&self) -> Result<(), Failure> {
        let flags = [
            ("--dry-run", self.dry_run),
            ("--wait", self.wait.options().is_some()),
            ("--message", self.attribution.message.is_some()),
            ("a rollout", self.rollout.is_given()),
        ];
        refuse_flags(flags, ONLY_FOR_MANIFESTS)
    }
}
