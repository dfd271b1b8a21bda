//! A temporary folder that outlives a failed test.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

const SHOWN_LINES: usize = 30;
const SHOWN_COLUMNS: usize = 400;

/// Deleted when dropped, except during a panic: then it stays, and the end of each `*.log` in it is shown.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch(TempDir::with_prefix("chancery-test-").expect("the temporary folder is writable"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, with any folders above it, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        let written = fs::create_dir_all(path.parent().unwrap_or(self.path()))
            .and_then(|()| fs::write(&path, content));
        written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    /// The text of a file; empty if there is none yet.
    pub fn read(&self, name: &str) -> String {
        read_text(&self.join(name))
    }
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        self.0.disable_cleanup(true);
        let mut logs: Vec<_> =
            fs::read_dir(self.path()).into_iter().flatten().flatten().map(|e| e.path()).collect();
        logs.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        logs.sort();
        for log in logs {
            eprintln!("---- end of {}", log.display());
            let text = read_text(&log);
            for line in text.lines().skip(text.lines().count().saturating_sub(SHOWN_LINES)) {
                eprintln!("{}", line.chars().take(SHOWN_COLUMNS).collect::<String>());
            }
        }
    }
}

pub(crate) fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
