//! Tells which stored item of a list an edited one is.

use std::collections::HashMap;

/// An item of a list, as readers see it.
pub(super) struct Item {
    pub content: Vec<u8>,
    /// What tells it from its neighbours once it is edited. Items without a name have equal ones.
    pub label: Vec<u8>,
}

/// For each new item, the stored one that it certainly is. `None` on either side takes no part.
pub(super) fn partners(new: &[Option<Item>], shown: &[Option<Item>]) -> Vec<Option<usize>> {
    type Groups<'a> = HashMap<&'a [u8], [Vec<(usize, &'a Item)>; 2]>;
    let (mut by_content, mut by_label) = (Groups::new(), Groups::new());
    for (side, items) in [new, shown].into_iter().enumerate() {
        for (index, item) in items.iter().enumerate() {
            let Some(item) = item else { continue };
            by_content.entry(&item.content).or_default()[side].push((index, item));
        }
    }
    let mut partners = vec![None; new.len()];
    for group in by_content.into_values() {
        // Items that look alike keep their order, unless one has come or gone: then nobody can tell which.
        if group[0].len() == group[1].len() {
            group[0].iter().zip(&group[1]).for_each(|(new, old)| partners[new.0] = Some(old.0));
            continue;
        }
        for (side, items) in group.into_iter().enumerate() {
            for (index, item) in items {
                by_label.entry(&item.label).or_default()[side].push((index, item));
            }
        }
    }
    for [new, old] in by_label.values() {
        if let ([new], [old]) = (&new[..], &old[..]) {
            partners[new.0] = Some(old.0);
        }
    }
    partners
}
