//! Telling people that the store is filling up, before writes are refused.

use chancery_store::Fill;

/// History yields to new content, so only current content can stop writes.
pub fn warning(fill: Fill) -> Option<String> {
    let percent = |bytes: u64, quota: u64| (bytes * 100).checked_div(quota).filter(|it| *it >= 80);
    let (percent, what, flag) = match percent(fill.current, fill.quota) {
        Some(percent) => (percent, "quota", "--quota-bytes"),
        None => (percent(fill.memory, fill.memory_quota)?, "memory quota", "--memory-bytes"),
    };
    Some(format!(
        "the store is at {percent}% of its {what}: history is being cut short, and at 100% writes are refused; delete \
         something, or raise {flag}"
    ))
}
