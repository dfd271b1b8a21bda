//! Answers "is it live?" for one stream.

use chancery_proto::Kind;

use super::Stream;
use super::watch::Channel;
use crate::model::{Entry, Target};
use crate::names::{Name, Names};
use crate::status::{ProxyStatus, SyncState, TypeStatus, Verdict};
use crate::time::Micros;
use crate::version::Version;
use crate::wire::Node;

/// One resource as CSDS shows it.
pub struct ResourceReport {
    pub kind: Kind,
    pub name: Name,
    /// `None` if the proxy asks for something that does not exist.
    pub sent: Option<(Entry, Version)>,
    pub state: SyncState,
    pub error: Option<String>,
}

impl Stream {
    /// Where the proxy stands with `revision`, given what it should hold now.
    pub fn verdict(&self, target: &Target, revision: u64, now: Micros) -> Verdict {
        if let Some(fallback) = self.fallback_from(target) {
            return Verdict::Rejected(fallback.error.clone());
        }
        // A staged version is live on a proxy from the revision that gave it to that proxy.
        let side = target.snapshot.side;
        let revision = match revision > 0 && revision == side.staged {
            true if side.held_back => return Verdict::Pending,
            true => target.snapshot.revision,
            false => revision,
        };
        // A stream is not told of revisions that change nothing for it.
        let needed = revision.min(target.revision());
        let judged = |channel: &&Channel| channel.started && channel.judged() >= needed;
        if let Some(rejection) =
            self.channels.iter().filter(judged).find_map(|channel| channel.rejection.as_ref())
        {
            return Verdict::Rejected(rejection.error.clone());
        }
        let accepted = self.channels.iter().all(|channel| judged(&channel))
            && !self.has_yet_to_ask(target, now);
        if accepted { Verdict::Accepted } else { Verdict::Pending }
    }

    pub fn asks_for_hosts_of(&self, service: &str) -> bool {
        self.channel(Kind::Endpoints).is_some_and(|it| it.subscription.covers(service))
    }

    /// Other streams of one type come and go with the resources that they are for.
    pub fn lasts_as_long_as_its_proxy(&self) -> bool {
        matches!(self.only, None | Some(Kind::Cluster | Kind::Listener))
    }

    /// Whether the proxy came with no configuration, at a time when `target` was its version already.
    pub fn started_afresh(&self, target: &Target, verdict: &Verdict) -> bool {
        // Its first requests may be for types of which there is nothing to claim.
        let could_have_claimed =
            |kind| self.channel(kind).is_some() && !target.snapshot.table(kind).is_empty();
        let has_told = could_have_claimed(Kind::Listener)
            || (could_have_claimed(Kind::Cluster) && *verdict != Verdict::Pending);
        !self.resumed && has_told && self.standing.position.revision >= target.snapshot.revision
    }

    /// A starting Envoy asks for listeners only after its clusters are ready, and is not in sync in between.
    fn has_yet_to_ask(&self, target: &Target, now: Micros) -> bool {
        let missing =
            |kind| self.channel(kind).is_none() && !target.snapshot.table(kind).is_empty();
        let starting = self.is_envoy() && self.only.is_none() && now < self.patience_ends();
        self.channels.is_empty()
            || (starting && missing(Kind::Listener))
            || self.awaits_clusters(now) && self.is_envoy()
    }

    pub(super) fn note_accepted_version(&mut self) {
        let Some(goal) = &self.goal else { return };
        let accepted = |channel: &Channel| {
            channel.rejection.is_none() && channel.judged() >= goal.snapshot.revision
        };
        let is_news = self.accepted_version != Some(goal.snapshot.version) || self.is_cold();
        if is_news && self.channels.iter().all(accepted) {
            self.accepted_version = Some(goal.snapshot.version);
            self.note_whole_version();
        }
    }

