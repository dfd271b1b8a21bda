//! Parsers for flag values that several commands take.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::time::Duration;

pub use chancery_api::duration::parse as duration;
use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Parses one of the API's enums. `names` are the choices that the help lists.
pub fn one_of<T>(names: &[&'static str]) -> impl TypedValueParser<Value = T> + use<T>
where
    T: FromStr<Err = serde::de::value::Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

pub fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Parses the name of a snapshot, service or descriptor set. The name becomes one segment of a
/// URL's path, where `.` or `..` would select another route.
pub fn name(text: &str) -> Result<String, String> {
    match text {
        "" => Err("a name cannot be empty".to_owned()),
        "." | ".." => Err(format!("`{text}` cannot be a name")),
        _ => Ok(text.to_owned()),
    }
}

/// Quotes one word of a command that the user is told to run.
pub fn shell_quote(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// An IP address or a DNS name, with a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// Without brackets.
    pub host: String,
    pub port: u16,
}

impl HostPort {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub fn is_ipv4(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_ipv4())
    }

    /// The flags of `serve` that make this the peer address of a member.
    pub fn serve_flags(&self) -> String {
        match self.ip() {
            Some(_) => format!("--peer-addr {}", shell_quote(&self.to_string())),
            None => format!("--peer-addr 0.0.0.0:{} --advertise-peer-addr {self}", self.port),
        }
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> HostPort {
        HostPort { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<HostPort, String> {
        const FORMS: &str =
            "expected HOST:PORT, such as 10.0.0.1:18000, [fd00::1]:18000 or xds.example.com:18000";
        let (host, port) = text.trim().rsplit_once(':').ok_or(FORMS)?;
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let is_name = host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
            && !host.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        let host = match format!("{host}:1").parse::<SocketAddr>() {
            Ok(address) => address.ip().to_string(),
            Err(_) if is_name => host.to_owned(),
            Err(_) => return Err(FORMS.to_owned()),
        };
        let port: NonZeroU16 = port.parse().map_err(|_| "the port must be from 1 to 65535")?;
        Ok(HostPort { host, port: port.get() })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip() {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_as_written() {
        let names = ["xds.example.com:443", "chancery_a:18000", "example.com.:80"];
        for text in ["127.0.0.1:1", "[::1]:18000"].into_iter().chain(names) {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        let bad_hosts = [":80", "::1:80", "a b:80", "http://a:80", "10.0.0.256:80", "a..b:1"];
        for text in ["", "host", "a:0", "a:70000"].into_iter().chain(bad_hosts) {
            assert!(text.parse::<HostPort>().is_err(), "{text}");
        }
    }
}
