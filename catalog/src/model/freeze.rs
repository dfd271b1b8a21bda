//! The freeze: one replicated switch that stops changes of configuration.
//!
//! The store is frozen while the switch's record exists. A write that the freeze stops is conditional on that record's
//! absence, so none is applied after the freeze, however long it was on its way. Writes that pass never look at it.

use std::fmt;

use chancery_store::{Key, View};
use serde::{Deserialize, Serialize};

use super::{layout, stored_json};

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
        stored_json::decode(meta).unwrap_or_else(|why| Freeze {
            message: format!("its details cannot be read: {why}"),
            ..Freeze::default()
        })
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
        assert_eq!(stored_json::encode(&freeze).unwrap(), &stored[..]);
        assert_eq!(
            freeze.to_string(),
            r#"configuration was frozen by "ops" at 1970-01-01T00:00:01Z: "a\nb""#
        );
        assert!(Freeze::decode(b"\x02{}").message.contains("format 2, and this release reads 1"));
    }
}
