//! Hostnames, wildcards, and which takes which.

/// A hostname without its `*`: `a.example.com`, `.example.com`, or empty for every host. Of two that take the same
/// request, the longer is the more specific.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host<'a>(&'a str);

impl<'a> Host<'a> {
    /// A plain `""` points nowhere, and with AVX-512 the C library takes over 100 ns to compare that.
    pub const ANY: Host<'static> = Host("*".split_at(0).0);

    pub fn new(hostname: &'a str) -> Host<'a> {
        Host(hostname.trim_start_matches('*'))
    }

    fn is_wildcard(self) -> bool {
        self.0.is_empty() || self.0.starts_with('.')
    }

    /// Whether it takes every request that `other` takes.
    pub fn covers(self, other: Host<'_>) -> bool {
        if self.is_wildcard() { other.0.ends_with(self.0) } else { self.0 == other.0 }
    }

    pub fn intersect(self, other: Host<'a>) -> Option<Host<'a>> {
        if self.covers(other) { Some(other) } else { other.covers(self).then_some(self) }
    }

    /// All that cover it, from itself to [`Host::ANY`].
    pub fn widening(self) -> impl Iterator<Item = Host<'a>> {
        std::iter::successors(Some(self), |Host(name)| {
            let dot = name.get(1..)?.find('.');
            Some(dot.map_or(Host::ANY, |dot| Host(&name[1 + dot..])))
        })
    }

    /// As Envoy and the Gateway API write it.
    pub fn domain(self) -> String {
        if self.is_wildcard() { ["*", self.0].concat() } else { self.0.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_covered_by_exactly_its_widenings() {
        let all = [
            "*",
            "*.com",
            "*.a.com",
            "*.b.a.com",
            "com",
            "a.com",
            "b.a.com",
            "ba.com",
            "x.b.a.com",
        ];
        for host in all.map(Host::new) {
            for other in all.map(Host::new) {
                assert_eq!(
                    other.covers(host),
                    host.widening().any(|it| it == other),
                    "{other:?} {host:?}"
                );
            }
        }
        let wider: Vec<_> = Host::new("b.a.com").widening().map(Host::domain).collect();
        assert_eq!(wider, ["b.a.com", "*.a.com", "*.com", "*"]);
    }
}
