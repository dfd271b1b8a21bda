//! Who the members are, and which cluster version they can apply.
//!
//! Every call and reply states the newest version that its sender can apply. The leader stamps the lowest of these on
//! its proposals, and the state keeps the highest stamp.

use std::sync::Arc;

use crate::{
    Config,
    format::{MemberInfo, NEWEST_VERSION},
    peer::Peers,
    raft::machine::StateMachine,
    state::State,
};

pub fn majority(members: usize) -> usize {
    members / 2 + 1
}

pub struct Directory {
    pub own_id: u64,
    pub config: Arc<Config>,
    pub machine: Arc<StateMachine>,
    pub peers: Arc<Peers>,
}

impl Directory {
    /// Includes this member, which appears in its own log only once it has caught up. It replaces an earlier member
    /// of the same name.
    pub fn all(&self) -> Vec<MemberInfo> {
        let mut members = self.recorded();
        if members.iter().all(|member| member.id != self.own_id)
            && !self.machine.state().is_removed(self.own_id)
        {
            members.retain(|member| member.name != self.config.name);
            members.push(self.own());
        }
        members
    }

    pub fn own(&self) -> MemberInfo {
        let Config { name, advertise, learner, .. } = Config::clone(&self.config);
        MemberInfo { id: self.own_id, name, addr: advertise, learner, instance: String::new() }
    }

    pub fn others(&self) -> Vec<MemberInfo> {
        self.all().into_iter().filter(|member| member.id != self.own_id).collect()
    }

    pub fn voters(&self) -> Vec<MemberInfo> {
        let membership = self.machine.state().membership.clone();
        match membership.voters.is_empty() {
            true => self.recorded(),
            false => membership.voting_members().into_iter().cloned().collect(),
        }
    }

    pub fn by_id(&self, id: u64) -> Option<MemberInfo> {
        let logged = self.machine.state().membership.member(id).cloned();
        logged.or_else(|| self.all().into_iter().find(|member| member.id == id))
    }

    pub fn by_name(&self, name: &str) -> Option<MemberInfo> {
        self.all().into_iter().find(|member| member.name == name)
    }

    /// The instance id of the data folder that has run as this member, if any has.
    pub fn instance_of(&self, state: &State, id: u64) -> Option<String> {
        let cluster = self.peers.cluster.get();
        let founder = cluster.and_then(|cluster| cluster.founder(id));
        let members = founder.into_iter().chain(state.membership.member(id));
        members
            .map(|member| &member.instance)
            .chain(state.members.get(&id).map(|row| &row.instance))
            .find(|instance| !instance.is_empty())
            .cloned()
    }

    /// The newest cluster version that a member can apply, if that is known.
    pub fn newest_version_of(&self, id: u64) -> Option<u32> {
        match id == self.own_id {
            true => Some(NEWEST_VERSION),
            false => self.peers.book.lock().newest_version(id),
        }
    }

    /// The version that the cluster can have now. A member that has never started does not hold it back.
    pub fn common_version(&self) -> u32 {
        let state = self.machine.state();
        if state.version() >= NEWEST_VERSION {
            return state.version();
        }
        let started =
            self.all().into_iter().filter(|member| self.instance_of(&state, member.id).is_some());
        let versions = started.map(|member| self.newest_version_of(member.id).unwrap_or(1));
        versions.fold(NEWEST_VERSION, u32::min).max(state.version())
    }

    /// The members in the log. Until it has any, the founders from the data folder or from the settings.
    fn recorded(&self) -> Vec<MemberInfo> {
        let state = self.machine.state();
        if !state.membership.members.is_empty() {
            return state.membership.members.clone();
        }
        match self.peers.cluster.get() {
            Some(cluster) => cluster.founders.clone(),
            None if self.config.join.is_empty() => self.config.founders(),
            None => Vec::new(),
        }
    }
}
