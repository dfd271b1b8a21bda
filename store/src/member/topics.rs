//! Requests between the store's users on different members. They bypass the log, and need no quorum.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::node::Node;
use crate::{
    AskError,
    format::{self as pb, Call, Reason, Reply},
    peer::{CallError, Lane},
};

/// Answers one topic of [`Store::ask`](crate::Store::ask).
pub type Handler = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Result<Bytes, String>> + Send + Sync>;

pub struct Topics {
    node: Arc<Node>,
    pub handlers: Mutex<HashMap<&'static str, Handler>>,
}

impl Topics {
    pub fn new(node: Arc<Node>) -> Arc<Topics> {
        Arc::new(Topics { node, handlers: Mutex::default() })
    }

    pub async fn handle(&self, topic: &str, body: Bytes) -> Result<Bytes, String> {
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
        let member = self.node.directory.by_name(name);
        let member = member.ok_or_else(|| AskError::NoSuchMember(name.into()))?;
        if member.id == self.node.id {
            let late = |_| format!("member {name:?}: no answer within {within:.1?}");
            let answer = tokio::time::timeout(within, self.handle(topic, body)).await;
            return answer.map_err(late).map_err(AskError::Unreachable)?.map_err(AskError::Failed);
        }
        let call = Call::Ask(pb::TopicRequest { topic: topic.into(), body });
        match self.node.peers.call(&member, Lane::Bulk, call, within).await {
            Ok(Reply::Answer(answer)) => Ok(answer),
            Ok(_) => Err(AskError::Failed(CallError::unexpected().to_string())),
            Err(CallError::Refused(Reason::Failed, detail)) => Err(AskError::Failed(detail)),
            Err(error) => Err(AskError::Unreachable(error.to_string())),
        }
    }
}
