use std::sync::Arc;

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::{log, machine};
use crate::{
    disk::{Disk, log::Log},
    metrics::Metrics,
    raft_types::Types,
};

struct InTemporaryFolder;

impl StoreBuilder<Types, log::Handle, machine::Handle, TempDir> for InTemporaryFolder {
    async fn build(&self) -> Result<(TempDir, log::Handle, machine::Handle), StorageError<Types>> {
        let (folder, metrics) = (TempDir::new().unwrap(), Metrics::new().unwrap());
        let disk = Disk::open(folder.path(), None);
        let log = Log::open(&disk, false, 1 << 20, metrics.fsync_seconds.clone(), Arc::default());
        let log = Arc::new(log.unwrap());
        let machine = machine::StateMachine::open(disk, log.clone(), metrics).unwrap();
        Ok((folder, log::Handle(log), machine::Handle(Arc::new(machine))))
    }
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    Suite::test_all(InTemporaryFolder).await.unwrap();
}
