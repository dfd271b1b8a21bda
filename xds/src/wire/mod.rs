//! Discovery messages on the wire. Only the fields that Chancery reads or writes are described.

pub mod load;
pub mod methods;
mod request;
pub mod response;

pub use request::{Malformed, NameList, Node, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sotw,
    Delta,
}

impl Mode {
    pub fn label(self) -> &'static str {
        match self {
            Mode::Sotw => "sotw",
            Mode::Delta => "delta",
        }
    }
}

/// A gRPC message starts with a compression flag and a 32-bit length.
pub const FRAME_HEADER: usize = 5;
