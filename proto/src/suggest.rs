//! "Did you mean" suggestions.

use crate::problem::quote;

/// Past this many differing characters two names are not alike, and comparing them would be quadratic.
const MAX_COMPARED: usize = 48;

/// The name nearest to `given`, if it is near enough to be a typo. Case is ignored, and `-` equals `_`.
pub(crate) fn closest<'a>(
    given: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let allowed = (given.len() / 3).clamp(1, 3);
    let near = names.into_iter().filter(|name| name.len().abs_diff(given.len()) <= allowed);
    let scored = near.filter_map(|name| Some((distance(given.as_bytes(), name.as_bytes())?, name)));
    scored.filter(|(distance, _)| *distance <= allowed).min().map(|(_, name)| name)
}

/// `; did you mean "x"?`, or nothing.
pub fn hint<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(given, candidates).map(|candidate| format!("; did you mean {}?", quote(candidate)))
}

/// A suggestion, or else the first few of the choices.
pub fn hint_or_choices<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 16;
    let choices: Vec<&str> = choices.into_iter().collect();
    hint(given, choices.iter().copied()).unwrap_or_else(|| match choices.len() {
        0 => "; nothing can be set here".to_owned(),
        1..=SHOWN => format!("; expected one of: {}", choices.join(", ")),
        _ => format!("; expected one of: {}, ...", choices[..SHOWN].join(", ")),
    })
}

fn fold(byte: u8) -> u8 {
    if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() }
}

fn distance(a: &[u8], b: &[u8]) -> Option<usize> {
    let is_same = |(x, y): &(&u8, &u8)| fold(**x) == fold(**y);
    let start = a.iter().zip(b).take_while(is_same).count();
    let (a, b) = (&a[start..], &b[start..]);
    let end = a.iter().rev().zip(b.iter().rev()).take_while(is_same).count();
    let (a, b) = (&a[..a.len() - end], &b[..b.len() - end]);
    let folded =
        |bytes: &[u8]| bytes.iter().map(|&byte| char::from(fold(byte))).collect::<String>();
    (a.len().max(b.len()) <= MAX_COMPARED).then(|| strsim::osa_distance(&folded(a), &folded(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_near_names() {
        let fields = ["name", "connect_timeout", "lb_policy"];
        assert_eq!(closest("nmae", fields), Some("name"));
        assert_eq!(closest("Connect-Timout", fields), Some("connect_timeout"));
        assert_eq!(closest("port", fields), None);
        assert_eq!(closest("", fields), None);
    }
}
