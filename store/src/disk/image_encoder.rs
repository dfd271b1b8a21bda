//! Writing an image.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use sha2::{Digest, Sha256};

use super::{
    image::{Kind, Location},
    read_view::ReadView,
};
use crate::{BodyHash, Keys, OpenError, format as pb, state::rows::rows};

const CHUNK_BYTES: usize = 1 << 20;

/// Encodes an image chunk by chunk, and holds no more than one chunk in memory.
pub struct Encoder {
    kind: Kind,
    view: ReadView,
    keys: Keys,
    rows: Box<dyn Iterator<Item = pb::Row> + Send>,
    bodies: Box<dyn Iterator<Item = (BodyHash, u64)> + Send>,
    /// `None` once the last chunk has been made.
    sum: Option<Sha256>,
    offset: u64,
    /// Where each body was written. Recorded only for a checkpoint.
    pub locations: HashMap<BodyHash, Location>,
}

impl Encoder {
    pub fn new(kind: Kind, view: ReadView, head: pb::HeadRow, keys: Keys) -> Encoder {
        let rows = Box::new(rows(&view.state, head, kind == Kind::Checkpoint));
        let bodies = Box::new(view.state.bodies.sizes());
        let (sum, locations) = (Some(Sha256::new()), HashMap::new());
        Encoder { kind, view, keys, rows, bodies, sum, offset: 0, locations }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Bytes>, OpenError> {
        let Some(mut sum) = self.sum.take() else { return Ok(None) };
        let (mut chunk, mut is_last) = (Vec::new(), false);
        if self.offset == 0 {
            chunk.extend(self.kind.magic().iter().chain(&self.view.state.version().to_be_bytes()));
        }
        while chunk.len() < CHUNK_BYTES && !is_last {
            let (row, hash) = if let Some(row) = self.rows.next() {
                (row, None)
            } else if let Some((hash, _)) = self.bodies.next() {
                (self.keys.seal_body(hash, self.view.body(&hash)?), Some(hash))
            } else {
                (pb::Row::default(), None)
            };
            // A row is no larger than the transaction that made it.
            let length = u32::try_from(row.encoded_len()).map_err(OpenError::start)?;
            chunk.extend(length.to_be_bytes());
            if let Some(hash) = hash.filter(|_| self.kind == Kind::Checkpoint) {
                self.locations
                    .insert(hash, Location { offset: self.offset + chunk.len() as u64, length });
            }
            chunk.reserve(length as usize);
            row.encode(&mut chunk).map_err(OpenError::start)?;
            is_last = length == 0;
        }
        sum.update(&chunk);
        match is_last {
            true => chunk.extend(sum.finalize()),
            false => self.sum = Some(sum),
        }
        self.offset += chunk.len() as u64;
        Ok(Some(chunk.into()))
    }
}
