//! Chooses the next wave's proxies, and measures the traffic that they will be held to.

use chancery_api::policy::Wave;
use chancery_catalog::rollouts::{Baseline, Opened, Opening, Step};

use super::input::Input;
use super::observer::Observer;
use super::proxy::Proxy;
use super::traffic;

/// The least traffic that a baseline covers, and about the most that is waited for.
const BASELINE_SECONDS: f64 = 2.5;
const BASELINE_WAIT_MS: u64 = 11_000;
/// Envoy opens a stream for its reports again after 5 s, and may have to try each replica.
const PLACING_WAIT_MS: u64 = 30_000;
const SAMPLE_SIZE: usize = 20;

pub fn choose(observer: &Observer, input: &Input<'_>) -> Decision {
    let (rollout, now) = (input.rollout, input.now);
    if now < observer.settled_at {
        return Err("the proxies of a replica that does not answer to find another".to_owned());
    }
    // That replica may have the canary's load reports, without which the wave would have no baseline.
    if observer.awaits_replica {
        return Err("a replica to catch up".to_owned());
    }
    if observer.proxies.is_empty() {
        return Err("a proxy that gets this snapshot to connect".to_owned());
    }
    // The best canary is healthy and has traffic to judge. The order does not depend on a proxy's replica.
    let mut rest: Vec<_> =
        observer.proxies.iter().filter(|(_, proxy)| proxy.wave.is_none()).collect();
    rest.sort_by_key(|(key, proxy)| {
        (!proxy.is_synced, proxy.tally.successes == 0.0, !proxy.reports, **key)
    });
    let in_waves = |proxy: &&Proxy| proxy.wave.is_some() && proxy.fault.is_none();
    let fleet = rest.len() + observer.proxies.values().filter(in_waves).count();
    let up_to = |total: usize| (total + rest.len()).saturating_sub(fleet);

    for (index, wave) in rollout.policy.waves.iter().enumerate().skip(rollout.waves.len()) {
        let mut chosen = rest.clone();
        match wave {
            Wave::Count(count) => chosen.truncate(up_to(fleet.min(*count))),
            Wave::Share(share) => chosen.truncate(up_to(share.at_least(fleet))),
            Wave::Region(name) => {
                // Passing it unseen would let a misspelt region release the version to all.
                if !observer.proxies.values().any(|proxy| proxy.region == *name) {
                    return Err(format!("a proxy of region {name:?} to connect"));
                }
                chosen.retain(|(_, proxy)| proxy.region == *name);
            }
        }
        if !chosen.is_empty() {
            return open(observer, index, &chosen, input);
        }
    }
    Ok(Step::Complete)
}

fn open(
    observer: &Observer,
    index: usize,
    chosen: &[(&u64, &Proxy)],
    input: &Input<'_>,
) -> Decision {
    let own = traffic::sample(chosen.iter().map(|(_, proxy)| &proxy.tally));
    let waited = observer.open.map_or(0, |(_, since)| input.now - since);
    let has_baseline = |proxy: &Proxy| !proxy.reports || proxy.tally.seconds >= BASELINE_SECONDS;
    let is_placing = observer.shared_ids.is_placing(input.now);
    let is_measured = traffic::is_sufficient(&own)
        && chosen.iter().all(|(_, proxy)| has_baseline(proxy))
        && !is_placing;
    let limit = BASELINE_WAIT_MS + 2 * observer.report_every_ms;
    let limit = limit + if is_placing { PLACING_WAIT_MS } else { 0 };
    if input.rollout.policy.bake.0 > 0 && waited < limit && !is_measured {
        return Err(format!("load reports, to know the traffic before wave {}", index + 1));
    }

    let mut members: Vec<u64> = chosen.iter().map(|(key, _)| **key).collect();
    members.sort_unstable();
    let stays =
        |(key, proxy): &(&u64, &Proxy)| proxy.wave.is_none() && members.binary_search(key).is_err();
    let control =
        traffic::sample(observer.proxies.iter().filter(stays).map(|(_, proxy)| &proxy.tally));
    let controlled = control.proxies > 0;
    let others = if controlled { control } else { observer.sample(|proxy| proxy.listed) };
    let wave = Opened {
        proxies: members.len(),
        sample: chosen.iter().filter_map(|(_, proxy)| proxy.id.clone()).take(SAMPLE_SIZE).collect(),
        baseline: Baseline { own, others, controlled },
        ..Opened::default()
    };
    Ok(Step::Open(Box::new(Opening { index, members, wave })))
}

/// A step, or why there is none yet.
pub type Decision = Result<Step, String>;
