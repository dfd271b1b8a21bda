//! xDS version strings: `EPOCH-REVISION-HASH`. A state-of-the-world CDS version adds `-TAGS` while clusters retire.
//!
//! Proxies send these strings to other replicas and to later releases, so the format may be extended but not changed.

use std::fmt;

use crate::model::{Entry, Position};

/// A version names at most this many retiring clusters, the most recently written ones.
const MAX_TAGS: usize = 128;
const TAG_DIGITS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub position: Position,
    pub hash: u64,
    /// The tags of the retiring clusters that the proxy has accepted. The next replica could not tell them from the
    /// revision.
    pub retiring: Vec<u32>,
}

impl Version {
    pub fn new(epoch: u64, revision: u64, hash: u64) -> Version {
        Version { position: Position { epoch, revision }, hash, retiring: Vec::new() }
    }

    /// `None` for another server's version.
    pub fn parse(text: &str) -> Option<Version> {
        let mut parts = text.splitn(4, '-');
        let epoch = parts.next()?.parse().ok()?;
        let revision = parts.next()?.parse().ok()?;
        let hash = u64::from_str_radix(parts.next().filter(|hash| hash.len() == 16)?, 16).ok()?;
        let tags = parts.next().unwrap_or("");
        if tags.len() > MAX_TAGS * TAG_DIGITS {
            return None;
        }
        let tag_at = |at| u32::from_str_radix(tags.get(at..at + TAG_DIGITS)?, 16).ok();
        let retiring = (0..tags.len()).step_by(TAG_DIGITS).map(tag_at).collect::<Option<_>>()?;
        Some(Version { retiring, ..Version::new(epoch, revision, hash) })
    }
}

pub fn tag(entry: &Entry) -> u32 {
    entry.hash() as u32
}

pub fn tags<'a>(retiring: impl Iterator<Item = &'a Entry>) -> Vec<u32> {
    let mut newest: Vec<_> =
        retiring.map(|entry| (std::cmp::Reverse(entry.revision), tag(entry))).collect();
    newest.sort_unstable();
    newest.into_iter().take(MAX_TAGS).map(|(_, tag)| tag).collect()
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{:016x}", self.position.epoch, self.position.revision, self.hash)?;
        if !self.retiring.is_empty() {
            f.write_str("-")?;
        }
        self.retiring.iter().try_for_each(|tag| write!(f, "{tag:08x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_fixed() {
        let version =
            Version { retiring: vec![1, 0xabcdef12], ..Version::new(1798178000, 42, 0xff) };
        let text = "1798178000-42-00000000000000ff-00000001abcdef12";
        assert_eq!(version.to_string(), text);
        assert_eq!(Version::parse(text), Some(version));
    }

    #[test]
    fn other_servers_versions_are_unknown() {
        for text in
            ["", "7", "v1", "2024-01-02", "2024-01-02T03:04:05Z/7", "1-2-00000000000000ff-é1234567"]
        {
            assert_eq!(Version::parse(text), None, "{text}");
        }
    }
}
