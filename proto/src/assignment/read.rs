//! Reads a whole `ClusterLoadAssignment`.

use bytes::Bytes;

use crate::descriptor::Pool;
use crate::document::check_host_addresses;
use crate::message::Message;
use crate::name::{canonical_name, name_error};
use crate::problem::{Class, Problems, Report, Subject, quote};
use crate::read::{Context, read_resource};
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
    let mut members = Vec::new();
    for member in node.members().ok_or_else(|| not_a_mapping(&node, "a ClusterLoadAssignment"))? {
        let given = member.value.text();
        let message = match &*member.key {
            "@type"
                if given
                    .and_then(|url| pool.find_url(url))
                    .is_none_or(|ty| ty.name != pool.of_kind(Kind::Endpoints).name) =>
            {
                format!(
                    "expected {}, found {}",
                    Kind::Endpoints.type_url(),
                    member.value.describe()
                )
            }
            "cluster_name" | "clusterName"
                if !member.value.is_null()
                    && given.is_none_or(|name| canonical_name(name) != service) =>
            {
                format!(
                    "is {}, but the service being written is {}",
                    member.value.describe(),
                    quote(&service)
                )
            }
            _ => {
                members.push(member.clone());
                continue;
            }
        };
        report.error(|| subject.problem(&member.key, member.line, &message));
    }
    members.push(Member::new("cluster_name", Node::string(&service, node.line)));
    let node = Node::map(members, node.line);
    let ty = pool.of_kind(Kind::Endpoints);
    let assignment = read_resource(&mut Context::new(pool, &mut report, &subject), ty, &node)
        .unwrap_or(Message::new(ty, 0));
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
    let resource = Resource {
        kind: Kind::Endpoints,
        name,
        body,
        ttl: None,
        references: Vec::new(),
        aliases: Vec::new(),
    };
    restore(pool, std::slice::from_ref(&resource), |_| None)?;
    Ok(resource)
}

pub(super) fn not_a_mapping(node: &Node, what: &str) -> Problems {
    let found = if node.members().is_some() { "an empty one".to_owned() } else { node.describe() };
    Problems::at(
        Class::Invalid,
        node.line,
        format!("expected a mapping with {what}, found {found}"),
    )
}
