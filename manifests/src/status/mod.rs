//! The status of objects, in the Gateway API's form. Its JSON is a stored format.

mod condition;
mod object;
mod problem;

pub use self::condition::{
    ACCEPTED, CONFLICTED, Condition, ConditionStatus, HIDDEN_BY_LISTENER, PARTIALLY_INVALID,
    PROGRAMMED, RESOLVED_REFS, SHADOWED, partially_invalid, shadowed, unsupported_fields,
};
pub use self::object::{
    AncestorStatus, Feature, ListenerStatus, ParentStatus, Status, StatusSection, Statuses,
};
pub use self::problem::{
    INVALID_KIND, Problem, UNSUPPORTED_VALUE, accepted, positive_condition, resolved_refs,
};
