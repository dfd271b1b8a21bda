//! Reads, sets and lifts the freeze.

use std::sync::Arc;

use bytes::Bytes;
use chancery_store::{Op, View};

use crate::model::event::{Action, Event};
pub use crate::model::freeze::Freeze;
use crate::model::{
    Conditions, Consistency, Error, Outcome, Subject, freeze, layout, names, stored_json,
};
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
        let plan = |view: &View| {
            let (key, time_ms) = (freeze::key(), self.runner.now_ms());
            let current = view.records.get(&key).map(|record| record.revision);
            conditions.check(&Subject::Freeze, current)?;
            let (author, message) = (author.to_owned(), message.to_owned());
            let meta = stored_json::encode(&Freeze { author, message, time_ms, revision: 0 })?;
            let op = match (current, frozen) {
                (None, true) => Some(layout::set_meta(key.clone(), meta)),
                (Some(_), false) => Some(Op::Delete { key: key.clone() }),
                _ => None,
            };
            let revision = current.unwrap_or(view.revision);
            Ok(Plan::new(vec![if_unchanged(view, key)], op, time_ms, revision))
        };
        write.commit(|view| std::future::ready(plan(&view))).await
    }
}
