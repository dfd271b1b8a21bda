//! What a map holds, and the chunks that it holds it in.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use crate::interner::Interner;
use crate::revisions::Revisions;

/// A map pays a pointer for each chunk, and a copy of each chunk in which it differs from all other maps.
const MEAN_CHUNK: u64 = 32;

/// The chunks that the maps of one type share.
pub type Chunks<C> = LazyLock<Interner<Vec<Arc<C>>>>;

/// What a map can hold.
pub trait Named: PartialEq + 'static {
    fn name(this: &Arc<Self>) -> &Arc<str>;

    fn chunks() -> &'static Chunks<Self>;

    /// A value may stand in for any other of the same identity.
    fn identity(&self) -> impl Hash + Eq {
        std::ptr::from_ref(self).addr()
    }
}

impl Named for str {
    fn name(this: &Arc<str>) -> &Arc<str> {
        this
    }

    fn chunks() -> &'static Chunks<str> {
        static CHUNKS: Chunks<str> = Chunks::new(Default::default);
        &CHUNKS
    }

    fn identity(&self) -> impl Hash + Eq {
        self
    }
}

/// What a map holds under one name.
#[derive(Debug)]
pub struct Slot<'a, C: ?Sized> {
    pub content: &'a Arc<C>,
    /// The revision that wrote it.
    pub revision: u64,
}

impl<'a, C: Named + ?Sized> Slot<'a, C> {
    pub(crate) fn key(self) -> &'a Arc<str> {
        C::name(self.content)
    }

    pub(crate) fn to_pair(self) -> (Arc<C>, u64) {
        (self.content.clone(), self.revision)
    }
}

impl<C: ?Sized> Clone for Slot<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C: ?Sized> Copy for Slot<'_, C> {}

impl<C: ?Sized> Deref for Slot<'_, C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.content
    }
}

impl<C: PartialEq + ?Sized> PartialEq for Slot<'_, C> {
    fn eq(&self, other: &Self) -> bool {
        self.revision == other.revision
            && (Arc::ptr_eq(self.content, other.content) || self.content == other.content)
    }
}

/// The seed is secret, so that nobody can choose names that all fall into one chunk. Tests have to be repeatable.
fn hasher() -> DefaultHasher {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    if cfg!(test) { DefaultHasher::new() } else { SEED.build_hasher() }
}

pub fn starts_chunk(name: &str) -> bool {
    let mut hasher = hasher();
    hasher.write(name.as_bytes());
    hasher.finish().is_multiple_of(MEAN_CHUNK)
}

/// Neighbouring values, sorted by name. In a map it is never empty.
pub struct Chunk<C: ?Sized> {
    pub contents: Arc<Vec<Arc<C>>>,
    revisions: Revisions,
    /// `contents` has been interned.
    pub is_shared: bool,
}

impl<C: ?Sized> Clone for Chunk<C> {
    fn clone(&self) -> Self {
        Chunk { contents: self.contents.clone(), revisions: self.revisions.clone(), ..*self }
    }
}

impl<C: Named + ?Sized> Chunk<C> {
    pub fn of(content: Arc<C>, revision: u64) -> Chunk<C> {
        let revisions = Revisions::new(&[revision]);
        Chunk { contents: Arc::new(vec![content]), revisions, is_shared: false }
    }

    pub fn len(&self) -> usize {
        self.contents.len()
    }

    pub fn first_name(&self) -> &str {
        C::name(&self.contents[0])
    }

    pub fn find(&self, name: &str) -> Result<usize, usize> {
        self.contents.binary_search_by(|content| (**C::name(content)).cmp(name))
    }

    pub fn slot(&self, at: usize) -> Slot<'_, C> {
        Slot { content: &self.contents[at], revision: self.revisions.get(at) }
    }

    fn contents_mut(&mut self) -> &mut Vec<Arc<C>> {
        self.is_shared = false;
        Arc::make_mut(&mut self.contents)
    }

    pub fn replace(&mut self, at: usize, content: Arc<C>, revision: u64) {
        self.revisions.edit(self.len(), |all| all[at] = revision);
        if C::identity(&self.contents[at]) != C::identity(&content) {
            self.contents_mut()[at] = content;
        }
    }

    pub fn insert(&mut self, at: usize, content: Arc<C>, revision: u64) {
        if !self.revisions.are_all(revision) {
            self.revisions.edit(self.len(), |all| all.insert(at, revision));
        }
        self.contents_mut().insert(at, content);
    }

    pub fn remove(&mut self, at: usize) -> (Arc<C>, u64) {
        let revision = self.revisions.get(at);
        if !self.revisions.are_all(revision) {
            self.revisions.edit(self.len(), |all| _ = all.remove(at));
        }
        (self.contents_mut().remove(at), revision)
    }

    pub fn split_off(&mut self, at: usize) -> Chunk<C> {
        let all = self.revisions.to_vec(self.len());
        self.revisions = Revisions::new(&all[..at]);
        let contents = Arc::new(self.contents_mut().split_off(at));
        Chunk { contents, revisions: Revisions::new(&all[at..]), is_shared: false }
    }

    pub fn append(&mut self, next: &Chunk<C>) {
        self.revisions.edit(self.len(), |all| all.extend(next.revisions.to_vec(next.len())));
        self.contents_mut().extend_from_slice(&next.contents);
    }

    pub fn share(&mut self) {
        let (own, mut hasher) = (&self.contents, hasher());
        own.iter().for_each(|content| C::identity(content).hash(&mut hasher));
        let known = C::chunks().intern(hasher.finish(), || own.to_vec());
        let is_same = |(a, b): (&Arc<C>, &Arc<C>)| C::identity(a) == C::identity(b);
        if known.len() == own.len() && known.iter().zip(own.iter()).all(is_same) {
            self.contents = known;
        }
        self.is_shared = true;
    }
}
