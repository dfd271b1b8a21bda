//! The transport between members: gRPC with one method, and hand-written messages.

mod address_book;
mod client;
mod contact;
mod dial;
mod limits;
pub mod server;

pub use self::{
    client::{CallError, Lane, Peers},
    limits::transfer_time,
};
