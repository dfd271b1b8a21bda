//! RE2's syntax in the spelling of Rust's parser.
//!
//! Some characters are plain text to RE2, and operators or errors to Rust. Those get a backslash. Whatever is malformed
//! is passed on, for the parser to name.

use regex_syntax::escape;

pub fn respell(mut rest: &str) -> String {
    let mut plain = String::new();
    while !rest.is_empty() {
        match take(&mut rest) {
            r"\Q" => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                plain += &escape(quoted);
                rest = after;
            }
            "{" if !begins_count(rest) => plain += r"\{",
            "[" => class(&mut rest, &mut plain),
            other => plain += without_boundary(other),
        }
    }
    plain
}

/// One character, or one escape.
fn take<'a>(rest: &mut &'a str) -> &'a str {
    let characters = |count| rest.char_indices().nth(count).map_or(rest.len(), |(at, _)| at);
    let length = match rest.as_bytes() {
        [b'\\', b'p' | b'P' | b'x', b'{', ..] => rest.find('}').map_or(rest.len(), |at| at + 1),
        [b'\\', b'x', ..] => characters(4),
        [b'\\', b'p' | b'P', ..] => characters(3),
        [b'\\', ..] => characters(2),
        _ => characters(1),
    };
    let taken;
    (taken, *rest) = rest.split_at(length);
    taken
}

fn without_boundary(token: &str) -> &str {
    if matches!(token, r"\<" | r"\>") { &token[1..] } else { token }
}

/// Whether a brace before this opens `{N}`, `{N,}` or `{N,M}`.
fn begins_count(rest: &str) -> bool {
    let is_number = |text: &str| {
        (1..=9).contains(&text.len())
            && text.bytes().all(|it| it.is_ascii_digit())
            && (text == "0" || !text.starts_with('0'))
    };
    rest.split_once('}').is_some_and(|(inside, _)| {
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        is_number(least) && (most.is_empty() || is_number(most))
    })
}

/// From after the opening bracket. In RE2 classes do not nest and have no operators.
fn class(rest: &mut &str, plain: &mut String) {
    let member = |token: &str| match token.starts_with('\\') {
        true => without_boundary(token).to_owned(),
        false => escape(token),
    };
    plain.push('[');
    if rest.starts_with('^') {
        *plain += take(rest);
    }
    // A closing bracket that comes first is a member.
    let start = plain.len();
    while !rest.is_empty() && (plain.len() == start || !rest.starts_with(']')) {
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|it| it.split_once(":]")) {
            // Rust would read an unknown name as a class of its letters, or as several things.
            let is_word = name.trim_start_matches('^').bytes().all(|it| it.is_ascii_lowercase());
            *plain += &format!("[:{}:]", if is_word { name } else { "unknown" });
            *rest = after;
            continue;
        }
        let low = take(rest);
        *plain += &member(low);
        let is_set = matches!(low.as_bytes(), [b'\\', letter, ..] if b"dDpPsSwW".contains(letter));
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            *plain += take(rest);
            *plain += &member(take(rest));
        }
    }
    *plain += take(rest);
}
