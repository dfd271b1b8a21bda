//! Turns the documents of an input into resources.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::lift::{self, Lifted};
use super::references::MAX_SITE_BYTES;
use super::{
    Document, MAX_RESOURCES, Origin, Patch, Source, WRAPPER_TYPE, address, inspect, references,
    rejections,
};
use crate::message::{Message, Reader, Step, time, unknown_type};
use crate::problem::{Class, Problem, Problems, Report, Subject, quote};
use crate::schema::TYPE_URL_PREFIX;
use crate::text::{self, Budget, Content, Member, Node};
use crate::{Kind, Reference, Resource, Schema, canonical_name, suggest};

const MAX_NAME_BYTES: usize = 4096;
const BOOTSTRAP_TYPE: &str = "envoy.config.bootstrap.v3.Bootstrap";
const RESPONSE_TYPE: &str = "envoy.service.discovery.v3.DiscoveryResponse";
/// What the API adds when it returns a snapshot.
const REPLY_KEYS: [&str; 8] =
    ["name", "version", "revision", "hash", "author", "time", "message", "sources"];
const STATIC_SECTIONS: [(&str, Kind); 3] =
    [("listeners", Kind::Listener), ("clusters", Kind::Cluster), ("secrets", Kind::Secret)];

pub(super) struct Loader<'s> {
    schema: &'s Schema,
    pub report: Report,
    pub document: Document,
    /// False when some of the input could not be parsed.
    pub complete: bool,
    /// Present for a patch, with each removal's line.
    remove: Option<BTreeMap<Reference, u32>>,
    /// The file being read.
    file: Subject,
    /// Whether anything said what to serve, even if that is nothing.
    has_content: bool,
    /// Clashes of generated names. They follow from other faults, so they are shown only when there is none.
    clashes: Vec<Problem>,
    /// What is left of [`MAX_SITE_BYTES`].
    room: Option<usize>,
}

