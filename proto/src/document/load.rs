//! Walks the top level of an input's documents, and hands each resource to an [`ItemReader`].

use std::collections::BTreeMap;

use super::builder::Builder;
use super::check_snapshot::{check_snapshot, listener_addresses};
use super::item::ItemReader;
use super::layering;
use super::types::{Document, MAX_RESOURCES, Patch, Source};
use crate::descriptor::{MessageType, Pool};
use crate::name::{MAX_NAME_BYTES, canonical_name};
use crate::problem::{Class, Problems, Subject, quote};
use crate::resource::{Kind, Reference};
use crate::text::{Budget, Content, Member, Node};
use crate::{suggest, text};

const BOOTSTRAP_TYPE: &str = "envoy.config.bootstrap.v3.Bootstrap";
const RESPONSE_TYPE: &str = "envoy.service.discovery.v3.DiscoveryResponse";
/// Keys that the API adds when it returns a snapshot. They are ignored, so that a reply can be written back.
const REPLY_KEYS: [&str; 9] =
    ["name", "version", "revision", "hash", "author", "time", "message", "sources", "origins"];
const STATIC_SECTIONS: [(&str, Kind); 3] =
    [("listeners", Kind::Listener), ("clusters", Kind::Cluster), ("secrets", Kind::Secret)];

const REMOVE_NEEDS_PATCH: &str =
    "only a PATCH can remove; to replace a snapshot, leave the resource out";
const IGNORED_SECTION: &str =
    "xDS cannot deliver this section, so it is ignored; it belongs in the proxy's bootstrap";

