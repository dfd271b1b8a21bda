//! What a running Envoy makes of a change: it keeps sockets and DNS caches from one version to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::address::{self, Binding};
use super::rejections::{is_true, number};
use crate::message::{Message, Path};
use crate::problem::quote;
use crate::{Kind, Resource, Schema};

const DNS_CACHE: &str = "envoy.extensions.common.dynamic_forward_proxy.v3.DnsCacheConfig";
const SOCKET_FIELDS: &[&str] = &[
    "additional_addresses",
    "address",
    "api_listener",
    "bind_to_port",
    "enable_mptcp",
    "enable_reuse_port",
    "freebind",
    "internal_listener",
    "socket_options",
    "tcp_backlog_size",
    "tcp_fast_open_queue_length",
    "tcp_keepalive",
    "transparent",
];
const IN_TWO_WRITES: &str = "remove the listener in one write and add it again in the next";

/// How a change goes for the proxies that hold the version before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    /// The listeners whose sockets are closed, with new ones bound in their place.
    pub rebound: BTreeSet<String>,
    /// What they reject or leave undone, each with a way round. Each continues "this write ...".
    pub obstacles: Vec<String>,
    /// What they take, but only act on when they restart.
    pub warnings: Vec<String>,
}

/// What decides whether a listener's sockets can be kept.
struct Sockets {
    bindings: HashSet<Binding>,
    binds: bool,
    reuses_port: bool,
    /// Settings that need a new socket.
    options: Vec<Vec<u8>>,
    /// Settings that a socket keeps as they were when it was made.
    fixed: (Option<i128>, bool),
}

impl Sockets {
    fn of(listener: &Message<'_>) -> Sockets {
        let unless_off = |field| !listener.has(field) || is_true(listener, field);
        let own = ["socket_options", "tcp_keepalive"];
        let owners = [listener].into_iter().chain(listener.children("additional_addresses"));
        let mut options: Vec<Vec<u8>> = owners
            .flat_map(|owner| own.into_iter().flat_map(move |field| owner.children(field)))
            .map(Message::encode)
            .collect();
        options.push(["transparent", "freebind"].map(|it| u8::from(is_true(listener, it))).into());
        options
            .push(number(listener, "tcp_fast_open_queue_length").unwrap_or(0).to_be_bytes().into());
        Sockets {
            bindings: address::bindings(listener).into_iter().map(|(_, it)| it).collect(),
            binds: unless_off("bind_to_port"),
            reuses_port: unless_off("enable_reuse_port"),
            options,
            fixed: (number(listener, "tcp_backlog_size"), listener.has("enable_mptcp")),
        }
    }
}

impl Schema {
    /// Takes the resources that differ, as they were and as they will be.
    pub fn update(&self, old: &[&Resource], new: &[&Resource]) -> Update {
        let mut update = Update::default();
        // Most writes replace no listener, and need not decode any.
        let before = self.sockets(old);
        if !before.is_empty() {
            update.listeners(&before, &self.sockets(new));
        }
        let caches: HashMap<_, _> = old.iter().flat_map(|it| dns_caches(self, it)).collect();
        let changed = new.iter().filter(|_| !caches.is_empty()).flat_map(|it| dns_caches(self, it));
        let changed =
            changed.filter(|(name, now)| caches.get(name).is_some_and(|then| then != now));
        for name in changed.map(|(name, _)| name).collect::<BTreeSet<_>>() {
            update.obstacles.push(format!(
                "changes the settings of DNS cache {}, which a running Envoy rejects (give the cache a new name)",
                quote(&name)
            ));
        }
        update
    }

    fn sockets<'r>(&self, resources: &[&'r Resource]) -> BTreeMap<&'r str, Sockets> {
        let ty = self.of_kind(Kind::Listener);
        let decode = |resource: &'r Resource| {
            let listener = Message::decode_only(self, ty, &resource.body, SOCKET_FIELDS).ok()?;
            (!listener.has("api_listener"))
                .then(|| (resource.name.as_str(), Sockets::of(&listener)))
        };
        resources
            .iter()
            .copied()
            .filter(|it| it.kind == Kind::Listener)
            .filter_map(decode)
            .collect()
    }
}

