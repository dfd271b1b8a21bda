//! Backups: the store's content at one revision, with its history, and nothing of the cluster's members.
//!
//! The functions here block.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{Arc, mpsc},
};

use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::{
    Config, Keys, OpenError,
    disk::{
        self, Disk,
        checkpoint::Checkpoints,
        folder::{Folder, random_id},
        image::Kind,
        image_encoder::Encoder,
        image_reader::Reader,
        log::Log,
        read_view::ReadView,
    },
    format as pb,
    health::Health,
    metrics::Metrics,
    state::State,
    system_ms,
};

const LOG_FILE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupInfo {
    /// The cluster's id.
    pub cluster: String,
    pub epoch: u64,
    pub revision: u64,
    /// The size of the file.
    pub bytes: u64,
    /// When it was taken, in Unix time.
    pub time_ms: u64,
}

/// The file's content is made as it is read. Bodies are encrypted if the member has keys.
pub struct Backup {
    pub info: BackupInfo,
    pub chunks: BoxStream<'static, io::Result<Bytes>>,
}

impl BackupInfo {
    fn of(head: pb::HeadRow, bytes: u64) -> BackupInfo {
        let pb::HeadRow { cluster, epoch, revision, time_ms, .. } = head;
        BackupInfo { cluster, epoch, revision, bytes, time_ms }
    }
}

pub(crate) fn begin(
    mut view: ReadView,
    cluster: String,
    keys: Keys,
    time_ms: u64,
) -> (BackupInfo, Encoder) {
    view.state = Arc::new(view.state.without_uploads());
    let pb::HeadRow { epoch, revision, version, steady_ms, .. } = view.state.head();
    let head =
        pb::HeadRow { cluster, epoch, revision, version, steady_ms, time_ms, ..Default::default() };
    let info = BackupInfo::of(head.clone(), Kind::Backup.size(&view.state, head.clone(), &keys));
    (info, Encoder::new(Kind::Backup, view, head, keys))
}

/// Reads the whole file and checks its checksum. That needs no key.
pub fn verify(file: &Path) -> Result<BackupInfo, OpenError> {
    read(file, |reader| {
        let bytes = reader.size;
        Ok(BackupInfo::of(reader.verify()?, bytes))
    })
}

/// Backs up a stopped member, with all of its log: an entry that it did not yet know to be committed may have been
/// acknowledged.
pub fn from_folder(
    data_dir: &Path,
    file: &Path,
    keys: Option<&Keys>,
) -> Result<BackupInfo, OpenError> {
    let (folder, _lock) = Folder::inspect(data_dir, keys)?;
    let log = Arc::new(open_log(&folder.disk, true)?);
    let mut view = Checkpoints::open(folder.disk.clone(), &log)?.load()?;
    let start = view.state.applied_index().map_or(0, |index| index + 1);
    for entry in log.read(start..u64::MAX, u64::MAX) {
        view.apply(&[entry])?;
    }
    let cluster =
        folder.identity.cluster.map(|cluster| cluster.id).filter(|_| view.state.epoch > 0);
    let empty = || {
        OpenError::Config(format!(
            "the data folder {data_dir:?} holds no data yet: choose another member's"
        ))
    };
    let (info, mut encoder) =
        begin(view, cluster.ok_or_else(empty)?, folder.disk.keys.clone(), system_ms());

    let partial = file.with_added_extension(format!("{}.tmp", random_id()));
    let mut write = || {
        let out = File::options().write(true).create_new(true).mode(0o600).open(&partial);
        let mut out = out.map_err(OpenError::io(file))?;
        while let Some(chunk) = encoder.next_chunk()? {
            out.write_all(&chunk).map_err(OpenError::io(file))?;
        }
        out.sync_all().map_err(OpenError::io(file))?;
        disk::replace(&partial, &std::path::absolute(file).map_err(OpenError::io(file))?)
    };
    write().inspect_err(|_| drop(std::fs::remove_file(&partial)))?;
    Ok(info)
}

/// Restores into an empty folder, as the only voter of a new cluster, and returns that cluster's id and epoch. The
/// other names in `initial_cluster` are added as members that have not started yet.
pub fn restore(file: &Path, config: &Config) -> Result<BackupInfo, OpenError> {
    config.check()?;
    if !config.join.is_empty() {
        let why = "a restore makes a new cluster, and cannot --join one";
        return Err(OpenError::Config(why.into()));
    }
    let keys = config.keys.clone().unwrap_or_default();
    let (old, (mut state, image)) = read(file, |reader| {
        let info = BackupInfo::of(reader.head.clone(), reader.size);
        Ok((info, reader.load(&keys, &State::default())?))
    })?;
    let (folder, _lock) = Folder::create(config)?;
    let (own_id, mut founders) = (folder.identity.member, config.founders());

    // Proxies accept a lower revision only under a later epoch.
    state.epoch = old.epoch.saturating_add(1).max(system_ms() / 1000);
    state.quota = config.quota_bytes;
    let start = pb::LogId { term: 1, leader: own_id, index: 0 };
    let voters = vec![pb::Voters { ids: vec![own_id] }];
    state.set_membership(start, pb::Membership { voters, members: founders.clone() });
    state.applied = Some(start);
    for founder in founders.iter_mut().filter(|founder| founder.id == own_id) {
        founder.instance.clone_from(&folder.identity.instance);
    }
    let cluster = pb::ClusterIdentity { id: random_id(), founders, restored: true };
    let info = BackupInfo { cluster: cluster.id.clone(), epoch: state.epoch, ..old };

    let populate = || {
        let log = open_log(&folder.disk, false)?;
        let view = ReadView::from_image(state, image);
        let checkpoints = Checkpoints::open(folder.disk.clone(), &log)?;
        checkpoints.take(view, || true).map_err(as_backup(file))?;
        log.purge(start).map_err(OpenError::io(&folder.path))?;
        let (synced, result) = mpsc::channel();
        let vote = pb::Vote { term: 1, leader: own_id, committed: false };
        let saved = log.save_vote(vote, Box::new(move |outcome| drop(synced.send(outcome))));
        saved
            .and_then(|()| result.recv().map_err(io::Error::other)?)
            .map_err(OpenError::io(&folder.path))?;
        // The folder is bound last, so that no member starts from half a restore.
        folder.bind(&cluster)
    };
    populate().inspect_err(|_| folder.clear())?;
    Ok(info)
}

fn read<T>(
    path: &Path,
    read: impl FnOnce(Reader<'_>) -> Result<T, OpenError>,
) -> Result<T, OpenError> {
    let file = File::open(path).map_err(OpenError::io(path))?;
    Reader::new(Kind::Backup, &file, path).and_then(read).map_err(as_backup(path))
}

/// The advice for a member's corrupt file does not fit a backup.
fn as_backup(file: &Path) -> impl Fn(OpenError) -> OpenError + '_ {
    move |error| match error {
        OpenError::Corrupt { path, detail } if path == file => {
            OpenError::BadBackup { path, detail }
        }
        other => other,
    }
}

fn open_log(disk: &Arc<Disk>, must_exist: bool) -> Result<Log, OpenError> {
    let fsync_seconds = Metrics::new().map_err(OpenError::start)?.fsync_seconds;
    // A stopping member's log does not wait for disk space, and this one must not either.
    let health = Arc::<Health>::default();
    health.stopping.cancel();
    Log::open(disk, must_exist, LOG_FILE_BYTES, fsync_seconds, health)
}
