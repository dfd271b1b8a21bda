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
    pub fn first(limit: usize, mut all: impl Iterator<Item = T>) -> Page<T> {
        Page { items: all.by_ref().take(limit).collect(), more: all.next().is_some() }
    }

    /// The items as a reply shows them, and the cursor of the last one if more follow.
    pub fn into_reply<U>(
        self,
        show: impl Fn(T) -> U,
        cursor: impl Fn(&T) -> String,
    ) -> (Vec<U>, Option<String>) {
        let next = self.items.last().filter(|_| self.more).map(cursor);
        (self.items.into_iter().map(show).collect(), next)
    }
}
