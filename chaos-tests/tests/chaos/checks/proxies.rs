//! What proxies held and served, and how everything ended.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use crate::history::History;

pub fn proxies_see_only_committed_configuration(history: &History) -> Result<()> {
    let committed = history.generations.iter().filter(|generation| generation.committed);
    let committed: BTreeSet<_> =
        committed.map(|generation| (&generation.subject, generation.number)).collect();
    ensure!(!history.observations.is_empty(), "no proxy saw anything");
    for seen in &history.observations {
        let is_committed = |number| committed.contains(&(&seen.subject, number));
        ensure!(seen.generation.is_none_or(is_committed), "never committed: {seen:?}");
    }
    Ok(())
}

pub fn proxies_never_go_backwards(history: &History) -> Result<()> {
    let mut last = BTreeMap::new();
    for seen in history.observations.iter().filter(|seen| seen.generation.is_some()) {
        if let Some(before) = last.insert((&seen.proxy, seen.part), seen) {
            ensure!(before.generation <= seen.generation, "{seen:?} came after {before:?}");
        }
    }
    Ok(())
}

pub fn proxies_are_never_emptied(history: &History) -> Result<()> {
    let emptied = history.observations.iter().find(|seen| seen.generation.is_none());
    ensure!(emptied.is_none(), "{emptied:?}");
    Ok(())
}

/// Each generation deletes the cluster of the one before.
pub fn deletions_arrive(history: &History) -> Result<()> {
    for (proxy, held) in &history.end.proxies {
        let latest = history.latest(&held.site);
        let deleted: Vec<_> =
            held.clusters.iter().filter(|number| Some(**number) != latest).collect();
        ensure!(deleted.is_empty(), "{proxy} still has the clusters {deleted:?}, at {latest:?}");
    }
    Ok(())
}

pub fn no_request_fails(history: &History) -> Result<()> {
    ensure!(!history.traffic.is_empty(), "no Envoy had traffic");
    for (envoy, traffic) in &history.traffic {
        let (sent, failed, first) =
            (traffic.sent, traffic.failures.len(), traffic.failures.first());
        ensure!(sent > 0 && failed == 0, "{envoy} failed {failed} of {sent}, first {first:?}");
    }
    Ok(())
}

/// All members have one leader and one revision, and all proxies have the last generations.
pub fn all_converges(history: &History) -> Result<()> {
    let mut states = BTreeMap::new();
    for (member, replica) in &history.end.members {
        let replica = replica.as_ref().with_context(|| format!("{member} does not answer"))?;
        let leader = replica.leader.as_ref().with_context(|| format!("{member} has no leader"))?;
        states.insert((leader, replica.revision), member);
    }
    ensure!(states.len() == 1, "leaders and revisions differ: {states:?}");
    ensure!(!history.end.proxies.is_empty(), "there are no proxies");
    for (proxy, held) in &history.end.proxies {
        let latest = history.latest(&held.site);
        let has_latest = latest.is_some_and(|number| held.clusters.contains(&number));
        ensure!(has_latest && history.routed(proxy) == latest, "{proxy} lacks {latest:?}");
    }
    let last: BTreeMap<_, _> =
        history.observations.iter().map(|seen| ((&seen.proxy, seen.part), seen)).collect();
    for seen in last.into_values().filter(|seen| seen.generation.is_some()) {
        let latest = history.latest(&seen.subject);
        ensure!(seen.generation == latest, "{latest:?} did not follow {seen:?}");
    }
    Ok(())
}
