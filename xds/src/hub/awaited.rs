//! Which snapshots proxies wait for, found without a look at the proxies that have one.

use std::ops::Bound;

use super::Hub;
use crate::names::Name;

impl Hub {
    /// The names with this prefix that select no snapshot, and under which some proxy waits for one.
    pub fn awaited(&self, prefix: &str) -> Vec<String> {
        let world = self.world();
        let (mut names, mut from) = (Vec::new(), Bound::Included((Name::from(prefix), 0)));
        let links = self.links.read();
        while let Some(((name, _), _)) = links.by_name.range((from, Bound::Unbounded)).next()
            && name.starts_with(prefix)
        {
            if !world.snapshots.contains_key(name) {
                names.push(name.clone());
            }
            from = Bound::Excluded((name.clone(), u64::MAX));
        }
        drop(links);
        // The proxy's other name may select a snapshot.
        let waits = |link: &std::sync::Arc<super::Link>| {
            let stream = link.stream.lock();
            stream.node().is_some_and(|node| world.target(node).is_none())
        };
        names.retain(|name| self.links_named(name).iter().any(waits));
        names.iter().map(ToString::to_string).collect()
    }
}
