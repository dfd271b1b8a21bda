//! A snapshot's default rollout policy.

use std::sync::Arc;

use bytes::Bytes;
use chancery_api::policy::Policy;
use chancery_store::{Op, View};

use crate::model::event::{Action, Event};
use crate::model::{Consistency, Error, Outcome, Subject, WriteOptions, layout, names, rollouts};
use crate::transaction::{Plan, Runner, Write, if_unchanged};

/// Reads and sets the policy that stages a version whose write names none.
pub struct RolloutPolicies {
    pub(crate) runner: Arc<Runner>,
}

impl RolloutPolicies {
    pub async fn get(&self, name: &str, consistency: Consistency) -> Result<Policy, Error> {
        names::check_name("name", name)?;
        let policy = rollouts::policy(&*self.runner.view(consistency).await?, name)?;
        policy.ok_or_else(|| Error::NotFound(Subject::RolloutPolicy(name.to_owned())))
    }

    /// Sets or removes the default for a snapshot's later versions. The snapshot need not exist yet. Of
    /// `options` it heeds the conditions, the author and the message.
    pub async fn set(
        &self,
        name: &str,
        policy: Option<&Policy>,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        names::check_name("name", name)?;
        options.validate()?;
        let WriteOptions { conditions, author, message, .. } = options;
        let (subject, key) = (Subject::RolloutPolicy(name.to_owned()), rollouts::policy_key(name));
        let summary = policy
            .map_or("none".to_owned(), |policy| format!("{}, bake {}", policy.waves, policy.bake));
        let summary = if message.is_empty() { summary } else { format!("{summary}: {message}") };
        let event = Event::new(Action::RolloutPolicy, &subject).with_message(&summary);
        let event = event.with_author(&conditions.caller, &author);
        let write =
            Write::begin(&self.runner, subject.clone(), event, &conditions, policy, &Bytes::new())
                .await?;
        let plan = |view: &View| {
            let (current, meta) =
                (view.records.get(&key), policy.map(rollouts::encode).transpose()?);
            conditions.check(&subject, current.map(|record| record.revision))?;
            let changed = current.map(|record| &record.meta) != meta.as_ref();
            let op = match meta {
                None if current.is_none() => return Err(Error::NotFound(subject.clone())),
                None => Op::Delete { key: key.clone() },
                Some(meta) => layout::set_meta(key.clone(), meta),
            };
            let conditions = vec![if_unchanged(view, key.clone())];
            let revision = current.map_or(0, |record| record.revision);
            Ok(Plan::new(conditions, changed.then_some(op), self.runner.now_ms(), revision))
        };
        write.commit(|view| std::future::ready(plan(&view))).await
    }
}
