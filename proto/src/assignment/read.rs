//! Reads a whole `ClusterLoadAssignment`.

use bytes::Bytes;

use crate::descriptor::Pool;
use crate::document::check_host_addresses;
use crate::message::Message;
use crate::name::{canonical_name, name_error};
use crate::problem::{Class, Problems, Report, Subject, quote};
use crate::read::Context;
use crate::redact::restore;
use crate::resource::{Kind, Resource};
use crate::text::{Member, Node};
use crate::{text, wire};

/// An assignment without hosts, which ends its cluster's warming.
pub fn empty_assignment(service: &str) -> Bytes {
    let mut body = Vec::new();
    wire::put_bytes(&mut body, 1, service.as_bytes());
    body.into()
}

pub(crate) fn read_assignment(
    pool: &Pool,
    service: &str,
    body: &[u8],
) -> Result<Resource, Problems> {
    let (service, subject, mut report) = start_report(service);
    let node = text::parse_one(body)?;
    let (ty, mut members) = (pool.of_kind(Kind::Endpoints), Vec::new());
    let is_type = |url| pool.find_url(url).is_some_and(|given| given.name == ty.name);
    let is_service = |name| canonical_name(name) == service;
    for member in node.members().ok_or_else(|| not_a_mapping(&node, "a ClusterLoadAssignment"))? {
        let Member { key, line, value } = member;
        let message = match &**key {
            "@type" if !value.text().is_some_and(is_type) => {
                format!("expected {}, found {}", Kind::Endpoints.type_url(), value.describe())
            }
            "cluster_name" | "clusterName"
                if !value.is_null() && !value.text().is_some_and(is_service) =>
            {
                let (given, service) = (value.describe(), quote(&service));
                format!("is {given}, but the service being written is {service}")
            }
            _ => {
                members.push(member.clone());
                continue;
            }
        };
        report.error(|| subject.problem(key, *line, &message));
    }
    members.push(Member::new("cluster_name", Node::string(&service, node.line)));
    let node = Node::map(members, node.line);
    let assignment = Context::new(pool, &mut report, &subject).read_resource(ty, &node);
    let assignment = assignment.unwrap_or(Message::new(ty, 0));
    check_host_addresses(&assignment, "", &subject, &mut report);
    report.finish()?;
    to_resource(pool, service, &assignment)
}

pub(super) fn start_report(service: &str) -> (String, Subject, Report) {
    let service = canonical_name(service).into_owned();
    let (subject, mut report) =
        (Subject::default().named(Kind::Endpoints, &service), Report::default());
    if let Some(message) = name_error(Kind::Endpoints, &service) {
        report.error(|| subject.problem("cluster_name", 0, &message));
    }
    (service, subject, report)
}

/// Refuses a placeholder: an assignment is written without a look at the stored one, so no secret can be restored.
pub(super) fn to_resource(
    pool: &Pool,
    name: String,
    assignment: &Message<'_>,
) -> Result<Resource, Problems> {
    let body = assignment.encode().into_boxed_slice().into();
    let (kind, references, aliases) = (Kind::Endpoints, Vec::new(), Vec::new());
    let resource = Resource { kind, name, body, ttl: None, references, aliases };
    restore(pool, std::slice::from_ref(&resource), |_| None)?;
    Ok(resource)
}

pub(super) fn not_a_mapping(node: &Node, what: &str) -> Problems {
    let found = if node.members().is_some() { "an empty one".to_owned() } else { node.describe() };
    let message = format!("expected a mapping with {what}, found {found}");
    Problems::at(Class::Invalid, node.line, message)
}
