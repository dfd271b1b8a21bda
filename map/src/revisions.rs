//! A chunk's revisions. Neighbours were mostly written together, so they are kept as runs.

#[derive(Clone, Default)]
pub struct Revisions {
    first: u64,
    /// Each later run's first position, and its revision.
    later: Box<[(usize, u64)]>,
}

impl Revisions {
    pub fn new(all: &[u64]) -> Revisions {
        let starts = (1..all.len()).filter(|at| all[*at] != all[at - 1]);
        let later = starts.map(|at| (at, all[at])).collect();
        Revisions { first: all.first().copied().unwrap_or(0), later }
    }

    pub fn get(&self, at: usize) -> u64 {
        let begun = self.later.partition_point(|(start, _)| *start <= at);
        self.later[..begun].last().map_or(self.first, |(_, revision)| *revision)
    }

    pub fn are_all(&self, revision: u64) -> bool {
        self.later.is_empty() && self.first == revision
    }

    /// One for each of the chunk's `len` positions.
    pub fn to_vec(&self, len: usize) -> Vec<u64> {
        let (mut all, mut current) = (Vec::with_capacity(len + 1), self.first);
        for &(start, revision) in &self.later {
            all.resize(start, std::mem::replace(&mut current, revision));
        }
        all.resize(len, current);
        all
    }

    pub fn edit(&mut self, len: usize, edit: impl FnOnce(&mut Vec<u64>)) {
        let mut all = self.to_vec(len);
        edit(&mut all);
        *self = Revisions::new(&all);
    }
}
