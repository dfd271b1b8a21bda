//! `-f FILE|DIR|-`: the files that together form one snapshot.

mod folder;
mod line_map;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use chancery_api::client::{Client, Reply, Request};
use chancery_api::snapshots::FileStart;
use chancery_api::sync::SyncFile;
use chancery_proto::{MAX_INPUT_BYTES, Source};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::folder::is_kustomization;
use self::line_map::LineMap;
use crate::failure::{Failure, Reason};
use crate::{term, values};

/// The names of more files would make the URL too long.
const MAX_NAMED_FILES: usize = 40;

struct File {
    name: String,
    bytes: Vec<u8>,
}

pub struct Input {
    files: Vec<File>,
}

/// Reads a file, or standard input for `-`, but never more than a snapshot may hold.
pub fn read_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let limit = MAX_INPUT_BYTES as u64 + 1;
    let read = if path == Path::new("-") {
        std::io::stdin().lock().take(limit).read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    read.map_err(|error| {
        Failure::io(format!("cannot read {}", display_name(path)), error)
            .because(Reason::Unreadable)
    })?;
    if bytes.len() > MAX_INPUT_BYTES { Err(too_large(&display_name(path))) } else { Ok(bytes) }
}

pub fn display_name(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() }
}

fn too_large(what: &str) -> Failure {
    Failure::answer(
        Reason::TooLarge,
        format!("{what} is larger than the limit of {} MiB", MAX_INPUT_BYTES >> 20),
    )
}

impl Input {
    /// With `recursive`, a folder's subfolders are read too. Without it, they must hold nothing to read.
    pub fn read(arguments: &[PathBuf], recursive: bool) -> Result<Input, Failure> {
        let (mut files, mut total) = (Vec::new(), 0);
        let (kustomizations, paths): (Vec<_>, Vec<_>) = folder::files(arguments, recursive)?
            .into_iter()
            .partition(|path| is_kustomization(path));
        let fix = "to have it carried out, pipe `kustomize build` into `-f -`";
        for name in kustomizations.iter().map(|path| display_name(path)) {
            if paths.is_empty() {
                return Err(Failure::answer(
                    Reason::Unreadable,
                    format!("{name} holds no configuration; {fix}"),
                ));
            }
            term::warn(&format!("{name}: skipped, so the files are read as they are; {fix}"));
        }
        for path in paths {
            let file = File { name: display_name(&path), bytes: read_file(&path)? };
            total += file.bytes.len();
            if total > MAX_INPUT_BYTES {
                return Err(too_large("the input"));
            }
            files.push(file);
        }
        Ok(Input { files })
    }

    pub fn holds_manifests(&self) -> bool {
        self.files.iter().any(|file| chancery_manifests::holds_manifests(&file.bytes))
    }

