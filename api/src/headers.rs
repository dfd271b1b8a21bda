//! The API's own HTTP headers.

/// Tells an API without tokens that the client is not a web page: browsers let no page set a `Sec-` header.
pub const CLIENT: &str = "sec-chancery-client";

/// A write that is repeated with the same key is applied once, and gets the first reply again.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// Marks the reply to a repeated write.
pub const REPLAYED: &str = "idempotent-replayed";
