//! Gateway API and Istio objects, compiled to Envoy resources and status. Nothing here does IO or reads a clock.
//!
//! ```text
//! files ─ read ─▶ Objects ─┬─ gateway ─┬─▶ model ─ generate ─▶ a snapshot for each ProxyRole
//!                          ├─ istio ───┤     └──── conflicts, explain
//!                          ├─ mesh ────┘
//!                          └─ services ───▶ live endpoints
//! ```
//!
//! Each translator also gives its objects their [`Status`]. Workloads reach only the live endpoints, so
//! a change to them compiles no route.
//!
//! A module imports only from earlier ones in this order: `schema`, `objects`, `status`, `model`, the translators
//! (`services`, `gateway`, `istio`, `mesh`), `policies`, `generate`, and then the entry points
//! `read`, `kubernetes`, `compile` and `explain`.

mod compile;
mod conflicts;
mod explain;
mod gateway;
mod generate;
mod hash;
mod idle;
mod istio;
pub mod kubernetes;
mod mesh;
mod model;
mod objects;
mod policies;
mod read;
mod role;
mod schema;
mod services;
mod status;
mod translate;

pub use compile::{Compiled, Compiler, StatusMap};
pub use explain::{
    Decision, ExplainError, Explanation, Outcome, PolicyStep, Portion, Reporting, Rule, Target,
    explain,
};
pub use generate::{Snapshot, Variant};
pub use model::Request;
pub use objects::gateway_api::{CONTROLLER_NAME, ParentRef};
pub use objects::{Kind, Object, ObjectId, Objects, SubmittedObject};
pub use policies::defines_providers;
pub use read::{Batch, ReadOptions, holds_manifests, read};
pub use role::ProxyRole;
pub use services::{Assignment, Assignments, Orphan, assignments, udp_services};
pub use status::{Condition, ConditionStatus, Status, StatusSection};

/// The runtime settings that a proxy needs for compiled routes. Envoy's default limit on the size of a regular
/// expression is so low that an ordinary one would make it reject the whole route table.
pub const RUNTIME: [(&str, u32); 2] =
    [("re2.max_program_size.error_level", 32_768), ("re2.max_program_size.warn_level", 32_768)];
