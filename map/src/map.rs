//! The map: a list of chunks.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use crate::chunk::{Chunk, Named, Slot, starts_chunk};

/// Values by their names, each with the revision that wrote it.
///
/// A clone costs nothing. Its first change copies one chunk and the list of chunks, and comparing the two afterwards
/// walks that list.
pub struct SharedMap<C: ?Sized> {
    /// A name that [`starts_chunk`] is always first in its chunk, and only the first chunk may start with another.
    /// `None` spares an empty map an allocation.
    list: Option<Arc<Vec<Arc<Chunk<C>>>>>,
    len: usize,
}

impl<C: Named + ?Sized> SharedMap<C> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn chunks(&self) -> &[Arc<Chunk<C>>] {
        self.list.as_deref().map_or(&[], Vec::as_slice)
    }

    fn chunks_mut(&mut self) -> &mut Vec<Arc<Chunk<C>>> {
        Arc::make_mut(self.list.get_or_insert_default())
    }

    /// The chunk in which the name is or belongs, and its position there.
    fn find(&self, name: &str) -> (usize, Result<usize, usize>) {
        let [_, later @ ..] = self.chunks() else { return (0, Err(0)) };
        // A large map is mostly filled in the order of its names.
        let index = match later.last().is_some_and(|last| last.first_name() <= name) {
            true => later.len(),
            false => later.partition_point(|chunk| chunk.first_name() <= name),
        };
        (index, self.chunks()[index].find(name))
    }

    pub fn get(&self, name: &str) -> Option<Slot<'_, C>> {
        let (index, at) = self.find(name);
        at.ok().map(|at| self.chunks()[index].slot(at))
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.find(name).1.is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, Slot<'_, C>)> {
        self.starting_at(Bound::Unbounded)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.contents().map(C::name)
    }

    pub fn contents(&self) -> impl Iterator<Item = &Arc<C>> {
        self.chunks().iter().flat_map(|chunk| chunk.contents.iter())
    }

    pub fn values(&self) -> impl Iterator<Item = Slot<'_, C>> {
        self.iter().map(|(_, slot)| slot)
    }

    pub fn starting_at<'a>(
        &'a self,
        start: Bound<&str>,
    ) -> impl Iterator<Item = (&'a Arc<str>, Slot<'a, C>)> + use<'a, C> {
        let (index, at) = match start {
            Bound::Unbounded => (0, 0),
            Bound::Included(name) | Bound::Excluded(name) => match self.find(name) {
                (index, Ok(at)) if matches!(start, Bound::Excluded(_)) => (index, at + 1),
                (index, Ok(at) | Err(at)) => (index, at),
            },
        };
        let mut cursor = Cursor { chunks: &self.chunks()[index..], at: 0 };
        cursor.advance(at);
        std::iter::from_fn(move || {
            let slot = cursor.peek()?;
            cursor.advance(1);
            Some((slot.key(), slot))
        })
    }

    /// Each value with its revision, for a reader that outlives the map.
    pub fn into_values(self) -> impl Iterator<Item = (Arc<C>, u64)> {
        let chunks = self.list.map(Arc::unwrap_or_clone).unwrap_or_default().into_iter();
        chunks.flat_map(|chunk| (0..chunk.len()).map(move |at| chunk.slot(at).to_pair()))
    }

    /// Returns what was under that name.
    pub fn insert(&mut self, content: Arc<C>, revision: u64) -> Option<(Arc<C>, u64)> {
        let (index, at) = match self.find(C::name(&content)) {
            (index, Err(at)) => (index, at),
            (index, Ok(at)) => {
                let old = self.chunks()[index].slot(at).to_pair();
                if old.1 != revision || C::identity(&old.0) != C::identity(&content) {
                    Arc::make_mut(&mut self.chunks_mut()[index]).replace(at, content, revision);
                }
                return Some(old);
            }
        };
        self.len += 1;
        let chunks = self.chunks_mut();
        if at == 0 && chunks.first().is_none_or(|first| starts_chunk(first.first_name())) {
            chunks.insert(0, Arc::new(Chunk::of(content, revision)));
            return None;
        }
        let splits = at > 0 && starts_chunk(C::name(&content));
        let chunk = Arc::make_mut(&mut chunks[index]);
        chunk.insert(at, content, revision);
        if splits {
            let next = Arc::new(chunk.split_off(at));
            chunks.insert(index + 1, next);
        }
        None
    }

    pub fn remove(&mut self, name: &str) -> Option<(Arc<C>, u64)> {
        let (index, Ok(at)) = self.find(name) else { return None };
        self.len -= 1;
        let chunks = self.chunks_mut();
        let old = Arc::make_mut(&mut chunks[index]).remove(at);
        if chunks[index].len() == 0 {
            chunks.remove(index);
        } else if at == 0 && index > 0 {
            let rest = chunks.remove(index);
            Arc::make_mut(&mut chunks[index - 1]).append(&rest);
        }
        Some(old)
    }

    /// Swaps each chunk that has changed for an equal one of another map, if there is one. Call this after a batch of
    /// changes to a map that is kept.
    pub fn share(&mut self) {
        let Some(first) = self.chunks().iter().position(|chunk| !chunk.is_shared) else { return };
        let changed = self.chunks_mut()[first..].iter_mut().filter(|chunk| !chunk.is_shared);
        changed.for_each(|chunk| Arc::make_mut(chunk).share());
    }

    /// A quick test for equal values, at whatever revisions. It may miss them unless both maps are shared.
    pub fn shares_values_with(&self, other: &SharedMap<C>) -> bool {
        let contents = |chunk: &Arc<Chunk<C>>| Arc::as_ptr(&chunk.contents);
        self.chunks().iter().map(contents).eq(other.chunks().iter().map(contents))
    }

    /// Each name whose value or revision differs in `next`, with what it has before and after.
    pub fn changes<'a>(
        &'a self,
        next: &'a SharedMap<C>,
    ) -> impl Iterator<Item = (&'a Arc<str>, Option<Slot<'a, C>>, Option<Slot<'a, C>>)> {
        let is_clone = std::ptr::eq(self.chunks(), next.chunks());
        let [mut old, mut new] = [self, next]
            .map(|map| Cursor { chunks: if is_clone { &[] } else { map.chunks() }, at: 0 });
        std::iter::from_fn(move || {
            loop {
                if old.at == 0 && new.at == 0 {
                    let pairs = old.chunks.iter().zip(new.chunks);
                    let same = pairs.take_while(|(old, new)| Arc::ptr_eq(old, new)).count();
                    (old.chunks, new.chunks) = (&old.chunks[same..], &new.chunks[same..]);
                }
                let (before, after) = (old.peek(), new.peek());
                let order = match (before, after) {
                    (Some(before), Some(after)) => before.key().cmp(after.key()),
                    (Some(_), None) => Ordering::Less,
                    (None, _) => Ordering::Greater,
                };
                let before = before.filter(|_| order.is_le()).inspect(|_| old.advance(1));
                let after = after.filter(|_| order.is_ge()).inspect(|_| new.advance(1));
                let name = before.or(after)?.key();
                if before != after {
                    return Some((name, before, after));
                }
            }
        })
    }
}

