//! The puts of large transactions, which come ahead of them in parts so that other writes pass in between.
//!
//! An upload changes no revision and counts against no quota: its transaction has the outcome that it would have had in
//! one piece.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use imbl::OrdMap;

use super::{State, bodies::detach};
use crate::{
    BodyHash, Content,
    format::{self as pb, Outcome, Verdict},
};

/// An upload is dropped this long after its last part, which is longer than the largest part may take.
pub(super) const LIFETIME_MS: u64 = 5 * 60 * 1000;

/// The member, its boot, and the sequence number that it gave the upload.
pub(super) type UploadId = (u64, u64, u64);

pub(super) type Uploads = OrdMap<UploadId, Upload>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Upload {
    /// When its last part came.
    pub time_ms: u64,
    pub parts: Vec<Arc<[UploadedPut]>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct UploadedPut {
    pub group: Arc<str>,
    pub content: Arc<Content>,
}

impl Upload {
    pub fn puts(&self) -> impl Iterator<Item = &UploadedPut> {
        self.parts.iter().flat_map(|part| part.iter())
    }
}

impl State {
    /// `supplied` has the bodies that are not in memory yet.
    pub(super) fn add_part(
        &mut self,
        (member, boot): (u64, u64),
        part: &pb::Part,
        supplied: &HashMap<BodyHash, Bytes>,
        time_ms: u64,
    ) -> Result<(), Outcome> {
        let id = (member, boot, part.upload);
        let mut upload = self.uploads.get(&id).cloned().unwrap_or_default();
        if upload.parts.len() != part.number as usize {
            return Err(Verdict::MissingBody.into());
        }
        let hashes = part.puts.iter().map(|put| BodyHash::parse(&put.hash));
        let hashes: Option<Vec<_>> = hashes.collect();
        let hashes = hashes.ok_or_else(|| Outcome::invalid("a body's hash is not 32 bytes"))?;
        let mut by_hash: Vec<_> = hashes.into_iter().zip(0..).collect();
        by_hash.sort_unstable();
        let (mut bodies, mut contents) = (self.bodies.clone(), vec![None; by_hash.len()]);
        for (hash, at) in by_hash {
            let pb::Put { name, meta, .. } = &part.puts[at];
            let bytes = match bodies.in_memory(&hash) {
                Some(known) => known.clone(),
                None => detach(supplied.get(&hash).ok_or(Verdict::MissingBody)?),
            };
            contents[at] = Some(bodies.hold_uploaded(hash, (name, meta), bytes));
        }
        let mut group = Arc::<str>::from("");
        let puts = part.puts.iter().zip(contents.into_iter().flatten()).map(|(put, content)| {
            if *group != put.group {
                group = put.group.as_str().into();
            }
            UploadedPut { group: group.clone(), content }
        });
        upload.parts.push(puts.collect());
        self.uploads.insert(id, Upload { time_ms, ..upload });
        self.bodies = bodies;
        Ok(())
    }

    pub(super) fn drop_upload(&mut self, id: &UploadId) {
        let Some(upload) = self.uploads.remove(id) else { return };
        let mut hashes: Vec<_> = upload.puts().map(|put| put.content.hash).collect();
        // In this order, one body is found next to the last.
        hashes.sort_unstable();
        for hash in hashes {
            self.bodies.recount(hash, |body| body.uploaded -= 1);
        }
    }

    /// Drops the uploads whose members have given them up, have restarted, or have gone silent.
    pub(super) fn drop_abandoned_uploads(&mut self, now_ms: u64) {
        let is_awaited = |(member, boot, sequence): &UploadId| {
            let session = self.sessions.0.get(member);
            session.is_some_and(|session| session.boot == *boot && session.settled <= *sequence)
        };
        let abandoned = self.uploads.iter().filter(|(id, upload)| {
            !is_awaited(id) || now_ms.saturating_sub(upload.time_ms) >= LIFETIME_MS
        });
        for id in abandoned.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.drop_upload(&id);
        }
    }

    /// What a backup holds, and what the state's hash covers.
    pub fn without_uploads(&self) -> State {
        let mut state = self.clone();
        self.uploads.keys().for_each(|id| state.drop_upload(id));
        state
    }
}
