//! The freeze: one replicated switch that stops changes of configuration.
//!
//! The store is frozen while the switch's record exists. A write that the freeze stops is conditional on that record's
//! absence, so none is applied after the freeze, however long it was on its way. Writes that pass never look at it.

use std::fmt;

use bytes::Bytes;
use chancery_store::{Key, View};
use serde::{Deserialize, Serialize};

use super::layout;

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

    pub(crate) fn encode(&self) -> serde_json::Result<Bytes> {
        let mut meta = vec![FORMAT];
        serde_json::to_writer(&mut meta, self)?;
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

pub(crate) fn key() -> Key {
    Key::new(layout::FREEZE, "")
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
