//! The data folder's lock, and the file that says which member it belongs to.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use prost::Message;

use super::{Disk, if_present, list, space::RESERVE, sync, write_atomically};
use crate::{
    BodyHash, Config, Keys, OpenError,
    format::{ClusterIdentity, IDENTITY_FORMAT, Identity, MemberInfo},
};

const IDENTITY: &str = "member";
const LOCK: &str = "LOCK";
/// The first line of the identity file, in every format there will be.
const HEADING: &str = "chancery data folder, format ";
/// What a mounted volume, or a first start that was cut short, leaves in a folder that is still empty.
const HARMLESS: [&str; 4] = [LOCK, RESERVE, "member.tmp", "lost+found"];

/// Opening one also returns its lock file, which holds the folder until it is dropped or the process ends.
#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    pub disk: Arc<Disk>,
    /// As it was at this start. Binding the folder does not update it.
    pub identity: Identity,
}

impl Folder {
    /// Creates or checks the folder, locks it, and counts this start.
    pub fn open(config: &Config, now_ms: u64) -> Result<(Folder, File), OpenError> {
        let path = absolute(&config.data_dir)?;
        create(&path)?;
        let names = list(&path)?;
        if !names.iter().any(|name| name == IDENTITY)
            && let Some(found) = first_unexpected(names)
        {
            if super::wal::files(&path.join("log")).is_ok_and(|files| !files.is_empty()) {
                return Err(OpenError::corrupt(&path.join(IDENTITY), "it is missing"));
            }
            return Err(OpenError::NotOurs { path, found });
        }
        let lock = lock(&path)?;
        let mut identity = read_identity(&path)?.unwrap_or_else(|| new_identity(config));
        if identity.name != config.name {
            let (found, wanted) = (identity.name, config.name.clone());
            return Err(OpenError::OtherMember { path, found, wanted });
        }
        let founders = config.founders();
        match &identity.cluster {
            _ if identity.wiped => return Err(OpenError::Wiped { path, name: identity.name }),
            Some(_) if identity.removed => {
                return Err(OpenError::Removed { path, name: identity.name });
            }
            None if !config.join.is_empty() => {
                identity.member = member_id_of(&identity.instance);
                identity.joined_through.clone_from(&config.join);
            }
            None => identity.member = founder_id(config),
            Some(cluster)
                if !config.initial_cluster.is_empty()
                    && config.join.is_empty()
                    && member_names(&cluster.founders) != member_names(&founders) =>
            {
                let found = member_names(&cluster.founders).join(", ");
                let wanted = member_names(&founders).join(", ");
                return Err(OpenError::OtherCluster { path, found, wanted });
            }
            Some(_) => {}
        }
        // The clock is only a second source: it keeps the count rising if the file is ever put back from a copy.
        identity.boot = identity.boot.saturating_add(1).max(now_ms);
        // Release 0.1.0 kept a cache here, which the log and the checkpoint imply.
        let _ = std::fs::remove_file(path.join("clean-stop"));
        let _ = std::fs::remove_dir_all(path.join("state"));
        let folder = Folder { disk: Disk::open(&path, config.keys.as_ref()), path, identity };
        match folder.write(&folder.identity) {
            // On a full disk the new boot count is not saved, and rests on the clock alone, so that the member
            // can serve.
            Err(error) if !error.is_out_of_space() || folder.identity.cluster.is_none() => {
                Err(error)
            }
            _ => Ok((folder, lock)),
        }
    }

    /// Locks a stopped member's folder, whichever member that is.
    pub fn inspect(data_dir: &Path, keys: Option<&Keys>) -> Result<(Folder, File), OpenError> {
        let path = absolute(data_dir)?;
        let missing = || {
            OpenError::Config(format!("{path:?} is not a Chancery data folder: correct --data-dir"))
        };
        let identity = read_identity(&path)?.ok_or_else(missing)?;
        let lock = lock(&path)?;
        Ok((Folder { disk: Disk::open(&path, keys), path, identity }, lock))
    }

    /// Locks an empty folder for a founder. It belongs to no member until it is bound.
    pub fn create(config: &Config) -> Result<(Folder, File), OpenError> {
        let path = absolute(&config.data_dir)?;
        create(&path)?;
        let check = || match first_unexpected(list(&path)?) {
            Some(found) => Err(OpenError::Config(format!(
                "the data folder {path:?} is not empty (it holds {found:?}): choose an empty --data-dir"
            ))),
            None => Ok(()),
        };
        // The check runs before locking, to leave no lock file among unrelated files, and again under the lock.
        let lock = check().and_then(|()| lock(&path))?;
        check()?;
        let identity = Identity { member: founder_id(config), ..new_identity(config) };
        Ok((Folder { disk: Disk::open(&path, config.keys.as_ref()), path, identity }, lock))
    }

