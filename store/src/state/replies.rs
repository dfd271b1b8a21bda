//! Remembered outcomes, by which a repeated request applies only once: under callers' idempotency keys, and under
//! the members' own request ids.

use std::sync::Arc;

use imbl::OrdMap;
use prost::Message;

use super::bodies::detach;
use crate::format::{self as pb, Outcome, Verdict};

pub(super) const KEY_LIFETIME_MS: u64 = 24 * 60 * 60 * 1000;
pub(super) const MAX_KEYS: usize = 100_000;
pub(super) const MAX_KEY_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replies {
    pub rows: OrdMap<u64, Arc<pb::ReplyRow>>,
    positions: OrdMap<Arc<str>, u64>,
    bytes: usize,
}

impl Replies {
    /// The outcome of an earlier request with this idempotency key.
    pub fn replay(&self, key: &str, fingerprint: &[u8]) -> Option<Outcome> {
        let row = self.rows.get(self.positions.get(key)?)?;
        Some(if row.request.fingerprint == fingerprint {
            Outcome { replayed: true, reply: row.request.reply.clone(), ..row.outcome.clone() }
        } else {
            Verdict::KeyReused.into()
        })
    }

    pub fn insert(&mut self, row: pb::ReplyRow) {
        self.bytes += row.encoded_len();
        self.positions.insert(row.request.key.as_str().into(), row.position);
        self.rows.insert(row.position, Arc::new(row));
    }

    pub fn remember(&mut self, request: &pb::Idempotency, outcome: &Outcome, time_ms: u64) {
        let position = self.rows.get_max().map_or(0, |(last, _)| last + 1);
        let request = pb::Idempotency {
            key: request.key.clone(),
            fingerprint: detach(&request.fingerprint),
            reply: detach(&request.reply),
        };
        self.insert(pb::ReplyRow { position, time_ms, request, outcome: outcome.clone() });
        self.expire(time_ms);
    }

    pub fn expire(&mut self, now_ms: u64) {
        while let Some((position, oldest)) = self.rows.get_min().cloned() {
            let is_old = now_ms.saturating_sub(oldest.time_ms) >= KEY_LIFETIME_MS;
            if !is_old && self.rows.len() <= MAX_KEYS && self.bytes <= MAX_KEY_BYTES {
                break;
            }
            self.bytes -= oldest.encoded_len();
            self.positions.remove(oldest.request.key.as_str());
            self.rows.remove(&position);
        }
    }
}

/// The requests of one member's current run. Each request says which earlier ones are settled, so this holds no more
/// than the member had in flight, and needs no clock.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Session {
    pub boot: u64,
    pub settled: u64,
    pub outcomes: OrdMap<u64, Arc<Outcome>>,
}

/// By member id.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Sessions(pub OrdMap<u64, Session>);

impl Sessions {
    /// `Some` if the command must not run: it has run before, or its sender has stopped waiting for it.
    pub fn earlier_outcome(&mut self, command: &pb::Command) -> Option<Outcome> {
        let session = self.0.entry(command.member).or_default();
        if command.boot > session.boot {
            *session = Session { boot: command.boot, ..Session::default() };
        }
        if command.boot < session.boot || command.sequence < session.settled {
            return Some(Verdict::Abandoned.into());
        }
        session.settled = session.settled.max(command.settled);
        while let Some(&(oldest, _)) = session.outcomes.get_min()
            && oldest < session.settled
        {
            session.outcomes.remove(&oldest);
        }
        session.outcomes.get(&command.sequence).map(|outcome| Outcome::clone(outcome))
    }

    pub fn keep_outcome(&mut self, command: &pb::Command, outcome: &Outcome) {
        let session = self.0.entry(command.member).or_default();
        session.outcomes.insert(command.sequence, Arc::new(outcome.clone()));
    }
}
