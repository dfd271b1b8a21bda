//! Compares a proxy's versions with the replica's revision, so that a stale replica never rolls a proxy back.

use chancery_proto::canonical_name;

use super::error::StreamError;
use crate::model::Position;
use crate::names::Name;
use crate::version::Version;
use crate::watch::InitialVersions;
use crate::wire::{Mode, Request};

/// How current the replica was when it admitted the stream.
#[derive(Clone, Copy, Debug, Default)]
pub struct Freshness {
    pub position: Position,
    /// A leader confirmed that nothing later had been committed.
    pub confirmed: bool,
}

impl Freshness {
    /// Whether serving a proxy that holds `version` could roll it back.
    pub fn is_behind(self, version: &Version) -> bool {
        version.position > self.position && !self.confirmed
    }
}

/// Reads the versions in a watch's first request. Returns `None` if the proxy holds nothing of this kind.
pub fn read_initial_versions(
    mode: Mode,
    request: &Request<'_>,
    freshness: Freshness,
) -> Result<Option<InitialVersions>, StreamError> {
    let ours = |text| match Version::parse(text) {
        Some(version) if freshness.is_behind(&version) => Err(StreamError::Behind),
        version => Ok(version.filter(|version| {
            version.position <= freshness.position
                && version.position.epoch == freshness.position.epoch
        })),
    };
    Ok(match mode {
        Mode::Sotw if !request.version.is_empty() => {
            Some(InitialVersions::Sotw(ours(request.version)?))
        }
        Mode::Delta if request.initial_versions.count > 0 => {
            let each = request.initial_versions().map(|pair| {
                let (name, version) = pair?;
                Ok((Name::from(canonical_name(name)), ours(version)?))
            });
            Some(InitialVersions::Delta(each.collect::<Result<_, StreamError>>()?))
        }
        _ => None,
    })
}
