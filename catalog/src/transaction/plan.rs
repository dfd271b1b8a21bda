//! A planned transaction, and the conditions that keep it true to the view that it was planned on.

use chancery_store::{Condition, Key, Op, Txn, View};

use crate::model::feature::{self, Feature};
use crate::model::freeze::{self, Freeze};
use crate::model::{Error, Outcome};

/// A transaction, and the outcome if it commits. One without operations need not be sent.
pub struct Plan {
    pub txn: Txn,
    pub outcome: Outcome,
}

impl Plan {
    /// A plan of at most one operation. `revision` is that of the content which stands if there is none.
    pub fn new(conditions: Vec<Condition>, op: Option<Op>, time_ms: u64, revision: u64) -> Plan {
        let outcome = Outcome { revision, changed: op.is_some(), ..Outcome::default() };
        Plan {
            txn: Txn { conditions, ops: Vec::from_iter(op), time_ms, ..Txn::default() },
            outcome,
        }
    }
}

/// Holds while the record is as the view has it, or is still absent.
pub fn if_unchanged(view: &View, key: Key) -> Condition {
    Condition::Record { revision: view.records.get(&key).map(|record| record.revision), key }
}

/// The condition for a transaction that a freeze must stop. It is an error if the view is frozen already.
pub fn require_unfrozen(view: &View) -> Result<Condition, Error> {
    match Freeze::of(view) {
        Some(freeze) => Err(Error::Frozen(freeze)),
        None => Ok(Condition::Record { key: freeze::key(), revision: None }),
    }
}

/// Refuses a plan that needs a feature which some member lacks. The write adds those members' names to the error.
pub fn require_feature(view: &View, feature: Feature) -> Result<(), Error> {
    if feature::supports(view, feature) { Ok(()) } else { Err(Error::Upgrade(feature, Vec::new())) }
}
