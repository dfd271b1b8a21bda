//! Compiling the stored objects again after an upgrade, so that what a release closes does not wait for a write.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::View;
use tokio::time::{Instant, sleep};

use super::routing::Compilation;
use super::state::State;
use crate::model::event::{Action, Event, ITSELF};
use crate::model::feature::{self, Feature};
use crate::model::{Caller, Conditions, Consistency, Error, Outcome, Subject, WriteOptions};
use crate::transaction::{Lane, Plan, Write, require_unfrozen};

const MESSAGE: &str = "Compile again after an upgrade";
/// After a failure it rests for so long, or for ten times as long as the attempt took.
const REST: Duration = Duration::from_secs(1);

/// Once in a replica's life, and not before every member compiles as it does. Nothing is written unless the result
/// differs, so it needs no record of who compiled last, which a member of an earlier release would not keep.
pub(crate) async fn compile_after_upgrade(state: Arc<State>) {
    let is_upgraded = |view: &Arc<View>| feature::supports(view, Feature::Recompiling);
    if state.runner.store.watch().wait_for(is_upgraded).await.is_err() {
        return;
    }
    let mut has_warned = false;
    loop {
        let started = Instant::now();
        let Err(error) = compile_again(&state).await else { return };
        if !matches!(error, Error::Unavailable(_)) && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(%error, "the manifests are not yet compiled by this release");
        }
        sleep(REST.max(started.elapsed() * 10)).await;
    }
}

/// A write like any other: a freeze and a rollout under way hold it up, and a snapshot's policy stages it.
async fn compile_again(state: &Arc<State>) -> Result<Outcome, Error> {
    require_unfrozen(&*state.runner.view(Consistency::Linearizable).await?)?;
    let mut event = Event::named(Action::ManifestsCompile, None).with_message(MESSAGE);
    ITSELF.clone_into(&mut event.details.author);
    let conditions = Conditions { caller: Caller::Replica, ..Conditions::default() };
    let write =
        Write::begin(&state.runner, Subject::Manifests, event, &conditions, (), &Bytes::new())
            .await?;
    let plan = |view: Arc<View>| {
        let workers = &state.runner.workers;
        let state = state.clone();
        let work = move || {
            let (author, message) = (ITSELF.to_owned(), MESSAGE.to_owned());
            let options = &WriteOptions { author, message, ..WriteOptions::default() };
            let compilation =
                Compilation { state: &state, view: &view, options, now_ms: state.runner.now_ms() };
            let mut txn = compilation.again()?.txn;
            if !txn.ops.is_empty() {
                txn.conditions.push(require_unfrozen(&view)?);
            }
            Ok(Plan { txn, outcome: Outcome::default() })
        };
        async move { workers.run(Lane::Configuration, work).await? }
    };
    write.despite_freeze().commit(plan).await
}
