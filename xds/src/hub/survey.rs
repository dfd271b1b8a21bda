//! One replica's observations of the proxies in a rollout. A proxy's streams may be on any replica, so the leader
//! collects the surveys of all replicas before it judges anything.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::load_reports::{LoadReport, Source};
use super::state::Hub;
use crate::model::World;
use crate::names::Name;
use crate::process;
use crate::status::Verdict;
use crate::stream::report;
use crate::time::{Micros, age_ms};

/// How many errors a survey quotes. Proxies tend to have the same error, and thousands of copies could make it late.
const MAX_ERRORS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    /// The store revision that the replica serves.
    pub revision: u64,
    pub proxies: Vec<ProxyObservation>,
    /// The ids of nodes whose cluster names the snapshot, but that get a snapshot of their own.
    pub elsewhere: Vec<String>,
    /// The ids of proxies in a wave that left without being dismissed, each with how many milliseconds ago.
    pub departures: Vec<(String, u64)>,
    /// The process key for each of `departures`.
    pub departed: Vec<u64>,
    /// The ids of the Envoys that send their load reports to this replica.
    pub reporters: Vec<String>,
    /// The source for each of `reporters`.
    pub sources: Vec<Source>,
    pub report_every_ms: u64,
    pub reports: Vec<LoadReport>,
    /// Pass it to the next survey to get only the reports that have arrived since.
    pub cursor: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProxyObservation {
    pub id: String,
    /// The [keys](crate::process) of the process and of its host.
    pub process: u64,
    pub host: u64,
    pub region: String,
    /// Unix milliseconds.
    pub connected_ms: u64,
    /// The age of the stream. Unlike `connected_ms`, it needs no common clock.
    pub age_ms: u64,
    /// The proxy came with configuration from an earlier stream.
    pub resumed: bool,
    /// The proxy came with the version of its wave.
    pub returned: bool,
    /// Counted from 1; `None` while the proxy gets the last good version.
    pub wave: Option<usize>,
    /// The proxy has accepted the version that it gets.
    pub accepted: bool,
    /// The proxy's error, if it has rejected that version. It is empty once the survey quotes enough others.
    pub rejected: Option<String>,
    /// The proxy connected after its wave had opened, and held no configuration.
    pub started_afresh: bool,
}

impl Survey {
    /// Fills in everything but the load reports.
    pub(super) fn of_streams(
        hub: &Hub,
        snapshots: &BTreeSet<Name>,
        world: &World,
        now: Micros,
    ) -> Survey {
        let mut survey = Survey { revision: world.revision, ..Survey::default() };
        let (mut proxies, mut errors) = (BTreeMap::<(String, u64), ProxyObservation>::new(), 0);
        let streams = |name| hub.streams.named(name).into_iter().map(move |handle| (name, handle));
        for (name, handle) in snapshots.iter().flat_map(streams) {
            let stream = handle.stream.lock();
            let Some(node) = stream.node() else { continue };
            let target = handle.target(world, node);
            let Some(target) = target.filter(|target| snapshots.contains(&target.snapshot.name))
            else {
                survey.elsewhere.push(node.id.clone());
                continue;
            };
            if target.snapshot.name != *name {
                continue;
            }
            let wave = target.snapshot.side.wave;
            let verdict = report::verdict(&stream, &target, target.snapshot.revision, now);
            let observation = ProxyObservation {
                id: node.id.clone(),
                process: handle.process(),
                host: process::of_host(&node.id, handle.connection.address.ip()),
                region: node.region().to_owned(),
                age_ms: age_ms(stream.opened, now),
                resumed: stream.resumed,
                returned: handle.resumed_wave.load(Relaxed) == target.snapshot.revision,
                connected_ms: handle.connected_ms,
                wave,
                accepted: verdict == Verdict::Accepted,
                started_afresh: wave.is_some()
                    && report::started_afresh(&stream, &target, &verdict),
                rejected: match verdict {
                    Verdict::Rejected(error) if wave.is_some() && errors < MAX_ERRORS => {
                        errors += 1;
                        Some(error)
                    }
                    Verdict::Rejected(_) => Some(String::new()),
                    _ => None,
                },
            };
            match proxies.entry((node.id.clone(), handle.process())) {
                Entry::Vacant(vacant) => drop(vacant.insert(observation)),
                Entry::Occupied(known) => known.into_mut().merge(observation, node.is_envoy()),
            }
        }
        survey.proxies = proxies.into_values().collect();

        let is_of_rollout = |(name, revision): &(Name, u64)| {
            snapshots.contains(name)
                && world.snapshots.get(name).is_some_and(|snapshot| snapshot.revision == *revision)
        };
        let ages = hub.departures.ages(is_of_rollout, now).into_iter();
        (survey.departures, survey.departed) =
            ages.map(|((id, process), age)| ((id, age), process)).unzip();
        survey
    }
}

impl ProxyObservation {
    fn merge(&mut self, other: ProxyObservation, is_envoy: bool) {
        self.connected_ms = self.connected_ms.max(other.connected_ms);
        self.resumed |= other.resumed;
        self.accepted &= other.accepted;
        self.rejected = self.rejected.take().max(other.rejected);
        // An Envoy's other stream is an old one that has yet to time out. A gRPC process opens a new one for each
        // target that it dials, without having restarted.
        if is_envoy {
            self.started_afresh |= other.started_afresh;
        } else {
            self.started_afresh &= other.started_afresh;
        }
    }
}
