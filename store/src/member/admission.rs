//! Answering a member that belongs to no cluster yet: a founder's hello, or a request to join.
//!
//! The cluster records which data folder runs as each member before that folder may vote: in the cluster's identity
//! for those present at the founding, and through the log for those that follow a restore. That record tells a wiped
//! member from a late one.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{change::ChangeForwarder, node::Node, write::Writer};
use crate::{
    ChangeError,
    disk::folder::member_id_of,
    format::{self as pb, Admission, MemberChange, MemberInfo, Reason, Refusal},
};

pub struct Admitter {
    node: Arc<Node>,
    writer: Arc<Writer>,
    changes: Arc<ChangeForwarder>,
    /// Late founders whose admission is on its way through the log.
    admitting: Mutex<HashSet<u64>>,
}

impl Admitter {
    pub fn new(node: Arc<Node>, writer: Arc<Writer>, changes: Arc<ChangeForwarder>) -> Arc<Self> {
        Arc::new(Admitter { node, writer, changes, admitting: Mutex::default() })
    }

    pub async fn answer_join(&self, joiner: MemberInfo) -> Result<pb::HelloReply, Refusal> {
        let not_yet = || Refusal::new(Reason::NoCluster, "it has not joined a cluster itself");
        let cluster = Some(self.node.peers.cluster.get().ok_or_else(not_yet)?.clone());
        if joiner.instance.is_empty() || joiner.id != member_id_of(&joiner.instance) {
            return Err(Refusal::denied("the id that it asks for is not its folder's"));
        }
        let admission = Admission::Admitted.into();
        match self.changes.forward(MemberChange::Add(joiner)).await {
            Ok(_) => Ok(pb::HelloReply { admission, cluster, ..Default::default() }),
            Err(ChangeError::Refused(why)) => Err(Refusal::denied(why)),
            Err(error) => Err(Refusal::new(Reason::NotLeader, error)),
        }
    }

    pub fn answer_hello(self: &Arc<Self>, to: u64, hello: pb::Hello) -> pb::HelloReply {
        let (cluster, own_id) = (self.node.peers.cluster.get(), self.node.id);
        let admission = match cluster {
            _ if hello.member == own_id || !self.has_same_founders(&hello.founders) => {
                Admission::OtherFounders
            }
            // `to` is not checked: a member that has taken over a founder's address answers for the cluster.
            Some(cluster) => self.admit(cluster, hello),
            None if !self.node.config.join.is_empty() => Admission::Pending,
            None if to != own_id => Admission::OtherFounders,
            None => Admission::NoCluster,
        };
        pb::HelloReply {
            admission: admission.into(),
            instance: self.node.folder.identity.instance.clone(),
            cluster: cluster.filter(|_| admission == Admission::Admitted).cloned(),
        }
    }

    /// Compares addresses as well as names, since many clusters call their members a, b and c.
    fn has_same_founders(&self, theirs: &[MemberInfo]) -> bool {
        let same = |ours: &[MemberInfo]| {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(a, b)| a.name == b.name && a.addr == b.addr)
        };
        same(&self.node.config.founders())
            || self.node.peers.cluster.get().is_some_and(|cluster| same(&cluster.founders))
    }

    fn admit(self: &Arc<Self>, cluster: &pb::ClusterIdentity, hello: pb::Hello) -> Admission {
        let pb::Hello { member, instance, .. } = hello;
        if cluster.founder(member).is_none() {
            return Admission::OtherFounders;
        }
        let state = self.node.machine.state();
        match self.node.directory.instance_of(&state, member) {
            _ if state.is_removed(member) => return Admission::Removed,
            Some(recorded) if recorded == instance => return Admission::Admitted,
            Some(_) => return Admission::IdTaken,
            None => {}
        }
        if self.admitting.lock().insert(member) {
            let this = self.clone();
            tokio::spawn(async move {
                // The caller keeps asking, which retries a failed attempt.
                let _ = this.writer.submit(pb::Action::Admit(pb::Admit { member, instance })).await;
                this.admitting.lock().remove(&member);
            });
        }
        Admission::Pending
    }
}
