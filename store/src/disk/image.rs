//! An image is the whole state in one checksummed file. Checkpoints and backups are images.
//!
//! Layout: 8 bytes that name the kind, the format (u32), rows each behind its length (u32), a length of 0, and the
//! SHA-256 of all that. Numbers are big-endian. The head is the first row, and bodies are the last.

use bytes::Bytes;
use prost::{Message, length_delimiter_len};

use crate::{
    BodyHash, Keys, format as pb,
    state::{State, rows::rows},
};

/// The kind, the format, the last length and the checksum.
const FRAME_BYTES: u64 = 8 + 4 + 4 + 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Checkpoint,
    /// Holds nothing about the cluster's members.
    Backup,
}

impl Kind {
    pub fn magic(self) -> &'static [u8; 8] {
        match self {
            Kind::Checkpoint => b"CHANCKPT",
            Kind::Backup => b"CHANBKUP",
        }
    }

    /// The exact size of the image, found without reading a body.
    pub fn size(self, state: &State, head: pb::HeadRow, keys: &Keys) -> u64 {
        let field = |length: u64| 1 + length_delimiter_len(length as usize) as u64 + length;
        let empty = pb::Body {
            key_id: keys.current().into(),
            ..pb::Body::plain(BodyHash::default(), Bytes::new())
        };
        let bodies = state.bodies.sizes().map(|(_, size)| match size + keys.overhead() {
            0 => field(empty.encoded_len() as u64),
            data => field(empty.encoded_len() as u64 + field(data)),
        });
        let rows = rows(state, head, self == Kind::Checkpoint).map(|row| row.encoded_len() as u64);
        FRAME_BYTES + rows.chain(bodies).map(|length| 4 + length).sum::<u64>()
    }
}

/// Where a body's row is in an image.
#[derive(Clone, Copy)]
pub struct Location {
    pub offset: u64,
    pub length: u32,
}
