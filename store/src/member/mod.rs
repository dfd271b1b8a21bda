//! The running member, as parts with one job each.
//!
//! Their tasks run on the store's own runtime, which callers' load cannot starve. A part holds only parts that are
//! listed above it, so no cycle of `Arc`s can keep a stopped member's files open.
//!
//! | Module | Job |
//! |---|---|
//! | `directory` | Who the members are, and which cluster version they can apply |
//! | `leader` | Who leads, and whether this member is in touch with a quorum |
//! | `disk_space` | Refusing what does not fit on the disk |
//! | `node` | What all parts below share: Raft, its storage and transport, and the three above |
//! | `install` | Receiving a checkpoint |
//! | `propose`, `write`, `read` | A write on the leader; a write on any member; linearizable reads |
//! | `backup`, `compaction` | Backups; checkpoints, and purging the log |
//! | `status`, `peer_health` | The members' status; whether one can be counted on |
//! | `transfer`, `reconfigure`, `change` | Moving leadership; changing the members on the leader, and from any member |
//! | `formation`, `admission` | Founding or joining a cluster; answering those who ask for either |
//! | `liveness`, `announce`, `monitor` | Background loops |
//! | `topics`, `caller_check`, `raft_calls` | Answering the other members |
//! | `assembly`, `dispatch`, `run` | Building the parts; routing calls to them; starting and stopping |

mod admission;
mod announce;
pub mod assembly;
mod backup;
mod caller_check;
pub mod change;
mod compaction;
mod directory;
mod disk_space;
mod dispatch;
mod formation;
mod install;
mod leader;
mod liveness;
mod monitor;
pub mod node;
mod peer_health;
mod propose;
mod raft_calls;
mod read;
mod reconfigure;
pub mod run;
pub mod status;
#[cfg(test)]
mod tests;
pub mod topics;
mod transfer;
mod write;
