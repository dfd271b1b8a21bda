//! Wall clocks that jump.

use chancery_chaos_tests::eventually;

use super::leader_and_other;
use crate::run::Run;

/// Whether `cluster` at this member warns of its clock.
async fn warns(run: &Run, member: usize, expected: bool) {
    eventually(&format!("a warning of skew is {expected}"), async || {
        let status = run.lab[member].status().await;
        let is_warned = status["warnings"].to_string().contains("clock");
        if status.is_object() && is_warned == expected { Ok(()) } else { Err(status) }
    })
    .await;
}

/// First a follower's, then the leader's, by a quarter of an hour or by days, and back again.
pub async fn jump(run: &mut Run) {
    let (leader, follower) = leader_and_other(run).await;
    let sign = if run.rng.bool() { 1 } else { -1 };
    for (member, sign) in [(follower, sign), (leader, -sign)] {
        // A certificate is not valid before it was made.
        let is_far = run.rng.bool() && (sign > 0 || !run.lab.layout.tls);
        let seconds = sign * if is_far { 9 * 86_400 } else { 900 };
        run.note(format!("the clock of {} jumps by {seconds} s", run.lab[member].name));
        run.lab[member].set_clock(seconds);
        warns(run, member, true).await;
        run.writes_pass(&run.lab.all()).await;
        run.changes_arrive().await;
        run.lab[member].set_clock(0);
        warns(run, member, false).await;
    }
}
