//! Every replica counts what it sees in the store, so that a change of leader loses nothing.

use chancery_catalog::rollouts::{Cause, Phase, Rollout};
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

use crate::metrics::register;

pub struct Metrics {
    active: IntGaugeVec,
    ended: IntCounterVec,
    overdue: IntGauge,
}

impl Metrics {
    pub fn register(registry: &Registry) -> Metrics {
        let active = Opts::new("chancery_rollouts", "Rollouts that are running or paused.");
        let active = register(registry, IntGaugeVec::new(active, &["state"]));
        let ended =
            Opts::new("chancery_rollouts_ended_total", "Rollouts that have ended, and why.");
        let ended = register(registry, IntCounterVec::new(ended, &["state", "cause"]));
        let help = "How far past its bake time the slowest running rollout's wave is.";
        let overdue = register(registry, IntGauge::new("chancery_rollout_overdue_seconds", help));
        // An alert on an increase needs the series to exist before it.
        ended.with_label_values(&[Phase::Completed.to_string(), "none".to_owned()]);
        for cause in Cause::ALL {
            ended.with_label_values(&[cause.phase().to_string(), cause.label()]);
        }
        Metrics { active, ended, overdue }
    }

    pub fn ended(&self, rollout: &Rollout) {
        let cause =
            rollout.ending.as_ref().map_or("none".to_owned(), |ending| ending.cause.label());
        self.ended.with_label_values(&[rollout.phase.to_string(), cause]).inc();
    }

    pub fn show(&self, active: &[Rollout], now_ms: u64) {
        let of = |phase| active.iter().filter(move |rollout| rollout.phase == phase);
        for phase in [Phase::Running, Phase::Paused] {
            self.active.with_label_values(&[phase.to_string()]).set(of(phase).count() as i64);
        }
        let due = |rollout: &Rollout| match rollout.waves.last() {
            Some(wave) => wave.time_ms + rollout.policy.bake.0,
            None => rollout.started_ms,
        };
        let overdue_ms =
            of(Phase::Running).map(|rollout| now_ms.saturating_sub(due(rollout))).max();
        self.overdue.set((overdue_ms.unwrap_or(0) / 1000) as i64);
    }
}
