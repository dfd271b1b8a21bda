//! What one compilation leaves for the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chancery_manifests::{Compiler, ProxyRole, Snapshot};
use chancery_proto::{Resource, content_hash};

/// The compiler, and what has been worked out from each snapshot of its last output.
#[derive(Default)]
pub struct Cache {
    pub compiler: Compiler,
    pub outputs: BTreeMap<ProxyRole, Output>,
}

#[derive(Clone)]
pub struct Output {
    /// `None` is the explicitly empty snapshot of a role that nothing is left of.
    pub snapshot: Option<Arc<Snapshot>>,
    pub hash: Bytes,
    pub sources: Bytes,
}

impl Output {
    pub fn new(snapshot: Option<Arc<Snapshot>>) -> Output {
        let mut output = Output { snapshot, hash: Bytes::new(), sources: Bytes::new() };
        output.hash = content_hash(output.resources(), &[]).into();
        let sources = output.snapshot.iter().flat_map(|snapshot| &snapshot.sources);
        output.sources = sources.map(|id| id.path() + "\n").collect::<String>().into();
        output
    }

    pub fn resources(&self) -> &[Resource] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.resources)
    }
}