/// A position in the first of `chunks`.
struct Cursor<'a, C: ?Sized> {
    chunks: &'a [Arc<Chunk<C>>],
    at: usize,
}

impl<'a, C: Named + ?Sized> Cursor<'a, C> {
    fn peek(&self) -> Option<Slot<'a, C>> {
        Some(self.chunks.first()?.slot(self.at))
    }

    /// `steps` must not lead beyond the end of the first chunk.
    fn advance(&mut self, steps: usize) {
        self.at += steps;
        if self.chunks.first().is_some_and(|chunk| self.at == chunk.len()) {
            (self.chunks, self.at) = (&self.chunks[1..], 0);
        }
    }
}

impl<C: ?Sized> Clone for SharedMap<C> {
    fn clone(&self) -> Self {
        SharedMap { list: self.list.clone(), len: self.len }
    }
}

impl<C: ?Sized> Default for SharedMap<C> {
    fn default() -> Self {
        SharedMap { list: None, len: 0 }
    }
}

impl<C: Named + ?Sized> PartialEq for SharedMap<C> {
    fn eq(&self, other: &Self) -> bool {
        self.changes(other).next().is_none()
    }
}

impl<C: Named + Eq + ?Sized> Eq for SharedMap<C> {}

impl<C: Named + fmt::Debug + ?Sized> fmt::Debug for SharedMap<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
