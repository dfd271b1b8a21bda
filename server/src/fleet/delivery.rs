//! Whether a revision is live, and waiting until it is.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chancery_api::delivery::{Delivery, Rejection};
use chancery_xds::Verdict;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::absence::AbsenceTracker;
use crate::peers::{DeliveryReply, DeliveryRequest, MAX_HOLD, Peers, processes};

/// How long past the end of a wait the last answers may take.
const GRACE: Duration = Duration::from_millis(100);

/// Requests that wait for delivery at one time. Further ones are told the present state at once.
pub const MAX_WAITING: usize = 1024;

/// What is to be live.
#[derive(Clone, Copy, Default)]
pub struct Goal<'a> {
    /// Without one, on the proxies of all snapshots.
    pub snapshot: Option<&'a str>,
    /// For live endpoints: a proxy that does not ask for them does not have the change.
    pub service: Option<&'a str>,
    /// For a live secret: only the proxies that get it count.
    pub secret: Option<&'a str>,
    pub revision: u64,
    pub min_proxies: usize,
}

impl Goal<'_> {
    fn request(self, hold: Duration) -> DeliveryRequest {
        let [snapshot, service, secret] =
            [self.snapshot, self.service, self.secret].map(|name| name.map(str::to_owned));
        let hold_ms = hold.as_millis() as u64;
        DeliveryRequest { snapshot, service, secret, revision: self.revision, hold_ms }
    }

    /// Whether waiting could change nothing. After a rejection it is of no use to wait for more proxies.
    fn is_settled_by(self, report: &Delivery) -> bool {
        let is_complete = report.synced >= self.min_proxies && report.is_accepted_by_all();
        let is_answered = report.pending.is_empty() && report.behind.is_empty();
        is_complete || (is_answered && !report.rejected.is_empty())
    }
}

/// Each member's latest answer, or `None` if it gave none.
type Replies = BTreeMap<String, Option<DeliveryReply>>;

pub struct DeliveryWaiter {
    peers: Peers,
    absences: AbsenceTracker,
    pub(super) waiting: Semaphore,
}

impl DeliveryWaiter {
    pub fn new(peers: Peers, absences: AbsenceTracker) -> DeliveryWaiter {
        DeliveryWaiter { peers, absences, waiting: Semaphore::new(MAX_WAITING) }
    }

    /// Waits up to `wait`, or until `stop`, for every reachable replica to have the revision, and for enough proxies,
    /// and all that are or lately were connected, to answer it or a later one.
    /// The report's lists are sorted. Its `live` and `lacking` are left unset, and `pending` lacks the `missing`.
    pub async fn wait(
        &self,
        goal: Goal<'_>,
        wait: Duration,
        stop: impl Future<Output = ()>,
    ) -> Delivery {
        let permit = self.waiting.try_acquire();
        let started = Instant::now();
        let mut deadline = if permit.is_ok() { started + wait } else { started };
        let ask = |member: String, at: Instant, deadline: Instant| async move {
            if at > Instant::now() {
                tokio::time::sleep_until(at).await;
            }
            let asked = Instant::now();
            let hold = deadline.saturating_duration_since(asked).min(MAX_HOLD);
            let reply = self.peers.call(&member, &goal.request(hold)).await;
            (member, asked, reply)
        };

        // Each member is polled at its own pace, so that one which hangs delays the report once and not every round.
        let members = self.peers.members();
        let mut polls: FuturesUnordered<_> =
            members.iter().map(|member| ask(member.clone(), started, deadline)).collect();
        let mut replies = Replies::new();
        let (mut stop, mut stopped) = (std::pin::pin!(stop), false);
        loop {
            let heard_all = replies.len() == members.len();
            let (member, asked, reply) = tokio::select! {
                polled = polls.next() => match polled {
                    Some(polled) => polled,
                    None => break,
                },
                () = &mut stop, if !stopped => {
                    (stopped, deadline) = (true, deadline.min(Instant::now()));
                    continue;
                }
                () = tokio::time::sleep_until(deadline + GRACE), if heard_all => break,
            };
            if Instant::now() < deadline {
                polls.push(ask(member.clone(), deadline.min(asked + MAX_HOLD), deadline));
            }
            replies.insert(member, reply);
            let could_be_settled = replies.len() == members.len()
                && Instant::now() < deadline
                && replies.values().flatten().all(DeliveryReply::is_settled)
                && goal.is_settled_by(&merge(&replies));
            if could_be_settled {
                let report = self.with_absences(goal, &replies).await;
                if goal.is_settled_by(&report) {
                    return report;
                }
            }
        }
        self.with_absences(goal, &replies).await
    }

    /// Adds the proxies that are on no member that has answered.
    async fn with_absences(&self, goal: Goal<'_>, replies: &Replies) -> Delivery {
        let mut report = merge(replies);
        let absences =
            self.absences.find(goal.snapshot, Some(goal.revision), &report.unreachable).await;
        // An earlier release keeps no roster, so a proxy that has gone there is missed by everyone.
        let unlisted = replies.values().flatten().filter(|reply| reply.processes.is_none());
        let unlisted: HashSet<_> =
            unlisted.flat_map(DeliveryReply::verdicts).map(|(id, ..)| id).collect();
        let missing = absences.proxies.into_iter().map(|proxy| proxy.id);
        let mut missing: Vec<_> = missing.filter(|id| !unlisted.contains(id.as_str())).collect();
        missing.sort();
        let mut unknown = absences.unknown;

        // One that was between two replicas when they answered may have arrived since, and so is missed by nobody.
        if missing.is_empty() && unknown.is_empty() && report.pending.is_empty() {
            let request = &goal.request(Duration::ZERO);
            let again = replies.iter().map(|(member, before)| async move {
                let reply =
                    if before.is_some() { self.peers.call(member, request).await } else { None };
                (member.clone(), reply)
            });
            report = merge(&join_all(again).await.into_iter().collect());
            let fell_silent = report.unreachable.iter().filter(|member| replies[*member].is_some());
            unknown.extend(fell_silent.cloned());
        }
        Delivery { missing, unknown, ..report }
    }
}

fn merge(replies: &Replies) -> Delivery {
    let mut report = Delivery::default();
    for (member, reply) in replies {
        match reply {
            None => report.unreachable.push(member.clone()),
            Some(reply) if !reply.seen => report.behind.push(member.clone()),
            Some(_) => {}
        }
    }
    let mut proxies: Vec<_> =
        replies.values().flatten().flat_map(DeliveryReply::verdicts).collect();
    processes::dedup(
        &mut proxies,
        |(id, key, _)| (*id, *key),
        |kept, part| kept.2 = kept.2.max(part.2),
    );
    for (id, _, verdict) in proxies {
        match verdict {
            Verdict::Accepted => report.synced += 1,
            Verdict::Pending => report.pending.push(id.to_owned()),
            Verdict::Rejected(error) => {
                report.rejected.push(Rejection { id: id.into(), error: error.into() })
            }
        }
    }
    report
}
