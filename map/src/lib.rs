//! A persistent sorted map that shares its memory with every map of equal content, however that was made.
//!
//! Thousands of snapshots may hold the same resources, each written at revisions of its own. So a map is cut into
//! chunks at places that depend only on the names, equal chunks are held once, and revisions are kept apart from them.
//!
//! | Module | Job |
//! |---|---|
//! | `interner` | One copy of each value |
//! | `revisions` | A chunk's revisions, as runs |
//! | `chunk` | What a map holds, and where it is cut |
//! | `map` | The map |

mod chunk;
mod interner;
mod map;
mod revisions;
#[cfg(test)]
mod tests;

pub use chunk::{Chunks, Named, Slot};
pub use interner::Interner;
pub use map::SharedMap;
