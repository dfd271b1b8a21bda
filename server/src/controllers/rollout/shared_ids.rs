//! Tells apart the processes that share a node id.
//!
//! A proxy with an id of its own is known by that id, whatever its connection. One that shares its id is known by its
//! connection, so when it reconnects it must be recognised: by the wave whose version it holds, and by when it came.

use std::collections::{BTreeSet, HashMap, HashSet};

use chancery_xds::process::{family, is_aggregated};
use chancery_xds::{ProxyObservation, Source, proxy_key};

use super::input::Input;
use super::proxy::Proxy;

/// How long before a proxy was last seen its next connection may seem to have begun. Surveys are made at different
/// times, and a dead connection shows for some seconds.
const SKEW_MS: u64 = 2_000;
const LINGER_MS: u64 = 10_000;
/// How long after a stream of reports was sent on it may take to be back, and to have reported.
const PLACING_MS: u64 = 9_000;

pub type Observations<'a> = HashMap<u64, (ProxyObservation, &'a str)>;

#[derive(Default)]
pub struct SharedIds {
    /// The keys of the ids that several processes have.
    shared: HashSet<u64>,
    /// Connections that have been recognised as an earlier one's process.
    successors: HashSet<u64>,
    placed_by: u64,
    /// The sources of load reports that could be any of several processes. Sorted.
    pub misplaced: Vec<u64>,
}

impl SharedIds {
    /// The key of a process, in the observer and in a wave's list.
    pub fn key(&self, id: &str, process: u64) -> u64 {
        let key = proxy_key(id);
        if process != 0 && self.shared.contains(&key) { process } else { key }
    }

    /// Whether some load reports are on their way to the connection that shows whose they are.
    pub fn is_placing(&self, now: u64) -> bool {
        now < self.placed_by
    }

    /// Finds the ids that are shared. A new evaluator also takes over the proxies of replicas that are silent already,
    /// as if it had seen them there.
    pub fn update(&mut self, proxies: &mut HashMap<u64, Proxy>, input: &Input<'_>, is_new: bool) {
        let is_silent = |replica: &String| {
            input.surveys.iter().any(|(member, survey)| member == replica && survey.is_none())
        };
        let absent = input.absences.proxies.iter();
        let inherited: Vec<_> =
            absent.filter(|proxy| is_new && !proxy.closed && is_silent(&proxy.replica)).collect();
        let seen =
            input.surveys.iter().flat_map(|(_, survey)| survey).flat_map(|survey| &survey.proxies);
        let all = seen.map(|proxy| (&proxy.id, proxy.process));
        let all = all.chain(inherited.iter().map(|proxy| (&proxy.id, proxy.process)));

        // Streams of one type may belong to a process that has an aggregated one, so the two sorts are counted apart.
        let mut first = HashMap::new();
        for (id, process) in all.filter(|(_, process)| *process != 0 && input.by_process) {
            let key = proxy_key(id);
            let lists_a_process = |keys: &Vec<u64>| {
                let next = keys.get(keys.partition_point(|listed| *listed < family(key)));
                next.is_some_and(|listed| family(*listed) == family(key))
            };
            let is_shared =
                *first.entry((key, is_aggregated(process))).or_insert(process) != process;
            if is_listed(input.members, key) {
                self.shared.remove(&key);
            } else if (is_shared || input.members.iter().any(lists_a_process))
                && self.shared.insert(key)
                && let Some(known) = proxies.remove(&key)
            {
                proxies.insert(self.key(id, known.process), known);
            }
        }

        for absent in inherited {
            let key = self.key(&absent.id, absent.process);
            // A wave lists this process under an earlier key.
            if absent.returned && key == absent.process && !is_listed(input.members, key) {
                continue;
            }
            let proxy = proxies.entry(key).or_default();
            (proxy.id, proxy.process) = (Some(absent.id.clone()), absent.process);
            (proxy.region, proxy.replica) = (absent.region.clone(), absent.replica.clone());
            proxy.seen_at = Some(input.now.saturating_sub(absent.quiet_ms));
        }
    }

