//! Merges the replicas' surveys into what is known of each proxy.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::iter::repeat;

use chancery_catalog::rollouts::Sample;
use chancery_xds::process::family;
use chancery_xds::{ProxyObservation, Source, Survey, proxy_key};

use super::input::Input;
use super::proxy::{Proxy, Round};
use super::shared_ids::SharedIds;
use super::traffic::{self, Tally};
use crate::peers::Absences;

/// After a replica falls silent no wave is chosen for this long, while its proxies and their reports find another.
/// One that is behind has as long to catch up.
const SETTLE_MS: u64 = 6_000;

#[derive(Default)]
pub struct Observer {
    /// By the key of the node id, or of the process if several share that.
    pub proxies: HashMap<u64, Proxy>,
    pub shared_ids: SharedIds,
    /// Who is unaccounted for, as of this round and of the one before.
    pub awaited: [Option<String>; 2],
    /// How many waves are open, and since when this observer has known that.
    pub open: Option<(usize, u64)>,
    /// When the first of the latest wave had accepted the version. All traffic is compared from then on.
    trial_began: Option<u64>,
    silent_replicas: BTreeSet<String>,
    /// No wave is chosen before this time.
    pub settled_at: u64,
    /// A replica has answered from before the latest wave opened, or the version was written.
    pub awaits_replica: bool,
    pub report_every_ms: u64,
}

impl Observer {
    pub fn members(&self, wave: usize) -> impl Iterator<Item = &Proxy> {
        self.proxies.values().filter(move |proxy| proxy.listed && proxy.wave == Some(wave))
    }

    pub fn sample(&self, include: impl Fn(&Proxy) -> bool) -> Sample {
        let included = self.proxies.values().filter(|proxy| include(proxy));
        traffic::sample(included.map(|proxy| &proxy.tally))
    }

    pub fn wave_sample(&self, wave: usize) -> Sample {
        traffic::sample(self.members(wave).map(|proxy| &proxy.tally))
    }

    /// Returns whether the number of open waves has changed.
    pub fn note_opened_waves(&mut self, input: &Input<'_>) -> bool {
        let waves = &input.rollout.waves;
        let known = self.open.map(|(open, _)| open);
        if known == Some(waves.len()) {
            return false;
        }
        self.open = Some((waves.len(), input.now));
        self.trial_began = None;
        self.proxies.values_mut().for_each(|proxy| proxy.tally = Tally::default());
        let numbered = waves.iter().zip(input.members).enumerate();
        for (index, (wave, keys)) in numbered.skip(known.unwrap_or(0)) {
            for key in keys {
                let proxy = self.proxies.entry(*key).or_default();
                (proxy.wave, proxy.listed) = (Some(index + 1), true);
            }
            for id in &wave.sample {
                self.proxies.entry(proxy_key(id)).and_modify(|proxy| proxy.id = Some(id.clone()));
            }
        }
        true
    }

