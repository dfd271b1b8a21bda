//! Reads one item of a `resources` list, or of a bootstrap's static resources.

use std::time::Duration;

use super::builder::Builder;
use super::check_resource::check_resource;
use super::lift::Lifted;
use super::{address, lift, rejections};
use crate::descriptor::{Pool, TYPE_URL_PREFIX, unknown_type};
use crate::message::{Step, time};
use crate::name::canonical_name;
use crate::problem::Subject;
use crate::read::Context;
use crate::resource::{Kind, WRAPPER_TYPE};
use crate::suggest;
use crate::text::{Member, Node};

pub(super) struct ItemReader<'a> {
    pub pool: &'a Pool,
    /// The file that the item is in.
    pub file: &'a Subject,
    pub builder: &'a mut Builder,
}

impl ItemReader<'_> {
    pub fn static_item(&mut self, kind: Kind, node: &Node, position: &str) {
        let subject = self.subject(kind, node, position);
        let errors = self.builder.report.error_count();
        let mut cx = Context::new(self.pool, &mut self.builder.report, &subject);
        let message = cx.read_message(self.pool.of_kind(kind), node);
        let Some(mut message) = message else { return };
        let is_valid = self.builder.report.error_count() == errors;
        if kind == Kind::Listener && !message.has("name") {
            message.set("name", address::listener_name(&message).as_str());
        }
        check_resource(kind, &message, is_valid, &subject, &mut self.builder.report);
        if is_valid {
            rejections::check(&message, true, &subject, &mut self.builder.report);
        }
        let lifted = lift::from_bootstrap(self.pool, kind, &mut message);
        self.builder.add(kind, message, None, &subject, "", is_valid);
        for Lifted { kind, message, field } in lifted {
            self.builder.add(kind, message, None, &subject, &field, is_valid);
        }
    }

    /// Reads an item of `resources`. `wrapper` is the `Resource` message around it, if there is one.
    pub fn typed_item(&mut self, node: &Node, position: &str, wrapper: Option<&Node>) {
        let item = Subject {
            resource: (!position.is_empty()).then(|| position.to_owned()),
            ..self.file.clone()
        };
        let name = node.get("name").and_then(Node::text);
        let item = name.map_or(item, |name| self.file.named("resource", name));
        let url = node.get("@type");
        let (line, url) = (url.map_or(node.line, |url| url.line), url.and_then(Node::text));
        let ty = url.and_then(|url| self.pool.find_url(url));
        if let (Some(WRAPPER_TYPE), None) = (ty.map(|ty| ty.name.as_str()), wrapper) {
            return match node.get("resource") {
                Some(inner) => self.typed_item(inner, position, Some(node)),
                None => {
                    self.builder.report.error(|| item.problem("resource", node.line, "is required"))
                }
            };
        }
        let Some(kind) =
            ty.and_then(|ty| Kind::from_type_url(&[TYPE_URL_PREFIX, &ty.name].concat()))
        else {
            self.builder.is_complete = false;
            return self.builder.report.error(|| {
                let message = match (url, ty) {
                    (None, _) => format!(
                        "each resource is a mapping with an \"@type\", such as {}",
                        Kind::Cluster.type_url()
                    ),
                    (Some(url), None) => unknown_type(self.pool, url),
                    (_, Some(ty)) => {
                        let kinds =
                            Kind::ALL.map(|kind| self.pool.of_kind(kind).short_name()).join(", ");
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
        let errors = self.builder.report.error_count();
        let mut cx = Context::new(self.pool, &mut self.builder.report, &subject);
        let message = cx.read_resource(self.pool.of_kind(kind), node);
        let Some(message) = message else { return };
        let is_valid = self.builder.report.error_count() == errors;
        check_resource(kind, &message, is_valid, &subject, &mut self.builder.report);
        if is_valid {
            rejections::check(&message, false, &subject, &mut self.builder.report);
        }
        let ttl = wrapper.and_then(|wrapper| {
            self.wrapper_ttl(wrapper, message.string(kind.name_field()), &subject)
        });
        self.builder.add(kind, message, ttl, &subject, "", is_valid);
    }

    /// Checks a `Resource` wrapper's own fields, and returns its TTL.
    fn wrapper_ttl(&mut self, wrapper: &Node, name: &str, subject: &Subject) -> Option<Duration> {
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
                    let mut cx = Context::new(self.pool, &mut self.builder.report, subject)
                        .within(Step::Field("ttl"));
                    let ty = self.pool.builtin_type("google.protobuf.Duration");
                    let Some(given) = cx.read_message(ty, value) else { continue };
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
            self.builder.report.error(|| subject.problem(key, *line, &message));
        }
        ttl
    }

    fn subject(&self, kind: Kind, node: &Node, position: &str) -> Subject {
        let name =
            node.get(kind.name_field()).or_else(|| node.get("clusterName")).and_then(Node::text);
        match name.filter(|name| !name.is_empty()) {
            Some(name) => self.file.named(kind, name),
            None => self.file.named(
                kind,
                &format!("at {}", if position.is_empty() { "the top level" } else { position }),
            ),
        }
    }
}
