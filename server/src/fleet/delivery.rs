//! Whether a revision is live, and waiting until it is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use chancery_xds::Rejected;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::Fleet;
use super::questions::{MAX_HOLD, Progress, Tally};

/// How long past the end of a wait the last answers may take.
const GRACE: Duration = Duration::from_millis(100);

/// Where the connected proxies stand with a revision. All lists are sorted.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub synced: usize,
    pub pending: Vec<String>,
    pub rejected: Vec<Rejected>,
    /// Members that did not answer. Their proxies are not counted.
    pub unreachable: Vec<String>,
    /// Members that do not have the revision yet.
    pub behind: Vec<String>,
}

impl Report {
    pub fn is_settled(&self) -> bool {
        self.pending.is_empty() && self.behind.is_empty()
    }
}

/// Each member's latest answer, or `None` if it gave none.
type Answers = BTreeMap<String, Option<Tally>>;

#[derive(Clone, Copy, PartialEq)]
enum Standing<'a> {
    Synced,
    Pending,
    Rejected(&'a str),
}

impl Fleet {
    /// Waits up to `wait`, or until `stop`, for every reachable replica to have `revision` and for each of their
    /// proxies of `snapshot` (or of all) to accept or reject it or a later one.
    pub async fn delivery(
        &self,
        snapshot: Option<&str>,
        revision: u64,
        wait: Duration,
        stop: impl Future<Output = ()>,
    ) -> Report {
        let permit = self.waiting.try_acquire();
        let started = Instant::now();
        let mut deadline = if permit.is_ok() { started + wait } else { started };
        let ask = |member: String, at: Instant, deadline: Instant| async move {
            if at > Instant::now() {
                tokio::time::sleep_until(at).await;
            }
            let asked = Instant::now();
            let hold_ms =
                deadline.saturating_duration_since(asked).min(MAX_HOLD).as_millis() as u64;
            let answer = self
                .ask(
                    &member,
                    &Progress { snapshot: snapshot.map(str::to_owned), revision, hold_ms },
                )
                .await;
            (member, asked, answer)
        };

        // Each member is polled at its own pace, so that one which hangs delays the report once and not every round.
        let members = self.members.names();
        let mut polls: FuturesUnordered<_> =
            members.iter().map(|it| ask(it.clone(), started, deadline)).collect();
        let mut answers = Answers::new();
        let (mut stop, mut stopped) = (std::pin::pin!(stop), false);
        loop {
            let heard_all = answers.len() == members.len();
            let (member, asked, answer) = tokio::select! {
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
            answers.insert(member, answer);
            if answers.len() == members.len() && could_be_settled(&answers) {
                let report = self.merge(&answers).await;
                if report.is_settled() {
                    return report;
                }
            }
        }
        self.merge(&answers).await
    }

    async fn merge(&self, answers: &Answers) -> Report {
        let mut report = Report::default();
        let mut reached = Vec::new();
        let mut proxies = BTreeMap::<&str, Standing<'_>>::new();
        let mut disputed = BTreeSet::new();
        for (member, answer) in answers {
            let Some(delivery) = answer else {
                report.unreachable.push(member.clone());
                continue;
            };
            reached.push(member.as_str());
            if !delivery.seen {
                report.behind.push(member.clone());
            }
            for (id, standing) in standings(delivery) {
                if proxies.insert(id, standing).is_some_and(|other| other != standing) {
                    disputed.insert(id.to_owned());
                    // Unless its newest connection can be found, it has not been shown to be done.
                    proxies.insert(id, Standing::Pending);
                }
            }
        }

        let homes: HashMap<_, _> = self.homes(&reached, disputed).await;
        for (member, delivery) in
            answers.iter().filter_map(|(member, answer)| Some((member, answer.as_ref()?)))
        {
            let is_home = |id: &str| homes.get(id).is_some_and(|(_, home)| home == member);
            proxies.extend(standings(delivery).filter(|(id, _)| is_home(id)));
        }
        for (id, standing) in proxies {
            match standing {
                Standing::Synced => report.synced += 1,
                Standing::Pending => report.pending.push(id.to_owned()),
                Standing::Rejected(error) => {
                    report.rejected.push(Rejected { id: id.into(), error: error.into() })
                }
            }
        }
        report
    }
}

fn standings(delivery: &Tally) -> impl Iterator<Item = (&str, Standing<'_>)> {
    let synced = delivery.synced.iter().map(|id| (id.as_str(), Standing::Synced));
    let pending = delivery.pending.iter().map(|id| (id.as_str(), Standing::Pending));
    let rejected = delivery
        .rejected
        .iter()
        .flat_map(|(error, ids)| ids.iter().map(|id| (id.as_str(), Standing::Rejected(error))));
    synced.chain(pending).chain(rejected)
}

/// Spares a merge while some proxy is pending that no replica has seen finish.
fn could_be_settled(answers: &Answers) -> bool {
    let deliveries = || answers.values().flatten();
    if deliveries().all(Tally::is_settled) {
        return true;
    }
    let mut pending: BTreeSet<&str> =
        deliveries().flat_map(|it| &it.pending).map(String::as_str).collect();
    for (id, _) in
        deliveries().flat_map(standings).filter(|(_, standing)| *standing != Standing::Pending)
    {
        pending.remove(id);
    }
    pending.is_empty() && deliveries().all(|it| it.seen)
}
