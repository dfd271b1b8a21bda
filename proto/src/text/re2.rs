//! Translates a regular expression from RE2's syntax to that of Rust's parser.
//!
//! Some characters are literals in RE2, and operators or errors in Rust. Those are escaped. Malformed parts are copied
//! unchanged, for the parser to report.

use regex_syntax::escape;

pub fn respell(mut rest: &str) -> String {
    let mut out = String::new();
    while !rest.is_empty() {
        match next_token(&mut rest) {
            r"\Q" => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                out += &escape(quoted);
                rest = after;
            }
            "{" if !begins_count(rest) => out += r"\{",
            "[" => copy_class(&mut rest, &mut out),
            other => out += without_boundary(other),
        }
    }
    out
}

/// One character, or one escape.
fn next_token<'a>(rest: &mut &'a str) -> &'a str {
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

/// Whether `rest`, which follows a `{`, completes `{N}`, `{N,}` or `{N,M}`.
fn begins_count(rest: &str) -> bool {
    let is_number = |text: &str| {
        (1..=9).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_digit())
            && (text == "0" || !text.starts_with('0'))
    };
    rest.split_once('}').is_some_and(|(inside, _)| {
        let (min, max) = inside.split_once(',').unwrap_or((inside, ""));
        is_number(min) && (max.is_empty() || is_number(max))
    })
}

/// Copies a character class, from after its `[`. In RE2 classes do not nest and have no operators.
fn copy_class(rest: &mut &str, out: &mut String) {
    let member = |token: &str| match token.starts_with('\\') {
        true => without_boundary(token).to_owned(),
        false => escape(token),
    };
    out.push('[');
    if rest.starts_with('^') {
        *out += next_token(rest);
    }
    // A closing bracket that comes first is a member.
    let start = out.len();
    while !rest.is_empty() && (out.len() == start || !rest.starts_with(']')) {
        if let Some((name, after)) =
            rest.strip_prefix("[:").and_then(|inside| inside.split_once(":]"))
        {
            // Rust would read an unknown name as a class of its letters, or as several things.
            let is_word =
                name.trim_start_matches('^').bytes().all(|byte| byte.is_ascii_lowercase());
            *out += &format!("[:{}:]", if is_word { name } else { "unknown" });
            *rest = after;
            continue;
        }
        let low = next_token(rest);
        *out += &member(low);
        let is_set = matches!(low.as_bytes(), [b'\\', letter, ..] if b"dDpPsSwW".contains(letter));
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            *out += next_token(rest);
            *out += &member(next_token(rest));
        }
    }
    *out += next_token(rest);
}
