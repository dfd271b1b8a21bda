//! The one route model that both APIs translate to. It says what a proxy does, in order, with every reference
//! resolved: no precedence, default or consent is left to decide.
//!
//! A translator must hand over nothing that Envoy would reject, because Envoy rejects a whole table for one route.
//! The constructors and checks in `headers`, `pattern` and `secret` are there for that.

mod bypass;
mod claim;
mod cluster;
mod ext_authz;
mod headers;
mod listener;
mod matcher;
mod pattern;
mod proxy;
mod request;
mod route;
mod secret;
mod share;

pub use self::bypass::{fence_hosts, fence_paths};
pub use self::claim::{Claim, Stream};
pub use self::cluster::{
    Balance, ClientTls, Cluster, DnsHost, HashKey, Hosts, Keepalive, Outliers, Pool, Protocol,
    Warmup,
};
pub use self::ext_authz::{Dialect, Guard, Question, header_spellings};
pub use self::headers::{Edits, HeaderEdits, check_header_edit, is_header_name};
pub use self::listener::{
    Chain, Clients, Demand, Listener, Manner, Serve, ServerTls, is_partial_wildcard,
};
pub use self::matcher::{Match, Path, Test, Text};
pub use self::pattern::Pattern;
pub use self::proxy::{Proxy, Table, VirtualHost};
pub use self::request::{Request, Seen, split_port};
pub use self::route::{
    Abort, Action, Backend, Cors, Faults, Forward, MAX_BODY_BYTES, Mirror, Origin, Redirect,
    RedirectPort, Retry, Rewrite, Route, Session,
};
pub use self::secret::{AltName, End, Material, Pem, Secret};
pub use self::share::Share;

#[cfg(test)]
pub use self::request::tests::takes;
