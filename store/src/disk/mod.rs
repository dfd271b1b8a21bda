//! The data folder. Everything here blocks, so async code calls it through [`blocking`].

pub mod checkpoint;
pub mod folder;
mod held;
pub mod image;
pub mod image_encoder;
pub mod image_reader;
pub mod log;
#[cfg(test)]
mod mutations;
pub mod read_view;
pub mod space;
#[cfg(test)]
mod tests;
mod torn;
mod wal;
pub mod writer;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use self::space::Space;
use crate::{Keys, OpenError};

/// What all the parts of one data folder share.
pub struct Disk {
    pub path: PathBuf,
    pub keys: Keys,
    pub space: Space,
}

impl Disk {
    pub fn open(path: &Path, keys: Option<&Keys>) -> Arc<Disk> {
        let keys = keys.cloned().unwrap_or_default();
        Arc::new(Disk { path: path.into(), keys, space: Space::open(path) })
    }
}

/// Runs blocking work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, OpenError> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(io::Error::other)
}

/// Makes a file's content, or a folder's list of files, survive a power cut.
fn sync(path: &Path) -> Result<(), OpenError> {
    File::open(path).and_then(|file| file.sync_all()).map_err(OpenError::io(path))
}

/// Durably puts a finished, synced file in its place.
pub fn replace(from: &Path, to: &Path) -> Result<(), OpenError> {
    std::fs::rename(from, to).map_err(OpenError::io(to))?;
    to.parent().map_or(Ok(()), sync)
}

/// After a crash the file has its old content or its new one.
fn write_atomically(path: &Path, content: &[u8]) -> Result<(), OpenError> {
    let temporary = path.with_extension("tmp");
    std::fs::write(&temporary, content).map_err(OpenError::io(&temporary))?;
    sync(&temporary)?;
    replace(&temporary, path)
}

fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, OpenError> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(OpenError::io(path)),
    }
}

fn list(folder: &Path) -> Result<Vec<String>, OpenError> {
    let entries = if_present(std::fs::read_dir(folder), folder)?.into_iter().flatten();
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names: Vec<String> = names.collect::<io::Result<_>>().map_err(OpenError::io(folder))?;
    names.sort();
    Ok(names)
}