    /// Takes the surveys out of `input`.
    pub fn observe(&mut self, input: &mut Input<'_>, is_first: bool) {
        self.shared_ids.update(&mut self.proxies, input, is_first);
        let (surveys, now) = (std::mem::take(&mut input.surveys), input.now);
        let silent = surveys.iter().filter(|(_, survey)| survey.is_none());
        let silent: BTreeSet<_> = silent.map(|(replica, _)| replica.clone()).collect();
        if !silent.is_subset(&self.silent_replicas) {
            self.settled_at = now + SETTLE_MS;
        }
        self.silent_replicas = silent;

        let asked: BTreeSet<String> = surveys.iter().map(|(replica, _)| replica.clone()).collect();
        let is_current = |survey: &Survey| survey.revision >= input.revision;
        let current =
            |(replica, survey): (_, Option<_>)| Some((replica, survey.filter(is_current)?));
        let mut surveys: BTreeMap<String, Survey> =
            surveys.into_iter().filter_map(current).collect();
        let is_early = self.open.is_some_and(|(_, since)| now < since + SETTLE_MS);
        self.awaits_replica = is_early && surveys.len() + self.silent_replicas.len() < asked.len();
        self.report_every_ms =
            surveys.values().map(|survey| survey.report_every_ms).max().unwrap_or(0);
        let round = Round {
            now,
            all_answered: surveys.len() == asked.len(),
            patience: input.rollout.policy.patience,
            report_every_ms: self.report_every_ms,
        };

        // A proxy that has moved counts by its newest connection.
        let mut observations = HashMap::<u64, (ProxyObservation, &str)>::new();
        let (mut departures, mut reporters) = (HashMap::<u64, u64>::new(), Vec::new());
        let mut elsewhere = HashSet::new();
        let (wave, mut reports) = (input.rollout.waves.len(), Vec::new());
        let answered: BTreeSet<String> = surveys.keys().cloned().collect();
        for (replica, survey) in &mut surveys {
            for observation in survey.proxies.drain(..) {
                let key = self.shared_ids.key(&observation.id, observation.process);
                if observations.get(&key).is_none_or(|(known, _)| known.age_ms > observation.age_ms)
                {
                    observations.insert(key, (observation, replica));
                }
            }
            let processes = survey.departed.iter().copied().chain(repeat(0));
            for ((id, age), process) in survey.departures.drain(..).zip(processes) {
                let key = self.shared_ids.key(&id, process);
                // Otherwise it is an earlier connection of one that has a new key by now.
                if key != proxy_key(&id) && !self.proxies.contains_key(&key) {
                    continue;
                }
                let newest = departures.entry(key).or_insert(age);
                *newest = age.min(*newest);
                let proxy = self.proxies.entry(key).or_default();
                (proxy.id, proxy.wave) = (Some(id), proxy.wave.or(Some(wave)));
            }
            let sources = survey.sources.iter().copied().chain(repeat(Source::default()));
            reporters.extend(survey.reporters.drain(..).zip(sources));
            reports.append(&mut survey.reports);
            elsewhere.extend(survey.elsewhere.iter().map(|id| family(proxy_key(id))));
        }
        self.proxies.retain(|key, _| !elsewhere.contains(&family(*key)));
        self.shared_ids.match_reconnects(&mut self.proxies, &observations, &departures, input);
        let reporters = self.shared_ids.place_reports(&reporters, &observations, now);

        self.proxies.retain(|key, proxy| {
            if observations.contains_key(key) {
                return true;
            }
            let is_awaited = proxy.listed && proxy.wave == Some(wave);
            proxy.missed(departures.get(key).copied(), is_awaited, round);
            // One that went with its replica is still owed its wave, until that replica is removed.
            let is_unknown = proxy.wave.is_none()
                && asked.contains(&proxy.replica)
                && !answered.contains(&proxy.replica);
            proxy.listed || proxy.gone_since.is_some() || proxy.fault.is_some() || is_unknown
        });
        for (key, (observation, replica)) in observations {
            let departed = departures.contains_key(&key);
            // A member that had another snapshot for a while was forgotten meanwhile.
            let members = observation.wave.and_then(|wave| input.members.get(wave.checked_sub(1)?));
            let proxy = self.proxies.entry(key).or_default();
            proxy.listed |= members.is_some_and(|keys| keys.binary_search(&key).is_ok());
            proxy.listed |= observation.returned && key != proxy_key(&observation.id);
            proxy.seen(observation, replica, departed, round);
        }
        if self.trial_began.is_none() && self.members(wave).any(|proxy| proxy.accepted_at.is_some())
        {
            self.trial_began = Some(now);
            self.proxies.values_mut().for_each(|proxy| proxy.tally = Tally::default());
        }
        // Traffic from before this observer started may be that of a version which was just undone.
        let from = self.trial_began.or(self.open.map(|(_, since)| since)).unwrap_or(now);
        for report in &reports {
            let key = reporters.get(&(proxy_key(&report.id), report.process));
            if let Some(proxy) = key.and_then(|key| self.proxies.get_mut(key)) {
                proxy.reported(report, input.asked, from);
            }
        }
        let reporting: HashSet<_> = reporters.into_values().collect();
        for (key, proxy) in &mut self.proxies {
            proxy.has_report_stream(reporting.contains(key), round);
        }
        self.awaited = [self.unaccounted(input), self.awaited[0].take()];
    }

    /// Describes the absent proxies that the rollout waits for. One that closed its stream is not among them: a fleet
    /// that scales always has some.
    fn unaccounted(&self, input: &Input<'_>) -> Option<String> {
        let Absences { proxies, unknown, .. } = &input.absences;
        if let Some(replica) = unknown.first() {
            return Some(format!("replica {replica:?} to answer, since its proxies are not known"));
        }
        // An earlier release keeps no roster, so a proxy that has gone there is missed by everyone.
        let is_unlisted = |id: &str| {
            let proxy = self.proxies.get(&proxy_key(id));
            proxy.is_some_and(|proxy| proxy.process == 0 && proxy.seen_at == Some(input.now))
        };
        let absent: Vec<_> =
            proxies.iter().filter(|proxy| !proxy.closed && !is_unlisted(&proxy.id)).collect();
        let tolerated = input.rollout.policy.tolerate.at_most(self.proxies.len());
        let first =
            absent.iter().min_by_key(|proxy| &proxy.id).filter(|_| absent.len() > tolerated)?;
        let more = match absent.len() {
            1 => String::new(),
            all => format!(" and {} more", all - 1),
        };
        Some(format!("proxy {:?} of replica {:?}{more} to connect again", first.id, first.replica))
    }
}
