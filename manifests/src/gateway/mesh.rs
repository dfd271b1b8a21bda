//! Routes whose parent is a Service (GAMMA), as claims on that service's host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::backends::{Backends, Client, Traffic};
use super::filters::Entrance;
use super::plan::Ranked;
use super::problem::{Problem, UNSUPPORTED_VALUE};
use super::{MAX_ENTRIES, Outcome, Routed, no_room};
use crate::mesh::Claim;
use crate::services::host_name;
use crate::{Kind, Object, ObjectId, Objects, ParentRef, kube};

/// A Service, and the namespace whose sidecars alone are meant, if the routes are not the Service's own.
type Audience<'a> = (&'a ObjectId, Option<&'a Arc<str>>);

struct Member<'a> {
    object: &'a Object,
    /// `None` for all.
    port: Option<u16>,
    routes: Vec<Ranked>,
}

#[derive(Default)]
struct Members<'a> {
    all: Vec<Member<'a>>,
    /// The first GRPCRoute on each port that a route names, and under `None` the first that names none.
    grpc: BTreeMap<Option<u16>, &'a ObjectId>,
}

impl<'a> Members<'a> {
    fn grpc_on(&self, port: Option<u16>) -> Option<&'a ObjectId> {
        self.grpc.get(&port).or(self.grpc.get(&None)).copied()
    }
}

#[derive(Default)]
pub struct Frontends<'a> {
    services: BTreeMap<Audience<'a>, Members<'a>>,
    entries: usize,
}

impl<'a> Frontends<'a> {
    /// GRPCRoutes must come before HTTPRoutes: a port that has one takes no HTTPRoute.
    pub fn attach(
        &mut self,
        objects: &'a Objects,
        route: &Routed<'a>,
        parent: &ParentRef,
        backends: &mut Backends<'a, '_>,
    ) -> Result<Outcome, Problem> {
        let id = &route.object.id;
        if !matches!(id.kind, Kind::HttpRoute | Kind::GrpcRoute) {
            return Err(Problem::new(
                UNSUPPORTED_VALUE,
                format!("a Service cannot be a {}'s parent", id.kind),
            ));
        }
        let (namespace, name) = (parent.namespace.as_ref().unwrap_or(&id.namespace), &parent.name);
        let no_parent = |message| Problem::new("NoMatchingParent", message);
        let (object, service) = (objects.find::<kube::Service>(namespace, name))
            .ok_or_else(|| no_parent(format!("there is no Service {namespace}/{name}")))?;
        let is_selected = |it: &&kube::ServicePort| {
            parent.port.is_none_or(|port| port == it.port)
                && parent.section_name.as_deref().is_none_or(|name| name == it.name)
        };
        let selected = (service.ports.iter().find(is_selected))
            .ok_or_else(|| no_parent(format!("{} has no such port", object.id)))?;
        let port =
            (parent.port.is_some() || parent.section_name.is_some()).then_some(selected.port);
        if let Some(refusal) = route.plan.refusal() {
            return Err(refusal.clone());
        }

        let cost = route.plan.size() * if port.is_some() { 1 } else { service.ports.len() };
        if self.entries + cost > MAX_ENTRIES {
            return Err(no_room("the mesh"));
        }
        let consumer = (*namespace != id.namespace).then_some(&id.namespace);
        let members = self.services.entry((&object.id, consumer)).or_default();
        if id.kind == Kind::GrpcRoute {
            members.grpc.entry(port).or_insert(id);
        } else {
            let mut ports = service.ports.iter().filter(is_selected);
            let has_a_port = ports.any(|it| members.grpc_on(Some(it.port)).is_none());
            if let Some(rival) = members.grpc_on(Some(selected.port)).filter(|_| !has_a_port) {
                let message =
                    format!("{rival} has this port of {}, and goes before {id}", object.id);
                return Err(Problem::new("Conflicted", message));
            }
        }
        self.entries += cost;

        let mut outcome = Outcome { is_resolved: true, ..Outcome::default() };
        let client = Client {
            parent: Some(&object.id),
            namespace: &id.namespace,
            needs_grants: false,
            certificate: None,
        };
        let only_port = (service.ports.len() == 1).then_some(selected.port);
        let routes = route.plan.routes(
            Entrance { is_https: false, port: port.or(only_port) },
            &mut backends.resolver(id, &client, Traffic::of(id.kind), &mut outcome.unresolved),
        );
        members.all.push(Member { object: route.object, port, routes });
        Ok(outcome)
    }

    /// One for each port that a route names, with the routes that name none merged in, and one for the other ports.
    pub fn claims(self) -> Vec<Claim> {
        let mut claims = Vec::new();
        for ((service, consumer), mut members) in self.services {
            members.all.sort_by_key(|member| member.object.seniority());
            for port in members.all.iter().map(|member| member.port).collect::<BTreeSet<_>>() {
                let kind =
                    if members.grpc_on(port).is_some() { Kind::GrpcRoute } else { Kind::HttpRoute };
                let applies = |it: &&Member| {
                    it.object.id.kind == kind && (it.port.is_none() || it.port == port)
                };
                let mut merged: Vec<_> = members.all.iter().filter(applies).collect();
                merged.dedup_by_key(|member| &member.object.id);
                let Some(oldest) = merged.first() else { continue };
                let mut routes: Vec<_> = merged.iter().flat_map(|member| &member.routes).collect();
                routes.sort_by_key(|(rank, _)| Reverse(*rank));
                claims.push(Claim {
                    objects: merged.iter().map(|member| member.object.id.clone()).collect(),
                    created_ms: oldest.object.created_ms,
                    host: host_name(&service.namespace, &service.name),
                    port,
                    only_for: consumer.cloned(),
                    routes: routes.into_iter().map(|(_, route)| route.clone()).collect(),
                });
            }
        }
        claims
    }
}
