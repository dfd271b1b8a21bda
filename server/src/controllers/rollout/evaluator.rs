//! The judge of one rollout: the replicas' surveys and the time go in, and what to do next comes out.
//!
//! All that it remembers can be lost. A new leader starts a new watch from the replicated state, and that bakes the
//! open wave again.

use chancery_catalog::rollouts::{Cause, Counts, Ending, Opened, Phase, Rollout, Step};

use super::input::Input;
use super::next_wave::{self, Decision};
use super::observer::Observer;
use super::proxy::Proxy;
use super::traffic::{self, Finding, LASTING_SECONDS};
use crate::peers::Progress;

/// How long past its bake time a wave is held while its traffic looks worse and could still be chance.
const DOUBT_MS: u64 = 30_000;

#[derive(Default)]
pub struct Evaluator {
    observer: Observer,
    /// When the whole of the latest wave had accepted the version.
    bake_began: Option<u64>,
    has_passed: bool,
    pub progress: Progress,
}

impl Evaluator {
    /// The sources of load reports that could be any of several processes. Sorted.
    pub fn misplaced(&self) -> &[u64] {
        &self.observer.shared_ids.misplaced
    }

    pub fn step(&mut self, mut input: Input<'_>) -> Option<Step> {
        let rollout = input.rollout;
        let is_first = self.observer.open.is_none();
        if self.observer.note_opened_waves(&input) {
            (self.bake_began, self.has_passed) = (None, false);
        }
        self.observer.observe(&mut input, is_first);
        let wave = rollout.waves.len();
        let sample = self.observer.sample(|it| it.listed && it.wave == Some(wave));
        let counts = Counts {
            accepted: self.observer.members(wave).filter(|it| it.accepted_at.is_some()).count(),
            requests: (sample.proxies > 0)
                .then_some((sample.successes as u64, sample.errors as u64)),
        };
        let decision = self.decide(&input);
        let bake_ends = self.bake_began.map(|began| began + rollout.policy.bake.0);
        self.progress = Progress {
            version: rollout.version,
            wave,
            counts,
            bake_remaining_ms: bake_ends.map(|end| end.saturating_sub(input.now)),
            waiting_for: decision.as_ref().err().cloned(),
        };
        decision.ok()
    }

    fn decide(&mut self, input: &Input<'_>) -> Decision {
        let rollout = input.rollout;
        let listed = self.observer.proxies.values().filter(|it| it.listed).count();
        let tolerated = rollout.policy.tolerate.at_most(listed);
        let faulty = self.observer.proxies.values().filter(|it| it.fault.is_some()).count();
        if let Some(ending) = self.worst_fault(faulty).filter(|_| faulty > tolerated) {
            return Ok(Step::Undo(ending));
        }
        let is_doubtful = match self.judge_traffic(rollout) {
            Ok(is_doubtful) => is_doubtful,
            Err(ending) => return Ok(Step::Undo(ending)),
        };
        if !rollout.waves.is_empty() && !rollout.waved_through {
            self.bake(input, tolerated - faulty, is_doubtful)?;
        }
        if rollout.phase == Phase::Paused && !rollout.waved_through {
            return Err("the rollout to be resumed".to_owned());
        }
        // One that has come back since the surveys were made is in neither list, so it takes two rounds.
        if let Some(awaited) = self.observer.awaited.iter().flatten().next() {
            return Err(awaited.clone());
        }
        if rollout.waves.len() == rollout.policy.waves.len() {
            return Ok(Step::Complete);
        }
        if input.frozen {
            return Err("the freeze to be lifted".to_owned());
        }
        next_wave::choose(&self.observer, input)
    }

    fn worst_fault(&self, faulty: usize) -> Option<Ending> {
        let faults =
            self.observer.proxies.values().filter_map(|proxy| Some((proxy, proxy.fault.as_ref()?)));
        let (proxy, fault) = faults.min_by_key(|(proxy, fault)| {
            (fault.cause, fault.error.is_none(), proxy.id.is_none(), &proxy.id)
        })?;
        let (wave, name) = (proxy.wave.unwrap_or_default(), proxy.describe());
        let among =
            if faulty > 1 { format!(", one of {faulty} that failed,") } else { String::new() };
        Some(Ending {
            cause: fault.cause,
            reason: format!("in wave {wave}, {name}{among} {}", fault.what),
            proxy: proxy.id.clone(),
            error: fault.error.clone(),
        })
    }

