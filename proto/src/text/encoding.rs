//! Bytes to text.

use std::borrow::Cow;

use super::limits;
use crate::problem::{Class, Problems};

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
pub fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, Problems> {
    limits::check_input(bytes.len())?;
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            Err(unreadable(0, "the input is UTF-32; save it as UTF-8"))
        }
        [0x1f, 0x8b, ..] => {
            Err(unreadable(0, "the input is compressed with gzip; unpack it first"))
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // Without a mark: YAML and JSON start with an ASCII character, and never hold a NUL.
        [1..=0xff, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0xff, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
            str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
                let (good, bad) = bytes.split_at(error.valid_up_to());
                unreadable(
                    line_after(good),
                    &format!("byte {:#04x} is not UTF-8; save the file as UTF-8", bad[0]),
                )
            })
        }
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'static, str>, Problems> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    let broken = |text: &str| {
        unreadable(line_after(text.as_bytes()), "broken UTF-16; save the file as UTF-8")
    };
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| broken(&text))?);
    }
    if odd.is_empty() { Ok(Cow::Owned(text)) } else { Err(broken(&text)) }
}

/// Makes every line end in a line feed alone, and refuses NUL, which the YAML parser takes for the end of input.
pub(super) fn with_line_feeds(text: &str) -> Result<Cow<'_, str>, Problems> {
    if let Some(at) = text.find('\0') {
        return Err(unreadable(
            line_after(&text.as_bytes()[..at]),
            "the input holds a NUL byte: it is not text",
        ));
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    })
}

fn line_after(before: &[u8]) -> u32 {
    1 + before.iter().filter(|&&byte| byte == b'\n').count() as u32
}

fn unreadable(line: u32, message: &str) -> Problems {
    Problems::at(Class::Unreadable, line, message)
}
