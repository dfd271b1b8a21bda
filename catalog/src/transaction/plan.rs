//! A planned transaction, and the conditions that keep it true to the view that it was planned on.

use chancery_store::{Condition, Key, Txn, View};

use crate::model::feature::{self, Feature};
use crate::model::freeze::{self, Freeze};
use crate::model::{Error, Outcome};

/// A transaction, and the outcome if it commits. One without operations need not be sent.
pub struct Plan {
    pub txn: Txn,
    pub outcome: Outcome,
}

/// Holds while the record is as the view has it, or is still absent.
pub fn if_unchanged(view: &View, key: Key) -> Condition {
    Condition::Record { revision: view.records.get(&key).map(|record| record.revision), key }
}

/// What a transaction that the freeze is to stop must carry, or the refusal if the view is frozen.
pub fn require_unfrozen(view: &View) -> Result<Condition, Error> {
    match Freeze::of(view) {
        Some(freeze) => Err(Error::Frozen(freeze)),
        None => Ok(Condition::Record { key: freeze::key(), revision: None }),
    }
}

/// For a plan. The write that runs the plan adds the members' names to the error.
pub fn require_feature(view: &View, feature: Feature) -> Result<(), Error> {
    if feature::supports(view, feature) { Ok(()) } else { Err(Error::Upgrade(feature, Vec::new())) }
}
