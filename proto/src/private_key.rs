//! Detects private keys by their content, whichever field they are in.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Captures, Regex, bytes};

/// Replaces a hidden value, as in Envoy's own configuration dump.
pub const PLACEHOLDER: &str = "[redacted]";

/// Replaces a value that is hidden only because it holds a key. It differs from [`PLACEHOLDER`], which people also use
/// as a header's value. It starts with that, so that one search finds both.
pub const KEY_PLACEHOLDER: &str = "[redacted] (holds a private key)";

/// No encoding of a key is shorter.
const MIN_BYTES: usize = 32;
/// Enough for a key's DER in base64, within a Secret's base64, within the base64 of a whole manifest.
const MAX_LAYERS: usize = 3;
/// A line break: literal, escaped any number of times, or percent-encoded.
const BREAK: &str = r"(?:[ \t\r\n]|\\+[nrt]|%0[AD])";

const VALID_PATTERN: &str = "the pattern is a constant";

/// Base64 of either alphabet, on one line or several.
static BASE64: LazyLock<String> = LazyLock::new(|| {
    let digit = "[A-Za-z0-9+/_-]";
    format!("{digit}{{{MIN_BYTES},}}(?:{BREAK}+{digit}{{16,}})*(?:{BREAK}+{digit}+=+|=*)")
});

/// Whether there is a private key, or its beginning, anywhere in the bytes: as PEM, DER or a JSON Web Key, or as
/// base64 of anything that holds one.
pub fn holds_key(bytes: &[u8]) -> bool {
    holds_key_within(bytes, MAX_LAYERS)
}

fn holds_key_within(bytes: &[u8], layers: usize) -> bool {
    static ENCODED: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new(&BASE64).expect(VALID_PATTERN));
    if bytes.len() < MIN_BYTES {
        return false;
    }
    let mut encoded = ENCODED.find_iter(bytes).map(|found| found.as_bytes());
    holds_plain_key(bytes) || (layers > 0 && encoded.any(|found| base64_holds_key(found, layers)))
}

fn holds_plain_key(bytes: &[u8]) -> bool {
    static PATTERNS: LazyLock<[bytes::Regex; 3]> = LazyLock::new(|| {
        let label = "[A-Z0-9 %+]{0,24}PRIVATE(?: |%20|[+])KEY";
        let keys: [&str; 8] = [
            // A PEM label with no data after it is only a search pattern or a comment.
            &format!("BEGIN{label}(?: BLOCK)? ?-+{BREAK}*[A-Za-z0-9+/]{{4}}"),
            &format!("[A-Za-z0-9+/=]{{16}}{BREAK}*-+END{label}"),
            // How DER begins an RSA, an EC and an Edwards key, on their own and within PKCS #8.
            r"\x30\x82..\x02\x01\x00\x02(?:\x41|\x81.|\x82..)\x00[\x80-\xff]",
            r"\x30(?:\x81?.|\x82..)\x02\x01\x01\x04[\x1c\x20\x30\x42]",
            r"\x06\x03\x2b\x65[\x6e-\x71]\x04.\x04",
            // The identifiers of encryption by password, and of PKCS #12.
            r"\x2a\x86\x48\x86\xf7\x0d\x01(?:\x05\x0d|\x0c)",
            r"openssh-key-v1\x00",
            "PuTTY-User-Key-File-[0-9]: ",
        ];
        let private_member = format!(r#""[dk]\\*"{BREAK}*:{BREAK}*\\*"[A-Za-z0-9_-]{{8}}"#);
        [format!("(?s-u){}", keys.join("|")), r#""kty\\*""#.to_owned(), private_member]
            .map(|pattern| bytes::Regex::new(&pattern).expect(VALID_PATTERN))
    });
    let [key, web_key, private_member] = &*PATTERNS;
    key.is_match(bytes) || (web_key.is_match(bytes) && private_member.is_match(bytes))
}

/// Words before the base64 may have run into it, so each of the four alignments is tried.
fn base64_holds_key(encoded: &[u8], layers: usize) -> bool {
    static FILLER: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new(&format!("{BREAK}|=")).expect(VALID_PATTERN));
    let digits: Vec<u8> = FILLER.split(encoded).flatten().copied().map(standard_digit).collect();
    (0..4).filter_map(|skipped| digits.get(skipped..)).any(|digits| {
        let whole = &digits[..digits.len() / 4 * 4];
        // The padding lets a key that is cut off after one short line pass the length check.
        STANDARD.decode(whole).is_ok_and(|mut bytes| {
            bytes.resize(bytes.len().max(MIN_BYTES), b' ');
            holds_key_within(&bytes, layers - 1)
        })
    })
}

/// Maps a digit of base64's URL-safe alphabet to the standard one.
pub(crate) fn standard_digit(digit: u8) -> u8 {
    match digit {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    }
}

/// Hides private keys in `text`, and anything that may be a line from the middle of one.
pub fn without_keys(text: &str) -> Cow<'_, str> {
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
        let pem = "-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z0-9 ]*-----|$)";
        Regex::new(&format!("{pem}|{}", *BASE64)).expect(VALID_PATTERN)
    });
    if text.len() < MIN_BYTES {
        return text.into();
    }
    let text = SUSPECT.replace_all(text, |found: &Captures<'_>| {
        let found = &found[0];
        let is_secret = found.contains("PRIVATE KEY")
            || looks_like_pem_line(found)
            || holds_key(found.as_bytes());
        String::from(if is_secret { PLACEHOLDER } else { found })
    });
    if holds_key(text.as_bytes()) { PLACEHOLDER.into() } else { text }
}

/// Whether `text` has a word as long as a line of PEM, in mixed case, which a path or a hash does not have.
fn looks_like_pem_line(text: &str) -> bool {
    let count = |word: &str, test: fn(&u8) -> bool| word.bytes().filter(test).count();
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/').any(|word| {
        word.len() >= 60
            && count(word, u8::is_ascii_uppercase) >= 8
            && count(word, u8::is_ascii_lowercase) >= 8
    })
}
