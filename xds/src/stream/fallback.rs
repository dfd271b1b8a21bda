//! A proxy that rejects the version that it starts with has nothing to serve, so it is given the last accepted one.
//!
//! It stays there, and counts as having rejected the newer version, until another is written. Only a proxy's own
//! rejection takes it back: one that can take the newest version never sees an earlier one.

use std::sync::Arc;

use chancery_proto::Kind;

use super::Stream;
use super::watch::Channel;
use crate::hub::VersionRejected;
use crate::model::{Snapshot, Target};
use crate::time::Micros;

#[derive(Default)]
pub enum Start {
    /// The proxy has yet to accept a whole version on this stream.
    #[default]
    Cold,
    FellBack(Box<Fallback>),
    Over,
}

pub struct Fallback {
    pub kind: Kind,
    pub error: String,
    rejected: Arc<Snapshot>,
    pub served: Arc<Snapshot>,
}

fn is_same_version(a: &Snapshot, b: &Snapshot) -> bool {
    a.version == b.version && a.name == b.name
}

impl Stream {
    /// The type for which the proxy has rejected the newest version's own content, and its words.
    fn rejection_of_version(&self) -> Option<(Kind, &str)> {
        let (goal, latest) = (&self.goal.as_ref()?.snapshot, &self.latest.as_ref()?.snapshot);
        let of_version = |channel: &Channel| {
            let Some(rejection) = &channel.rejection else { return false };
            let mut names = rejection.doubt.iter().map(|it| goal.table(channel.kind).contains(it));
            // Live endpoints travel with the version's own, and a rejection does not say which it was.
            let is_own = match channel.kind {
                Kind::Endpoints => !rejection.doubt.is_empty() && names.all(|is_own| is_own),
                _ => names.any(|is_own| is_own),
            };
            is_own && channel.is_idle() && !channel.is_in_flight() && is_same_version(goal, latest)
        };
        let channel = self.channels.iter().find(|channel| of_version(channel))?;
        Some((channel.kind, &channel.rejection.as_ref()?.error))
    }

    /// Puts the last accepted version in the place of the latest target, for as long as that is called for.
    pub(super) fn fall_back(&mut self, now: Micros) {
        if matches!(self.start, Start::Over) {
            return;
        }
        let rejection = self.rejection_of_version().map(|(kind, error)| (kind, error.to_owned()));
        let Some(latest) = &mut self.latest else { return };
        match (&mut self.start, rejection) {
            (Start::Cold, Some((kind, error))) if !self.resumed => {
                self.accepted_version = None;
                let version = latest.snapshot.version;
                let earlier = latest.snapshot.fallback.clone().filter(|it| it.version < version);
                let Some(served) = earlier else { return };
                let rejected = std::mem::replace(&mut latest.snapshot, served.clone());
                self.start = Start::FellBack(Box::new(Fallback { kind, error, rejected, served }));
            }
            (Start::FellBack(it), _) if is_same_version(&latest.snapshot, &it.rejected) => {
                it.rejected = std::mem::replace(&mut latest.snapshot, it.served.clone());
                return;
            }
            (Start::FellBack(it), _) if !Arc::ptr_eq(&latest.snapshot, &it.served) => {
                self.start = Start::Over;
            }
            // It takes neither, and then the newer one is the better to hold part of.
            (Start::FellBack(it), Some(_)) => {
                latest.snapshot = it.rejected.clone();
                (self.start, self.accepted_version) = (Start::Over, None);
            }
            _ => return,
        }
        // No lane knows of this change.
        self.retargeted = true;
        self.granted.get_or_insert(now);
    }

    pub(super) fn fallback(&self) -> Option<&Fallback> {
        match &self.start {
            Start::FellBack(fallback) => Some(fallback),
            _ => None,
        }
    }

    /// What the proxy holds in the place of `target`, if it has rejected that.
    pub(super) fn fallback_from(&self, target: &Target) -> Option<&Fallback> {
        self.fallback().filter(|it| is_same_version(&it.rejected, &target.snapshot))
    }

    pub(super) fn is_cold(&self) -> bool {
        matches!(self.start, Start::Cold)
    }

    /// Call it when every type that the proxy has asked for is accepted. A starting proxy asks for listeners last.
    pub(super) fn note_whole_version(&mut self) {
        let has_listeners = |it: &Arc<Snapshot>| !it.table(Kind::Listener).is_empty();
        let awaits_listeners = self.only.is_none()
            && self.channel(Kind::Listener).is_none()
            && self.goal.as_ref().is_some_and(|goal| has_listeners(&goal.snapshot));
        if self.is_cold() && !awaits_listeners {
            self.start = Start::Over;
        }
    }

    /// The version that the proxy has rejected, once for each.
    pub fn take_rejection(&mut self) -> Option<VersionRejected> {
        let (_, error) = self.rejection_of_version().filter(|_| self.fallback().is_none())?;
        let snapshot = &self.goal.as_ref()?.snapshot;
        if self.reported_revision == snapshot.revision {
            return None;
        }
        let rejected = VersionRejected {
            snapshot: snapshot.name.clone(),
            version: snapshot.version,
            proxy: self.node.as_ref()?.id.clone(),
            error: error.to_owned(),
            accepted: self.accepted_version.filter(|version| *version < snapshot.version),
        };
        self.reported_revision = snapshot.revision;
        Some(rejected)
    }
}
