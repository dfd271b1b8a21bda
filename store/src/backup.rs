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
        image::{Encoder, Kind},
        image_reader::Reader,
        log::Log,
        read_view::Cut,
    },
    format as pb,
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

pub(crate) fn begin(cut: Cut, cluster: String, keys: Keys, time_ms: u64) -> (BackupInfo, Encoder) {
    let pb::HeadRow { epoch, revision, version, steady_ms, .. } = cut.state.head();
    let head =
        pb::HeadRow { cluster, epoch, revision, version, steady_ms, time_ms, ..Default::default() };
    let info = BackupInfo::of(head.clone(), Kind::Backup.size(&cut.state, head.clone(), &keys));
    (info, Encoder::new(Kind::Backup, cut, head, keys))
}

/// Reads the whole file and checks its checksum. That needs no key.
pub fn verify(file: &Path) -> Result<BackupInfo, OpenError> {
    read(file, |reader| {
        let bytes = reader.size;
        Ok(BackupInfo::of(reader.verify()?, bytes))
    })
}

/// Backs a stopped member up, with all of its log: what it had not yet learnt to be committed may have been
/// acknowledged.
pub fn from_folder(
    data_dir: &Path,
    file: &Path,
    keys: Option<&Keys>,
) -> Result<BackupInfo, OpenError> {
    let (folder, _lock) = Folder::inspect(data_dir, keys)?;
    let log = Arc::new(open_log(&folder.disk, true)?);
    let mut cut = Checkpoints::open(folder.disk.clone(), &log)?.load()?;
    let start = cut.state.applied_index().map_or(0, |index| index + 1);
    for entry in log.read(start..u64::MAX, u64::MAX) {
        cut.apply(entry)?;
    }
    let cluster = folder.identity.charter.map(|it| it.cluster).filter(|_| cut.state.epoch > 0);
    let empty = || {
        OpenError::Config(format!(
            "the data folder {data_dir:?} holds no data yet: choose another member's"
        ))
    };
    let (info, mut encoder) =
        begin(cut, cluster.ok_or_else(empty)?, folder.disk.keys.clone(), system_ms());

    let partial = file.with_added_extension(format!("{}.tmp", random_id()));
    let mut write = || {
        let out = File::options().write(true).create_new(true).mode(0o600).open(&partial);
        let mut out = out.map_err(OpenError::io(file))?;
        while let Some(piece) = encoder.piece()? {
            out.write_all(&piece).map_err(OpenError::io(file))?;
        }
        out.sync_all().map_err(OpenError::io(file))?;
        disk::replace(&partial, &std::path::absolute(file).map_err(OpenError::io(file))?)
    };
    write().inspect_err(|_| drop(std::fs::remove_file(&partial)))?;
    Ok(info)
}

/// Makes an empty folder that of the only voter of a new cluster, and returns that cluster's id and epoch. The other
/// names in `initial_cluster` get reserved seats.
pub fn restore(file: &Path, config: &Config) -> Result<BackupInfo, OpenError> {
    config.check()?;
    if !config.join.is_empty() {
        return Err(OpenError::Config(
            "a restore makes a new cluster, and cannot --join one".into(),
        ));
    }
    let keys = Keys::or_none(config.keys.as_ref());
    let (old, (mut state, archive)) = read(file, |reader| {
        Ok((
            BackupInfo::of(reader.head.clone(), reader.size),
            reader.load(&keys, &State::default())?,
        ))
    })?;
    let (folder, _lock) = Folder::create(config)?;
    let (me, mut seats) = (folder.identity.member, config.seats());

    // Proxies accept a lower revision only under a later epoch.
    state.epoch = old.epoch.saturating_add(1).max(system_ms() / 1000);
    state.quota = config.quota_bytes;
    let start = pb::LogId { term: 1, leader: me, index: 0 };
    let membership =
        pb::Membership { voters: vec![pb::Voters { ids: vec![me] }], members: seats.clone() };
    state.set_membership(start, membership);
    state.applied = Some(start);
    for seat in seats.iter_mut().filter(|seat| seat.id == me) {
        seat.instance.clone_from(&folder.identity.instance);
    }
    let charter = pb::Charter { cluster: random_id(), seats, restored: true };
    let info = BackupInfo { cluster: charter.cluster.clone(), epoch: state.epoch, ..old };

    let fill = || {
        let log = open_log(&folder.disk, false)?;
        let cut = Cut::of_image(state, archive);
        Checkpoints::open(folder.disk.clone(), &log)?
            .take(cut, || true)
            .map_err(as_backup(file))?;
        log.purge(start).map_err(OpenError::io(&folder.path))?;
        let (synced, result) = mpsc::channel();
        let vote = pb::Vote { term: 1, leader: me, committed: false };
        let saved = log.save_vote(vote, Box::new(move |outcome| drop(synced.send(outcome))));
        saved
            .and_then(|()| result.recv().map_err(io::Error::other)?)
            .map_err(OpenError::io(&folder.path))?;
        // Last, so that no member starts from half a restore.
        folder.bind(&charter)
    };
    fill().inspect_err(|_| folder.empty())?;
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
    let unread = Metrics::new().map_err(OpenError::start)?.fsync_seconds;
    // Nobody waits for room here.
    let health = Arc::<crate::health::Health>::default();
    health.stopping.cancel();
    Log::open(disk, must_exist, LOG_FILE_BYTES, unread, health)
}
