//! The stored form of freezes, rollouts, policies and outcomes: one byte for the format, then JSON.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: u8 = 1;

pub fn encode(value: &impl Serialize) -> serde_json::Result<Bytes> {
    let mut stored = vec![FORMAT];
    serde_json::to_writer(&mut stored, value)?;
    Ok(stored.into())
}

pub fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T, String> {
    match stored.split_first() {
        Some((&FORMAT, json)) => serde_json::from_slice(json).map_err(|error| error.to_string()),
        Some((other, _)) => Err(format!("it has format {other}, and this release reads {FORMAT}")),
        None => Err("it is empty".to_owned()),
    }
}
