//! The flags of the commands that write.

use chancery_api::manifests::ManifestWriteParams;
use chancery_api::policy::{Share, Span, Stages};
use chancery_api::snapshots::SnapshotWriteParams;

use super::api::ApiFlags;
use super::input::{ONLY_FOR_MANIFESTS, refuse_flag};
use super::wait::WaitFlags;
use crate::failure::Failure;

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
    /// Release in waves, such as 1,25%,100% or region:eu; `none` overrides the snapshot's policy
    #[arg(long, value_name = "WAVES")]
    rollout: Option<Stages>,
    #[command(flatten)]
    limits: RolloutLimits,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    pub api: ApiFlags,
}

impl WriteFlags {
    /// A dry run has nothing to wait for.
    pub fn wait_options(&self) -> Option<WaitFlags> {
        self.wait.if_waiting().filter(|_| !self.dry_run)
    }

    pub fn snapshot_params(&self) -> SnapshotWriteParams {
        let RolloutLimits { bake, patience, tolerate } = self.limits;
        SnapshotWriteParams {
            dry_run: self.dry_run,
            force: self.force,
            message: self.attribution.message(),
            author: self.attribution.author(),
            rollout: self.rollout.clone(),
            bake,
            patience,
            tolerate,
            ..SnapshotWriteParams::default()
        }
    }

    pub fn manifest_params(&self) -> ManifestWriteParams {
        let RolloutLimits { bake, patience, tolerate } = self.limits;
        ManifestWriteParams {
            dry_run: self.dry_run,
            force: self.force,
            message: self.attribution.message(),
            author: self.attribution.author(),
            rollout: self.rollout.clone(),
            bake,
            patience,
            tolerate,
            ..ManifestWriteParams::default()
        }
    }

    /// Refuses the flags that mean nothing when a snapshot is deleted.
    pub fn check_for_snapshot_deletion(&self) -> Result<(), Failure> {
        let refuse = |flag, is_given| refuse_flag(flag, is_given, ONLY_FOR_MANIFESTS);
        refuse("--dry-run", self.dry_run)?;
        refuse("--wait", self.wait.wait)?;
        refuse("--message", self.attribution.message.is_some())?;
        refuse("a rollout", self.rollout.is_some() || self.limits.is_given())
    }
}

#[derive(clap::Args)]
pub struct RolloutLimits {
    /// How long each wave must stay healthy [default: 30s]
    #[arg(long, value_name = "DURATION")]
    pub bake: Option<Span>,
    /// How long a proxy of a wave may be silent [default: the bake time, within 20s and 2m]
    #[arg(long, value_name = "DURATION")]
    pub patience: Option<Span>,
    /// The share of the proxies reached so far that may fail without ending the rollout [default: 0%]
    #[arg(long, value_name = "SHARE")]
    pub tolerate: Option<Share>,
}

impl RolloutLimits {
    pub fn is_given(&self) -> bool {
        self.bake.is_some() || self.patience.is_some() || self.tolerate.is_some()
    }
}

pub const AUTHOR_HELP: &str =
    "Who, for the history [default: your login name]; with a token, it is the token's name";

#[derive(clap::Args)]
pub struct Attribution {
    /// Why, for the history and the audit trail
    #[arg(short, long)]
    message: Option<String>,
    #[arg(long, value_name = "NAME", help = AUTHOR_HELP)]
    author: Option<String>,
}

impl Attribution {
    pub fn message(&self) -> String {
        self.message.clone().unwrap_or_default()
    }

    pub fn author(&self) -> String {
        author_or_login_name(self.author.clone())
    }
}

pub fn author_or_login_name(author: Option<String>) -> String {
    author.or_else(login_name).unwrap_or_default()
}

/// Containers and cron jobs often set none of the variables, so the password file is the last resort.
fn login_name() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    variable("USER").or_else(|| variable("LOGNAME")).or_else(|| {
        let uid = rustix::process::getuid().as_raw().to_string();
        let users = std::fs::read_to_string("/etc/passwd").ok()?;
        let entry = users.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
        entry.split(':').next().map(str::to_owned)
    })
}
