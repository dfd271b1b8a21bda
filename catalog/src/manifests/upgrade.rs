//! Compiles the stored objects again after an upgrade, so that a release's fixes do not wait for the next write.

use std::sync::Arc;
use std::time::Duration;

use chancery_store::View;
use tokio::time::{Instant, sleep};

use super::routing::Compilation;
use super::state::State;
use super::write::commit_as_system;
use crate::model::event::{Action, Event};
use crate::model::feature::{self, Feature};
use crate::model::{Consistency, Error, Outcome};
use crate::transaction::require_unfrozen;

const MESSAGE: &str = "Compile again after an upgrade";
/// After a failure it waits this long, or ten times as long as the attempt took.
const MIN_PAUSE: Duration = Duration::from_secs(1);

/// Runs once for each start of a replica, when every member compiles as this one does. Nothing is written unless the
/// result differs, so it needs no record of who compiled last, which a member of an earlier release would not keep.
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
        sleep(MIN_PAUSE.max(started.elapsed() * 10)).await;
    }
}

/// A write like any other: a freeze and a rollout under way hold it up, and a snapshot's policy stages it.
async fn compile_again(state: &Arc<State>) -> Result<Outcome, Error> {
    require_unfrozen(&*state.runner.view(Consistency::Linearizable).await?)?;
    let event = Event::named(Action::ManifestsCompile, None).with_message(MESSAGE);
    let plan = |compilation: Compilation<'_>| {
        let mut txn = compilation.recompile()?;
        if !txn.ops.is_empty() {
            txn.conditions.push(require_unfrozen(compilation.view)?);
        }
        Ok(txn)
    };
    commit_as_system(state, event, MESSAGE, plan).await
}
