//! What every read has in common: how fresh it is, and how a list is cut into pages.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// Sees every write that was acknowledged before the read began. Needs a quorum.
    Linearizable,
    /// Whatever this replica has.
    Stale,
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// There are further items after the last of these.
    pub more: bool,
}

impl<T> Page<T> {
    pub(crate) fn first(limit: usize, mut all: impl Iterator<Item = T>) -> Page<T> {
        Page { items: all.by_ref().take(limit).collect(), more: all.next().is_some() }
    }
}
