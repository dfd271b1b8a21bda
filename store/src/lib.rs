//! A replicated, versioned store of opaque bodies.
//!
//! A [`Txn`] goes in at any member, Raft orders it, every member applies it, and each publishes an immutable [`View`].
//!
//! | Module | Job |
//! |---|---|
//! | `format` | Every message that is stored or sent |
//! | `raft_types` | openraft's types, and conversions to and from `format` |
//! | `state` | The apply step: pure logic over persistent maps |
//! | `disk` | The data folder: identity, log, checkpoints |
//! | `peer` | The gRPC transport between members |
//! | `raft` | openraft's storage and network traits, on top of the above |
//! | `member` | The running member: formation, membership, writes, reads, background tasks |
//! | `store` | The handle that callers hold |

mod advice;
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
mod raft_types;
mod state;
mod store;
mod txn;
mod view;

pub use clock::{Clock, MAX_CLOCK_SKEW, system_ms};
pub use config::Config;
pub use error::{AskError, ChangeError, OpenError, ReadError, WriteError};
pub use format::{Idempotency, NEWEST_VERSION, NewVersion, Urgency};
pub use keys::Keys;
pub use member::{
    change::Change,
    status::{ClusterStatus, MemberStatus, Role},
    topics::Handler,
};
pub use state::{history::RecordSize, rows::StateHash, usage::Fill};
pub use store::Store;
pub use txn::{Committed, Condition, MAX_TXN_BYTES, Op, Put, Txn};
pub use view::{BodyHash, Content, Group, Item, Items, Key, Record, VersionInfo, View};
