//! Compares the versions that a proxy arrives with to the replica's own, so that a stale replica takes no proxy back.

use chancery_proto::canonical_name;

use super::error::StreamError;
use crate::model::Position;
use crate::names::Name;
use crate::version::Version;
use crate::watch::Claim;
use crate::wire::Request;
use crate::wire::methods::Mode;

/// How current the replica was when it took the stream.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub position: Position,
    /// A leader confirmed that nothing later had been committed.
    pub confirmed: bool,
}

impl Standing {
    /// Whether serving a proxy that holds `version` could take it backwards.
    pub fn is_behind(self, version: &Version) -> bool {
        version.position > self.position && !self.confirmed
    }
}

/// `None` if the proxy holds nothing of this kind.
pub fn read_claim(
    mode: Mode,
    request: &Request<'_>,
    standing: Standing,
) -> Result<Option<Claim>, StreamError> {
    let ours = |text| match Version::parse(text) {
        Some(version) if standing.is_behind(&version) => Err(StreamError::Behind),
        version => Ok(version.filter(|version| {
            version.position <= standing.position
                && version.position.epoch == standing.position.epoch
        })),
    };
    Ok(match mode {
        Mode::Sotw if !request.version.is_empty() => Some(Claim::Whole(ours(request.version)?)),
        Mode::Delta if request.claim_count() > 0 => {
            let each = request.claims().map(|claim| {
                let (name, version) = claim?;
                Ok((Name::from(canonical_name(name)), ours(version)?))
            });
            Some(Claim::Each(each.collect::<Result<_, StreamError>>()?))
        }
        _ => None,
    })
}
