//! Waiting until a rollout has ended.

use std::time::Duration;

use chancery_api::client::{Client, Reply, routes};
use chancery_api::common::ReadParams;
use chancery_api::delivery::Delivery;
use chancery_api::policy::Share;
use chancery_api::rollouts::{Rollout, RolloutState};
use chancery_api::unknown::OrUnknown;
use tokio::time::Instant;

use super::delivery;
use crate::failure::{Exit, Failure, Outcome, Reason};
use crate::flags::wait::WaitFlags;
use crate::output::table::optional;
use crate::term::{self, Progress};
use crate::values::shell_quote;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Polls until the rollout of `version` (by default the latest) has ended or the time is up, and
/// returns its last state.
pub async fn poll(
    client: &Client,
    name: &str,
    mut version: Option<u64>,
    timeout: Option<Duration>,
) -> Result<Reply<Rollout>, Failure> {
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let (request, mut progress) =
        (routes::get_rollout(name, &ReadParams::default()), Progress::default());
    loop {
        let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let rollout = client.send(&request).await.map_err(|error| match version {
            Some(_) => Failure::from(error).context("the state of the rollout is not known"),
            None => error.into(),
        })?;
        // The rollout's own version is not compared: a later version replaces one that no proxy
        // has yet, and the wait goes on for that.
        if *version.get_or_insert(rollout.version) <= rollout.last_good_version {
            let hint =
                format!("`chancery history {}` shows whether it was undone", shell_quote(name));
            let message = "the rollout has ended, and another has begun";
            return Err(Failure::answer(Reason::RolloutReplaced, message).hint(hint));
        }
        if !rollout.state.is_active() || is_late {
            return Ok(rollout);
        }
        if let Some(what) = &rollout.waiting_for {
            progress.show(format!("Waiting for {what}"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Succeeds if the rollout has completed. `print_success` is false when stdout has shown its state.
pub fn check(rollout: &Rollout, print_success: bool) -> Outcome {
    let Rollout { version, state, reason, error, .. } = rollout;
    if state.is_active() {
        let message = format!("the rollout of version {version} is still {state}");
        return Err(Failure::unreachable(message)
            .because(Reason::RollingOut)
            .details(waiting_for(rollout)));
    }
    if let OrUnknown::Unknown(_) = state {
        let message = format!("the rollout of version {version} is {state}");
        let hint = "only a later release of `chancery` knows that state";
        return Err(Failure::unreachable(message).hint(hint));
    }
    if *state != RolloutState::Completed {
        let message =
            format!("the rollout of version {version} was {state}: {}", optional(reason.as_ref()));
        let error = error.as_ref().map(|error| error.trim_end().to_owned());
        return Err(Failure::answer(Reason::RolloutUndone, message).details(error));
    }
    if print_success {
        term::print_line(&format!("The rollout of version {version} is completed"))?;
    }
    Ok(Exit::Done)
}

/// The warning for a token that may not read a rollout.
pub fn unreadable(name: &str) -> String {
    format!(
        "this token cannot read the rollout of {name}, so the wait ends when all proxies have the version"
    )
}

/// The line that says why an active rollout is not moving on.
pub fn waiting_for(rollout: &Rollout) -> Option<String> {
    let what = rollout.waiting_for.as_ref()?;
    Some(match rollout.bake_remaining_ms.unwrap_or(0).div_ceil(1000) {
        0 => format!("Waiting for {what}"),
        seconds => format!("Waiting for {what} ({seconds}s of bake time left)"),
    })
}

/// How to wait for delivery once the rollout has ended. A promoted rollout completes before its
/// proxies have the version, so that wait is a real one.
pub fn delivery_options(rollout: &Rollout, options: WaitFlags) -> WaitFlags {
    if must_reach_all(rollout) { options } else { options.immediate() }
}

/// Checks the delivery that follows a completed rollout.
pub fn check_delivery(rollout: &Rollout, state: &Delivery, options: WaitFlags) -> Outcome {
    let check = if must_reach_all(rollout) { delivery::check } else { delivery::check_min_proxies };
    check(state, options, false)
}

/// Whether the rollout has completed, and its policy tolerates no proxy without the version.
pub fn must_reach_all(rollout: &Rollout) -> bool {
    let tolerates_some =
        matches!(&rollout.policy, OrUnknown::Known(policy) if policy.tolerate > Share::default());
    rollout.state == RolloutState::Completed && !tolerates_some
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_of_a_later_release_is_no_success() {
        let rollout = serde_json::json!({
            "name": "s", "state": "queued", "version": 2, "last_good_version": 1, "author": "", "started": "",
            "policy": {}, "wave": 0, "waves": [],
        });
        let failure = check(&serde_json::from_value(rollout).unwrap(), false).unwrap_err();
        assert_eq!(failure.exit, Exit::Unreachable);
    }
}
