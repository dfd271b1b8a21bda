//! Every replica counts what it sees in the store, so that a change of leader loses nothing.

use chancery_catalog::rollouts::{Cause, Phase, Rollout};
use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

pub struct Metrics {
    active: IntGaugeVec,
    ended: IntCounterVec,
    overdue: IntGauge,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Metrics> {
        let active = Opts::new("chancery_rollouts", "Rollouts that are running or paused.");
        let ended =
            Opts::new("chancery_rollouts_ended_total", "Rollouts that have ended, and why.");
        let metrics = Metrics {
            active: IntGaugeVec::new(active, &["state"])?,
            ended: IntCounterVec::new(ended, &["state", "cause"])?,
            overdue: IntGauge::new(
                "chancery_rollout_overdue_seconds",
                "How far past its bake time the slowest running rollout's wave is.",
            )?,
        };
        // An alert on an increase needs the series to exist before it.
        metrics.ended.with_label_values(&[Phase::Completed.label(), "none"]);
        for cause in Cause::ALL {
            metrics.ended.with_label_values(&[cause.phase().label(), &cause.label()]);
        }
        let Metrics { active, ended, overdue } = &metrics;
        let all: [Box<dyn Collector>; 3] =
            [Box::new(active.clone()), Box::new(ended.clone()), Box::new(overdue.clone())];
        all.into_iter().try_for_each(|collector| registry.register(collector))?;
        Ok(metrics)
    }

    pub fn ended(&self, rollout: &Rollout) {
        let cause = rollout.ending.as_ref().map_or("none".to_owned(), |it| it.cause.label());
        self.ended.with_label_values(&[rollout.phase.label(), &cause]).inc();
    }

    pub fn show(&self, active: &[Rollout], now_ms: u64) {
        let of = |phase| active.iter().filter(move |it| it.phase == phase);
        for phase in [Phase::Running, Phase::Paused] {
            self.active.with_label_values(&[phase.label()]).set(of(phase).count() as i64);
        }
        let due = |it: &Rollout| {
            it.waves.last().map_or(it.started_ms, |wave| wave.time_ms + it.policy.bake.0)
        };
        let overdue_ms = of(Phase::Running).map(|it| now_ms.saturating_sub(due(it))).max();
        self.overdue.set((overdue_ms.unwrap_or(0) / 1000) as i64);
    }
}
