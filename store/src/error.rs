//! The errors of the store's operations.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{advice, format::NEWEST_VERSION};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error("a condition of the write no longer holds")]
    Conflict,
    #[error("the idempotency key was already used for a different request")]
    KeyReused,
    #[error(
        "the store would hold {needed} bytes, over its quota of {quota}; delete something or raise --quota-bytes"
    )]
    QuotaExceeded { needed: u64, quota: u64 },
    #[error(
        "the store would take {needed} bytes of memory, over the {quota} that it may; delete something, or give the \
         replicas more memory and raise --memory-bytes"
    )]
    MemoryQuotaExceeded { needed: u64, quota: u64 },
    /// The write did not happen, and may pass a little later.
    #[error("the write was not applied: {0}")]
    Overloaded(String),
    #[error("{what} is {size} bytes, over the limit of {limit}")]
    TooLarge { what: &'static str, size: u64, limit: u64 },
    #[error("{0}")]
    Invalid(String),
    /// The write certainly did not happen, and never will.
    #[error("the write was not applied: {0}")]
    NotApplied(String),
    /// The write may have happened, or may yet.
    #[error("the outcome of the write is unknown: {0}")]
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot read the store: {0}")]
    Storage(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AskError {
    #[error("no member is named {0:?}")]
    NoSuchMember(String),
    #[error("{0}")]
    Unreachable(String),
    /// The member has no handler for the topic, or its handler returned an error.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("no member is named {0:?}")]
    NoSuchMember(String),
    #[error("{0}")]
    Invalid(String),
    /// The change is unsafe or impossible as things stand.
    #[error("{0}")]
    Refused(String),
    #[error("the change was not applied: {0}")]
    NotApplied(String),
    #[error("the outcome of the change is unknown, and it is safe to repeat: {0}")]
    Unknown(String),
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0}")]
    Config(String),
    #[error(
        "the data folder {0:?} is in use by another process; stop that one, or choose another --data-dir"
    )]
    Locked(PathBuf),
    #[error(
        "{path:?} is not a Chancery data folder and is not empty (it holds {found:?}); choose an empty --data-dir"
    )]
    NotOurs { path: PathBuf, found: String },
    #[error(
        "the data folder {path:?} belongs to member {found:?}, not {wanted:?}; correct --name or --data-dir"
    )]
    OtherMember { path: PathBuf, found: String, wanted: String },
    #[error(
        "the data folder {path:?} belongs to a cluster formed by [{found}], but --initial-cluster names [{wanted}]; \
         correct --initial-cluster or --data-dir"
    )]
    OtherCluster { path: PathBuf, found: String, wanted: String },
    #[error(
        "{path:?} has format {found}, and this release reads up to format {NEWEST_VERSION}; run the newer release"
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("cannot use the data folder {path:?}: {}", advice::removed(name))]
    Removed { path: PathBuf, name: String },
    #[error("cannot use the data folder {path:?}: {}", advice::wiped(name))]
    Wiped { path: PathBuf, name: String },
    #[error(
        "{path:?} is corrupt: {detail}. Keep the folder. If the other members have a quorum, run `chancery member \
         remove` for this one, then start it with --join and another, empty --data-dir. If not, restore a backup"
    )]
    Corrupt { path: PathBuf, detail: String },
    #[error("{path:?} is not a usable backup: {detail}; take it again, or choose another")]
    BadBackup { path: PathBuf, detail: String },
    #[error("{path:?} is encrypted with key {key:?}, {problem}")]
    Key { path: PathBuf, key: String, problem: &'static str },
    #[error("cannot use {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot start the store: {0}")]
    Start(String),
}

impl OpenError {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> OpenError + '_ {
        move |cause| OpenError::Io { path: path.into(), cause }
    }

    pub(crate) fn corrupt(path: &Path, detail: impl ToString) -> OpenError {
        OpenError::Corrupt { path: path.into(), detail: detail.to_string() }
    }

    pub(crate) fn start(cause: impl ToString) -> OpenError {
        OpenError::Start(cause.to_string())
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        matches!(self, OpenError::Io { cause, .. } if is_out_of_space(cause))
    }

    pub(crate) fn check_format(path: &Path, found: u32) -> Result<(), OpenError> {
        if found > NEWEST_VERSION {
            Err(OpenError::NewerFormat { path: path.into(), found })
        } else {
            Ok(())
        }
    }
}

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