    pub fn sources(&self) -> Vec<Source<'_>> {
        let files = self.files.iter();
        files.map(|file| Source { name: Some(&file.name), bytes: &file.bytes }).collect()
    }

    pub fn named_files(&self) -> Result<Vec<SyncFile>, Failure> {
        let named = |file: &File| {
            Ok(SyncFile { name: file.name.clone(), content: file.text()?.into_owned() })
        };
        self.files.iter().map(named).collect()
    }

    /// Sends the files as one YAML stream. Line numbers in errors, and in the reply's `warnings`, are
    /// turned back into positions in the user's files.
    pub async fn upload<T: DeserializeOwned>(
        &self,
        client: &Client,
        request: impl FnOnce(Vec<u8>) -> Request<T>,
        warnings: fn(&mut T) -> &mut Vec<String>,
    ) -> Result<Reply<T>, Failure> {
        let (body, lines) = self.join()?;
        let mut reply =
            client.send(&request(body)).await.map_err(|error| lines.restore(error.into()))?;
        let warnings = warnings(&mut reply.body);
        warnings.iter_mut().for_each(|warning| *warning = lines.restore_warning(warning));
        reply.json["warnings"] = warnings.clone().into();
        Ok(reply)
    }

    /// Where each file starts in the joined stream. Only layers keep that, and an earlier release would refuse it.
    pub fn file_starts(&self) -> Result<Vec<FileStart>, Failure> {
        let has_layers = |file: &File| {
            let has_key = |document: &Value| {
                ["layer", "layers", "patches"].iter().any(|key| !document[key].is_null())
            };
            // Parsing a large file again is slow, and most have none of these words.
            file.text().is_ok_and(|text| text.contains("layer") || text.contains("patches"))
                && file.documents().is_ok_and(|documents| documents.iter().any(has_key))
        };
        if self.files.len() > MAX_NAMED_FILES || !self.files.iter().any(has_layers) {
            return Ok(Vec::new());
        }
        let start = |(line, name): (u32, String)| FileStart {
            line,
            name: name[name.ceil_char_boundary(name.len().saturating_sub(100))..].to_owned(),
        };
        Ok(self.join()?.1.starts.into_iter().map(start).collect())
    }

    /// Joins the files into one YAML stream, the only form in which the API takes several.
    fn join(&self) -> Result<(Vec<u8>, LineMap), Failure> {
        if let [file] = &self.files[..] {
            return Ok((file.bytes.clone(), LineMap { starts: vec![(1, file.name.clone())] }));
        }
        let (mut stream, mut starts, mut line) = (String::new(), Vec::new(), 1);
        for file in &self.files {
            let text = file.text()?;
            // A directive may follow only the explicit end of a document.
            let has_directive =
                text.lines().any(|line| line.starts_with("%YAML") || line.starts_with("%TAG"));
            stream.push_str(if has_directive { "...\n" } else { "---\n" });
            starts.push((line + 1, file.name.clone()));
            let before = stream.len();
            stream.push_str(&text);
            if !stream.ends_with('\n') {
                stream.push('\n');
            }
            line += 1 + line_breaks(&stream[before..]);
        }
        Ok((stream.into_bytes(), LineMap { starts }))
    }

    /// The snapshot that the files say they are for: a top-level `name`, else a bootstrap's node.
    pub fn snapshot_name(&self) -> Result<String, Failure> {
        let (mut names, mut nodes) = (BTreeSet::new(), BTreeSet::new());
        for file in &self.files {
            for document in file.documents()? {
                let text = |value: &Value| value.as_str().and_then(|text| values::name(text).ok());
                // Beside "@type", `name` is a resource's.
                names.extend(text(&document["name"]).filter(|_| document["@type"].is_null()));
                let node = &document["node"];
                nodes.extend(text(&node["cluster"]).or_else(|| text(&node["id"])));
            }
        }
        let mut found: Vec<String> =
            if names.is_empty() { nodes } else { names }.into_iter().collect();
        match found.len() {
            1 => Ok(found.remove(0)),
            0 => Err(Failure::usage("the input does not say which snapshot it is for")
                .hint("pass --snapshot NAME, or give the file a top-level `name`, or a `node.cluster` or `node.id`")),
            _ => Err(Failure::usage(format!("the input names several snapshots: {}", found.join(", ")))
                .hint("all files form one snapshot: apply them one by one, or choose with --snapshot NAME")),
        }
    }
}

impl File {
    /// Parses each document of the file's YAML stream. Splitting by line is safe: `---` at the
    /// start of a line always begins a document, even inside a scalar.
    fn documents(&self) -> Result<Vec<Value>, Failure> {
        let text = self.text()?;
        let (mut documents, mut start, mut end, mut has_content) = (Vec::new(), 0, 0, false);
        for line in text.split_inclusive(['\n', '\r']).chain(["---"]) {
            let after_marker = line
                .strip_prefix("---")
                .filter(|rest| rest.chars().next().is_none_or(char::is_whitespace));
            if after_marker.is_some() && std::mem::take(&mut has_content) {
                let document = chancery_proto::read_value(text[start..end].as_bytes());
                documents.push(document.map_err(|mut problems| {
                    let before = line_breaks(&text[..start]);
                    let lines = problems.errors.iter_mut().flat_map(|problem| &mut problem.line);
                    lines.for_each(|line| *line += before);
                    Failure::from(problems).in_file(&self.name)
                })?);
                start = end;
            }
            let content = after_marker.unwrap_or(line).trim();
            has_content |=
                !(content.is_empty() || content == "..." || content.starts_with(['#', '%']));
            end += line.len();
        }
        Ok(documents)
    }

