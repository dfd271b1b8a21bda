//! Sends one part of the cluster's objects to Chancery: whole at first, and then its changes.
//!
//! Each write names the version that it follows. So a write that arrives late, perhaps from an earlier leader, changes
//! nothing, and a Chancery that was restored from a backup gets the whole part again.

mod references;
mod selection;
mod target_ports;

use std::sync::Arc;
use std::time::Duration;

use chancery_api::client::{self, routes};
use chancery_api::kubernetes::{MirrorWrite, Part, RefusedObject};
use itertools::Itertools;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder};
use serde_json::json;
use tokio::time::{Instant, timeout};

pub use self::references::parameters_of;
use self::selection::Selection;
use crate::backoff::Backoff;
use crate::kinds::{self, Kind};
use crate::object::{Json, Key};
use crate::queue::Change;
use crate::state::State;

/// How often an idle part is compared with Chancery's.
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// For one write. The log has them all.
const MAX_EVENTS: usize = 20;
const MAX_EVENT_CHARS: usize = 250;

struct Mirror {
    state: Arc<State>,
    identity: String,
    part: Part,
    selection: Selection,
    /// Chancery's version of the part, while it is known to hold all but the pending changes.
    version: Option<String>,
    confirmed: Instant,
}

pub async fn run(state: Arc<State>, identity: String, part: Part) {
    let mut backoff = Backoff::new(format!("mirror the part {part}"));
    let (selection, confirmed) = (Selection::default(), Instant::now());
    let mut mirror =
        Mirror { state: state.clone(), identity, part, selection, version: None, confirmed };
    loop {
        // Without a complete list of policies, say, a new route could go live unguarded.
        state.listed(|kind| kind.part() == Some(part)).await;
        match mirror.sync().await {
            Ok(()) => {
                backoff.succeeded();
                state.metrics.mark_synced(part);
                _ = timeout(CHECK_EVERY, state.queue(part).woken()).await;
            }
            Err(cause) => backoff.failed(cause).await,
        }
    }
}

/// The client's own text leaves out why each replica failed.
pub fn describe(error: client::Error) -> String {
    use client::Error::{InDoubt, Unavailable, Unreachable};
    match &error {
        Unreachable { replicas, .. } | Unavailable { replicas, .. } | InDoubt { replicas } => {
            format!("{error} ({})", replicas.iter().join("; "))
        }
        _ => error.to_string(),
    }
}

impl Mirror {
    async fn sync(&mut self) -> Result<(), String> {
        let state = self.state.clone();
        let queue = state.queue(self.part);
        if self.part == Part::Routing {
            self.selection.update(&state).await?;
        }
        let follows = match self.version.clone() {
            Some(own) if queue.pending() > 0 => {
                return self.write(own, false, queue.take(usize::MAX)).await;
            }
            Some(_) if self.confirmed.elapsed() < CHECK_EVERY => return Ok(()),
            _ => self.stored_version().await?,
        };
        if self.version.as_ref() == Some(&follows) {
            self.confirmed = Instant::now();
            return Ok(());
        }
        self.version = None;
        // Slices are annotated from their Services, but hosts must not stand still for want of those.
        _ = timeout(CHECK_EVERY, state.listed(|kind| kind == kinds::SERVICE)).await;
        let whole = queue.take_whole();
        let objects = whole.len();
        self.write(follows, true, whole).await?;
        tracing::info!(part = %self.part, objects, "mirrored in full");
        Ok(())
    }

    async fn stored_version(&self) -> Result<String, String> {
        let settings = &self.state.settings;
        let list = settings.chancery.send(&routes::list_kubernetes_clusters()).await;
        let mut clusters = list.map_err(describe)?.body.clusters.into_iter();
        let own = clusters.find(|cluster| cluster.name == settings.cluster_name);
        let versions = own.map(|cluster| cluster.versions).unwrap_or_default();
        Ok(if self.part == Part::Routing { versions.routing } else { versions.workloads })
    }

    async fn write(
        &mut self,
        follows: String,
        is_whole: bool,
        changes: Vec<Change<Json>>,
    ) -> Result<(), String> {
        let State { settings, metrics, .. } = &*self.state;
        let deleted = changes.iter().filter(|(_, body)| body.is_none()).map(|(key, _)| {
            let metadata = json!({"name": key.name, "namespace": key.namespace});
            let version = key.kind.resource("v1").api_version;
            json!({"apiVersion": version, "kind": key.kind.name, "metadata": metadata})
        });
        let sent = |(key, body): &Change<Json>| {
            let (body, get) = (body.as_ref()?, |key: &Key| Some(self.state.get(key)?.body.clone()));
            Some(target_ports::annotated(key, body, get).as_ref().unwrap_or(body).to_raw())
        };
        let write = MirrorWrite {
            identity: self.identity.clone(),
            follows,
            objects: changes.iter().filter_map(sent).collect(),
            deleted: deleted.collect(),
        };
        let request = routes::write_mirror(&settings.cluster_name, self.part, is_whole, &write);
        drop(write);
        let outcome = settings.chancery.send(&request).await;
        metrics.count_write(&self.part.to_string(), &outcome);
        match outcome {
            Ok(reply) => {
                (self.version, self.confirmed) = (Some(reply.body.version), Instant::now());
                tokio::spawn(report(self.state.clone(), reply.body.refused));
                Ok(())
            }
            Err(error) => {
                // If the write was applied after all, the next one gets this answer.
                if matches!(&error, client::Error::Refused { problem, .. } if problem.status == 412)
                {
                    self.version = None;
                }
                self.state.queue(self.part).touch(changes.into_iter().map(|(key, _)| key));
                Err(describe(error))
            }
        }
    }
}

/// Kubernetes' own kinds have no status for it, so `kubectl describe` shows a refusal as an event.
async fn report(state: Arc<State>, refused: Vec<RefusedObject>) {
    let recorder = Recorder::new(state.kube.clone(), "chancery-kube".into());
    for (at, RefusedObject { api_version, kind, namespace, name, reason }) in
        refused.into_iter().enumerate()
    {
        tracing::warn!(kind, namespace, name, ?reason, "Chancery refused an object");
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let key = Kind::find(group, &kind).map(|kind| Key::new(kind, &namespace, &name));
        let Some(object) = key.and_then(|key| state.get(&key)).filter(|_| at < MAX_EVENTS) else {
            continue;
        };
        let event = Event {
            type_: EventType::Warning,
            reason: "Refused".to_owned(),
            note: Some(reason.chars().take(MAX_EVENT_CHARS).collect()),
            action: "Mirror".to_owned(),
            secondary: None,
        };
        let about = ObjectReference {
            api_version: Some(api_version),
            kind: Some(kind),
            namespace: Some(namespace).filter(|namespace| !namespace.is_empty()),
            name: Some(name),
            uid: Some(object.uid.clone()),
            ..ObjectReference::default()
        };
        state.metrics.count_write("event", &recorder.publish(&event, &about).await);
    }
}
