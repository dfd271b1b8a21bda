//! Host names and their wildcards.

const SUFFIX: &str = ".svc.cluster.local";

pub fn host_name(namespace: &str, service: &str) -> String {
    [service, ".", namespace, SUFFIX].concat()
}

/// The inverse of [`host_name`]: the namespace and the name.
pub fn service_of(host: &str) -> Option<(&str, &str)> {
    let (name, namespace) = host.strip_suffix(SUFFIX)?.split_once('.')?;
    (!name.starts_with('*') && !namespace.contains('.')).then_some((namespace, name))
}

/// Returns the full host in lower case. A host without a dot is a Service in `namespace`.
pub fn qualify(host: &str, namespace: &str) -> String {
    let host = host.to_ascii_lowercase();
    if host == "*" || host.contains('.') { host } else { host_name(namespace, &host) }
}

/// Whether `pattern` matches every name that `host` matches.
pub fn covers(pattern: &str, host: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == host, |suffix| host.ends_with(suffix))
}

/// Every pattern that covers the host, from the host itself to `*`.
pub fn all_covering_patterns(host: &str) -> impl Iterator<Item = String> {
    patterns(host, |c| c != '*')
}

/// The covering patterns that a service or a DestinationRule can have, with a dot or a dash after the `*`. They are far
/// fewer than [`all_covering_patterns`] gives.
pub fn covering_patterns(host: &str) -> impl Iterator<Item = String> {
    patterns(host, |c| c == '.' || c == '-')
}

fn patterns(host: &str, starts_suffix: fn(char) -> bool) -> impl Iterator<Item = String> {
    let suffixes = host.match_indices(starts_suffix).map(|(at, _)| &host[at..]).chain([""]);
    let wider =
        suffixes.map(|suffix| ["*", suffix].concat()).filter(move |pattern| pattern != host);
    std::iter::once(host.to_owned()).chain(wider)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_without_a_dot_expands() {
        assert_eq!(qualify("Reviews", "shop"), "reviews.shop.svc.cluster.local");
        assert_eq!(service_of(&qualify("reviews", "shop")), Some(("shop", "reviews")));
        for host in ["reviews.shop", "*", "*.shop.svc.cluster.local", "a.b.c.svc.cluster.local"] {
            assert_eq!(qualify(host, "shop"), host);
            assert_eq!(service_of(host), None);
        }
    }

    #[test]
    fn the_patterns_over_a_host_are_those_that_cover_it() {
        let all = ["a.b.c", "*.b.c", "a-b.c", "*-b.c", "b.c", "ab.c", "*.c", "c", "*"];
        for host in all {
            let covering: Vec<_> =
                all.into_iter().filter(|pattern| covers(pattern, host)).collect();
            assert_eq!(covering_patterns(host).collect::<Vec<_>>(), covering, "{host}");
        }
        assert_eq!(all_covering_patterns("*b.c").collect::<Vec<_>>(), ["*b.c", "*.c", "*c", "*"]);
    }
}
