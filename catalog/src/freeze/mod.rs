//! Reads, sets and lifts the freeze.

use std::sync::Arc;

use bytes::Bytes;
use chancery_store::{Op, Txn, View};

use crate::model::event::{Action, Event};
pub use crate::model::freeze::Freeze;
use crate::model::{Conditions, Consistency, Error, Outcome, Subject, freeze, names};
use crate::transaction::{Plan, Runner, Write, if_unchanged};

/// The one switch that stops changes of configuration.
pub struct FreezeSwitch {
    pub(crate) runner: Arc<Runner>,
}

impl FreezeSwitch {
    pub async fn get(&self, consistency: Consistency) -> Result<Option<Freeze>, Error> {
        Ok(Freeze::of(&*self.runner.view(consistency).await?))
    }

    /// Freezes configuration, or lifts the freeze. A freeze that stands already keeps its author and its reason.
    pub async fn set(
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
        let event =
            Event::new(action, &Subject::Freeze).with_message(message).with_author(caller, author);
        let author = caller.name().unwrap_or(author);
        let request = (frozen, author, message);
        let write =
            Write::begin(&self.runner, Subject::Freeze, event, &conditions, request, &Bytes::new())
                .await?;
        write
            .commit(|view| {
                let (author, message) = (author.to_owned(), message.to_owned());
                let freeze = Freeze { author, message, time_ms: self.runner.now_ms(), revision: 0 };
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
    let current = view.records.get(&freeze::key());
    conditions.check(&Subject::Freeze, current.map(|record| record.revision))?;
    let op = match (current, frozen) {
        (None, true) => Some(Op::Edit {
            key: freeze::key(),
            puts: Vec::new(),
            removes: Vec::new(),
            meta: Some(freeze.encode().map_err(|error| Error::Internal(error.to_string()))?),
            version: None,
        }),
        (Some(_), false) => Some(Op::Delete { key: freeze::key() }),
        _ => None,
    };
    let revision = current.map_or(view.revision, |record| record.revision);
    Ok(Plan {
        outcome: Outcome { revision, changed: op.is_some(), ..Outcome::default() },
        txn: Txn {
            conditions: vec![if_unchanged(view, freeze::key())],
            ops: op.into_iter().collect(),
            time_ms: freeze.time_ms,
            ..Txn::default()
        },
    })
}
