//! What all three ports share: TLS, the client's identity, and timeouts.

mod authority;
mod http;
mod identity;
mod metrics;
mod port;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

pub use authority::{Authority, Pem, Subject, names_in};
pub use http::Http;
pub use identity::{Identity, MEMBER_NAME};
pub use port::{Port, Ports, Stage};
pub use socket::Socket;
pub use tls::{Files, Tls, TlsError, crypto_provider};