impl<'s> Loader<'s> {
    pub fn load(schema: &'s Schema, files: &[Source<'_>], is_patch: bool) -> Loader<'s> {
        let mut loader = Loader {
            schema,
            report: Report::default(),
            document: Document::default(),
            complete: true,
            remove: is_patch.then(BTreeMap::new),
            file: Subject::default(),
            has_content: false,
            clashes: Vec::new(),
            room: Some(MAX_SITE_BYTES),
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
                        loader.report.warn(|| loader.file.problem("", *line, &message));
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
        if loader.complete && documents == 0 {
            loader.refuse(text::empty_input());
        } else if !loader.has_content && loader.report.error_count() == 0 {
            let message = "found nothing to serve: expected static_resources with listeners, clusters or secrets, \
                           or a resources list; for an empty snapshot write `resources: []`";
            loader.error("", 0, message);
        }
        loader.document.resources.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        loader.document.external_clusters.sort();
        loader.document.external_clusters.dedup();
        loader
    }

    pub fn finish(mut self) -> Result<Patch, Problems> {
        let remove = self.remove.take().unwrap_or_default();
        for (Reference { kind, name }, line) in &remove {
            if self.document.origin(*kind, name).is_some() {
                self.error(
                    "remove",
                    *line,
                    &format!("{kind} {} is both written and removed", quote(name)),
                );
            }
        }
        if self.report.error_count() == 0 {
            self.clashes.into_iter().for_each(|clash| self.report.error(|| clash));
        }
        self.document.warnings = self.report.finish()?;
        Ok(Patch { put: self.document, remove: remove.into_keys().collect() })
    }

    fn refuse(&mut self, problems: Problems) {
        self.complete = false;
        for problem in problems.errors {
            self.report.refuse(
                problems.class,
                self.file.problem("", problem.line.unwrap_or(0), &problem.message),
            );
        }
    }

    fn error(&mut self, field: &str, line: u32, message: &str) {
        self.report.error(|| self.file.problem(field, line, message));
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
            node.get("@type").map(|url| self.schema.find_url(url.text().unwrap_or_default()));
        if envelope.is_some_and(|ty| {
            !ty.is_some_and(|ty| [BOOTSTRAP_TYPE, RESPONSE_TYPE].contains(&ty.name.as_str()))
        }) {
            self.has_content = true;
            return self.typed_item(node, "", None);
        }
        let (bootstrap, response) =
            (self.schema.known(BOOTSTRAP_TYPE), self.schema.known(RESPONSE_TYPE));
        for Member { key, line, value } in members {
            match &**key {
                "static_resources" | "staticResources" => self.static_resources(value),
                "resources" if !self.has_room_for(value) => {}
                "resources" => {
                    self.has_content |= !value.is_null();
                    for (index, item) in value.items().iter().enumerate() {
                        self.typed_item(item, &format!("resources[{index}]"), None);
                    }
                }
                "external_clusters" | "externalClusters" => self.external_clusters(value),
                "remove" if self.remove.is_some() => value.items().iter().for_each(|item| self.removal(item)),
                "remove" => self.error(key, *line, "only a PATCH can remove; to replace a snapshot, leave the resource out"),
                key if key == "@type" || REPLY_KEYS.contains(&key) || response.field(key).is_some() => {}
                key if bootstrap.field(key).is_some() => {
                    if !value.is_null() {
                        let message = "xDS cannot deliver this section, so it is ignored; it belongs in the proxy's bootstrap";
                        self.report.warn(|| self.file.problem(key, *line, message));
                    }
                }
                key => self.report.error(|| {
                    let fix = if STATIC_SECTIONS.iter().any(|(section, _)| *section == key) {
                        "; it goes under static_resources".to_owned()
                    } else {
                        let known = bootstrap.fields.iter().map(|field| field.name.as_str());
                        suggest::hint(key, known.chain(["resources", "external_clusters"])).unwrap_or_else(|| {
                            "; expected static_resources or resources (tag a key that only holds anchors with !ignore)".into()
                        })
                    };
                    self.file.problem(key, *line, &format!("unknown top-level field {}{fix}", quote(key)))
                }),
            }
        }
    }

    /// Refuses a list that is too long before the work of reading it.
    fn has_room_for(&mut self, list: &Node) -> bool {
        let has_room = self.document.resources.len() + list.items().len() <= MAX_RESOURCES;
        if !has_room {
            let message = format!("a snapshot can have {MAX_RESOURCES} resources; split it");
            self.refuse(Problems::at(Class::TooLarge, list.line, message));
        }
        has_room
    }

    fn external_clusters(&mut self, list: &Node) {
        self.has_content |= self.remove.is_some();
        for item in list.items() {
            match item.text().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())) {
                Some(name) => {
                    self.document.external_clusters.push(canonical_name(name).into_owned())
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
                self.complete = false;
                continue;
            };
            self.has_content |= !value.is_null();
            if !self.has_room_for(value) {
                return;
            }
            for (index, item) in value.items().iter().enumerate() {
                self.static_item(*kind, item, &format!("static_resources.{key}[{index}]"));
            }
        }
    }

    fn static_item(&mut self, kind: Kind, node: &Node, position: &str) {
        let subject = self.subject(kind, node, position);
        let errors = self.report.error_count();
        let message = Reader::new(self.schema, &mut self.report, &subject)
            .message(self.schema.of_kind(kind), node);
        let Some(mut message) = message else { return };
        let sound = self.report.error_count() == errors;
        if kind == Kind::Listener && !message.has("name") {
            message.set("name", address::listener_name(&message).as_str());
        }
        inspect::resource(kind, &message, sound, &subject, &mut self.report);
        if sound {
            rejections::check(&message, true, &subject, &mut self.report);
        }
        let lifted = lift::from_bootstrap(self.schema, kind, &mut message);
        self.add(kind, message, None, &subject, "", sound);
        for Lifted { kind, message, field } in lifted {
            self.add(kind, message, None, &subject, &field, sound);
        }
    }

    /// An item of `resources`. `wrapper` is the `Resource` message around it, if there is one.
    fn typed_item(&mut self, node: &Node, position: &str, wrapper: Option<&Node>) {
        let item = Subject {
            resource: (!position.is_empty()).then(|| position.to_owned()),
            ..self.file.clone()
        };
        let name = node.get("name").and_then(Node::text);
        let item = name.map_or(item, |name| self.file.named("resource", name));
        let url = node.get("@type");
        let (line, url) = (url.map_or(node.line, |url| url.line), url.and_then(Node::text));
        let ty = url.and_then(|url| self.schema.find_url(url));
        if let (Some(WRAPPER_TYPE), None) = (ty.map(|ty| ty.name.as_str()), wrapper) {
            return match node.get("resource") {
                Some(inner) => self.typed_item(inner, position, Some(node)),
                None => self.report.error(|| item.problem("resource", node.line, "is required")),
            };
        }
        let Some(kind) =
            ty.and_then(|ty| Kind::from_type_url(&[TYPE_URL_PREFIX, &ty.name].concat()))
        else {
            self.complete = false;
            return self.report.error(|| {
                let message = match (url, ty) {
                    (None, _) => format!(
                        "each resource is a mapping with an \"@type\", such as {}",
                        Kind::Cluster.type_url()
                    ),
                    (Some(url), None) => unknown_type(self.schema, url),
                    (_, Some(ty)) => {
                        let kinds =
                            Kind::ALL.map(|kind| self.schema.of_kind(kind).short_name()).join(", ");
                        format!(
                            "{} is not a resource that xDS delivers; those are: {kinds}",
                            ty.name
                        )
                    }
                };
                item.problem("@type", line, &message)
            });
        };

        let subject = self.subject(kind, node, position);
        let errors = self.report.error_count();
        let message = Reader::new(self.schema, &mut self.report, &subject)
            .resource(self.schema.of_kind(kind), node);
        let Some(message) = message else { return };
        let sound = self.report.error_count() == errors;
        inspect::resource(kind, &message, sound, &subject, &mut self.report);
        if sound {
            rejections::check(&message, false, &subject, &mut self.report);
        }
        let ttl = wrapper
            .and_then(|wrapper| self.wrapper(wrapper, message.string(name_field(kind)), &subject));
        self.add(kind, message, ttl, &subject, "", sound);
    }

    /// Checks a `Resource` wrapper's own fields, and returns its TTL.
    fn wrapper(&mut self, wrapper: &Node, name: &str, subject: &Subject) -> Option<Duration> {
        let mut ttl = None;
        for Member { key, line, value } in
            wrapper.members()?.iter().filter(|member| !member.value.is_null())
        {
            let message = match &**key {
                "@type" | "resource" | "version" => continue,
                "name"
                    if value
                        .text()
                        .is_some_and(|given| canonical_name(given) == canonical_name(name)) =>
                {
                    continue;
                }
                "name" => format!(
                    "the wrapper's name, {}, differs from that of its resource",
                    value.describe()
                ),
                "ttl" => {
                    let mut reader = Reader::new(self.schema, &mut self.report, subject)
                        .within(Step::Field("ttl"));
                    let Some(given) =
                        reader.message(self.schema.known("google.protobuf.Duration"), value)
                    else {
                        continue;
                    };
                    let nanoseconds = time::nanoseconds(&given);
                    if nanoseconds > 0 && nanoseconds % 1_000_000 == 0 {
                        ttl = Some(Duration::from_nanos(nanoseconds as u64));
                        continue;
                    }
                    "must be a whole number of milliseconds, and more than none".to_owned()
                }
                key => format!(
                    "not supported in a wrapper{}",
                    suggest::hint_or_choices(key, ["name", "ttl", "resource"])
                ),
            };
            self.report.error(|| subject.problem(key, *line, &message));
        }
        ttl
    }

    fn subject(&self, kind: Kind, node: &Node, position: &str) -> Subject {
        let name =
            node.get(name_field(kind)).or_else(|| node.get("clusterName")).and_then(Node::text);
        match name.filter(|name| !name.is_empty()) {
            Some(name) => self.file.named(kind, name),
            None => self.file.named(
                kind,
                &format!("at {}", if position.is_empty() { "the top level" } else { position }),
            ),
        }
    }

    /// `lifted_from` is the field that a lifted resource stood in. A resource that is not `sound` has had its faults
    /// reported, and is kept so that references to and from it can still be checked.
    fn add(
        &mut self,
        kind: Kind,
        mut message: Message<'s>,
        ttl: Option<Duration>,
        subject: &Subject,
        lifted_from: &str,
        sound: bool,
    ) {
        let field = name_field(kind);
        let (name, name_line) =
            (canonical_name(message.string(field)).into_owned(), message.line_of(field));
        if let Some(fault) = name_fault(kind, &name) {
            if sound {
                self.report.error(|| subject.problem(field, name_line, &fault));
            }
            return;
        }
        if let Some(first) = self.document.origin(kind, &name) {
            let place = first.subject.file.as_ref().filter(|_| first.subject.file != subject.file);
            let place = format!(
                "line {}{}",
                first.name_line,
                place.map(|file| format!(" of {file}")).unwrap_or_default()
            );
            let fault =
                format!("duplicate name: {kind} {} is already defined on {place}", quote(&name));
            if lifted_from.is_empty() {
                self.report.error(|| subject.problem(field, name_line, &fault));
            } else if self.clashes.is_empty() {
                self.clashes.push(subject.problem(lifted_from, name_line, &fault));
            }
            return;
        }
        references::respell_names(&mut message);
        if kind == Kind::Secret {
            lift::spell_directories(&mut message);
        }
        if kind == Kind::Cluster && sound {
            inspect::own_settings(&message, subject, &mut self.report);
        }

        let Some(room) = self.room else { return };
        let found = references::find(kind, &message, lifted_from, room);
        let alias_bytes = if kind == Kind::VirtualHost {
            message.entries_of("domains").len() * name.len()
        } else {
            0
        };
        self.room = found.sites.room.and_then(|room| room.checked_sub(alias_bytes));
        if self.room.is_none() {
            self.complete = false;
            let fault = format!(
                "the input's references and VHDS domains take more than {} MiB",
                MAX_SITE_BYTES >> 20
            );
            return self.report.refuse(Class::TooLarge, subject.problem("", name_line, &fault));
        }
        let distinct: HashSet<&Reference> =
            found.sites.list.iter().map(|site| &site.target).collect();
        let mut references: Vec<Reference> = distinct.into_iter().cloned().collect();
        references.sort();
        let aliases = if kind == Kind::VirtualHost { aliases(&name, &message) } else { Vec::new() };

        let address_line = message.line_of("address");
        let (sites, source_clusters) = (found.sites.list, found.source_clusters.list);
        let origin =
            Origin { subject: subject.clone(), name_line, address_line, sites, source_clusters };
        self.document.origins.entry(kind).or_default().insert(name.clone(), origin);
        let body = message.encode().into_boxed_slice().into();
        self.document.resources.push(Resource { kind, name, body, ttl, references, aliases });
    }
}

pub(crate) fn name_field(kind: Kind) -> &'static str {
    if kind == Kind::Endpoints { "cluster_name" } else { "name" }
}

pub(crate) fn name_fault(kind: Kind, name: &str) -> Option<String> {
    let has_route =
        name.rsplit_once('/').is_some_and(|(route, host)| !route.is_empty() && !host.is_empty());
    Some(match name {
        "" => "is required: xDS delivers resources by name".to_owned(),
        "*" => "cannot be \"*\", which in xDS asks for every resource".to_owned(),
        _ if name.len() > MAX_NAME_BYTES => format!("must have at most {MAX_NAME_BYTES} bytes"),
        _ if name.chars().any(char::is_control) => "must not hold control characters".to_owned(),
        _ if kind == Kind::VirtualHost && !has_route => {
            "a virtual host served by VHDS is named <route configuration>/<host>".to_owned()
        }
        _ => return None,
    })
}

fn aliases(name: &str, host: &Message<'_>) -> Vec<String> {
    let route = name.rsplit_once('/').map_or("", |(route, _)| route);
    let domains = host.entries_of("domains").iter().filter_map(|entry| entry.value.as_str());
    domains.map(|domain| format!("{route}/{domain}")).collect()
}
