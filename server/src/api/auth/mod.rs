//! Who a caller is, and what each route requires of it.

pub mod access;
pub mod authenticator;
pub mod permissions;
