//! The limits on one input, which may be several files.

use crate::problem::{Class, Problems};

/// The most that one write may hold, as sent and again with its aliases expanded.
pub const MAX_INPUT_BYTES: usize = 64 << 20;
/// Keys, scalars and collections, with aliases expanded.
const MAX_NODES: u64 = 8_000_000;
/// Levels of collections. Every pass over the tree recurses this deep, and serde_json stops at 128.
const MAX_NESTING: usize = 120;
/// Aliases may add this many nodes, and [`ALIAS_RATIO`] more for each node written, so that the work done
/// stays proportional to the size of the input.
const ALIAS_ALLOWANCE: u64 = 200_000;
const ALIAS_RATIO: u64 = 100;

/// The size of a tree.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub nodes: u64,
    pub bytes: u64,
}

impl Size {
    /// An upper bound on the size of the text with its aliases not expanded. It does not parse the text.
    pub fn at_most(text: &[u8]) -> Size {
        let nodes = |byte: &u8| match byte {
            b':' | b'?' | b',' | b'{' => 2,
            b'[' | b'-' => 1,
            _ => 0,
        };
        let nodes = MAX_NODES.min(1 + text.iter().map(nodes).sum::<u64>());
        Size { nodes, bytes: text.len() as u64 }
    }
}

pub fn may_have_aliases(text: &[u8]) -> bool {
    text.contains(&b'&') && text.contains(&b'*')
}

/// How much of the limits an input has used so far.
#[derive(Clone, Default)]
pub struct Budget {
    input_bytes: usize,
    written_nodes: u64,
    pub(super) expanded: Size,
}

impl Budget {
    pub(super) fn add_input(&mut self, bytes: usize) -> Result<(), Problems> {
        self.input_bytes = self.input_bytes.saturating_add(bytes);
        check_input(self.input_bytes)
    }

    pub(super) fn add_node(&mut self, bytes: usize, line: u32) -> Result<(), Problems> {
        self.written_nodes += 1;
        self.expanded.nodes += 1;
        self.expanded.bytes += bytes as u64;
        check(self.expanded.nodes <= MAX_NODES, line, || {
            format!("the input holds more than {MAX_NODES} keys and values")
        })
    }

    pub(super) fn add_alias(&mut self, size: Size, line: u32) -> Result<(), Problems> {
        self.written_nodes += 1;
        self.expanded.nodes += size.nodes;
        self.expanded.bytes += size.bytes;
        let allowed = MAX_NODES.min(ALIAS_ALLOWANCE + ALIAS_RATIO * self.written_nodes);
        check(self.expanded.nodes <= allowed, line, || {
            format!("aliases expand the input to more than {allowed} keys and values")
        })?;
        check(self.expanded.bytes <= MAX_INPUT_BYTES as u64, line, || {
            format!("aliases expand the input beyond {} MiB", MAX_INPUT_BYTES >> 20)
        })
    }
}

pub(super) fn check_input(bytes: usize) -> Result<(), Problems> {
    let message = || format!("the input is larger than {} MiB", MAX_INPUT_BYTES >> 20);
    check(bytes <= MAX_INPUT_BYTES, 0, message)
}

pub(super) fn check_nesting(levels: usize, line: u32) -> Result<(), Problems> {
    if levels <= MAX_NESTING { Ok(()) } else { Err(too_deep(line)) }
}

pub(super) fn too_deep(line: u32) -> Problems {
    let message = format!("the input is nested more than {MAX_NESTING} levels deep");
    Problems::at(Class::TooLarge, line, message)
}

fn check(is_within: bool, line: u32, message: impl FnOnce() -> String) -> Result<(), Problems> {
    if is_within { Ok(()) } else { Err(Problems::at(Class::TooLarge, line, message())) }
}
