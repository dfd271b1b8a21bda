//! Recognises a private key by what it is, in whichever field it stands.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use regex::{Captures, Regex, bytes};

use super::PLACEHOLDER;

/// No spelling of a key is shorter.
const MIN_BYTES: usize = 32;
/// Enough for a key's DER in base64, within a Secret's base64, within the base64 of a whole manifest.
const MAX_LAYERS: usize = 3;
/// What separates lines: as it is, escaped any number of times, or as in a URL.
const BREAK: &str = r"(?:[ \t\r\n]|\\+[nrt]|%0[AD])";

const CONSTANT: &str = "the pattern is a constant";

/// Base64 of either alphabet, on one line or several.
static BASE64: LazyLock<String> = LazyLock::new(|| {
    let digit = "[A-Za-z0-9+/_-]";
    format!("{digit}{{{MIN_BYTES},}}(?:{BREAK}+{digit}{{16,}})*(?:{BREAK}+{digit}+=+|=*)")
});

/// Whether there is a private key, or its beginning, anywhere in the bytes: as PEM, DER or a JSON Web Key, or as
/// base64 of anything that holds one.
pub fn holds_key(bytes: &[u8]) -> bool {
    within(bytes, MAX_LAYERS)
}

fn within(bytes: &[u8], layers: usize) -> bool {
    static ENCODED: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new(&BASE64).expect(CONSTANT));
    bytes.len() >= MIN_BYTES
        && (is_plain(bytes)
            || (layers > 0 && ENCODED.find_iter(bytes).any(|it| decoded(it.as_bytes(), layers))))
}

fn is_plain(bytes: &[u8]) -> bool {
    static PATTERNS: LazyLock<[bytes::Regex; 3]> = LazyLock::new(|| {
        let label = "[A-Z0-9 %+]{0,24}PRIVATE(?: |%20|[+])KEY";
        let keys: [&str; 8] = [
            // A label with nothing inside is a pattern or a remark.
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
            .map(|pattern| bytes::Regex::new(&pattern).expect(CONSTANT))
    });
    let [key, web_key, private_member] = &*PATTERNS;
    key.is_match(bytes) || (web_key.is_match(bytes) && private_member.is_match(bytes))
}

/// Words before the base64 may have run into it, so each of the four alignments is tried.
fn decoded(encoded: &[u8], layers: usize) -> bool {
    const ENGINE: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new());
    static FILLER: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new(&format!("{BREAK}|=")).expect(CONSTANT));
    let standard = |digit: &u8| match digit {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let digits: Vec<u8> = FILLER.split(encoded).flatten().map(standard).collect();
    (0..4).filter_map(|skipped| digits.get(skipped..)).any(|digits| {
        let whole = &digits[..digits.len() / 4 * 4];
        // Filled up, so that a key which is cut off after one short line is still looked at.
        ENGINE.decode(whole).is_ok_and(|mut bytes| {
            bytes.resize(bytes.len().max(MIN_BYTES), b' ');
            within(&bytes, layers - 1)
        })
    })
}

/// A message without the keys in it, and without what may be a line from the middle of one.
pub fn without_keys(text: &str) -> Cow<'_, str> {
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
        let pem = "-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z0-9 ]*-----|$)";
        Regex::new(&format!("{pem}|{}", *BASE64)).expect(CONSTANT)
    });
    if text.len() < MIN_BYTES {
        return text.into();
    }
    let text = SUSPECT.replace_all(text, |found: &Captures<'_>| {
        let found = &found[0];
        let is_secret =
            found.contains("PRIVATE KEY") || is_noise(found) || holds_key(found.as_bytes());
        String::from(if is_secret { PLACEHOLDER } else { found })
    });
    if holds_key(text.as_bytes()) { PLACEHOLDER.into() } else { text }
}

/// As long as a line of PEM, and with its letters in both cases, unlike a path or a hash.
fn is_noise(text: &str) -> bool {
    let count = |word: &str, is_it: fn(&u8) -> bool| word.bytes().filter(is_it).count();
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/').any(|word| {
        word.len() >= 60
            && count(word, u8::is_ascii_uppercase) >= 8
            && count(word, u8::is_ascii_lowercase) >= 8
    })
}
