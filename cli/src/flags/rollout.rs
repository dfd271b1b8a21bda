//! The flags that describe a rollout.

use chancery_api::policy::{Share, Span, Stages};

/// How a write asks for a rollout.
#[derive(clap::Args)]
pub struct RolloutFlags {
    /// Release in waves, such as 1,25%,100% or region:eu; `none` overrides the snapshot's policy
    #[arg(long, value_name = "WAVES")]
    pub rollout: Option<Stages>,
    #[command(flatten)]
    pub limits: RolloutLimits,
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

impl RolloutFlags {
    pub fn is_given(&self) -> bool {
        self.rollout.is_some() || self.limits.is_given()
    }
}

impl RolloutLimits {
    pub fn is_given(&self) -> bool {
        self.bake.is_some() || self.patience.is_some() || self.tolerate.is_some()
    }
}
