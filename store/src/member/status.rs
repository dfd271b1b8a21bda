//! Questions that bypass the log: the state of the members, and callers' own topics.

use std::{
    fmt,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::join_all;

use super::Member;
use crate::{
    AskError, Fill,
    format::{self as pb, Call, Reason, Reply},
    peer::{CallError, Lane},
    system_ms,
};

const PROBE_DEADLINE: Duration = Duration::from_secs(1);
/// The one release that does not state its own.
const FIRST_RELEASE: &str = "0.1.0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterStatus {
    /// Empty until this member has joined.
    pub id: String,
    /// `None` while this member is out of touch.
    pub leader: Option<String>,
    /// Sorted by name.
    pub members: Vec<MemberStatus>,
    pub epoch: u64,
    pub revision: u64,
    /// The cluster's version.
    pub version: u32,
    pub fill: Fill,
    pub preferred_region: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub name: String,
    pub role: Role,
    pub voter: bool,
    pub region: String,
    pub peer_addr: String,
    /// The last log index that it has applied.
    pub applied: Option<u64>,
    pub reachable: bool,
    /// It serves what it has, and takes no writes.
    pub disk_full: bool,
    /// `None` if it did not answer.
    pub release: Option<String>,
    /// The newest cluster version that it can apply; `None` if it has not been heard.
    pub version: Option<u32>,
    /// How far its clock is ahead of the cluster's.
    pub clock_skew_ms: Option<i64>,
    /// Why it and this member cannot read each other's checkpoints.
    pub key_fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Learner,
    Unreachable,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Role::Leader => "leader",
            Role::Follower => "follower",
            Role::Learner => "learner",
            Role::Unreachable => "unreachable",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Member {
    pub(super) fn own_status(&self) -> pb::Status {
        pb::Status {
            applied: *self.machine.applied.borrow(),
            region: self.config.region.clone(),
            disk_full: self.has_full_disk(),
            release: Some(env!("CARGO_PKG_VERSION").into()),
            retiring: self.retiring.load(Relaxed),
            time_ms: Some(system_ms()),
            keys: Some(self.folder.disk.keys.list()),
        }
    }

    pub(super) async fn probe(&self, seat: &pb::Seat) -> Result<pb::Status, CallError> {
        let (sent, call) = (Instant::now(), Call::Status(pb::Empty {}));
        let Reply::Status(status) =
            self.peers.call(seat, Lane::Control, call, PROBE_DEADLINE).await?
        else {
            return Err(CallError::unexpected());
        };
        if let Some(time_ms) = status.time_ms {
            self.machine.clock.note(seat.id, time_ms, sent + sent.elapsed() / 2);
        }
        Ok(status)
    }

    /// Until the first command, with this member's own quota.
    pub fn fill(&self) -> Fill {
        match self.machine.state() {
            state if state.epoch == 0 => Fill { quota: self.config.quota_bytes, ..state.fill() },
            state => state.fill(),
        }
    }

    /// The other members that answer.
    pub async fn poll_others(&self) -> Vec<(u64, pb::Status)> {
        let others = self.others();
        let replies = join_all(others.iter().map(|seat| self.probe(seat))).await;
        others
            .iter()
            .zip(replies)
            .filter_map(|(seat, reply)| Some((seat.id, reply.ok()?)))
            .collect()
    }

    pub fn in_touch(&self) -> bool {
        if self.health.stopped.is_cancelled() {
            return false;
        }
        self.refresh_contact();
        self.peers.contact.is_recent()
    }

    pub fn status(&self, mut answers: Vec<(u64, pb::Status)>) -> ClusterStatus {
        answers.push((self.id, self.own_status()));
        let state = self.machine.state();
        let leader = *self.leader.borrow();
        let leader = leader.map(|leader| leader.id).filter(|_| self.in_touch());
        let voters = self.voters();
        let describe = |seat: &pb::Seat| {
            let answer = answers.iter().find(|(id, _)| *id == seat.id).map(|(_, status)| status);
            // A change of voters shows once it is complete.
            let voter = match state.membership.voters.first() {
                Some(set) => set.ids.contains(&seat.id),
                None => voters.iter().any(|it| it.id == seat.id),
            };
            let recorded = state.members.get(&seat.id).map(|row| &row.region);
            MemberStatus {
                name: seat.name.clone(),
                role: match answer {
                    None => Role::Unreachable,
                    Some(_) if leader == Some(seat.id) => Role::Leader,
                    Some(_) if voter => Role::Follower,
                    Some(_) => Role::Learner,
                },
                voter,
                region: answer
                    .map(|status| &status.region)
                    .or(recorded)
                    .cloned()
                    .unwrap_or_default(),
                peer_addr: seat.addr.clone(),
                applied: answer.and_then(|status| status.applied),
                reachable: answer.is_some(),
                disk_full: answer.is_some_and(|status| status.disk_full),
                release: answer.map(|it| it.release.as_deref().unwrap_or(FIRST_RELEASE).to_owned()),
                version: self.newest_version_of(seat.id),
                clock_skew_ms: answer.and_then(|_| {
                    self.machine.clock.skew_ms(Some(seat.id).filter(|id| *id != self.id))
                }),
                key_fault: answer.and_then(|it| {
                    self.folder.disk.keys.conflict(&self.config.name, it.keys.as_ref()?)
                }),
            }
        };
        let mut members: Vec<_> = self.seats().iter().map(describe).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        ClusterStatus {
            id: self.peers.cluster().into(),
            leader: members
                .iter()
                .find(|member| member.role == Role::Leader)
                .map(|member| member.name.clone()),
            members,
            epoch: state.epoch,
            revision: state.revision,
            version: state.version(),
            fill: self.fill(),
            preferred_region: Some(state.preferred_region.clone()).filter(|it| !it.is_empty()),
        }
    }

    pub(super) async fn handle(&self, topic: &str, body: Bytes) -> Result<Bytes, String> {
        let handler = self.handlers.lock().get(topic).cloned();
        handler.ok_or_else(|| format!("nothing answers the topic {topic:?}"))?(body).await
    }

    pub async fn ask(
        &self,
        name: &str,
        topic: &str,
        body: Bytes,
        within: Duration,
    ) -> Result<Bytes, AskError> {
        let seat = self.seats().into_iter().find(|seat| seat.name == name);
        let seat = seat.ok_or_else(|| AskError::NoSuchMember(name.into()))?;
        if seat.id == self.id {
            let late = |_| {
                AskError::Unreachable(format!("member {name:?}: no answer within {within:.1?}"))
            };
            return tokio::time::timeout(within, self.handle(topic, body))
                .await
                .map_err(late)?
                .map_err(AskError::Failed);
        }
        match self
            .peers
            .call(&seat, Lane::Bulk, Call::Ask(pb::Question { topic: topic.into(), body }), within)
            .await
        {
            Ok(Reply::Answer(answer)) => Ok(answer),
            Ok(_) => Err(AskError::Failed(CallError::unexpected().to_string())),
            Err(CallError::Refused(Reason::Failed, detail)) => Err(AskError::Failed(detail)),
            Err(error) => Err(AskError::Unreachable(error.to_string())),
        }
    }
}
