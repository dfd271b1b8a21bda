//! Puts what the replicas know of a proxy into words.

use std::time::Duration;

use chancery_api::diagnosis::Cause;
use chancery_catalog::{Scope, snapshot};
use chancery_store::View;
use chancery_xds::{Diagnosis, Standing, SyncState};

use crate::fleet::{Diagnosed, Findings};

/// The rollout that is releasing a snapshot's current version, or that this version undid.
pub struct Release {
    /// The snapshot, or the layer that leads the rollout.
    pub name: String,
    pub state: String,
    pub is_undone: bool,
}

/// Which snapshot a node gets, and why. Names outside the scope are not looked up.
pub fn selection(view: &View, scope: &Scope, id: &str, cluster: &str) -> String {
    let is_layer = |name: &str| scope.covers(name) && snapshot::is_layer(view, name);
    let is_served =
        |name: &str| scope.covers(name) && snapshot::visible(view, name).is_ok() && !is_layer(name);
    let chosen = match (is_served(id), is_served(cluster)) {
        (true, true) if id != cluster => {
            format!("{id:?} is named by its node.id, which wins over its node.cluster {cluster:?}")
        }
        (true, _) => format!("{id:?} is named by its node.id"),
        (false, true) => format!("{cluster:?} is named by its node.cluster"),
        (false, false) => {
            format!("no snapshot is named by its node.id {id:?} or its node.cluster {cluster:?}")
        }
    };
    match [id, cluster].into_iter().take_while(|name| !is_served(name)).find(|name| is_layer(name))
    {
        Some(layer) => format!("{chosen}; {layer:?} is a layer, and no proxy is served from one"),
        None => chosen,
    }
}

/// The cause, and the verdict without its subject.
pub fn of_process(
    process: &Diagnosed,
    selection: &str,
    release: Option<&Release>,
) -> (Cause, String) {
    let Diagnosed { replica, is_replica_behind, diagnosis } = process;
    let Diagnosis { status, target_version, waiting_for, .. } = diagnosis;
    if *is_replica_behind {
        let why = format!("is on replica {replica}, which is behind and may lack your change");
        return (Cause::ReplicaBehind, why);
    }
    let (Some(name), Some((newest, _)), Some(target)) =
        (&status.snapshot, diagnosis.newest, *target_version)
    else {
        return (Cause::NoSnapshot, format!("gets nothing, because {selection}"));
    };
    let current = format!("version {newest} of {name:?}");
    let rollout = match release {
        Some(release) if release.name != *name => format!("rollout of layer {:?}", release.name),
        _ => "rollout".to_owned(),
    };
    match status.state {
        SyncState::Rejected if diagnosis.has_fallen_back => {
            let why =
                format!("rejected {current} when it started, and fell back to version {target}");
            (Cause::Rejected, why)
        }
        SyncState::Rejected => {
            let rejected = status.types.iter().find(|(_, it)| it.state == SyncState::Rejected);
            let kind = rejected.map_or("last", |(kind, _)| kind);
            (
                Cause::Rejected,
                format!("rejected the {kind} update for version {target} of {name:?}"),
            )
        }
        _ if diagnosis.is_held_back => {
            let state = release.map_or("running", |release| &release.state);
            let why = format!("the {state} {rollout} has not reached it with {current}");
            (Cause::HeldBack, format!("is held back on version {target}, because {why}"))
        }
        SyncState::Pending | SyncState::Waiting => {
            let what = waiting_for.as_deref().unwrap_or("its next turn");
            (
                Cause::Pending,
                format!("does not have all of {current} yet: its stream is waiting for {what}"),
            )
        }
        SyncState::Synced if release.is_some_and(|release| release.is_undone) => {
            (Cause::Undone, format!("has the current {current}, which undid the last {rollout}"))
        }
        SyncState::Synced => {
            (Cause::Current, format!("has the current {current}{}", gap(diagnosis)))
        }
    }
}

/// What keeps a resource from a proxy that is in sync.
fn gap(diagnosis: &Diagnosis) -> String {
    // A bootstrap may name a runtime layer that is written only when it is needed.
    let first = |standing| {
        let mut groups = diagnosis.resources.iter();
        let group = groups.find(|it| it.standing == standing && it.kind != "runtime")?;
        let more =
            if group.count > 1 { format!(" and {} more", group.count - 1) } else { String::new() };
        Some(format!("{} {:?}{more}", group.kind, group.names.first()?))
    };
    match (first(Standing::Missing), first(Standing::Unrequested)) {
        (Some(missing), _) => format!(", but asks for {missing}, which Chancery does not have"),
        (None, Some(unrequested)) => format!(", but does not ask for {unrequested}"),
        (None, None) => String::new(),
    }
}

/// The cause and the verdict, without its subject, for a node id that no replica has.
pub fn of_absence(found: &Findings, scope: &Scope) -> (Cause, String) {
    let ago = |ms: u64| humantime::format_duration(Duration::from_secs(ms / 1000));
    let Findings { last_seen, denied, unreachable, .. } = found;
    // A stream that loses its access ends with the refusal, so the two times are about equal.
    let is_latest = |ms: u64| last_seen.as_ref().is_none_or(|seen| ms <= seen.ago_ms + 1000);
    if let Some(denied) = denied.as_ref().filter(|denied| is_latest(denied.ago_ms)) {
        let why =
            "its certificate does not cover the snapshot that its node.id or node.cluster selects";
        let (replica, ago) = (&denied.replica, ago(denied.ago_ms));
        return (
            Cause::Denied,
            format!("was refused by replica {replica} {ago} ago, because {why}"),
        );
    }
    let history = match last_seen {
        Some(seen) => format!(", and was last on replica {} {} ago", seen.replica, ago(seen.ago_ms)),
        None if scope.is_limited() => ", or gets a snapshot that this token does not cover".to_owned(),
        None => ", and no replica remembers it: check its node.id, and the addresses and TLS files in its bootstrap".to_owned(),
    };
    match &unreachable[..] {
        [] => (Cause::Absent, format!("is not connected{history}")),
        silent => {
            let silent = silent.join(", ");
            (
                Cause::Unknown,
                format!("is on no replica that answers (no answer from {silent}){history}"),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peers::Sighting;

    fn seen(ago_ms: u64) -> Option<Sighting> {
        Some(Sighting { replica: "b".into(), cluster: String::new(), ago_ms, has_left: true })
    }

    #[test]
    fn a_refusal_explains_an_absence_only_until_the_proxy_has_been_let_in() {
        let cause = |denied, last_seen| {
            let found = Findings { denied, last_seen, ..Findings::default() };
            of_absence(&found, &Scope::default()).0
        };
        assert_eq!(cause(seen(5000), None), Cause::Denied);
        assert_eq!(cause(seen(5000), seen(60_000)), Cause::Denied);
        assert_eq!(cause(seen(60_000), seen(5000)), Cause::Absent);
    }

    #[test]
    fn a_proxy_in_sync_with_a_stale_replica_is_not_called_current() {
        let mut diagnosis =
            Diagnosis { target_version: Some(1), newest: Some((1, 1)), ..Diagnosis::default() };
        (diagnosis.status.snapshot, diagnosis.status.state) = (Some("a".into()), SyncState::Synced);
        let mut process = Diagnosed { replica: "b".into(), is_replica_behind: false, diagnosis };
        assert_eq!(of_process(&process, "", None).0, Cause::Current);
        process.is_replica_behind = true;
        assert_eq!(of_process(&process, "", None).0, Cause::ReplicaBehind);
    }
}
