//! Predicts how a running Envoy takes a change. It keeps sockets and DNS caches from one version to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::address::{self, Binding};
use crate::descriptor::Pool;
use crate::message::{Message, Path, decode_known_fields, decode_only};
use crate::problem::quote;
use crate::resource::{Kind, Resource};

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
    /// What the proxies reject or ignore, each with a workaround. Each text continues "this write ...".
    pub obstacles: Vec<String>,
    /// What the proxies accept, but apply only when they restart.
    pub warnings: Vec<String>,
}

/// What decides whether a listener's sockets can be kept.
struct Sockets {
    bindings: HashSet<Binding>,
    binds: bool,
    reuses_port: bool,
    /// Settings that need a new socket.
    options: Vec<Vec<u8>>,
    /// Settings that an open socket cannot change: the backlog size and MPTCP.
    fixed: (Option<i128>, bool),
}

impl Sockets {
    fn of(listener: &Message<'_>) -> Sockets {
        let is_on_by_default = |field| !listener.has(field) || listener.is_true(field);
        let own = ["socket_options", "tcp_keepalive"];
        let owners = [listener].into_iter().chain(listener.children("additional_addresses"));
        let mut options: Vec<Vec<u8>> = owners
            .flat_map(|owner| own.into_iter().flat_map(move |field| owner.children(field)))
            .map(Message::encode)
            .collect();
        options.push(
            ["transparent", "freebind"].map(|field| u8::from(listener.is_true(field))).into(),
        );
        options.push(
            listener.wrapped_int("tcp_fast_open_queue_length").unwrap_or(0).to_be_bytes().into(),
        );
        Sockets {
            bindings: address::bindings(listener).into_iter().map(|(_, binding)| binding).collect(),
            binds: is_on_by_default("bind_to_port"),
            reuses_port: is_on_by_default("enable_reuse_port"),
            options,
            fixed: (listener.wrapped_int("tcp_backlog_size"), listener.has("enable_mptcp")),
        }
    }
}

pub(crate) fn predict_update(pool: &Pool, old: &[&Resource], new: &[&Resource]) -> Update {
    let mut update = Update::default();
    // Most writes replace no listener, and need not decode any.
    let before = listener_sockets(pool, old);
    if !before.is_empty() {
        update.listeners(&before, &listener_sockets(pool, new));
    }
    let caches: HashMap<_, _> =
        old.iter().flat_map(|resource| dns_caches(pool, resource)).collect();
    let changed =
        new.iter().filter(|_| !caches.is_empty()).flat_map(|resource| dns_caches(pool, resource));
    let changed =
        changed.filter(|(name, settings)| caches.get(name).is_some_and(|old| old != settings));
    for name in changed.map(|(name, _)| name).collect::<BTreeSet<_>>() {
        update.obstacles.push(format!(
            "changes the settings of DNS cache {}, which a running Envoy rejects (give the cache a new name)",
            quote(&name)
        ));
    }
    update
}

fn listener_sockets<'r>(pool: &Pool, resources: &[&'r Resource]) -> BTreeMap<&'r str, Sockets> {
    let ty = pool.of_kind(Kind::Listener);
    let decode = |resource: &'r Resource| {
        let listener = decode_only(pool, ty, &resource.body, SOCKET_FIELDS).ok()?;
        (!listener.has("api_listener")).then(|| (resource.name.as_str(), Sockets::of(&listener)))
    };
    resources
        .iter()
        .copied()
        .filter(|resource| resource.kind == Kind::Listener)
        .filter_map(decode)
        .collect()
}

impl Update {
    fn listeners(&mut self, before: &BTreeMap<&str, Sockets>, after: &BTreeMap<&str, Sockets>) {
        let owners: HashMap<&Binding, &str> = before
            .iter()
            .flat_map(|(name, sockets)| {
                sockets.bindings.iter().map(move |binding| (binding, *name))
            })
            .collect();
        for (name, new) in after {
            if let Some(old) = before.get(name) {
                self.changed(name, old, new);
            }
            let others = new.bindings.iter().filter_map(|binding| owners.get(binding).copied());
            for owner in others.filter(|owner| owner != name).collect::<BTreeSet<_>>() {
                if after.contains_key(owner) {
                    self.obstacles.push(format!(
                        "gives listener {} an address that listener {} is only just leaving, which a running Envoy \
                         rejects (move that one in an earlier write, or rename it)",
                        quote(name),
                        quote(owner)
                    ));
                } else {
                    self.renamed(owner, name, &before[owner], new);
                }
            }
        }
    }

    fn changed(&mut self, name: &str, old: &Sockets, new: &Sockets) {
        if old.reuses_port != new.reuses_port {
            self.add_obstacle("changes enable_reuse_port", name, "rejects");
        } else if old.bindings == new.bindings && old.options == new.options {
            self.kept(name, old, new);
        } else if !new.reuses_port && !old.bindings.is_disjoint(&new.bindings) {
            let what = "changes the addresses or socket options, with enable_reuse_port off,";
            self.add_obstacle(what, name, "rejects");
        } else if old.binds && !old.bindings.is_empty() {
            self.rebound.insert(name.to_owned());
        }
    }

    /// Envoy removes the old listener first, and hands its sockets on if the addresses are the same.
    fn renamed(&mut self, old_name: &str, name: &str, old: &Sockets, new: &Sockets) {
        if old.bindings == new.bindings {
            self.kept(name, old, new);
        } else if old.binds && new.binds && !(old.reuses_port && new.reuses_port) {
            let what = "replaces, with enable_reuse_port off, some addresses";
            self.add_obstacle(what, old_name, "cannot bind");
        } else if old.binds {
            self.rebound.insert(old_name.to_owned());
        }
    }

    fn kept(&mut self, name: &str, old: &Sockets, new: &Sockets) {
        if old.binds != new.binds && !new.bindings.is_empty() {
            self.add_obstacle("changes bind_to_port", name, "ignores");
        } else if (old.fixed, old.reuses_port, &old.options)
            != (new.fixed, new.reuses_port, &new.options)
        {
            self.warnings.push(format!(
                "listener {} keeps its sockets in a running Envoy, so their new settings wait for its restart",
                quote(name)
            ));
        }
    }

    fn add_obstacle(&mut self, what: &str, name: &str, reaction: &str) {
        self.obstacles.push(format!(
            "{what} of listener {}, which a running Envoy {reaction} ({IN_TWO_WRITES}, or restart the proxies afterwards)",
            quote(name)
        ));
    }
}

/// The name and the encoded settings of each DNS cache that a resource uses.
pub(super) fn dns_caches(pool: &Pool, resource: &Resource) -> Vec<(String, Vec<u8>)> {
    let mut caches = Vec::new();
    if [Kind::Cluster, Kind::Listener, Kind::Extension].contains(&resource.kind)
        && memchr::memmem::find(&resource.body, b"dynamic_forward_proxy.v3.").is_some()
        && let Ok(message) = decode_known_fields(pool, pool.of_kind(resource.kind), &resource.body)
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