impl Update {
    fn listeners(&mut self, before: &BTreeMap<&str, Sockets>, after: &BTreeMap<&str, Sockets>) {
        let holders: HashMap<&Binding, &str> = before
            .iter()
            .flat_map(|(name, it)| it.bindings.iter().map(move |at| (at, *name)))
            .collect();
        for (name, now) in after {
            if let Some(then) = before.get(name) {
                self.changed(name, then, now);
            }
            let others = now.bindings.iter().filter_map(|at| holders.get(at).copied());
            for holder in others.filter(|holder| holder != name).collect::<BTreeSet<_>>() {
                if after.contains_key(holder) {
                    self.obstacles.push(format!(
                        "gives listener {} an address that listener {} is only just leaving, which a running Envoy \
                         rejects (move that one in an earlier write, or rename it)",
                        quote(name),
                        quote(holder)
                    ));
                } else {
                    self.renamed(holder, name, &before[holder], now);
                }
            }
        }
    }

    fn changed(&mut self, name: &str, then: &Sockets, now: &Sockets) {
        if then.reuses_port != now.reuses_port {
            self.obstruct("changes enable_reuse_port", name, "rejects");
        } else if then.bindings == now.bindings && then.options == now.options {
            self.kept(name, then, now);
        } else if !now.reuses_port && !then.bindings.is_disjoint(&now.bindings) {
            let what = "changes the addresses or socket options, with enable_reuse_port off,";
            self.obstruct(what, name, "rejects");
        } else if then.binds && !then.bindings.is_empty() {
            self.rebound.insert(name.to_owned());
        }
    }

    /// Envoy removes the old listener first, and hands its sockets on if the addresses are the same.
    fn renamed(&mut self, old_name: &str, name: &str, then: &Sockets, now: &Sockets) {
        if then.bindings == now.bindings {
            self.kept(name, then, now);
        } else if then.binds && now.binds && !(then.reuses_port && now.reuses_port) {
            let what = "replaces, with enable_reuse_port off, some addresses";
            self.obstruct(what, old_name, "cannot bind");
        } else if then.binds {
            self.rebound.insert(old_name.to_owned());
        }
    }

    fn kept(&mut self, name: &str, then: &Sockets, now: &Sockets) {
        if then.binds != now.binds && !now.bindings.is_empty() {
            self.obstruct("changes bind_to_port", name, "ignores");
        } else if (then.fixed, then.reuses_port, &then.options)
            != (now.fixed, now.reuses_port, &now.options)
        {
            self.warnings.push(format!(
                "listener {} keeps its sockets in a running Envoy, so their new settings wait for its restart",
                quote(name)
            ));
        }
    }

    fn obstruct(&mut self, what: &str, name: &str, verdict: &str) {
        self.obstacles.push(format!(
            "{what} of listener {}, which a running Envoy {verdict} ({IN_TWO_WRITES}, or restart the proxies afterwards)",
            quote(name)
        ));
    }
}

/// The name and the encoded settings of each DNS cache that a resource uses.
pub(super) fn dns_caches(schema: &Schema, resource: &Resource) -> Vec<(String, Vec<u8>)> {
    let mut caches = Vec::new();
    if [Kind::Cluster, Kind::Listener, Kind::Extension].contains(&resource.kind)
        && memchr::memmem::find(&resource.body, b"dynamic_forward_proxy.v3.").is_some()
        && let Ok(message) =
            Message::decode_known_fields(schema, schema.of_kind(resource.kind), &resource.body)
    {
        message.walk(&mut Path::default(), &mut |inner, _| {
            if inner.ty.name == DNS_CACHE {
                caches.push((inner.string("name").to_owned(), inner.encode()));
            }
            true
        });
    }
    caches
}
