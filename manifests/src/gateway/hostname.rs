//! The Gateway API's hostnames and wildcards.

/// A hostname without its `*`: `a.example.com`, `.example.com`, or empty for every host. Of two that match the same
/// request, the longer is the more specific.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hostname<'a>(&'a str);

impl<'a> Hostname<'a> {
    /// Sliced from a real string: a plain `""` has a dangling pointer, which the C library takes over 100 ns to compare
    /// with AVX-512.
    pub const ANY: Hostname<'static> = Hostname("*".split_at(0).0);

    pub fn new(hostname: &'a str) -> Hostname<'a> {
        Hostname(hostname.trim_start_matches('*'))
    }

    fn is_wildcard(self) -> bool {
        self.0.is_empty() || self.0.starts_with('.')
    }

    /// Whether this hostname matches every request that `other` matches.
    pub fn covers(self, other: Hostname<'_>) -> bool {
        if self.is_wildcard() { other.0.ends_with(self.0) } else { self.0 == other.0 }
    }

    pub fn intersect(self, other: Hostname<'a>) -> Option<Hostname<'a>> {
        if self.covers(other) { Some(other) } else { other.covers(self).then_some(self) }
    }

    /// Every hostname that covers this one, from itself to [`Hostname::ANY`].
    pub fn covering_hosts(self) -> impl Iterator<Item = Hostname<'a>> {
        std::iter::successors(Some(self), |Hostname(name)| {
            let dot = name.get(1..)?.find('.');
            Some(dot.map_or(Hostname::ANY, |dot| Hostname(&name[1 + dot..])))
        })
    }

    /// The hostname with its `*`, as Envoy and the Gateway API write it.
    pub fn domain(self) -> String {
        if self.is_wildcard() { ["*", self.0].concat() } else { self.0.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn covering_hosts_lists_exactly_the_hostnames_that_cover_a_host() {
        let wildcards = ["*", "*.com", "*.a.com", "*.b.a.com"];
        let names = ["com", "a.com", "b.a.com", "ba.com", "x.b.a.com"];
        let all = wildcards.into_iter().chain(names).map(Hostname::new);
        for host in all.clone() {
            for other in all.clone() {
                let is_listed = host.covering_hosts().any(|host| host == other);
                assert_eq!(other.covers(host), is_listed, "{other:?} {host:?}");
            }
        }
        let wider: Vec<_> =
            Hostname::new("b.a.com").covering_hosts().map(Hostname::domain).collect();
        assert_eq!(wider, ["b.a.com", "*.a.com", "*.com", "*"]);
    }
}
