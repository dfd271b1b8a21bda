//! Falls back to the last accepted version for a starting proxy that rejects its first version, and so has nothing to
//! serve.
//!
//! The proxy stays there, and counts as having rejected the newer version, until another is written. Only its own NACK
//! causes this: a proxy that accepts the newest version never sees an earlier one.

use std::sync::Arc;

use chancery_proto::Kind;

use super::state::{Fallback, Startup, Stream};
use crate::names::Name;
use crate::status::VersionRejected;
use crate::time::Micros;
use crate::watch::Watch;

/// The kind and error of a NACK, if it is about the newest version's own resources.
fn rejection_of_version(stream: &Stream) -> Option<(Kind, &str)> {
    let (goal, latest) = (&stream.goal.as_ref()?.snapshot, &stream.latest.as_ref()?.snapshot);
    let of_version = |watch: &Watch| {
        let mut names = watch.uncertain().map(|name| goal.table(watch.kind).contains(name));
        // Live resources share responses with the version's own, and a NACK does not say which were at fault.
        let is_live =
            |name: &Name| watch.base.contains(name) && !goal.table(watch.kind).contains(name);
        let is_own = match watch.kind {
            Kind::Secret if watch.uncertain().any(is_live) => false,
            Kind::Endpoints => watch.uncertain().next().is_some() && names.all(|is_own| is_own),
            _ => names.any(|is_own| is_own),
        };
        is_own && watch.is_idle() && !watch.is_in_flight() && goal.is_same_version(latest)
    };
    let watch = stream.watches.iter().find(|watch| of_version(watch))?;
    Some((watch.kind, &watch.rejection.as_ref()?.error))
}

/// Replaces the latest target with the last accepted version, for as long as the proxy rejects the former.
pub fn fall_back(stream: &mut Stream, now: Micros) {
    if matches!(stream.startup, Startup::Done) {
        return;
    }
    let rejection = rejection_of_version(stream).map(|(kind, error)| (kind, error.to_owned()));
    let Some(latest) = &mut stream.latest else { return };
    match (&mut stream.startup, rejection) {
        (Startup::Cold, Some((kind, error))) if !stream.resumed => {
            stream.accepted_version = None;
            let version = latest.snapshot.version;
            let earlier =
                latest.snapshot.fallback.clone().filter(|earlier| earlier.version < version);
            let Some(served) = earlier else { return };
            let rejected = std::mem::replace(&mut latest.snapshot, served.clone());
            stream.startup =
                Startup::FellBack(Box::new(Fallback { kind, error, rejected, served }));
        }
        (Startup::FellBack(fallback), _) if latest.snapshot.is_same_version(&fallback.rejected) => {
            fallback.rejected = std::mem::replace(&mut latest.snapshot, fallback.served.clone());
            return;
        }
        (Startup::FellBack(fallback), _) if !Arc::ptr_eq(&latest.snapshot, &fallback.served) => {
            stream.startup = Startup::Done;
        }
        // The proxy rejects both versions, so it is better left with a part of the newer one.
        (Startup::FellBack(fallback), Some(_)) => {
            latest.snapshot = fallback.rejected.clone();
            (stream.startup, stream.accepted_version) = (Startup::Done, None);
        }
        _ => return,
    }
    // The scheduler does not know of this change, so the stream gives itself the turn.
    stream.retargeted = true;
    stream.full_turn.get_or_insert(now);
}

/// Returns the version that the proxy has rejected, once for each version.
pub fn take_rejection(stream: &mut Stream) -> Option<VersionRejected> {
    let (_, error) = rejection_of_version(stream).filter(|_| stream.fallback().is_none())?;
    let snapshot = &stream.goal.as_ref()?.snapshot;
    if stream.reported_revision == snapshot.revision {
        return None;
    }
    let rejected = VersionRejected {
        snapshot: snapshot.name.clone(),
        version: snapshot.version,
        proxy: stream.node.as_ref()?.id.clone(),
        error: error.to_owned(),
        accepted: stream.accepted_version.filter(|version| *version < snapshot.version),
    };
    stream.reported_revision = snapshot.revision;
    Some(rejected)
}

pub fn note_accepted_version(stream: &mut Stream) {
    let Some(goal) = &stream.goal else { return };
    let accepted = |watch: &Watch| {
        watch.rejection.is_none() && watch.answered_revision() >= goal.snapshot.revision
    };
    let has_changed = stream.accepted_version != Some(goal.snapshot.version) || stream.is_cold();
    if !has_changed || !stream.watches.iter().all(accepted) {
        return;
    }
    stream.accepted_version = Some(goal.snapshot.version);
    // A starting proxy asks for listeners last.
    let awaits_listeners = stream.only_kind.is_none()
        && stream.watch(Kind::Listener).is_none()
        && !goal.snapshot.table(Kind::Listener).is_empty();
    if stream.is_cold() && !awaits_listeners {
        stream.startup = Startup::Done;
    }
}
