//! Tokens of the admin API. Only their hashes are stored.

mod grant;
mod plan;
mod secret;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::{Txn, Urgency};

pub use self::grant::Grant;
use self::secret::is_256_bits;
pub use self::secret::{could_be_secret, hash_secret, new_secret};
use crate::model::event::{Action, Event};
pub use crate::model::token::Token;
use crate::model::{Caller, Conditions, Consistency, Error, Outcome, Subject, is_protected, names};
use crate::transaction::{Runner, Write};

/// Creates, lists and revokes tokens.
pub struct Tokens {
    pub(crate) runner: Arc<Runner>,
}

impl Tokens {
    /// `given` tells that the client chose the secret, so that a repeat of the request has the same `sha256`. Unless
    /// forced, a cluster is not protected by a token that could make no other.
    pub async fn create(
        &self,
        grant: &Grant,
        (sha256, given): (&str, bool),
        force: bool,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        grant.validate()?;
        if !is_256_bits(sha256) {
            let message = "must be 64 hexadecimal digits in lower case".to_owned();
            return Err(Error::Invalid { field: "sha256", message });
        }
        let subject = Subject::Token(grant.name.clone());
        let event = Event::new(Action::TokenCreate, &subject).with_message(&grant.describe());
        let request = ("create", grant, given.then_some(sha256), force);
        let write =
            Write::begin(&self.runner, subject, event, &conditions, request, &Bytes::new()).await?;
        let plan = |view| {
            let (grant, sha256, caller) =
                (grant.clone(), sha256.to_owned(), conditions.caller.clone());
            let now = self.runner.now_ms();
            async move {
                self.runner
                    .blocking_read(move || plan::create(&view, grant, sha256, force, &caller, now))
                    .await?
            }
        };
        write.commit(plan).await
    }

    /// Unless forced, or asked by root, the last token that can make others stays.
    pub async fn revoke(
        &self,
        name: &str,
        force: bool,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        names::check_name("name", name)?;
        let subject = Subject::Token(name.to_owned());
        let event = Event::new(Action::TokenRevoke, &subject);
        let write = Write::begin(
            &self.runner,
            subject,
            event,
            &conditions,
            ("revoke", force),
            &Bytes::new(),
        )
        .await?;
        let force = force || conditions.caller == Caller::Root;
        let plan = |view| {
            let name = name.to_owned();
            let now = self.runner.now_ms();
            async move {
                self.runner.blocking_read(move || plan::revoke(&view, name, force, now)).await?
            }
        };
        write.commit(plan).await
    }

    /// Sorted by name.
    pub async fn list(&self, consistency: Consistency) -> Result<Vec<Token>, Error> {
        let view = self.runner.view(consistency).await?;
        let mut tokens = self.runner.blocking_read(move || Token::all(&view)).await?;
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    /// Makes every replica ask for a token from now on. Returns once that is committed.
    pub async fn protect(&self) {
        while !is_protected(&self.runner.store.view()) {
            let event = Event::named(Action::Protect, None).note(&Caller::Root);
            let ops = vec![plan::edit(Vec::new(), &[]), event];
            if self
                .runner
                .store
                .write(Txn {
                    ops,
                    time_ms: self.runner.now_ms(),
                    urgency: Urgency::Vital,
                    ..Txn::default()
                })
                .await
                .is_ok()
            {
                return;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}
