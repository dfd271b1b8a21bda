//! The configuration files in and below a folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Reason, cannot};

/// The direct entries of a folder, in name order.
struct Listing {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

/// Hidden entries are left out: editors, version control and mounted ConfigMaps keep copies there.
fn list(folder: &Path) -> Result<Listing, Failure> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for entry in std::fs::read_dir(folder).map_err(cannot("read", folder))? {
        let path = entry.map_err(cannot("read", folder))?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.starts_with('.') {
            continue;
        } else if path.is_dir() {
            folders.push(path);
        } else if [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end)) {
            files.push(path);
        }
    }
    files.sort();
    folders.sort();
    Ok(Listing { files, folders })
}

/// Goes through the subfolders of one folder. It follows links, and enters no folder twice.
struct Walk {
    top: PathBuf,
    entered: HashSet<PathBuf>,
}

impl Walk {
    fn below(top: &Path) -> Result<Walk, Failure> {
        let top = top.canonicalize().map_err(cannot("read", top))?;
        Ok(Walk { entered: HashSet::from([top.clone()]), top })
    }

    /// Whether `predicate` holds for a file in or below `folder`. A folder's files come before its subfolders.
    fn any(
        &mut self,
        folder: &Path,
        mut predicate: impl FnMut(PathBuf) -> bool,
    ) -> Result<bool, Failure> {
        let mut stack = vec![folder.to_owned()];
        while let Some(folder) = stack.pop() {
            let canonical = folder.canonicalize().map_err(cannot("read", &folder))?;
            if canonical != self.top && self.top.starts_with(&canonical) {
                let message = format!(
                    "{} leads to a folder that holds {}",
                    folder.display(),
                    self.top.display()
                );
                return Err(Failure::answer(Reason::Unreadable, message));
            }
            if self.entered.insert(canonical) {
                let Listing { files, folders } = list(&folder)?;
                if files.into_iter().any(&mut predicate) {
                    return Ok(true);
                }
                stack.extend(folders.into_iter().rev());
            }
        }
        Ok(false)
    }
}

/// The files that `-f` arguments stand for, each once.
pub fn files(arguments: &[PathBuf], recursive: bool) -> Result<Vec<PathBuf>, Failure> {
    let (mut paths, mut listed_folders) = (Vec::new(), Vec::new());
    for argument in arguments {
        if argument == Path::new("-") || !argument.is_dir() {
            paths.push(argument.clone());
            continue;
        }
        let (Listing { mut files, folders }, mut walk) = (list(argument)?, Walk::below(argument)?);
        for folder in folders.iter().filter(|_| recursive) {
            walk.any(folder, |file| {
                files.push(file);
                false
            })?;
        }
        listed_folders.push((argument, files.is_empty(), walk, folders));
        paths.append(&mut files);
    }
    let canonical = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(canonical(path)));

    let mut skipped = Vec::new();
    for (argument, is_empty, mut walk, folders) in listed_folders {
        let is_unread = |file| !seen.contains(&canonical(&file)) && !is_kustomization(&file);
        for folder in folders {
            if walk.any(&folder, is_unread)? {
                skipped.push(folder.display().to_string());
            }
        }
        if is_empty && skipped.is_empty() {
            let folder = argument.display();
            return Err(Failure::answer(
                Reason::Unreadable,
                format!("{folder} holds no .yaml, .yml or .json file"),
            ));
        }
    }
    if skipped.is_empty() {
        return Ok(paths);
    }
    Err(Failure::answer(Reason::Unreadable, "these subfolders hold files that would not be read")
        .details(skipped)
        .hint("pass -R to read them too, or name each file with -f"))
}

/// Such a file holds instructions for kustomize, and no configuration.
pub fn is_kustomization(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name == "kustomization.yaml" || name == "kustomization.yml")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use itertools::Itertools;
    use tempfile::TempDir;

    use super::*;

    fn tree(names: &[&str]) -> TempDir {
        let top = tempfile::tempdir().unwrap();
        for path in names.iter().map(|name| top.path().join(name)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "{}").unwrap();
        }
        top
    }

    /// The files, or else the folders that are named in the refusal.
    fn read(top: &TempDir, arguments: &[&str], recursive: bool) -> Result<String, String> {
        let arguments: Vec<_> = arguments.iter().map(|name| top.path().join(name)).collect();
        let short = |names: String| names.replace(&format!("{}/", top.path().display()), "");
        match files(&arguments, recursive) {
            Ok(paths) => Ok(short(paths.iter().map(|path| path.display()).join(" "))),
            Err(failure) => Err(short(failure.findings.iter().join(" "))),
        }
    }

    #[test]
    fn subfolders_with_configuration_are_read_or_named() {
        let top = tree(&["z.yaml", "a/b/c.yml", "a/d.json", "e/f.yaml", "doc/x.md", ".git/g.yaml"]);
        assert_eq!(read(&top, &[""], false), Err("a e".into()));
        assert_eq!(read(&top, &["", "e"], false), Err("a".into()));
        let all = Ok("z.yaml a/d.json a/b/c.yml e/f.yaml".into());
        assert_eq!(read(&top, &[""], true), all);
        assert_eq!(read(&top, &["", "a", "a/b", "e"], false), all);
        assert_eq!(read(&tree(&["a/b.yaml"]), &[""], false), Err("a".into()));
    }

    #[test]
    fn a_mounted_config_map_is_read_once() {
        let top = tree(&["..2026_01_01/a.yaml", "..2026_01_01/more/b.yaml"]);
        symlink("..2026_01_01", top.path().join("..data")).unwrap();
        symlink("..data/a.yaml", top.path().join("a.yaml")).unwrap();
        assert_eq!(read(&top, &[""], false), Ok("a.yaml".into()));
        symlink("..data/more", top.path().join("more")).unwrap();
        assert_eq!(read(&top, &[""], false), Err("more".into()));
        assert_eq!(read(&top, &[""], true), Ok("a.yaml more/b.yaml".into()));
    }

    #[test]
    fn link_cycles_do_not_hang_the_walk() {
        let top = tree(&["in/a.yaml", "in/sub/b.yaml", "beside.yaml"]);
        symlink("..", top.path().join("in/sub/back")).unwrap();
        symlink("itself", top.path().join("in/itself")).unwrap();
        assert_eq!(read(&top, &["in"], true), Ok("in/a.yaml in/sub/b.yaml".into()));
        symlink("..", top.path().join("in/up")).unwrap();
        let failure = files(&[top.path().join("in")], true).unwrap_err();
        assert!(failure.message.contains("in/up leads to a folder that holds"), "{failure:?}");
    }
}
