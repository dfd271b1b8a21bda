//! Reading a bearer token from a flag or a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_TOKEN_BYTES: usize = 1024;

/// Returns the token without surrounding white space. The error never quotes the token.
pub fn check_token(text: &str) -> Result<&str, String> {
    let token = text.trim();
    if token.is_empty() {
        return Err("the token is empty".to_owned());
    }
    if token.len() > MAX_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("a token is one word of at most {MAX_TOKEN_BYTES} ASCII characters"));
    }
    Ok(token)
}

pub fn read_token(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(2 * MAX_TOKEN_BYTES as u64).read_to_string(&mut text))
        .map_err(|error| format!("cannot read the token in {}: {error}", path.display()))?;
    check_token(&text).map(str::to_owned).map_err(|why| format!("{}: {why}", path.display()))
}
