//! A hash map that is fast for short keys.

/// Its order of iteration differs from run to run, and so must never reach an output.
pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
