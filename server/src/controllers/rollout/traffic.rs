//! Whether a wave's traffic is worse on the new version.
//!
//! A difference counts only if it is both large and too unlikely to be chance. The second is a G-test, which stays
//! sound for a handful of requests, and is weakened by however much the traffic came in bursts before.

use std::collections::BTreeMap;

use chancery_catalog::rollouts::{Baseline, Sample};
use chancery_xds::Traffic;

/// Independent requests give this G by chance less than once in a million looks.
const CERTAIN: f64 = 25.0;
/// From here on it is worth waiting for more evidence.
const SUSPECT: f64 = 6.0;
/// A tally is halved when it covers more than this, so that it follows the present.
const WINDOW_SECONDS: f64 = 60.0;
const MAX_TALLIED_CLUSTERS: usize = 32;
const MAX_SAMPLED_CLUSTERS: usize = 8;
/// A share of errors over fewer requests is nothing to compare with.
const FEW_REQUESTS: f64 = 20.0;
/// A baseline that is worth this many independent requests shows a collapse within seconds.
const ENOUGH_REQUESTS: f64 = 60.0;
/// Below this share of the expected successes a collapse needs no second look.
const SEVERE: f64 = 0.2;
/// A severe fall is in doubt, however uneven the traffic, once this many successes were expected.
const MISSED_REQUESTS: f64 = 4.0;
/// A smaller collapse must last this long, since load has dips.
pub const LASTING_SECONDS: f64 = 9.5;
/// A cluster with this share of the successes is judged by itself.
const BUSY: f64 = 0.25;

/// One proxy's reports.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub seconds: f64,
    pub successes: f64,
    pub errors: f64,
    reports: f64,
    /// The sum of each report's squared successes over its seconds, which gives their spread.
    squares: f64,
    clusters: BTreeMap<String, f64>,
}

impl Tally {
    pub fn add(&mut self, report: &Traffic) {
        if self.seconds > WINDOW_SECONDS {
            let Tally { seconds, successes, errors, reports, squares, clusters } = self;
            let sums = [seconds, successes, errors, reports, squares];
            sums.into_iter().chain(clusters.values_mut()).for_each(|sum| *sum /= 2.0);
            clusters.retain(|_, successes| *successes >= 1.0);
        }
        let (seconds, successes) = (report.millis.max(1) as f64 / 1000.0, report.successes as f64);
        self.seconds += seconds;
        self.successes += successes;
        self.errors += report.errors as f64;
        self.reports += 1.0;
        self.squares += successes * successes / seconds;
        for (name, successes) in &report.clusters {
            if let Some(sum) = self.clusters.get_mut(name) {
                *sum += *successes as f64;
            } else if self.clusters.len() < MAX_TALLIED_CLUSTERS {
                self.clusters.insert(name.clone(), *successes as f64);
            }
        }
    }
}

/// Sums up the traffic of a group of proxies.
pub fn sample<'a>(tallies: impl Iterator<Item = &'a Tally>) -> Sample {
    let (mut sample, mut spread, mut freedom) = (Sample::default(), 0.0, 0.0);
    let mut clusters = BTreeMap::<&str, f64>::new();
    for tally in tallies.filter(|tally| tally.seconds > 0.0) {
        let rate = tally.successes / tally.seconds;
        sample.proxies += 1;
        sample.seconds += tally.seconds;
        sample.successes += tally.successes;
        sample.errors += tally.errors;
        sample.rate += rate;
        if rate > 0.0 {
            spread += tally.squares / rate - tally.successes;
            freedom += tally.reports - 1.0;
        }
        for (name, successes) in &tally.clusters {
            *clusters.entry(name).or_default() += successes / tally.seconds;
        }
    }
    let proxies = sample.proxies.max(1) as f64;
    let mut clusters: Vec<_> = clusters.into_iter().collect();
    clusters.sort_by(|a, b| b.1.total_cmp(&a.1));
    let busiest = clusters.into_iter().take(MAX_SAMPLED_CLUSTERS);
    sample.clusters = busiest.map(|(name, rate)| (name.to_owned(), rate / proxies)).collect();
    sample.rate /= proxies;
    sample.burstiness = (spread / f64::max(freedom, 1.0)).max(1.0);
    sample
}

/// Whether measuring for longer would make it no better as a baseline.
pub fn is_sufficient(sample: &Sample) -> bool {
    sample.successes == 0.0
        || sample.successes / sample.burstiness >= ENOUGH_REQUESTS
        || sample.duration() >= LASTING_SECONDS
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    Fine,
    /// It looks worse, and could still be chance.
    Doubtful,
    Worse(String),
}

