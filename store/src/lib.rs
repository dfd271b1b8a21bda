//! A replicated, versioned store of opaque bodies.
//!
//! A [`Txn`] goes in at any member, Raft orders it, every member applies it, and each publishes an immutable [`View`].
//!
//! | Module | Job |
//! |---|---|
//! | `format` | Every message that is stored or sent |
//! | `state` | The apply step: pure logic over persistent maps |
//! | `disk` | The data folder: identity, log, checkpoints |
//! | `raft` | openraft's storage and network traits, on top of the above |
//! | `peer` | The gRPC transport between members |
//! | `member` | The running member: formation, membership, writes, reads, upkeep |

pub mod backup;
mod clock;
mod config;
mod disk;
mod error;
mod format;
mod health;
mod keys;
mod member;
mod metrics;
mod peer;
mod raft;
mod state;
mod store;
mod txn;
mod view;

pub use clock::{Clock, MAX_CLOCK_SKEW, system_ms};
pub use config::Config;
pub use error::{AskError, ChangeError, OpenError, ReadError, WriteError};
pub use format::{NEWEST_VERSION, Urgency};
pub use keys::Keys;
pub use member::{
    change::Change,
    status::{ClusterStatus, MemberStatus, Role},
};
pub use state::{Fill, RecordSize, StateHash};
pub use store::{Handler, Store};
pub use txn::{Committed, Condition, Idempotency, MAX_TXN_BYTES, NewVersion, Op, Put, Txn};
pub use view::{BodyHash, Content, Group, Item, Key, Record, VersionInfo, View};
