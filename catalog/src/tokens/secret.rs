//! Makes and recognises a token's secret.

use sha2::{Digest, Sha256};

/// Lets scanners for leaked secrets recognise a token.
const SECRET_PREFIX: &str = "chancery_";

/// 256 bits from the operating system.
pub fn new_secret() -> Result<String, String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| format!("cannot get random bytes: {error}"))?;
    Ok(SECRET_PREFIX.to_owned() + &bytes.map(|byte| format!("{byte:02x}")).concat())
}

/// Secrets are random, so a slow hash would add nothing.
pub fn hash_secret(secret: &str) -> String {
    format!("{:x}", Sha256::digest(secret))
}

pub fn could_be_secret(text: &str) -> bool {
    text.strip_prefix(SECRET_PREFIX).is_some_and(is_256_bits)
}

pub fn is_256_bits(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
