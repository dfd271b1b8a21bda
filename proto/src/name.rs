//! Resource names.

use std::borrow::Cow;

use crate::resource::Kind;

pub(crate) const MAX_NAME_BYTES: usize = 4096;

/// The canonical form of a name. The context parameters of an `xdstp://` name are sorted by key, because their order
/// has no meaning. Other names are unchanged.
pub fn canonical_name(name: &str) -> Cow<'_, str> {
    if !name.starts_with("xdstp://") {
        return Cow::Borrowed(name);
    }
    let (locator, directives) = name.split_at(name.find('#').unwrap_or(name.len()));
    let Some((path, query)) = locator.split_once('?') else {
        return Cow::Borrowed(name);
    };
    let mut parameters: Vec<&str> =
        query.split('&').filter(|parameter| !parameter.is_empty()).collect();
    parameters.sort_by_key(|parameter| parameter.split_once('=').unwrap_or((parameter, "")));
    let mark = if parameters.is_empty() { "" } else { "?" };
    let sorted = format!("{path}{mark}{}{directives}", parameters.join("&"));
    if sorted == name { Cow::Borrowed(name) } else { Cow::Owned(sorted) }
}

/// Why xDS cannot deliver a resource under this name, if it cannot.
pub(crate) fn name_error(kind: Kind, name: &str) -> Option<String> {
    let has_route =
        name.rsplit_once('/').is_some_and(|(route, host)| !route.is_empty() && !host.is_empty());
    Some(match name {
        "" => "is required: xDS delivers resources by name".to_owned(),
        "*" => "cannot be \"*\", which in xDS asks for every resource".to_owned(),
        _ if name.len() > MAX_NAME_BYTES => format!("must have at most {MAX_NAME_BYTES} bytes"),
        _ if name.chars().any(char::is_control) => "must not hold control characters".to_owned(),
        _ if kind == Kind::VirtualHost && !has_route => {
            "a virtual host served by VHDS is named <route configuration>/<host>".to_owned()
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_only_xdstp_parameters() {
        for (given, canonical) in [
            ("xdstp://a/t/x?b=2&a=1", "xdstp://a/t/x?a=1&b=2"),
            ("xdstp://a/t/x?a-b=2&a=1#alt=z?y", "xdstp://a/t/x?a=1&a-b=2#alt=z?y"),
            ("xdstp://a/t/x?", "xdstp://a/t/x"),
            ("plain?b=2&a=1", "plain?b=2&a=1"),
        ] {
            assert_eq!(canonical_name(given), canonical);
        }
    }
}
