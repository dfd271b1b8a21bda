//! The requests and replies of Chancery's REST API.

pub mod duration;
pub mod policy;
