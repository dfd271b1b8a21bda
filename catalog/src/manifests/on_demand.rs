//! Which of the roles that proxies wait for to compile next.

use std::collections::{BTreeMap, BTreeSet};

use chancery_manifests::ProxyRole;

use crate::model::names::MAX_NAME_BYTES;

const MAX_AT_ONCE: usize = 64;

/// The revisions of the records that a compilation reads.
type Revisions = [u64; 2];

/// Holds an entry for each awaited role, so the number of streams bounds it.
#[derive(Default)]
pub struct OnDemand {
    /// The revisions at which each role was last compiled without result. It is not tried again until an object
    /// changes.
    tried: BTreeMap<ProxyRole, Revisions>,
}

impl OnDemand {
    /// Those that have waited longest for a try come first, so roles that nothing satisfies keep no other waiting.
    pub fn next(&mut self, awaited: &[String], now: Revisions) -> BTreeSet<ProxyRole> {
        let awaited: BTreeSet<_> = awaited.iter().filter_map(|name| askable_role(name)).collect();
        self.tried.retain(|role, _| awaited.contains(role));
        let mut due: Vec<_> =
            awaited.into_iter().map(|role| (self.tried.get(&role), role)).collect();
        due.retain(|(tried, _)| *tried != Some(&now));
        due.sort();
        due.into_iter().take(MAX_AT_ONCE).map(|(_, role)| role).collect()
    }

    pub fn tried(&mut self, roles: BTreeSet<ProxyRole>, at: Revisions) {
        self.tried.extend(roles.into_iter().map(|role| (role, at)));
    }
}

/// A Gateway's snapshot comes with the Gateway, so only the other roles can be asked for.
fn askable_role(name: &str) -> Option<ProxyRole> {
    ProxyRole::of_snapshot(name)
        .filter(|role| !matches!(role, ProxyRole::Gateway { .. }) && name.len() <= MAX_NAME_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hopeless_roles_are_tried_once_for_each_change_and_crowd_out_no_other() {
        let mut awaited: Vec<_> = (0..MAX_AT_ONCE).map(|n| format!("@selector/n={n}")).collect();
        awaited.extend(["@gateway/a/b", "@sidecar/Bad", "@sidecar/shop"].map(String::from));
        let (mut on_demand, shop) = (OnDemand::default(), ProxyRole::Sidecar("shop".to_owned()));
        let mut round = |now| {
            let asked = on_demand.next(&awaited, now);
            on_demand.tried(asked.clone(), now);
            (asked.len(), asked.contains(&shop))
        };
        assert_eq!(round([1, 0]), (MAX_AT_ONCE, false));
        assert_eq!(round([2, 0]), (MAX_AT_ONCE, true));
        assert_eq!(round([2, 0]), (1, false));
        assert_eq!(round([2, 0]), (0, false));
        assert!(on_demand.next(&[], [2, 0]).is_empty() && on_demand.tried.is_empty());
    }
}
