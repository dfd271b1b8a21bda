//! Pairs the items of an edited list with those of the stored list.

use std::collections::HashMap;

/// An item of a list, in its redacted form.
pub(super) struct Item {
    pub content: Vec<u8>,
    /// Identifies the item after an edit, such as its name. Items without a name have equal labels.
    pub label: Vec<u8>,
}

/// For each new item, the index of the stored item that it certainly is. Items that are `None` are skipped.
pub(super) fn pair_items(new: &[Option<Item>], redacted: &[Option<Item>]) -> Vec<Option<usize>> {
    type Groups<'a> = HashMap<&'a [u8], [Vec<(usize, &'a Item)>; 2]>;
    let (mut by_content, mut by_label) = (Groups::new(), Groups::new());
    for (side, items) in [new, redacted].into_iter().enumerate() {
        for (index, item) in items.iter().enumerate() {
            let Some(item) = item else { continue };
            by_content.entry(&item.content).or_default()[side].push((index, item));
        }
    }
    let mut pairs = vec![None; new.len()];
    for group in by_content.into_values() {
        // Identical items are paired in order. If their number has changed, only a label can tell them apart.
        if group[0].len() == group[1].len() {
            group[0].iter().zip(&group[1]).for_each(|(new, old)| pairs[new.0] = Some(old.0));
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
            pairs[new.0] = Some(old.0);
        }
    }
    pairs
}
