//! Warnings about the members' health and their spread over regions.

use std::collections::BTreeMap;

use chancery_api::cluster::Region;
use chancery_catalog::quota;
use chancery_store::{ClusterStatus, MAX_CLOCK_SKEW, MemberStatus};

/// Sorted by name.
pub fn regions(members: &[MemberStatus]) -> Vec<Region> {
    let mut regions = BTreeMap::<&str, Region>::new();
    for member in members {
        let region = regions.entry(&member.region).or_default();
        region.name.clone_from(&member.region);
        *if member.voter { &mut region.voters } else { &mut region.learners } += 1;
    }
    regions.into_values().collect()
}

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// Explains why losing some region would stop writes, even if all members are up until then.
pub fn region_weakness(regions: &[Region]) -> Option<String> {
    let voters: usize = regions.iter().map(|region| region.voters).sum();
    // Voters without a region may all be in the largest.
    let unplaced =
        regions.iter().find(|region| region.name.is_empty()).map_or(0, |region| region.voters);
    let named = regions.iter().filter(|region| !region.name.is_empty() && region.voters > 0);
    let Some(largest) = named.rev().max_by_key(|region| region.voters) else {
        return Some("no voter names its region; give each its `serve --region`".to_owned());
    };
    let (name, held, needed) = (&largest.name, largest.voters, majority(voters));
    if voters - held < needed {
        Some(format!(
            "losing {name:?} would leave {} of {voters} voters, and writes need {needed}; spread the voters over three \
             or more regions, with fewer than half in each",
            voters - held
        ))
    } else if voters - held - unplaced < needed {
        Some(format!(
            "the region of {unplaced} of the voters is not known; give each its `serve --region`"
        ))
    } else {
        None
    }
}

/// What an operator should look into. `weakness` is the result of [`region_weakness`].
pub fn warnings(cluster: &ClusterStatus, weakness: Option<&str>) -> Vec<String> {
    let mut warnings = Vec::new();
    let voters: Vec<_> = cluster.members.iter().filter(|member| member.voter).collect();
    let reachable = |outside: Option<&str>| {
        let up = voters.iter().filter(|voter| voter.reachable);
        up.filter(|voter| Some(voter.region.as_str()) != outside).count()
    };
    let (count, up) = (voters.len(), reachable(None));
    let needed = majority(count);
    if cluster.leader.is_none() {
        warnings.push(format!(
            "there is no leader: proxies are still served, but writes need a majority of the replicas ({needed} of \
             {count} voters; {up} can be reached)"
));
    } else if up == needed && needed < count {
        warnings.push("losing one more voter would stop writes".to_owned());
    }
    warnings.extend(cluster.members.iter().flat_map(member_warnings));
    warnings.extend(quota::warning(cluster.fill));
    if count % 2 == 0 && count > 0 {
        let fewer = count - 1;
        warnings.push(format!(
            "{count} voters survive no more failures than {fewer}; add or remove one"
        ));
    }
    if let Some(region) = &cluster.preferred_region
        && !voters.iter().any(|voter| voter.reachable && voter.region == *region)
    {
        warnings.push(format!("no voter can be reached in the preferred region, {region:?}"));
    }
    match weakness {
        // A cluster within one region is not meant to survive losing it.
        Some(why) if voters.iter().any(|voter| voter.region != voters[0].region) => {
            warnings.push(format!("the layout does not survive losing a region: {why}"));
        }
        None if up > needed => {
            let mut regions = voters.iter().map(|voter| &voter.region);
            if let Some(region) = regions.find(|region| reachable(Some(region)) < needed) {
                let until = "until the unreachable voters are back";
                warnings.push(format!("{until}, losing region {region:?} would stop writes"));
            }
        }
        _ => {}
    }
    warnings
}

fn member_warnings(member: &MemberStatus) -> Vec<String> {
    let (MemberStatus { name, peer_addr, .. }, mut warnings) = (member, Vec::new());
    if !member.reachable {
        warnings.push(format!("member {name:?} cannot be reached at {peer_addr}"));
    } else if member.disk_full {
        warnings.push(format!("the disk of member {name:?} is full; it serves proxies, but stores no write until there is room"));
    }
    let skew_ms = member.clock_skew_ms.unwrap_or(0);
    if u128::from(skew_ms.unsigned_abs()) > MAX_CLOCK_SKEW.as_millis() {
        let seconds = skew_ms.unsigned_abs() / 1000;
        let way = if skew_ms < 0 { "behind" } else { "ahead of" };
        warnings.push(format!("the clock of member {name:?} is {seconds} s {way} the cluster's; set it, since certificates are checked by it"));
    }
    if let Some(why) = &member.key_fault {
        warnings.push(format!("member {name:?} may be unable to catch up from a checkpoint: {why}; give all members the same key file"));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each voter's region, and `?` for none. There is also a learner far away.
    fn weakness_of(layout: &str) -> Option<String> {
        let mut counts = BTreeMap::from([("z".to_owned(), 0)]);
        for region in layout.chars() {
            *counts.entry(region.to_string().replace('?', "")).or_default() += 1;
        }
        let region = |(name, voters)| Region { name, voters, learners: 1 };
        region_weakness(&counts.into_iter().map(region).collect::<Vec<_>>())
    }

    #[test]
    fn a_layout_survives_if_a_majority_lies_outside_each_region() {
        for layout in ["abc", "aabbc", "abcd", "aabbcc", "aaabbcc", "abcd?"] {
            assert_eq!(weakness_of(layout), None, "{layout}");
        }
        for (layout, why) in [
            ("a", "\"a\" would leave 0 of 1"),
            ("ab", "\"a\" would leave 1 of 2 voters, and writes need 2"),
            ("abb", "\"b\" would leave 1 of 3"),
            ("aabc", "\"a\" would leave 2 of 4 voters, and writes need 3"),
            ("aaabc", "\"a\" would leave 2 of 5"),
            ("???", "no voter names its region"),
            ("ab?", "1 of the voters is not known"),
        ] {
            assert!(weakness_of(layout).is_some_and(|text| text.contains(why)), "{layout}");
        }
    }
}
