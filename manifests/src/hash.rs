//! A hash map that is fast for short keys.

/// The iteration order differs from run to run, and so must never reach an output.
pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
