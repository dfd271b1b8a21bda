//! How the log holds an entry in memory.
//!
//! Writes of similar records have long stretches in common: the same names with the same hashes. So a command is cut at
//! places that depend only on the bytes there, and equal pieces are held once.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::Arc,
};

use chancery_map::Interner;
use prost::Message;

use crate::format::{Entry, LogId, Payload};

/// A smaller command has little to share, and cutting a larger one would hold Raft up.
pub const CUT_SIZES: Range<usize> = 8 << 10..1 << 20;
/// Pieces are twice as long on average.
const MIN_PIECE: usize = 256;

#[derive(Clone)]
pub struct Held {
    /// Without its command, if there are pieces.
    entry: Entry,
    pieces: Option<Arc<[Arc<Vec<u8>>]>>,
    /// The size of the whole entry.
    pub bytes: u64,
}

impl Held {
    pub fn id(&self) -> LogId {
        self.entry.id
    }

    pub fn into_entry(mut self) -> Entry {
        if let (Some(Payload::Proposal(proposal)), Some(pieces)) =
            (&mut self.entry.payload, self.pieces)
        {
            let pieces: Vec<_> = pieces.iter().map(|piece| piece.as_slice()).collect();
            proposal.command = pieces.concat().into();
        }
        self.entry
    }
}

/// The pieces of one log's entries.
#[derive(Default)]
pub struct Pieces {
    known: Interner<Vec<u8>>,
    hasher: RandomState,
}

impl Pieces {
    pub fn hold(&self, mut entry: Entry) -> Held {
        let bytes = entry.encoded_len() as u64;
        let pieces = match &mut entry.payload {
            Some(Payload::Proposal(proposal)) if CUT_SIZES.contains(&proposal.command.len()) => {
                let command = std::mem::take(&mut proposal.command);
                Some(cut(&command).map(|piece| self.share(piece)).collect())
            }
            _ => None,
        };
        Held { entry, pieces, bytes }
    }

    fn share(&self, piece: &[u8]) -> Arc<Vec<u8>> {
        let known = self.known.intern(self.hasher.hash_one(piece), || piece.to_vec());
        if *known == piece { known } else { Arc::new(piece.to_vec()) }
    }
}

/// A piece ends with eight bytes whose hash starts with a zero byte.
fn cut(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_end =
        |last: &[u8; 8]| u64::from_le_bytes(*last).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56 == 0;
    std::iter::from_fn(move || {
        let end = (MIN_PIECE..rest.len()).find(|end| rest[..*end].last_chunk().is_some_and(is_end));
        rest.split_off(..end.unwrap_or(rest.len())).filter(|piece| !piece.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Proposal;

    fn entry(command: Vec<u8>) -> Entry {
        let proposal = Proposal { command: command.into(), time_ms: 7, ..Proposal::default() };
        Entry { payload: Some(Payload::Proposal(proposal)), ..Entry::default() }
    }

    #[test]
    fn an_entry_comes_back_as_it_was() {
        let (pieces, mut random) = (Pieces::default(), fastrand::Rng::with_seed(1));
        for size in [0, 9, CUT_SIZES.start, CUT_SIZES.start + 1, 50_000, CUT_SIZES.end] {
            for bytes in [0..=0, 1..=1, 0..=3, 0..=255] {
                let entry = entry((0..size).map(|_| random.u8(bytes.clone())).collect());
                let held = pieces.hold(entry.clone());
                assert_eq!(held.bytes, entry.encoded_len() as u64);
                assert!(held.into_entry() == entry, "{size} of {bytes:?}");
            }
        }
    }

    #[test]
    fn similar_commands_hold_only_their_differences() {
        let (pieces, mut random) = (Pieces::default(), fastrand::Rng::with_seed(2));
        let common: Vec<u8> = (0..100_000).map(|_| random.u8(..)).collect();
        let hold =
            |own: &[u8]| pieces.hold(entry([own, &common[..777], own, &common[777..]].concat()));
        let (_first, second) = (hold(b"one"), hold(b"another").pieces.unwrap());
        let own = second.iter().filter(|piece| Arc::strong_count(piece) == 1);
        let own: usize = own.map(|piece| piece.len()).sum();
        assert!((14..5000).contains(&own), "{own}");
    }
}
