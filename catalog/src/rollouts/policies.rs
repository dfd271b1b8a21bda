//! A snapshot's default rollout policy.

use std::sync::Arc;

use bytes::Bytes;
use chancery_api::policy::Policy;
use chancery_store::{Op, Txn, View};

use crate::model::event::{Action, Event};
use crate::model::{Consistency, Error, Outcome, Subject, WriteOptions, names, rollouts};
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
        let said = policy.map_or("none".to_owned(), |it| format!("{}, bake {}", it.waves, it.bake));
        let said = if message.is_empty() { said } else { format!("{said}: {message}") };
        let event = Event::new(Action::RolloutPolicy, &subject).with_message(&said);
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
                meta => Op::Edit {
                    key: key.clone(),
                    puts: Vec::new(),
                    removes: Vec::new(),
                    meta,
                    version: None,
                },
            };
            let (conditions, ops) =
                (vec![if_unchanged(view, key.clone())], Vec::from_iter(changed.then_some(op)));
            let revision = current.map_or(0, |record| record.revision);
            Ok(Plan {
                txn: Txn { conditions, ops, time_ms: self.runner.now_ms(), ..Txn::default() },
                outcome: Outcome { revision, changed, ..Outcome::default() },
            })
        };
        write.commit(|view| std::future::ready(plan(&view))).await
    }
}
