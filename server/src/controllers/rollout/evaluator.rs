//! Evaluates one rollout: the replicas' surveys and the time go in, and the next step comes out.
//!
//! All its state can be lost. A new leader starts a new evaluator from the replicated state, and bakes the open wave
//! again.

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
        let sample = self.observer.wave_sample(wave);
        let accepted = self.observer.members(wave).filter(|proxy| proxy.accepted_at.is_some());
        let requests =
            (sample.proxies > 0).then_some((sample.successes as u64, sample.errors as u64));
        let counts = Counts { accepted: accepted.count(), requests };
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
        let listed = self.observer.proxies.values().filter(|proxy| proxy.listed).count();
        let tolerated = rollout.policy.tolerate.at_most(listed);
        let faulty = self.observer.proxies.values().filter(|proxy| proxy.fault.is_some()).count();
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
        // A proxy that has come back since the surveys were made is in neither list, so two rounds must agree.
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
        let control = self.observer.sample(|proxy| proxy.wave.is_none());
        // When no proxy is left on the last good version, its latest traffic is the baseline of the last wave.
        let latest = rollout.waves.last().map(|wave| &wave.baseline.own);
        let last_good = latest.filter(|_| control.proxies == 0).unwrap_or(&control);
        let mut is_doubtful = false;
        for (wave, Opened { baseline, .. }) in (1..).zip(&rollout.waves) {
            let now = self.observer.wave_sample(wave);
            let mut findings =
                vec![(Cause::Errors, traffic::errors(&baseline.own, &now, last_good))];
            // A baseline ages, so only the wave under test is held to it.
            let due = baseline.own.proxies.min(self.observer.members(wave).count());
            let is_whole = now.proxies >= due - rollout.policy.tolerate.at_most(due);
            let is_tested = wave == rollout.waves.len() && !self.has_passed;
            if is_tested && is_whole && now.duration() >= min_traffic_seconds(rollout) {
                let earlier =
                    || self.observer.sample(|proxy| proxy.listed && proxy.wave < Some(wave));
                let others = if baseline.controlled { control.clone() } else { earlier() };
                findings.push((Cause::Collapse, traffic::collapse(baseline, &now, &others)));
            }
            for (cause, finding) in findings {
                is_doubtful |= finding == Finding::Doubtful;
                let Finding::Worse(what) = finding else { continue };
                let harm = |proxy: &Proxy| match cause {
                    Cause::Errors => proxy.tally.errors,
                    _ => -proxy.tally.successes / proxy.tally.seconds,
                };
                let reporting =
                    self.observer.members(wave).filter(|proxy| proxy.tally.seconds > 0.0);
                let worst =
                    reporting.max_by(|a, b| harm(a).total_cmp(&harm(b)).then(b.id.cmp(&a.id)));
                let name = worst.map(Proxy::describe).unwrap_or_default();
                let place = if now.proxies > 1 { "worst on" } else { "on" };
                let ending = Ending::new(cause, format!("in wave {wave}, {what}, {place} {name}"));
                return Err(Ending { proxy: worst.and_then(|proxy| proxy.id.clone()), ..ending });
            }
        }
        Ok(is_doubtful)
    }

    /// `Ok` once the latest wave has passed. It need not wait for `spare` of its proxies.
    fn bake(&mut self, input: &Input<'_>, spare: usize, is_doubtful: bool) -> Result<(), String> {
        let (rollout, now) = (input.rollout, input.now);
        let (wave, bake) = (rollout.waves.len(), rollout.policy.bake.0);
        let wait_for = |mut late: Vec<&Proxy>, what: &str| {
            late.retain(|proxy| proxy.fault.is_none());
            let first = late.iter().min_by_key(|proxy| (proxy.id.is_none(), &proxy.id));
            match first.filter(|_| late.len() > spare).map(|proxy| proxy.describe()) {
                None => Ok(()),
                Some(name) if late.len() == 1 => Err(format!("{name} to {what}")),
                Some(name) => Err(format!("{name} and {} more to {what}", late.len() - 1)),
            }
        };
        let gone = self.observer.proxies.values().filter(|proxy| proxy.gone_since.is_some());
        wait_for(gone.collect(), "come back")?;
        let members = || self.observer.members(wave);
        let those =
            |is_late: &dyn Fn(&Proxy) -> bool| members().filter(|proxy| is_late(proxy)).collect();
        if self.has_passed {
            return Ok(());
        }
        if members().next().is_none() && wave < rollout.policy.waves.len() {
            self.bake_began = None;
            return Err(format!("a proxy of wave {wave} to get this snapshot again"));
        }
        wait_for(those(&|proxy| proxy.accepted_at.is_none()), "accept the version")?;
        let ends = *self.bake_began.get_or_insert(now) + bake;
        if now < ends {
            return Err(format!("wave {wave} to bake"));
        }
        wait_for(those(&|proxy| proxy.seen_at < Some(ends)), "be seen on a replica that answers")?;
        if bake > 0 {
            let lags = |proxy: &Proxy| {
                proxy.reported_at < Some(ends) || proxy.tally.seconds < min_traffic_seconds(rollout)
            };
            wait_for(those(&|proxy| proxy.reports && lags(proxy)), "report load")?;
            let before = rollout.waves[wave - 1].baseline.own.proxies;
            let heard = members().filter(|proxy| proxy.reports || proxy.fault.is_some()).count();
            if heard + spare < before.min(members().count()) {
                return Err("load reports from proxies that sent them before".to_owned());
            }
            if is_doubtful && now < ends + DOUBT_MS {
                return Err("more traffic: it looks worse, and that could still be chance".into());
            }
        }
        self.has_passed = true;
        Ok(())
    }
}

/// How much of a wave's traffic must be known before it passes, or is found to have collapsed.
fn min_traffic_seconds(rollout: &Rollout) -> f64 {
    (rollout.policy.bake.0 as f64 / 1000.0 - 0.5).clamp(1.5, LASTING_SECONDS)
}
