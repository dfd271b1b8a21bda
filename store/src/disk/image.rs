//! Writing an image: the whole state in one checksummed file. Checkpoints and backups are images.
//!
//! Layout: 8 bytes that tell which, the format (u32), rows each behind its length (u32), a length of 0, and the SHA-256
//! of all that. Numbers are big-endian. The head is the first row, and bodies are the last.

use std::collections::HashMap;

use bytes::Bytes;
use prost::{Message, length_delimiter_len};
use sha2::{Digest, Sha256};

use super::{image_reader::Place, read_view::Cut};
use crate::{
    BodyHash, Keys, OpenError,
    format::{self as pb, Content},
    state::{RowId, State},
};

const PIECE_BYTES: usize = 1 << 20;
/// The kind, the format, the last length and the checksum.
const FRAME_BYTES: u64 = 8 + 4 + 4 + 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Checkpoint,
    /// Has nothing of the cluster's members.
    Backup,
}

impl Kind {
    pub fn magic(self) -> &'static [u8; 8] {
        match self {
            Kind::Checkpoint => b"CHANCKPT",
            Kind::Backup => b"CHANBKUP",
        }
    }

    fn rows(
        self,
        state: &State,
        head: pb::HeadRow,
    ) -> impl Iterator<Item = pb::Row> + Send + use<> {
        let is_wanted = move |id: &RowId| match id {
            RowId::Head => false,
            RowId::Writer(_) | RowId::Member(_) => self == Kind::Checkpoint,
            _ => true,
        };
        let (ids, state) = (state.row_ids().filter(is_wanted), state.clone());
        let head = pb::Row { content: Some(Content::Head(head)) };
        std::iter::once(head).chain(ids.filter_map(move |id| state.row(&id)))
    }

    /// The exact size of the image, found without reading a body.
    pub fn size(self, state: &State, head: pb::HeadRow, keys: &Keys) -> u64 {
        let field = |length: u64| 1 + length_delimiter_len(length as usize) as u64 + length;
        let empty = pb::Body {
            key_id: keys.current().into(),
            ..pb::Body::plain(BodyHash::default(), Bytes::new())
        };
        let bodies = state.body_sizes().map(|(_, size)| match size + keys.overhead() {
            0 => field(empty.encoded_len() as u64),
            data => field(empty.encoded_len() as u64 + field(data)),
        });
        let rows = self.rows(state, head).map(|row| row.encoded_len() as u64);
        FRAME_BYTES + rows.chain(bodies).map(|length| 4 + length).sum::<u64>()
    }
}

/// Makes an image a piece at a time, and holds no more than one piece of it.
pub struct Encoder {
    kind: Kind,
    cut: Cut,
    keys: Keys,
    rows: Box<dyn Iterator<Item = pb::Row> + Send>,
    bodies: Box<dyn Iterator<Item = (BodyHash, u64)> + Send>,
    /// Taken by the last piece.
    sum: Option<Sha256>,
    offset: u64,
    /// Where the bodies went. Only for a checkpoint.
    pub places: HashMap<BodyHash, Place>,
}

impl Encoder {
    pub fn new(kind: Kind, cut: Cut, head: pb::HeadRow, keys: Keys) -> Encoder {
        let (rows, bodies) =
            (Box::new(kind.rows(&cut.state, head)), Box::new(cut.state.body_sizes()));
        Encoder {
            kind,
            cut,
            keys,
            rows,
            bodies,
            sum: Some(Sha256::new()),
            offset: 0,
            places: HashMap::new(),
        }
    }

    pub fn piece(&mut self) -> Result<Option<Bytes>, OpenError> {
        let Some(mut sum) = self.sum.take() else { return Ok(None) };
        let (mut piece, mut is_last) = (Vec::new(), false);
        if self.offset == 0 {
            piece.extend(self.kind.magic().iter().chain(&self.cut.state.version().to_be_bytes()));
        }
        while piece.len() < PIECE_BYTES && !is_last {
            let (row, hash) = match self.rows.next() {
                Some(row) => (row, None),
                None => match self.bodies.next() {
                    Some((hash, _)) => {
                        (self.keys.seal_body(hash, self.cut.body(&hash)?), Some(hash))
                    }
                    None => (pb::Row::default(), None),
                },
            };
            // A row is no larger than the transaction that made it.
            let length = u32::try_from(row.encoded_len()).map_err(OpenError::start)?;
            piece.extend(length.to_be_bytes());
            if let Some(hash) = hash.filter(|_| self.kind == Kind::Checkpoint) {
                self.places
                    .insert(hash, Place { offset: self.offset + piece.len() as u64, length });
            }
            piece.reserve(length as usize);
            row.encode(&mut piece).map_err(OpenError::start)?;
            is_last = length == 0;
        }
        sum.update(&piece);
        match is_last {
            true => piece.extend(sum.finalize()),
            false => self.sum = Some(sum),
        }
        self.offset += piece.len() as u64;
        Ok(Some(piece.into()))
    }
}