    /// Moves what is known of each process that is gone to the connection that it has come back on.
    pub fn match_reconnects(
        &mut self,
        proxies: &mut HashMap<u64, Proxy>,
        observations: &Observations<'_>,
        departures: &HashMap<u64, u64>,
        input: &Input<'_>,
    ) {
        // By family and wave: when each came, and its key.
        let mut arrivals = HashMap::<_, BTreeSet<(u64, u64)>>::new();
        for (key, (seen, _)) in observations {
            let is_known = || self.successors.contains(key) || is_listed(input.members, *key);
            if seen.resumed && *key == seen.process && !is_known() {
                let came = input.asked.saturating_sub(seen.age_ms);
                arrivals.entry((family(*key), seen.wave)).or_default().insert((came, *key));
            }
        }
        let mut gone: Vec<_> = proxies.iter().map(|(key, proxy)| (proxy.listed, *key)).collect();
        gone.retain(|(_, key)| !arrivals.is_empty() && !observations.contains_key(key));
        gone.sort_unstable();
        let missed: HashSet<_> =
            input.absences.proxies.iter().map(|proxy| family(proxy_key(&proxy.id))).collect();

        for (listed, key) in gone {
            let Some(Proxy { wave, seen_at, gone_since, .. }) = proxies.get(&key) else { continue };
            let mut take = |wave: Option<usize>, slack: u64| {
                let of_wave = arrivals.get_mut(&(family(key), wave))?;
                let since = seen_at.unwrap_or(0).saturating_sub(slack);
                let arrival = *of_wave.range((since, 0)..).next()?;
                of_wave.take(&arrival).map(|(_, successor)| successor)
            };
            if let Some(successor) = take(*wave, if listed { u64::MAX } else { SKEW_MS }) {
                let Some(mut proxy) = proxies.remove(&key) else { continue };
                let own = proxies.remove(&successor).and_then(|proxy| proxy.fault);
                proxy.fault = proxy.fault.or(own);
                proxies.insert(successor, proxy);
                self.successors.insert(successor);
                continue;
            }
            // It lost its replica before it had the version, so it came back outside its wave. A later one takes it.
            let has_left = gone_since.is_some() || departures.contains_key(&key);
            if listed
                && !has_left
                && !missed.contains(&family(key))
                && let Some(successor) = take(None, LINGER_MS)
            {
                proxies.remove(&key);
                self.successors.insert(successor);
            }
        }
        self.successors.retain(|key| observations.contains_key(key) || proxies.contains_key(key));
    }

    /// Maps each source of load reports, by the key of its id and its process, to the proxy that sends them. Envoy
    /// opens that stream to any replica, so under a shared id the sender is found by its connection or else by its
    /// host. Sources that neither identifies are `misplaced`.
    pub fn place_reports(
        &mut self,
        reporters: &[(String, Source)],
        observations: &Observations<'_>,
        now: u64,
    ) -> HashMap<(u64, u64), u64> {
        let mut alone_on_host = HashMap::new();
        for (key, (seen, _)) in observations.iter().filter(|(key, (seen, _))| **key == seen.process)
        {
            alone_on_host.entry(seen.host).and_modify(|only| *only = None).or_insert(Some(*key));
        }
        self.misplaced.clear();
        let mut owners = HashMap::new();
        for (id, source) in reporters {
            let key = self.key(id, source.process);
            let is_plain = key != source.process || observations.contains_key(&key);
            match is_plain.then_some(key).or_else(|| *alone_on_host.get(&source.host)?) {
                Some(owner) => _ = owners.insert((proxy_key(id), source.process), owner),
                None => self.misplaced.push(source.process),
            }
        }
        self.misplaced.sort_unstable();
        if !self.misplaced.is_empty() {
            self.placed_by = now + PLACING_MS;
        }
        owners
    }
}

fn is_listed(members: &[Vec<u64>], key: u64) -> bool {
    members.iter().any(|keys| keys.binary_search(&key).is_ok())
}
