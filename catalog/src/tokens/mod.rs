//! Tokens of the admin API. Only their hashes are stored.

mod grant;
mod plan;
mod secret;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::View;

pub use self::grant::Grant;
use self::secret::is_256_bits;
pub use self::secret::{could_be_secret, hash_secret, new_secret};
use crate::model::event::{Action, Event};
pub use crate::model::token::Token;
use crate::model::{Caller, Conditions, Consistency, Error, Outcome, Subject, is_protected, names};
use crate::transaction::{Lane, Runner, Write};

/// Creates, lists and revokes tokens.
pub struct Tokens {
    pub(crate) runner: Arc<Runner>,
}

impl Tokens {
    /// `given` says that the client chose the secret, so that a repeat of the request has the same `sha256`. Unless
    /// forced, the first token must be one that can create others.
    pub async fn create(
        &self,
        grant: &Grant,
        (sha256, given): (&str, bool),
        force: bool,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        grant.validate()?;
        if !is_256_bits(sha256) {
            return Err(Error::invalid("sha256", "must be 64 hexadecimal digits in lower case"));
        }
        let subject = Subject::Token(grant.name.clone());
        let event = Event::new(Action::TokenCreate, &subject).with_message(&grant.describe());
        let request = ("create", grant, given.then_some(sha256), force);
        let write =
            Write::begin(&self.runner, subject, event, &conditions, request, &Bytes::new()).await?;
        let (grant, sha256, caller) = (grant.clone(), sha256.to_owned(), conditions.caller);
        let plan = move |view: &View, now| {
            plan::create(view, grant.clone(), sha256.clone(), force, &caller, now)
        };
        write.commit_blocking(Lane::Reads, plan).await
    }

    /// The last token that can create others is revoked only by force, or by root.
    pub async fn revoke(
        &self,
        name: &str,
        force: bool,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        names::check_name("name", name)?;
        let subject = Subject::Token(name.to_owned());
        let (event, request) = (Event::new(Action::TokenRevoke, &subject), ("revoke", force));
        let write =
            Write::begin(&self.runner, subject, event, &conditions, request, &Bytes::new()).await?;
        let (name, force) = (name.to_owned(), force || conditions.caller == Caller::Root);
        let plan = move |view: &View, now| plan::revoke(view, &name, force, now);
        write.commit_blocking(Lane::Reads, plan).await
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
            let event = Event::named(Action::Protect, None).to_op(&Caller::Root);
            let ops = vec![plan::edit(Vec::new(), &[]), event];
            if self.runner.write_vital(Vec::new(), ops).await.is_ok() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}
