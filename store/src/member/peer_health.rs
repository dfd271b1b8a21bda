//! Whether another member can be counted on. It is asked at that moment: stale answers must not decide on a quorum.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{node::Node, status};
use crate::format::{self as pb, MemberInfo};

/// A member has caught up if it applies, within this time, all that the leader had applied.
const CATCH_UP: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

/// The member's status if it is reachable, caught up and able to write. Otherwise, why it is not.
pub async fn check(node: &Node, member: &MemberInfo) -> Result<pb::Status, String> {
    let (goal, started) = (*node.machine.applied.borrow(), Instant::now());
    let unreachable = |error| format!("it is unreachable ({error})");
    loop {
        let status = match member.id == node.id {
            true => status::own(node),
            false => node.peers.probe(member).await.map_err(unreachable)?,
        };
        if status.disk_full {
            return Err("its disk is full".into());
        }
        if status.applied >= goal {
            return Ok(status);
        }
        if started.elapsed() >= CATCH_UP {
            let lag = goal.unwrap_or(0) - status.applied.unwrap_or(0);
            return Err(format!("it is {lag} log entries behind"));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Returns as soon as `needed` members are found healthy. The error says what is wrong with each of the rest.
pub async fn check_enough(
    node: &Node,
    members: &[&MemberInfo],
    needed: usize,
) -> Result<(), Vec<String>> {
    let mut answers = FuturesUnordered::new();
    for member in members {
        answers.push(async move { (&member.name, check(node, member).await) });
    }
    let (mut healthy, mut problems) = (0, Vec::new());
    while let Some((name, answer)) = answers.next().await {
        match answer {
            Ok(_) if healthy + 1 >= needed => return Ok(()),
            Ok(_) => healthy += 1,
            Err(why) => problems.push(format!("{name:?} is not: {why}")),
        }
    }
    problems.sort();
    Err(problems)
}

/// The first of these members to prove healthy and willing to lead.
pub async fn pick_transferee<'a>(
    node: &Node,
    members: &[&'a MemberInfo],
) -> Result<&'a MemberInfo, String> {
    if members.is_empty() {
        return Err("there is no other voter".into());
    }
    let mut answers = FuturesUnordered::new();
    for member in members {
        answers.push(async move { (*member, check(node, member).await) });
    }
    let mut problems = Vec::new();
    while let Some((member, answer)) = answers.next().await {
        let why = match answer {
            Ok(status) if !status.retiring => return Ok(member),
            Ok(_) => "it is shutting down".into(),
            Err(why) => why,
        };
        problems.push(format!("member {:?} cannot lead: {why}", member.name));
    }
    problems.sort();
    Err(problems.join("; "))
}