    /// Undoes what was written to a folder from [`Folder::create`], as far as it can.
    pub fn clear(&self) {
        let _ = std::fs::remove_dir_all(self.path.join("log"));
        for name in ["checkpoint", "log.synced", IDENTITY, RESERVE] {
            let _ = std::fs::remove_file(self.path.join(name));
        }
    }

    /// Ties the folder to a cluster for good.
    pub fn bind(&self, cluster: &ClusterIdentity) -> Result<(), OpenError> {
        self.write(&Identity { cluster: Some(cluster.clone()), ..self.identity.clone() })
    }

    /// Keeps any member from starting with this folder again: its member was removed, or else it replaced a
    /// wiped folder.
    pub fn mark_unusable(
        &self,
        cluster: Option<ClusterIdentity>,
        removed: bool,
    ) -> Result<(), OpenError> {
        self.write(&Identity { cluster, removed, wiped: !removed, ..self.identity.clone() })
    }

    fn write(&self, identity: &Identity) -> Result<(), OpenError> {
        let mut content = format!("{HEADING}{IDENTITY_FORMAT}\n").into_bytes();
        content.extend(identity.encode_to_vec());
        content.extend(BodyHash::of(&content).0);
        write_atomically(&self.path.join(IDENTITY), &content)
    }
}

fn absolute(path: &Path) -> Result<PathBuf, OpenError> {
    std::path::absolute(path).map_err(OpenError::io(path))
}

fn new_identity(config: &Config) -> Identity {
    Identity { name: config.name.clone(), instance: random_id(), ..Identity::default() }
}

fn founder_id(config: &Config) -> u64 {
    let own = config.founders().into_iter().find(|founder| founder.name == config.name);
    own.map_or(0, |founder| founder.id)
}

fn first_unexpected(names: Vec<String>) -> Option<String> {
    names.into_iter().find(|name| !HARMLESS.contains(&name.as_str()))
}

pub fn random_id() -> String {
    // The standard library seeds its hashers from the operating system, where fastrand would use the clock.
    let draw = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
    format!("{:016x}{:016x}", draw(), draw())
}

/// The member id of a folder that joins. The top bit keeps it apart from the founders' small ones.
pub fn member_id_of(instance: &str) -> u64 {
    let hash = BodyHash::of(instance.as_bytes()).0;
    hash.iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte)) | 1 << 63
}

fn member_names(members: &[MemberInfo]) -> Vec<&str> {
    members.iter().map(|member| member.name.as_str()).collect()
}

/// Creates a folder and its parents, so that a power cut cannot take them away again.
pub(super) fn create(path: &Path) -> Result<(), OpenError> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(OpenError::io(path))?;
    missing.iter().filter_map(|folder| folder.parent()).try_for_each(sync)
}

fn lock(folder: &Path) -> Result<File, OpenError> {
    let path = folder.join(LOCK);
    let file =
        File::options().create(true).append(true).open(&path).map_err(OpenError::io(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::Locked(folder.into())),
        Err(TryLockError::Error(cause)) => Err(OpenError::Io { path, cause }),
    }
}

fn read_identity(folder: &Path) -> Result<Option<Identity>, OpenError> {
    let path = folder.join(IDENTITY);
    let Some(content) = if_present(std::fs::read(&path), &path)? else { return Ok(None) };
    let heading = content.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let format =
        str::from_utf8(heading).ok().and_then(|line| line.strip_prefix(HEADING)?.parse().ok());
    let format = format.ok_or_else(|| OpenError::corrupt(&path, "its heading is missing"))?;
    OpenError::check_format(&path, format)?;
    let checked =
        content.split_last_chunk().filter(|(checked, sum)| BodyHash::of(checked).0 == **sum);
    let message = checked.and_then(|(checked, _)| checked.get(heading.len() + 1..));
    let message =
        message.ok_or_else(|| OpenError::corrupt(&path, "its checksum does not match"))?;
    Identity::decode(message).map(Some).map_err(|error| OpenError::corrupt(&path, error))
}
