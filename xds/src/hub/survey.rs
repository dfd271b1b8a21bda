//! What one replica has seen of the proxies of a snapshot that is being rolled out. It judges nothing: a proxy's
//! streams may be on any replica, so only whoever hears them all can.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::load_reports::{LoadReport, Source};
use super::{Hub, Link};
use crate::names::Name;
use crate::process;
use crate::status::Verdict;
use crate::stream::Stream;
use crate::time::{MILLISECOND, Micros, SECOND};

const MAX_DEPARTURES: usize = 32_768;
const DEPARTURES_KEPT_FOR: Micros = 120 * SECOND;
/// A fleet tends to reject with one voice, and a survey that repeated it for thousands might not arrive in time.
const MAX_ERRORS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    /// The store revision that the replica serves.
    pub revision: u64,
    pub proxies: Vec<Sighting>,
    /// Those that have its name as their cluster, and get a snapshot of their own.
    pub elsewhere: Vec<String>,
    /// Proxies of a wave whose stream ended without this replica ending it, each with how many milliseconds ago.
    pub departures: Vec<(String, u64)>,
    /// The process of each.
    pub departed: Vec<u64>,
    /// The Envoys whose load reports come here.
    pub reporters: Vec<String>,
    /// The source of each.
    pub sources: Vec<Source>,
    pub report_every_ms: u64,
    pub reports: Vec<LoadReport>,
    /// Gets the next survey only the reports that have come since.
    pub cursor: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sighting {
    pub id: String,
    /// Its [keys](crate::process): its own, and that of its host.
    pub process: u64,
    pub host: u64,
    pub region: String,
    /// Unix milliseconds.
    pub connected_ms: u64,
    /// The same as an age, which needs no common clock.
    pub age_ms: u64,
    /// It came with configuration from an earlier stream.
    pub resumed: bool,
    /// That was the version of its wave.
    pub returned: bool,
    /// From 1; `None` while it gets the last good version.
    pub wave: Option<usize>,
    /// It has accepted the version that it gets.
    pub accepted: bool,
    /// Its own words if it has rejected that. They are empty once enough others have been quoted.
    pub rejected: Option<String>,
    /// It connected after its wave had opened, and held no configuration.
    pub started_afresh: bool,
}

/// Oldest first: when, the snapshot with the revision of its staged version, and the proxy.
#[derive(Default)]
pub struct Departures(VecDeque<(Micros, (Name, u64), (String, u64))>);

impl Hub {
    /// For a stream that has ended, and was not dismissed.
    pub(crate) fn note_departure(&self, link: &Link, stream: &Stream) {
        let Some(node) = stream.node().filter(|_| stream.lasts_as_long_as_its_proxy()) else {
            return;
        };
        let target = link.target(&self.world(), node);
        let Some(target) = target.filter(|it| it.snapshot.side.on_trial.is_some()) else { return };
        let Departures(departures) = &mut *self.departures.lock();
        if departures.len() == MAX_DEPARTURES {
            departures.pop_front();
        }
        let rollout = (target.snapshot.name.clone(), target.snapshot.side.staged);
        departures.push_back((self.clock.at(), rollout, (node.id.clone(), link.process())));
    }

    /// Also has the snapshot's proxies report their load, for as long as surveys keep coming. `misplaced` are
    /// the sources, sorted, whose reports are to go to another replica.
    pub fn survey(&self, snapshot: &str, cursor: Option<u64>, misplaced: &[u64]) -> Survey {
        let (world, now, name) = (self.world(), self.clock.at(), Name::from(snapshot));
        let mut survey = Survey { revision: world.revision, ..Survey::default() };
        let (mut proxies, mut errors) = (BTreeMap::<(String, u64), Sighting>::new(), 0);
        for link in self.links_named(&name) {
            let stream = link.stream.lock();
            let Some(node) = stream.node() else { continue };
            let Some(target) = link.target(&world, node).filter(|it| it.snapshot.name == name)
            else {
                survey.elsewhere.push(node.id.clone());
                continue;
            };
            let (wave, verdict) = (
                target.snapshot.side.on_trial,
                stream.verdict(&target, target.snapshot.revision, now),
            );
            let sighting = Sighting {
                id: node.id.clone(),
                process: link.process(),
                host: process::of_host(&node.id, link.address.ip()),
                region: node.region().to_owned(),
                age_ms: now.saturating_sub(stream.opened()) / MILLISECOND,
                resumed: stream.is_resumed(),
                returned: link.claimed.load(Relaxed) == target.snapshot.revision,
                connected_ms: link.connected_ms,
                wave,
                accepted: verdict == Verdict::Accepted,
                started_afresh: wave.is_some() && stream.started_afresh(&target, &verdict),
                rejected: match verdict {
                    Verdict::Rejected(error) if wave.is_some() && errors < MAX_ERRORS => {
                        errors += 1;
                        Some(error)
                    }
                    Verdict::Rejected(_) => Some(String::new()),
                    _ => None,
                },
            };
            match proxies.entry((node.id.clone(), link.process())) {
                Entry::Vacant(vacant) => drop(vacant.insert(sighting)),
                Entry::Occupied(known) => known.into_mut().merge(sighting, node.is_envoy()),
            }
        }
        survey.proxies = proxies.into_values().collect();

        let mut departures = self.departures.lock();
        departures.0.retain(|(at, ..)| at + DEPARTURES_KEPT_FOR > now);
        let rollout = (name.clone(), world.snapshots.get(&name).map_or(0, |it| it.revision));
        let left = departures.0.iter().filter(|(_, of, _)| *of == rollout);
        let left = left.map(|(at, _, id)| (id.clone(), now.saturating_sub(*at) / MILLISECOND));
        let left = left.collect::<BTreeMap<_, _>>().into_iter();
        (survey.departures, survey.departed) =
            left.map(|((id, process), age)| ((id, age), process)).unzip();
        drop(departures);

        let mut reports = self.reports.lock();
        let (reporters, every_seconds) = reports.order(&name, &world, now);
        (survey.reporters, survey.sources) = reporters.into_iter().unzip();
        survey.report_every_ms = every_seconds * 1000;
        reports.send_on(&name, misplaced);
        (survey.reports, survey.cursor) = reports.since(snapshot, cursor, now);
        survey
    }
}

impl Sighting {
    fn merge(&mut self, other: Sighting, is_envoy: bool) {
        self.connected_ms = self.connected_ms.max(other.connected_ms);
        self.resumed |= other.resumed;
        self.accepted &= other.accepted;
        self.rejected = self.rejected.take().max(other.rejected);
        // A gRPC process opens a stream for each target that it dials. An Envoy's old one may not have timed out yet.
        if is_envoy {
            self.started_afresh |= other.started_afresh;
        } else {
            self.started_afresh &= other.started_afresh;
        }
    }
}