    fn type_state(&self, channel: &Channel, target: Option<&Target>) -> SyncState {
        let (Some(target), Some(goal)) = (target, &self.goal) else {
            return if target.is_some() { SyncState::Pending } else { SyncState::Waiting };
        };
        let snapshot = match self.fallback_from(target) {
            Some(fallback) if fallback.kind == channel.kind => return SyncState::Rejected,
            Some(fallback) => &fallback.served,
            None => &target.snapshot,
        };
        let live_is_current = channel.desired.live.as_ref().is_none_or(|live| {
            live.own.id() == target.own_live.id() && live.shared.id() == target.shared_live.id()
        });
        let is_current =
            channel.base.digest() == snapshot.table(channel.kind).digest() && live_is_current;
        let answered = channel.judged() >= goal.revision();
        match &channel.rejection {
            _ if !(is_current && answered) => SyncState::Pending,
            Some(_) => SyncState::Rejected,
            None => SyncState::Synced,
        }
    }

    pub fn state(&self, target: Option<&Target>, now: Micros) -> SyncState {
        let Some(target) = target else { return SyncState::Waiting };
        let least =
            if self.has_yet_to_ask(target, now) { SyncState::Pending } else { SyncState::Synced };
        self.channels
            .iter()
            .map(|channel| self.type_state(channel, Some(target)))
            .fold(least, SyncState::max)
    }

    /// Everything but what only the transport knows.
    pub fn status(&self, node: &Node, target: Option<&Target>, now: Micros) -> ProxyStatus {
        let types = self.channels.iter().map(|channel| {
            let state = self.type_state(channel, target);
            let error = self.fallback().filter(|it| it.kind == channel.kind).map(|it| &it.error);
            let error = error.or(channel.rejection.as_ref().map(|it| &it.error));
            let error = error.filter(|_| state == SyncState::Rejected).cloned();
            (channel.kind.label().to_owned(), TypeStatus { state, error })
        });
        let types: std::collections::BTreeMap<_, _> = types.collect();
        ProxyStatus {
            id: node.id.clone(),
            process: 0,
            cluster: node.cluster.clone(),
            snapshot: target.map(|target| target.snapshot.name.to_string()),
            version: target.and(self.accepted_version),
            wave: target.and_then(|target| target.snapshot.side.on_trial),
            region: node.region().to_owned(),
            user_agent: node.user_agent_name.clone(),
            envoy_version: node.version(),
            protocol: self.mode.label().to_owned(),
            address: String::new(),
            connected_ms: 0,
            certificate_expires_ms: None,
            state: self.state(target, now),
            error: types.values().find_map(|status| status.error.clone()),
            types,
        }
    }

    pub fn resources(&self) -> Vec<ResourceReport> {
        let epoch = self.goal.as_ref().map_or(0, |goal| goal.epoch);
        let mut reports = Vec::new();
        for channel in &self.channels {
            let unanswered: Names = channel.in_flight().cloned().collect();
            let sent = channel.subscription.entries(&channel.sent).into_iter();
            let sent = sent.map(|entry| (entry.name().clone(), Some(entry)));
            let absent =
                channel.subscription.names.iter().filter(|name| channel.sent.get(name).is_none());
            for (name, entry) in sent.chain(absent.map(|name| (name.clone(), None))) {
                let rejection =
                    channel.rejection.as_ref().filter(|rejection| rejection.doubt.contains(&name));
                let is_due = channel.owed.everything || entry != channel.desired.get(&name);
                let state = match rejection {
                    _ if !channel.started => SyncState::Waiting,
                    _ if is_due || unanswered.contains(&name) => SyncState::Pending,
                    Some(_) => SyncState::Rejected,
                    None => SyncState::Synced,
                };
                let sent = entry.map(|entry| {
                    (entry.clone(), Version::new(epoch, entry.revision, entry.hash()))
                });
                let error = rejection.map(|rejection| rejection.error.clone());
                reports.push(ResourceReport { kind: channel.kind, name, sent, state, error });
            }
        }
        reports
    }
}
