//! The protobuf messages of xDS. Only the fields that Chancery reads or writes are declared.

pub mod csds;
mod fields;
pub mod load;
pub mod methods;
mod node;
mod request;
pub mod response;

pub use fields::DecodeError;
pub use methods::Mode;
pub use node::Node;
pub use request::{NameList, Request};
