//! Finds streams by the name of a snapshot that their node could select.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::names::Name;
use crate::wire::Node;

/// Lists each stream under both its node's id and its node's cluster. `id` tells streams apart.
pub struct NodeIndex<T>(BTreeMap<(Name, u64), Arc<T>>);

impl<T> Default for NodeIndex<T> {
    fn default() -> Self {
        NodeIndex(BTreeMap::new())
    }
}

impl<T> NodeIndex<T> {
    pub fn insert(&mut self, id: u64, node: &Node, value: &Arc<T>) {
        self.0.extend(keys(id, node).map(|key| (key, value.clone())));
    }

    pub fn remove(&mut self, id: u64, node: &Node) {
        keys(id, node).for_each(|key| _ = self.0.remove(&key));
    }

    pub fn named(&self, name: &Name) -> impl Iterator<Item = &Arc<T>> {
        self.0.range((name.clone(), 0)..=(name.clone(), u64::MAX)).map(|(_, value)| value)
    }

    /// Every stream, once for each of its names.
    pub fn values(&self) -> impl Iterator<Item = &Arc<T>> {
        self.0.values()
    }

    /// Each name once, at a cost that does not depend on how many streams share it.
    pub fn names_with_prefix(&self, prefix: &str) -> Vec<Name> {
        let (mut names, mut from) = (Vec::new(), Bound::Included((Name::from(prefix), 0)));
        while let Some(((name, _), _)) = self.0.range((from, Bound::Unbounded)).next()
            && name.starts_with(prefix)
        {
            names.push(name.clone());
            from = Bound::Excluded((name.clone(), u64::MAX));
        }
        names
    }
}

fn keys(id: u64, node: &Node) -> impl Iterator<Item = (Name, u64)> {
    [&node.id, &node.cluster].into_iter().map(move |name| (Name::from(name.as_str()), id))
}