    /// Whether traffic is in doubt, or why it has failed.
    fn judge_traffic(&self, rollout: &Rollout) -> Result<bool, Ending> {
        let control = self.observer.sample(|it| it.wave.is_none());
        // With none left on the last good version, the freshest word of it is from just before the last wave.
        let latest = rollout.waves.last().map(|wave| &wave.baseline.own);
        let last_good = latest.filter(|_| control.proxies == 0).unwrap_or(&control);
        let mut is_doubtful = false;
        for (wave, Opened { baseline, .. }) in (1..).zip(&rollout.waves) {
            let now = self.observer.sample(|it| it.listed && it.wave == Some(wave));
            let mut findings =
                vec![(Cause::Errors, traffic::errors(&baseline.own, &now, last_good))];
            // A baseline ages, so only the wave under test is held to it.
            let due = baseline.own.proxies.min(self.observer.members(wave).count());
            let is_whole = now.proxies >= due - rollout.policy.tolerate.at_most(due);
            let is_tested = wave == rollout.waves.len() && !self.has_passed;
            if is_tested && is_whole && now.duration() >= least_seconds(rollout) {
                let earlier = || self.observer.sample(|it| it.listed && it.wave < Some(wave));
                let others = if baseline.controlled { control.clone() } else { earlier() };
                findings.push((Cause::Collapse, traffic::collapse(baseline, &now, &others)));
            }
            for (cause, finding) in findings {
                is_doubtful |= finding == Finding::Doubtful;
                let Finding::Worse(what) = finding else { continue };
                let harm = |it: &Proxy| match cause {
                    Cause::Errors => it.tally.errors,
                    _ => -it.tally.successes / it.tally.seconds,
                };
                let reporting = self.observer.members(wave).filter(|it| it.tally.seconds > 0.0);
                let worst =
                    reporting.max_by(|a, b| harm(a).total_cmp(&harm(b)).then(b.id.cmp(&a.id)));
                let name = worst.map(Proxy::describe).unwrap_or_default();
                let place = if now.proxies > 1 { "worst on" } else { "on" };
                let ending = Ending::new(cause, format!("in wave {wave}, {what}, {place} {name}"));
                return Err(Ending { proxy: worst.and_then(|it| it.id.clone()), ..ending });
            }
        }
        Ok(is_doubtful)
    }

    /// `Ok` once the latest wave has passed. It need not wait for `spare` of its proxies.
    fn bake(&mut self, input: &Input<'_>, spare: usize, is_doubtful: bool) -> Result<(), String> {
        let (rollout, now) = (input.rollout, input.now);
        let (wave, bake) = (rollout.waves.len(), rollout.policy.bake.0);
        let hold = |late: &mut dyn Iterator<Item = &Proxy>, what: &str| {
            let late: Vec<_> = late.filter(|it| it.fault.is_none()).collect();
            let first = late.iter().min_by_key(|it| (it.id.is_none(), &it.id));
            match first.filter(|_| late.len() > spare).map(|it| it.describe()) {
                None => Ok(()),
                Some(name) if late.len() == 1 => Err(format!("{name} to {what}")),
                Some(name) => Err(format!("{name} and {} more to {what}", late.len() - 1)),
            }
        };
        hold(
            &mut self.observer.proxies.values().filter(|it| it.gone_since.is_some()),
            "come back",
        )?;
        if self.has_passed {
            return Ok(());
        }
        if self.observer.members(wave).next().is_none() && wave < rollout.policy.waves.len() {
            self.bake_began = None;
            return Err(format!("a proxy of wave {wave} to get this snapshot again"));
        }
        hold(
            &mut self.observer.members(wave).filter(|it| it.accepted_at.is_none()),
            "accept the version",
        )?;
        let ends = *self.bake_began.get_or_insert(now) + bake;
        if now < ends {
            return Err(format!("wave {wave} to bake"));
        }
        let is_unknown = |it: &&Proxy| it.seen_at < Some(ends);
        hold(
            &mut self.observer.members(wave).filter(is_unknown),
            "be seen on a replica that answers",
        )?;
        if bake > 0 {
            let lags = |it: &&Proxy| {
                it.reports
                    && (it.reported_at < Some(ends) || it.tally.seconds < least_seconds(rollout))
            };
            hold(&mut self.observer.members(wave).filter(lags), "report load")?;
            let before = rollout.waves[wave - 1].baseline.own.proxies;
            let heard =
                self.observer.members(wave).filter(|it| it.reports || it.fault.is_some()).count();
            if heard + spare < before.min(self.observer.members(wave).count()) {
                return Err("load reports from proxies that sent them before".to_owned());
            }
            if is_doubtful && now < ends + DOUBT_MS {
                return Err(
                    "more traffic: it looks worse, and that could still be chance".to_owned()
                );
            }
        }
        self.has_passed = true;
        Ok(())
    }
}

/// How much of a wave's traffic must be known before it passes, or is found to have collapsed.
fn least_seconds(rollout: &Rollout) -> f64 {
    (rollout.policy.bake.0 as f64 / 1000.0 - 0.5).clamp(1.5, LASTING_SECONDS)
}
