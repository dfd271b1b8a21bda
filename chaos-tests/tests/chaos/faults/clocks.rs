//! Wall clocks that jump.

use chancery_chaos_tests::eventually_eq;

use super::leader_and_other;
use crate::run::Run;

/// Waits until this member starts or stops warning of clock skew.
async fn wait_for_warning(run: &Run, member: usize, expected: bool) {
    let warns = async || run.lab[member].warns_of("clock").await;
    eventually_eq("the warning of clock skew", Some(expected), warns).await;
}

/// Moves a follower's clock and then the leader's, by 15 minutes or by days, and back again.
pub async fn jump(run: &mut Run) {
    let (leader, follower) = leader_and_other(run).await;
    let sign = if run.rng.bool() { 1 } else { -1 };
    for (member, sign) in [(follower, sign), (leader, -sign)] {
        // A certificate is not valid before it was made.
        let is_far = run.rng.bool() && (sign > 0 || !run.lab.layout.tls);
        let seconds = sign * if is_far { 9 * 86_400 } else { 900 };
        run.note(format!("the clock of {} jumps by {seconds} s", run.lab[member].name));
        run.lab[member].set_clock(seconds);
        wait_for_warning(run, member, true).await;
        run.writes_pass(&run.lab.all()).await;
        run.changes_arrive().await;
        run.lab[member].set_clock(0);
        wait_for_warning(run, member, false).await;
    }
}
