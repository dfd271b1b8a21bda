//! The xDS protocol: what each stream is sent and when, and the server that carries it.
//!
//! The caller publishes an immutable [`World`] to a [`Hub`] after every change, and runs [`serve`]. Each module imports
//! only from those listed before it.
//!
//! | Module | Job |
//! |---|---|
//! | `wire` | The protobuf messages |
//! | `model` | The immutable configuration: worlds, snapshots and tables |
//! | `response` | Builds the response between two sets of resources, and caches it |
//! | `admission` | The rate limit on new streams, and the two lanes of pushes |
//! | `watch` | One resource type on one stream: subscription, ACKs and NACKs |
//! | `stream` | One stream: orders the responses of its watches |
//! | `balance` | Evens out proxies among replicas |
//! | `hub` | The state that the server shares: the world, open streams and load reports |
//! | `gate` | Admits new streams |
//! | `services` | REST-JSON, CSDS, health and reflection |
//! | `transport` | Connections, and the tasks that drive the streams |
//!
//! Everything up to `balance` does no IO and reads no clock, so its tests run on virtual time.

mod admission;
mod balance;
mod diagnosis;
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
pub use diagnosis::{Denial, Diagnosis, Exchange, MAX_DIAGNOSED, ResourceGroup, Standing};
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