    fn text(&self) -> Result<std::borrow::Cow<'_, str>, Failure> {
        chancery_proto::to_text(&self.bytes)
            .map_err(|problems| Failure::from(problems).in_file(&self.name))
    }
}

/// YAML ends a line at LF, CRLF or a lone CR.
fn line_breaks(text: &str) -> u32 {
    (text.matches(['\n', '\r']).count() - text.matches("\r\n").count()) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Exit;

    fn input(files: &[(&str, &[u8])]) -> Input {
        let file = |&(name, bytes): &(&str, &[u8])| File { name: name.into(), bytes: bytes.into() };
        Input { files: files.iter().map(file).collect() }
    }

    #[test]
    fn lines_of_the_stream_map_back_whatever_the_encoding() {
        let utf16: Vec<u8> =
            "\u{feff}b: 1\r\nb2: 2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files = [
            ("a", &b"a: 1\ra2: 2"[..]),
            ("empty", b""),
            ("b", &utf16),
            ("c", b"%YAML 1.2\n---\nc: 1\n"),
        ];
        let (stream, map) = input(&files).join().unwrap();
        assert_eq!(
            stream,
            b"---\na: 1\ra2: 2\n---\n---\nb: 1\r\nb2: 2\r\n...\n%YAML 1.2\n---\nc: 1\n"
        );
        assert_eq!(map.restore_warning("line 6: odd"), "b:1: odd");
        let places = [3, 6, 7, 11].map(|line| map.locate(line).unwrap());
        assert_eq!(places, [("a", 2), ("b", 1), ("b", 2), ("c", 3)]);
        let restored = map.restore_text("deadline 7, also at line 7.");
        assert_eq!(restored, "deadline 7, also at line 2 of b.");
    }

    #[test]
    fn the_name_is_the_top_level_one_else_the_nodes() {
        let name = |texts: &[&str]| {
            let files: Vec<_> = texts.iter().map(|text| ("f", text.as_bytes())).collect();
            input(&files).snapshot_name().map_err(|failure| failure.exit)
        };
        assert_eq!(name(&["node: {id: i}"]), Ok("i".into()));
        assert_eq!(name(&["resources: []\n---\nnode: {id: i, cluster: c}"]), Ok("c".into()));
        assert_eq!(name(&["node: {id: i}", "name: n", "{\"name\": \"n\"}"]), Ok("n".into()));
        assert_eq!(name(&["name: a", "name: b"]), Err(Exit::Usage));
        assert_eq!(name(&["'@type': t\nname: resource"]), Err(Exit::Usage));
        assert_eq!(name(&["name: [unclosed"]), Err(Exit::Negative));
    }

    #[test]
    fn a_directory_gives_its_visible_configuration_files_in_name_order_once() {
        let dir = tempfile::tempdir().unwrap();
        assert!(Input::read(&[dir.path().into()], false).is_err());
        for name in
            ["b.yml", "a.json", "c.YAML", ".a.yaml", "notes.txt", "b.yml~", "kustomization.yaml"]
        {
            std::fs::write(dir.path().join(name), "{}").unwrap();
        }
        std::fs::create_dir(dir.path().join("nested.yaml")).unwrap();
        let input = Input::read(&[dir.path().into(), dir.path().join("a.json")], false).unwrap();
        let names: Vec<_> =
            input.files.iter().map(|file| file.name.rsplit('/').next().unwrap()).collect();
        assert_eq!(names, ["a.json", "b.yml", "c.YAML"]);
    }
}
