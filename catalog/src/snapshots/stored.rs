//! A version of a snapshot as a read returns it.

use std::sync::Arc;

use chancery_proto::Diff;
use chancery_store::{Record, VersionInfo, View};
use serde_json::Value;

use crate::manifests;
use crate::model::rejections::{self, Mark};
use crate::model::rollout_state::Phase;
use crate::model::{Error, Subject, layout, redaction, rollouts};
use crate::transaction::Runner;

/// One version of a snapshot.
pub struct Snapshot {
    pub name: String,
    pub info: VersionInfo,
    pub(super) record: Arc<Record>,
    pub(super) view: Arc<View>,
}

impl Snapshot {
    pub(super) fn new(
        view: &Arc<View>,
        name: &str,
        record: Arc<Record>,
    ) -> Result<Snapshot, Error> {
        let info = record
            .version
            .clone()
            .ok_or_else(|| Error::Internal(format!("{name:?} has no version")))?;
        Ok(Snapshot { name: name.to_owned(), info, record, view: view.clone() })
    }

    /// The state of its latest rollout.
    pub fn rollout(&self) -> Option<Phase> {
        Some(rollouts::read(&self.view, &self.name).ok()??.rollout.phase)
    }

    pub fn rejected(&self) -> Option<Mark> {
        rejections::mark(&self.view, &self.name, self.info.version)
    }

    pub fn resource_count(&self) -> usize {
        layout::resource_count(&self.record)
    }

    pub fn external_clusters(&self) -> Vec<String> {
        layout::external_clusters(&self.record)
    }

    /// For a compiled snapshot as it stands: the objects that made it.
    pub fn sources(&self) -> Option<Vec<String>> {
        let current = self.view.records.get(&layout::snapshot_key(&self.name))?;
        manifests::sources(&self.view, &self.name)
            .filter(|_| current.version == self.record.version)
    }

    /// Decodes each resource as it is asked for: use it inside [`Runner::blocking_read`].
    pub fn resources(
        &self,
        runner: &Runner,
        reveal: bool,
    ) -> impl Iterator<Item = Result<Value, Error>> {
        let schema = runner.schema(&self.view);
        layout::resources(&self.record).into_iter().map(move |resource| {
            redaction::to_json(&schema, &resource, reveal).map_err(|problems| Error::Undecodable {
                subject: Subject::Version {
                    snapshot: self.name.clone(),
                    version: self.info.version,
                },
                problems: problems.into(),
            })
        })
    }
}

pub struct Comparison {
    pub from: u64,
    pub to: u64,
    /// The marks of `from` and of `to`.
    pub rejected: [Option<Mark>; 2],
    pub diff: Diff,
}