/// A higher share of errors than both the wave's own past and the proxies on the last good version have.
pub fn errors(before: &Sample, now: &Sample, control: &Sample) -> Finding {
    if now.errors < 1.0 {
        return Finding::Fine;
    }
    let known = [before, control].into_iter().filter(|it| it.requests() >= FEW_REQUESTS);
    let mut references: Vec<_> = known.map(|it| (it.errors, it.requests())).collect();
    let is_compared = !references.is_empty();
    if !is_compared {
        references.push((1.0, 100.0));
    }
    let usual = references.iter().map(|(errors, all)| errors / all).fold(0.0, f64::max);
    let share = now.errors / now.requests();
    if share < (usual * 1.5).min(usual + 0.2) + 0.01 {
        return Finding::Fine;
    }
    let evidence = |&(errors, all): &(f64, f64)| {
        g(now.errors, now.requests(), errors, all)
            + g(now.successes, now.requests(), all - errors, all)
    };
    weigh(references.iter().map(evidence).fold(f64::MAX, f64::min), || {
        let against = format!(", against {:.1}% on the last good version", usual * 100.0);
        let against = if is_compared { against.as_str() } else { "" };
        format!("{:.1}% of {:.0} requests failed{against}", share * 100.0, now.requests())
    })
}

/// Far fewer successes than the wave's own past leads to expect, given how the others' have changed since.
pub fn collapse(baseline: &Baseline, now: &Sample, others: &Sample) -> Finding {
    let before = &baseline.own;
    if now.proxies == 0 || before.rate == 0.0 {
        return Finding::Fine;
    }
    // Earlier waves may be losing their traffic to this one's fault, so they excuse only so much.
    let least = if baseline.controlled { 0.0 } else { 1.0 / 3.0 };
    let trend = |then: f64, since: f64| {
        (then > 0.0 && others.proxies > 0).then(|| (since / then).clamp(least, 1.0))
    };
    let overall = trend(baseline.others.rate, others.rate);
    let expected = before.rate * overall.unwrap_or(1.0);
    let fell = |expected: f64, rate: f64, what: &str| {
        let evidence =
            g(rate * now.seconds, now.seconds, expected * before.seconds, before.seconds);
        let evidence = if now.rate > SEVERE * before.rate {
            // A short baseline can be high and even by luck.
            let bursts = [before, now, &baseline.others].map(|it| it.burstiness);
            let most = if now.duration() < LASTING_SECONDS { SUSPECT } else { f64::MAX };
            (evidence / bursts.into_iter().fold(1.0, f64::max)).min(most)
        } else if expected * now.seconds >= MISSED_REQUESTS {
            (evidence / before.burstiness).max(SUSPECT)
        } else {
            evidence / before.burstiness
        };
        weigh(evidence, || {
            format!("{what} fell from {expected:.1} to {rate:.1} a second for each proxy")
        })
    };
    let mut finding = Finding::Fine;
    if now.rate < expected * if overall.is_some() { 0.6 } else { 0.5 } {
        finding = fell(expected, now.rate, "successful requests");
    }
    for (name, rate) in before.clusters.iter().filter(|(_, rate)| **rate >= BUSY * before.rate) {
        let own_trend = trend(baseline.others.cluster(name), others.cluster(name));
        let (usual, left) = (rate * own_trend.or(overall).unwrap_or(1.0), now.cluster(name));
        // Requests that went to another cluster instead were not lost.
        let is_lost = left < SEVERE * usual && expected - now.rate > 0.7 * (usual - left);
        if is_lost && !matches!(finding, Finding::Worse(_)) {
            match fell(usual, left, &format!("successful requests to cluster {name:?}")) {
                Finding::Fine => {}
                found => finding = found,
            }
        }
    }
    finding
}

fn weigh(evidence: f64, describe: impl FnOnce() -> String) -> Finding {
    match evidence {
        CERTAIN.. => Finding::Worse(describe()),
        SUSPECT.. => Finding::Doubtful,
        _ => Finding::Fine,
    }
}

/// The G statistic of two counts, each with its exposure, against their having one rate.
fn g(a: f64, a_exposure: f64, b: f64, b_exposure: f64) -> f64 {
    let pooled = (a + b) / (a_exposure + b_exposure);
    let term = |count: f64, exposure: f64| {
        if count > 0.0 { count * (count / (pooled * exposure)).ln() } else { 0.0 }
    };
    2.0 * (term(a, a_exposure) + term(b, b_exposure))
}