pub(crate) fn read(pool: &Pool, files: &[Source<'_>]) -> Result<Document, Problems> {
    let mut loader = Loader::load(pool, files, false);
    loader.check_listener_addresses();
    Ok(loader.finish()?.put)
}

pub(crate) fn read_checked(
    pool: &Pool,
    files: &[Source<'_>],
    external_clusters: &[String],
    is_elsewhere: &dyn Fn(&Reference) -> bool,
) -> Result<Document, Problems> {
    let mut loader = Loader::load(pool, files, false);
    let Builder { document, report, is_complete, .. } = &mut loader.builder;
    let external = &mut document.external_clusters;
    external.extend(external_clusters.iter().map(|name| canonical_name(name).into_owned()));
    external.sort();
    external.dedup();
    // The part that could not be read may define any resource, so no reference can be called missing.
    // A file with layers or patches is checked once it is composed, and a layer's references in the snapshots that use it.
    let is_layer = document.layering.layer;
    if *is_complete && (is_layer || !document.layering.is_used()) {
        let Document { resources, external_clusters, .. } = &*document;
        let is_elsewhere = |to: &Reference| is_layer || is_elsewhere(to);
        check_snapshot(pool, resources, external_clusters, Some(document), &is_elsewhere, report);
    }
    Ok(loader.finish()?.put)
}

pub(crate) fn read_patch(pool: &Pool, body: &[u8]) -> Result<Patch, Problems> {
    let mut loader = Loader::load(pool, &[Source { name: None, bytes: body }], true);
    loader.check_listener_addresses();
    loader.finish()
}

struct Loader<'s> {
    pool: &'s Pool,
    builder: Builder,
    /// Present for a patch, with each removal's line.
    remove: Option<BTreeMap<Reference, u32>>,
    /// The file being read.
    file: Subject,
    /// Whether the input says what to serve. An empty `resources` list does.
    has_content: bool,
}

impl<'s> Loader<'s> {
    fn load(pool: &'s Pool, files: &[Source<'_>], is_patch: bool) -> Loader<'s> {
        let mut loader = Loader {
            pool,
            builder: Builder::new(),
            remove: is_patch.then(BTreeMap::new),
            file: Subject::default(),
            has_content: false,
        };
        let (mut budget, mut documents) = (Budget::default(), 0);
        for file in files {
            loader.file = Subject { file: file.name.map(str::to_owned), resource: None };
            match text::parse(file.bytes, &mut budget) {
                Ok(parsed) => {
                    for Member { key, line, .. } in &parsed.replaced {
                        let message = format!(
                            "{} is given again further on, so this one is ignored",
                            quote(key)
                        );
                        loader.builder.report.warn(|| loader.file.problem("", *line, &message));
                    }
                    documents += parsed.documents.len();
                    parsed.documents.into_iter().for_each(|document| loader.top_level(&document));
                }
                Err(problems) => loader.refuse(problems),
            }
        }
        if files.len() > 1 {
            loader.file = Subject::default();
        }
        if loader.builder.is_complete && documents == 0 {
            loader.refuse(text::empty_input());
        } else if !loader.has_content && loader.builder.report.error_count() == 0 {
            let message = "found nothing to serve: expected static_resources with listeners, clusters or secrets, \
                           or a resources list; for an empty snapshot write `resources: []`";
            loader.error("", 0, message);
        }
        let layering = &loader.builder.document.layering;
        if !layering.shared_with.is_empty() && !layering.layer {
            loader.error("shared_with", 0, "is only for a layer, whose file says `layer: true`");
        }
        loader.builder.document.resources.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        loader.builder.document.external_clusters.sort();
        loader.builder.document.external_clusters.dedup();
        loader
    }

    fn finish(mut self) -> Result<Patch, Problems> {
        let remove = self.remove.take().unwrap_or_default();
        for (Reference { kind, name }, line) in &remove {
            if self.builder.document.origin(*kind, name).is_some() {
                self.error(
                    "remove",
                    *line,
                    &format!("{kind} {} is both written and removed", quote(name)),
                );
            }
        }
        Ok(Patch { put: self.builder.finish()?, remove: remove.into_keys().collect() })
    }

    fn check_listener_addresses(&mut self) {
        let Builder { document, report, .. } = &mut self.builder;
        listener_addresses(self.pool, &document.resources, Some(document), report);
    }

    fn items(&mut self) -> ItemReader<'_> {
        ItemReader { pool: self.pool, file: &self.file, builder: &mut self.builder }
    }

    fn refuse(&mut self, problems: Problems) {
        self.builder.is_complete = false;
        for problem in problems.errors {
            self.builder.report.refuse(
                problems.class,
                self.file.problem("", problem.line.unwrap_or(0), &problem.message),
            );
        }
    }

    fn error(&mut self, field: &str, line: u32, message: &str) {
        self.builder.report.error(|| self.file.problem(field, line, message));
    }

    fn top_level(&mut self, node: &Node) {
        let Some(members) = node.members() else {
            let fix = if matches!(node.content, Content::List(_)) {
                "; put the list under `resources:`"
            } else {
                ""
            };
            let message = format!(
                "expected a mapping with static_resources or resources, found {}{fix}",
                node.describe()
            );
            return self.error("", node.line, &message);
        };
        let envelope =
            node.get("@type").map(|url| self.pool.find_url(url.text().unwrap_or_default()));
        if envelope.is_some_and(|ty| {
            !ty.is_some_and(|ty| [BOOTSTRAP_TYPE, RESPONSE_TYPE].contains(&ty.name.as_str()))
        }) {
            self.has_content = true;
            return self.items().typed_item(node, "", None);
        }
        let (bootstrap, response) =
            (self.pool.builtin_type(BOOTSTRAP_TYPE), self.pool.builtin_type(RESPONSE_TYPE));
        for member @ Member { key, line, value } in members {
            match &**key {
                "static_resources" | "staticResources" => self.static_resources(value),
                "resources" if !self.is_within_limit(value) => {}
                "resources" => {
                    self.has_content |= !value.is_null();
                    for (index, item) in value.items().iter().enumerate() {
                        self.items().typed_item(item, &format!("resources[{index}]"), None);
                    }
                }
                "external_clusters" | "externalClusters" => self.external_clusters(value),
                key if layering::KEYS.contains(&key) && self.remove.is_some() => self.error(
                    key,
                    *line,
                    "a PATCH changes only resources; write the whole file with PUT",
                ),
                key if layering::KEYS.contains(&key) => {
                    let Builder { document, report, .. } = &mut self.builder;
                    let into = (&mut document.layering, &mut document.layering_places);
                    layering::read(member, &self.file, into, report);
                    self.has_content |= !document.layering.layers.is_empty()
                        || !document.layering.patches.is_empty();
                }
                "remove" if self.remove.is_some() => {
                    value.items().iter().for_each(|item| self.removal(item))
                }
                "remove" => self.error(key, *line, REMOVE_NEEDS_PATCH),
                key if key == "@type"
                    || REPLY_KEYS.contains(&key)
                    || response.field(key).is_some() => {}
                key if bootstrap.field(key).is_some() => {
                    if !value.is_null() {
                        self.builder.report.warn(|| self.file.problem(key, *line, IGNORED_SECTION));
                    }
                }
                key => self.builder.report.error(|| {
                    self.file.problem(key, *line, &unknown_top_level_field(bootstrap, key))
                }),
            }
        }
    }

    /// Refuses a list that is too long before the work of reading it.
    fn is_within_limit(&mut self, list: &Node) -> bool {
        let is_within = self.builder.document.resources.len() + list.items().len() <= MAX_RESOURCES;
        if !is_within {
            let message = format!("a snapshot can have {MAX_RESOURCES} resources; split it");
            self.refuse(Problems::at(Class::TooLarge, list.line, message));
        }
        is_within
    }

    fn external_clusters(&mut self, list: &Node) {
        self.has_content |= self.remove.is_some();
        for item in list.items() {
            match item.text().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())) {
                Some(name) => {
                    self.builder.document.external_clusters.push(canonical_name(name).into_owned())
                }
                None => self.error(
                    "external_clusters",
                    item.line,
                    &format!("expected a name, found {}", item.describe()),
                ),
            }
        }
    }

    fn removal(&mut self, item: &Node) {
        self.has_content = true;
        let ty = item.get("type").or_else(|| item.get("@type")).and_then(Node::text);
        let name = item.get("name").and_then(Node::text);
        let (Some(ty), Some(name), Some([_, _])) = (ty, name, item.members()) else {
            return self.error(
                "remove",
                item.line,
                "expected exactly a type and a name, as in {type: cluster, name: old}",
            );
        };
        let Some(kind) = Kind::from_label(ty).or_else(|| Kind::from_type_url(ty)) else {
            let hint = suggest::hint_or_choices(ty, Kind::ALL.map(Kind::label));
            return self.error("remove", item.line, &format!("unknown type {}{hint}", quote(ty)));
        };
        self.remove
            .get_or_insert_default()
            .insert(Reference { kind, name: canonical_name(name).into_owned() }, item.line);
    }

    fn static_resources(&mut self, node: &Node) {
        if node.members().is_none() && !node.is_null() {
            let message = format!(
                "expected a mapping with listeners, clusters or secrets, found {}",
                node.describe()
            );
            return self.error("static_resources", node.line, &message);
        }
        for Member { key, line, value } in node.members().unwrap_or_default() {
            let Some((_, kind)) = STATIC_SECTIONS.iter().find(|(section, _)| *section == &**key)
            else {
                let hint =
                    suggest::hint_or_choices(key, STATIC_SECTIONS.map(|(section, _)| section));
                self.error(
                    &format!("static_resources.{key}"),
                    *line,
                    &format!("unknown field {}{hint}", quote(key)),
                );
                self.builder.is_complete = false;
                continue;
            };
            self.has_content |= !value.is_null();
            if !self.is_within_limit(value) {
                return;
            }
            for (index, item) in value.items().iter().enumerate() {
                self.items().static_item(*kind, item, &format!("static_resources.{key}[{index}]"));
            }
        }
    }
}

fn unknown_top_level_field(bootstrap: &MessageType, key: &str) -> String {
    const EXPECTED: &str =
        "; expected static_resources or resources (tag a key that only holds anchors with !ignore)";
    let fix = if STATIC_SECTIONS.iter().any(|(section, _)| *section == key) {
        "; it goes under static_resources".to_owned()
    } else {
        let known = bootstrap.fields.iter().map(|field| field.name.as_str());
        suggest::hint(key, known.chain(["resources", "external_clusters"]).chain(layering::KEYS))
            .unwrap_or_else(|| EXPECTED.to_owned())
    };
    format!("unknown top-level field {}{fix}", quote(key))
}
