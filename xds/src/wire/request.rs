//! Reads a discovery request without copying it.
//!
//! A state-of-the-world ACK repeats every subscribed name, and may carry a 61 KB `Node`. Decoding those would be most
//! of its cost, so the names are only hashed here, and the node stays bytes until it is needed.

use super::fields::{DecodeError, MAX_NAME_BYTES, field, fields, text};
use super::methods::Mode;
use crate::names::{WILDCARD, fingerprint};

const MAX_ERROR_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct Request<'a> {
    pub node: Option<&'a [u8]>,
    pub type_url: &'a str,
    pub nonce: &'a str,
    /// State of the world only.
    pub version: &'a str,
    /// Every name in state of the world, the added ones in delta.
    pub names: NameList<'a>,
    pub unsubscribe: NameList<'a>,
    pub initial_versions: NameList<'a>,
    error: Option<&'a [u8]>,
}

/// The values of one repeated field, borrowed from the message.
#[derive(Clone, Copy, Debug, Default)]
pub struct NameList<'a> {
    message: &'a [u8],
    tag: u32,
    pub count: usize,
    pub has_wildcard: bool,
    /// Equals `NameSet::id` of the names other than the wildcard, if they are canonical and distinct.
    pub sum: u64,
}

impl<'a> NameList<'a> {
    fn note(&mut self, message: &'a [u8], tag: u32) {
        (self.message, self.tag) = (message, tag);
        self.count += 1;
    }

    fn note_name(&mut self, message: &'a [u8], tag: u32, name: &[u8]) -> Result<(), DecodeError> {
        if name.len() > MAX_NAME_BYTES {
            return Err(DecodeError::LongName);
        }
        self.note(message, tag);
        if name == WILDCARD.as_bytes() {
            self.has_wildcard = true;
        } else {
            self.sum = self.sum.wrapping_add(fingerprint(name));
        }
        Ok(())
    }

    fn values(self) -> impl Iterator<Item = &'a [u8]> {
        let fields = fields(self.message).map_while(Result::ok);
        fields.filter_map(move |(tag, value)| (tag == self.tag).then_some(value))
    }

    pub fn iter(self) -> impl Iterator<Item = Result<&'a str, DecodeError>> {
        self.values().map(text)
    }
}

impl<'a> Request<'a> {
    pub fn parse(mode: Mode, message: &'a [u8]) -> Result<Request<'a>, DecodeError> {
        let mut request = Request::default();
        for field in fields(message) {
            let (tag, value) = field?;
            match (mode, tag) {
                (_, 3) => request.names.note_name(message, tag, value)?,
                (Mode::Sotw, 1) => request.version = text(value)?,
                (Mode::Sotw, 2) | (Mode::Delta, 1) => request.node = Some(value),
                (Mode::Sotw, 4) | (Mode::Delta, 2) => request.type_url = text(value)?,
                (Mode::Sotw, 5) | (Mode::Delta, 6) => request.nonce = text(value)?,
                (Mode::Sotw, 6) | (Mode::Delta, 7) => request.error = Some(value),
                (Mode::Delta, 4) => request.unsubscribe.note_name(message, tag, value)?,
                (Mode::Delta, 5) => request.initial_versions.note(message, tag),
                _ => {}
            }
        }
        Ok(request)
    }

    /// A delta client's `initial_resource_versions`, as name and version.
    pub fn initial_versions(
        &self,
    ) -> impl Iterator<Item = Result<(&'a str, &'a str), DecodeError>> + use<'a> {
        let pairs = self.initial_versions.values();
        pairs.map(|pair| Ok((text(field(pair, 1)?)?, text(field(pair, 2)?)?)))
    }

    /// The error message if this is a NACK, cut to a bounded length.
    pub fn error(&self) -> Option<String> {
        let message = field(self.error?, 2).unwrap_or_default();
        if message.is_empty() {
            return Some("rejected without a reason".to_owned());
        }
        Some(String::from_utf8_lossy(&message[..message.len().min(MAX_ERROR_BYTES)]).into_owned())
    }
}
