//! Sorts the files of a sync by what they belong to, and reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use chancery_api::sync::{SyncFile, SyncFiles};
use chancery_manifests::{Batch, ReadOptions};
use chancery_proto::reading::{self, Budget, Node, Report, Subject, quote};
use chancery_proto::{Document, Problems, Schema, Source};

use crate::model::{Error, names};
use crate::versions::live_secrets::is_secret;

const MAX_FILES: usize = 50_000;
const MAX_FILE_NAME_BYTES: usize = 1024;

/// What the files hold.
#[derive(Default)]
pub struct Folder {
    pub snapshots: BTreeMap<String, Written>,
    pub objects: Arc<Batch>,
}

pub struct Written {
    pub document: Arc<Document>,
    /// The first of its files.
    pub file: String,
}

/// Reads a request's body.
pub fn unpack(body: &[u8]) -> Result<Vec<SyncFile>, Error> {
    let form = r#"must be {"files": [{"name": NAME, "content": TEXT}]}"#;
    let SyncFiles { files } = serde_json::from_value(chancery_proto::read_value(body)?)
        .map_err(|why| Error::invalid("body", format!("{form}: {}", quote(&why.to_string()))))?;
    if files.len() > MAX_FILES {
        let why = format!("there are {} files; the limit is {MAX_FILES}", files.len());
        return Err(Error::TooLarge(why));
    }
    for file in &files {
        names::check_line("a file's name", &file.name, MAX_FILE_NAME_BYTES)?;
    }
    Ok(files)
}

/// The files as one stream, by which their cost in memory is measured.
pub fn joined(files: &[SyncFile]) -> Vec<u8> {
    files.iter().flat_map(|file| ["\n---\n", &file.content]).collect::<String>().into_bytes()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subjects {
    Snapshot(String),
    Manifests,
}

/// Reports the problems of all files at once.
pub fn read(
    schema: &Schema,
    files: &[SyncFile],
    options: ReadOptions<'_>,
) -> Result<Folder, Problems> {
    let (mut sorted, mut budget) = (BTreeMap::<_, Vec<_>>::new(), Budget::default());
    let mut report = Report::default();
    for SyncFile { name, content } in files {
        let source = Source { name: Some(name), bytes: content.as_bytes() };
        match reading::parse(source.bytes, &mut budget).map(|parsed| sort(&parsed.documents)) {
            Ok(Ok(subject)) => sorted.entry(subject).or_default().push(source),
            Ok(Err((line, why))) => {
                let file = Subject { file: Some(name.clone()), resource: None };
                report.error(|| file.problem("", line, &why));
            }
            Err(problems) => collect(&mut report, &problems, name),
        }
    }
    let mut folder = Folder::default();
    for (subject, sources) in sorted {
        let file = sources[0].name.unwrap_or_default();
        let read = match subject {
            Subjects::Manifests => chancery_manifests::read(&sources, options)
                .map(|batch| folder.objects = Arc::new(batch)),
            Subjects::Snapshot(name) => {
                schema.read_checked_part(&sources, &[], &is_secret).map(|document| {
                    let (document, file) = (Arc::new(document), file.to_owned());
                    folder.snapshots.insert(name, Written { document, file });
                })
            }
        };
        read.unwrap_or_else(|problems| collect(&mut report, &problems, file));
    }
    report.finish().map(|_| folder)
}

/// Adds the problems to the report. Those that name no file get this one.
pub fn collect(report: &mut Report, problems: &Problems, file: &str) {
    for mut problem in problems.errors.iter().cloned() {
        problem.file.get_or_insert_with(|| file.to_owned());
        report.refuse(problems.class, problem);
    }
}

/// What a file belongs to, or a line and what is wrong there.
fn sort(documents: &[Node]) -> Result<Subjects, (u32, String)> {
    let mut found = None;
    for document in documents {
        let is_object = |node: &Node| node.get("apiVersion").is_some();
        // Beside "@type", `name` is a resource's.
        let name = document.get("name").filter(|_| document.get("@type").is_none());
        let (line, subject) = match name {
            _ if document.items().iter().any(is_object) => (document.line, Subjects::Manifests),
            Some(node) => {
                let name = node.text().unwrap_or_default();
                names::check_writable_name("name", name)
                    .map_err(|error| (node.line, error.to_string()))?;
                (node.line, Subjects::Snapshot(name.to_owned()))
            }
            None => continue,
        };
        if found.as_ref().is_some_and(|first| *first != subject) {
            let why =
                "a file holds one snapshot or layer, or manifests; give this a file of its own";
            return Err((line, why.to_owned()));
        }
        found = Some(subject);
    }
    let why = "expected a top-level `name` for a snapshot or layer, or `apiVersion` for a manifest";
    found.ok_or_else(|| (documents.first().map_or(1, |first| first.line), why.to_owned()))
}
