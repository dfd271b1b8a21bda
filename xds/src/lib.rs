//! The xDS protocol: what each stream is sent and when, and the server that carries it.
//!
//! The owner publishes an immutable [`World`] to a [`Hub`] after every change. The logic that turns worlds and
//! requests into responses (`stream`, `plan`, `admission::lanes`) does no IO and reads no clock; `transport` drives it.

mod access;
mod admission;
mod balance;

mod gate;
mod hub;
mod metrics;
mod model;
mod names;
mod options;
pub mod process;
mod response;
mod services;
mod status;
mod stream;
mod subscription;
mod time;
mod transport;
mod version;
mod watch;
mod wire;

pub use balance::{Balancer, Load, Pool};
pub use gate::Barrier;
pub use hub::{
    Cursor, EndReason, Hub, LoadReport, ProxyObservation, RosterEntry, RosterPage, Source,
    StreamEnd, Survey,
};
pub use model::{Cohort, Content, Entry, RecentChanges, Retired, Snapshot, Table, World};
pub use names::Name;
pub use options::Options;
pub use process::proxy_key;
pub use status::{
    Delivery, ProxyStatus, Rejected, SyncState, TypeStatus, Verdict, VersionRejected,
};
pub use transport::{HOME_HEADER, serve};
pub use wire::load::Traffic;
