//! A proxy that rejects the version that it starts with has nothing to serve, so it is given the last accepted one.
//!
//! It stays there, and counts as having rejected the newer version, until another is written. Only a proxy's own
//! rejection takes it back: one that can take the newest version never sees an earlier one.

use std::sync::Arc;

use chancery_proto::Kind;

use super::state::{Fallback, Start, Stream};
use crate::model::Snapshot;
use crate::status::VersionRejected;
use crate::time::Micros;
use crate::watch::Channel;

/// The type for which the proxy has rejected the newest version's own content, and its words.
fn rejection_of_version(stream: &Stream) -> Option<(Kind, &str)> {
    let (goal, latest) = (&stream.goal.as_ref()?.snapshot, &stream.latest.as_ref()?.snapshot);
    let of_version = |channel: &Channel| {
        let Some(rejection) = &channel.rejection else { return false };
        let mut names = rejection.doubt.iter().map(|it| goal.table(channel.kind).contains(it));
        // Live endpoints travel with the version's own, and a rejection does not say which it was.
        let is_own = match channel.kind {
            Kind::Endpoints => !rejection.doubt.is_empty() && names.all(|is_own| is_own),
            _ => names.any(|is_own| is_own),
        };
        is_own && channel.is_idle() && !channel.is_in_flight() && goal.is_same_version(latest)
    };
    let channel = stream.channels.iter().find(|channel| of_version(channel))?;
    Some((channel.kind, &channel.rejection.as_ref()?.error))
}

/// Puts the last accepted version in the place of the latest target, for as long as that is called for.
pub fn fall_back(stream: &mut Stream, now: Micros) {
    if matches!(stream.start, Start::Over) {
        return;
    }
    let rejection = rejection_of_version(stream).map(|(kind, error)| (kind, error.to_owned()));
    let Some(latest) = &mut stream.latest else { return };
    match (&mut stream.start, rejection) {
        (Start::Cold, Some((kind, error))) if !stream.resumed => {
            stream.accepted_version = None;
            let version = latest.snapshot.version;
            let earlier = latest.snapshot.fallback.clone().filter(|it| it.version < version);
            let Some(served) = earlier else { return };
            let rejected = std::mem::replace(&mut latest.snapshot, served.clone());
            stream.start = Start::FellBack(Box::new(Fallback { kind, error, rejected, served }));
        }
        (Start::FellBack(it), _) if latest.snapshot.is_same_version(&it.rejected) => {
            it.rejected = std::mem::replace(&mut latest.snapshot, it.served.clone());
            return;
        }
        (Start::FellBack(it), _) if !Arc::ptr_eq(&latest.snapshot, &it.served) => {
            stream.start = Start::Over;
        }
        // It takes neither, and then the newer one is the better to hold part of.
        (Start::FellBack(it), Some(_)) => {
            latest.snapshot = it.rejected.clone();
            (stream.start, stream.accepted_version) = (Start::Over, None);
        }
        _ => return,
    }
    // No lane knows of this change.
    stream.retargeted = true;
    stream.granted.get_or_insert(now);
}

/// Call it when every type that the proxy has asked for is accepted. A starting proxy asks for listeners last.
fn note_whole_version(stream: &mut Stream) {
    let has_listeners = |it: &Arc<Snapshot>| !it.table(Kind::Listener).is_empty();
    let awaits_listeners = stream.only.is_none()
        && stream.channel(Kind::Listener).is_none()
        && stream.goal.as_ref().is_some_and(|goal| has_listeners(&goal.snapshot));
    if stream.is_cold() && !awaits_listeners {
        stream.start = Start::Over;
    }
}

/// The version that the proxy has rejected, once for each.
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
    let accepted = |channel: &Channel| {
        channel.rejection.is_none() && channel.judged() >= goal.snapshot.revision
    };
    let is_news = stream.accepted_version != Some(goal.snapshot.version) || stream.is_cold();
    if is_news && stream.channels.iter().all(accepted) {
        stream.accepted_version = Some(goal.snapshot.version);
        note_whole_version(stream);
    }
}
