//! The freeze: one replicated switch that stops changes of configuration.
//!
//! The store is frozen while the switch's record exists. A write that the freeze stops is conditional on that record's
//! absence, so none is applied after the freeze, however long it was on its way. Writes that pass never look at it.

use std::fmt;

use bytes::Bytes;
use chancery_store::{Condition, Key, Op, Txn, View};
use serde::{Deserialize, Serialize};

use super::audit::{Action, Event};
use super::plan::{Plan, as_read};
use super::{Catalog, Conditions, Consistency, Error, Outcome, Subject, layout, names};

/// The first byte of the record's meta. JSON follows it.
const FORMAT: u8 = 1;

/// Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    /// The token's name, or who a writer without a token claimed to be.
    pub author: String,
    pub message: String,
    pub time_ms: u64,
    /// The revision that set it, which tells it from every other freeze.
    #[serde(skip)]
    pub revision: u64,
}

impl Freeze {
    pub fn of(view: &View) -> Option<Freeze> {
        let record = view.records.get(&key())?;
        Some(Freeze { revision: record.revision, ..Freeze::decode(&record.meta) })
    }

    /// A freeze whose details cannot be read still holds, and can still be lifted.
    fn decode(meta: &[u8]) -> Freeze {
        let read = match meta.split_first() {
            Some((&FORMAT, json)) => serde_json::from_slice(json).map_err(|it| it.to_string()),
            Some((format, _)) => {
                Err(format!("they have format {format}, and this release reads {FORMAT}"))
            }
            None => Err("they are missing".to_owned()),
        };
        read.unwrap_or_else(|why| Freeze {
            message: format!("its details cannot be read: {why}"),
            ..Freeze::default()
        })
    }

    fn encode(&self) -> Result<Bytes, Error> {
        let mut meta = vec![FORMAT];
        serde_json::to_writer(&mut meta, self).map_err(|it| Error::Internal(it.to_string()))?;
        Ok(meta.into())
    }
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("configuration was frozen")?;
        if !self.author.is_empty() {
            write!(f, " by {:?}", self.author)?;
        }
        let time = i64::try_from(self.time_ms).ok().filter(|ms| *ms > 0);
        if let Some(time) = time.and_then(chrono::DateTime::from_timestamp_millis) {
            write!(f, " at {}", time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))?;
        }
        if !self.message.is_empty() {
            write!(f, ": {:?}", self.message)?;
        }
        Ok(())
    }
}

fn key() -> Key {
    Key::new(layout::FREEZE, "")
}

/// What a transaction that the freeze is to stop must carry, or the refusal if the view is frozen.
pub fn thawed(view: &View) -> Result<Condition, Error> {
    match Freeze::of(view) {
        Some(freeze) => Err(Error::Frozen(freeze)),
        None => Ok(Condition::Record { key: key(), revision: None }),
    }
}

/// What an incident calls for goes on. An action that is not named here is stopped.
pub(super) fn lets_pass(action: Action) -> bool {
    matches!(
        action,
        Action::SnapshotRollback
            | Action::SnapshotUndelete
            | Action::RolloutPause
            | Action::RolloutAbort
            | Action::EndpointsPut
            | Action::EndpointsPatch
            | Action::EndpointsDelete
            | Action::TokenCreate
            | Action::TokenRevoke
            | Action::Freeze
            | Action::Thaw
    )
}

impl Catalog {
    pub async fn frozen(&self, consistency: Consistency) -> Result<Option<Freeze>, Error> {
        Ok(Freeze::of(&*self.view(consistency).await?))
    }

    /// Freezes configuration, or lifts the freeze. A freeze that stands already keeps its author and its reason.
    pub async fn set_frozen(
        &self,
        frozen: bool,
        author: &str,
        message: &str,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        names::check_line("author", author, names::MAX_NAME_BYTES)?;
        names::check_message(message)?;
        let action = if frozen { Action::Freeze } else { Action::Thaw };
        let caller = &conditions.caller;
        let event = Event::new(action, &Subject::Freeze).saying(message).by(caller, author);
        let author = caller.name().unwrap_or(author);
        let request = (frozen, author, message);
        let write = self.begin(Subject::Freeze, event, &conditions, request, &Bytes::new()).await?;
        write
            .commit(|view| {
                let (author, message) = (author.to_owned(), message.to_owned());
                let freeze = Freeze { author, message, time_ms: self.now_ms(), revision: 0 };
                std::future::ready(plan(&view, frozen, &freeze, &conditions))
            })
            .await
    }
}

fn plan(
    view: &View,
    frozen: bool,
    freeze: &Freeze,
    conditions: &Conditions,
) -> Result<Plan, Error> {
    let standing = view.records.get(&key());
    conditions.check(&Subject::Freeze, standing.map(|record| record.revision))?;
    let op = match (standing, frozen) {
        (None, true) => Some(Op::Edit {
            key: key(),
            puts: Vec::new(),
            removes: Vec::new(),
            meta: Some(freeze.encode()?),
            version: None,
        }),
        (Some(_), false) => Some(Op::Delete { key: key() }),
        _ => None,
    };
    let revision = standing.map_or(view.revision, |record| record.revision);
    Ok(Plan {
        outcome: Outcome { revision, changed: op.is_some(), ..Outcome::default() },
        txn: Txn {
            conditions: vec![as_read(view, key())],
            ops: op.into_iter().collect(),
            time_ms: freeze.time_ms,
            ..Txn::default()
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable_and_a_newer_one_is_named() {
        let stored = b"\x01{\"author\":\"ops\",\"message\":\"a\\nb\",\"time_ms\":1000}";
        let freeze = Freeze::decode(stored);
        assert_eq!(freeze.encode().unwrap(), &stored[..]);
        assert_eq!(
            freeze.to_string(),
            r#"configuration was frozen by "ops" at 1970-01-01T00:00:01Z: "a\nb""#
        );
        assert!(Freeze::decode(b"\x02{}").message.contains("format 2, and this release reads 1"));
    }
}
