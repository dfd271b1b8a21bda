//! ext4 on a loop image, which can lose power and fill up.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use super::sandbox::{self, path_str, run_tool};

const BYTES: u64 = 96 << 20;

pub struct Disk {
    image: PathBuf,
    pub root: PathBuf,
}

impl Disk {
    pub fn new(name: &str) -> Disk {
        let root = sandbox::folder().join(format!("{name}-disk"));
        let disk = Disk { image: root.with_extension("img"), root };
        File::create(&disk.image)
            .and_then(|image| image.set_len(BYTES))
            .expect("room for an image");
        run_tool("mkfs.ext4", ["-q", "-m", "0", "-b", "4096", path_str(&disk.image)]);
        fs::create_dir(&disk.root).expect("the folder is writable");
        disk.mount();
        disk
    }

    /// Drops all that has not been synced. The member that used the disk must be dead.
    pub fn lose_power(&self) {
        // Losing the unsynced canary proves the cut. The kernel's writeback may save it, and then the cut is repeated.
        let canary = self.root.join("canary");
        for _ in 0..3 {
            fs::write(&canary, "unsynced").expect("room for the canary");
            // Without -f, neither data nor the journal is flushed.
            run_tool("xfs_io", ["-x", "-c", "shutdown", path_str(&self.root)]);
            run_tool("umount", ["-n", path_str(&self.root)]);
            self.mount();
            let survived = fs::read(&canary).is_ok_and(|content| !content.is_empty());
            let _ = fs::remove_file(&canary);
            if !survived {
                return;
            }
        }
        panic!("power cuts drop nothing on {}", self.root.display());
    }

    /// Uses up all the space that is free now.
    pub fn fill(&self) {
        let filler = File::options().create(true).append(true).open(self.root.join("filler"));
        let mut filler = filler.expect("the filler can be opened");
        for size in [1 << 20, 4096] {
            let block = vec![0; size];
            let full = (0..=BYTES / 4096).find_map(|_| filler.write_all(&block).err());
            assert_eq!(full.map(|error| error.kind()), Some(ErrorKind::StorageFull));
        }
    }

    pub fn free_space(&self) {
        fs::remove_file(self.root.join("filler")).expect("the disk was filled");
    }

    fn mount(&self) {
        run_tool("mount", ["-n", "-o", "loop", path_str(&self.image), path_str(&self.root)]);
    }
}
