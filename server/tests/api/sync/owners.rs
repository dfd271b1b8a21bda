//! Ownership, drift and pruning.

use std::collections::BTreeMap;

use super::{SLICE, base, changes, everything, layer, plain, service, sync, user};
use crate::files::cluster;
use crate::harness::replica;

#[tokio::test]
async fn what_has_left_the_files_is_listed_until_it_is_pruned() {
    let api = replica().await;
    let mut files = everything(1);
    files.extend([layer("teams/a", [cluster("a", 1)]), user("spare")]);
    sync(&api, "git", &files).expect(200).await;
    let kept = [base(1), user("edge"), super::GATEWAY.into(), service("till", 80)];
    sync(&api, "git", &kept).expect(200).await;
    let left = ["solo", "spare", "teams/a", "service/shop/cart", "endpointslice/shop/cart"];
    assert_eq!(changes(sync(&api, "git", &kept)).await, left.map(|name| format!("stale {name}")));

    let kept = [base(1), user("edge"), super::GATEWAY.into(), service("till", 81)];
    let pruned = changes(sync(&api, "git&prune=true", &kept)).await;
    assert_eq!(pruned.iter().filter(|line| line.starts_with("deleted")).count(), 5);
    assert!(pruned.contains(&"changed service/shop/till".to_owned()));
    assert_eq!(api.snapshot("/v1/snapshots/edge?resolved=true").await.resources.len(), 2);
    api.get("/v1/manifests/endpointslice/shop/cart").expect(404).await;
    assert!(changes(sync(&api, "git", &kept)).await.is_empty());
    for name in ["solo", "spare", "teams%2Fa"] {
        api.post(&format!("/v1/snapshots/{name}/undelete"), "").expect(200).await;
    }
    assert_eq!(api.snapshot("/v1/snapshots/spare?resolved=true").await.resources.len(), 3);
    sync(&api, "git&prune=true&force=true", &kept[1..]).expect_problem(409, "in use").await;
}

#[tokio::test]
async fn the_wrong_folder_prunes_nothing() {
    let api = replica().await;
    let files = Vec::from_iter((0..10).map(|n| plain(&format!("s{n}"), 1)));
    sync(&api, "git", &files).expect(200).await;
    sync(&api, "git&prune=true", &[]).expect_problem(422, "none").await;
    sync(&api, "git&prune=true", &[SLICE.into()]).expect_problem(409, "10 of the 10").await;
    sync(&api, "git&prune=true", &files[..4]).expect_problem(409, "6 of the 10").await;
    assert_eq!(changes(sync(&api, "git&prune=true", &files[..5])).await.len(), 5);
    assert_eq!(changes(sync(&api, "git&prune=true&force=true", &[])).await.len(), 5);
}

/// Two owners and someone who writes by hand, against a model of who has what.
#[tokio::test]
async fn owners_touch_only_their_own() {
    const NAMES: [&str; 4] = ["a", "b", "service/shop/c", "service/shop/d"];
    let file = |name: &str, n| {
        name.strip_prefix("service/shop/").map_or(plain(name, n), |name| service(name, n))
    };
    let uri = |name: &str| {
        format!("/v1/{}/{name}", if name.len() == 1 { "snapshots" } else { "manifests" })
    };
    let (api, mut random) = (replica().await, fastrand::Rng::with_seed(7));
    // Each name's content, and its owner with the content that this synced.
    let mut model = BTreeMap::<&str, (u32, Option<(&str, u32)>)>::new();
    // Contents never return, because an object that was changed and changed back counts as drifted.
    for n in 1..=150 {
        let (name, owner) = (NAMES[random.usize(..4)], ["x", "y"][random.usize(..2)]);
        match random.u8(..5) {
            0 => {
                let status = api.delete(&uri(name)).send().await.status;
                assert_eq!(status == 200, model.remove(name).is_some(), "{name} at step {n}");
            }
            1 => {
                let call = if name.len() == 1 {
                    api.put(&uri(name), file(name, n))
                } else {
                    api.post("/v1/manifests", file(name, n))
                };
                assert!(call.send().await.status < 300);
                model.entry(name).or_default().0 = n;
            }
            _ => {
                let (prune, take_over) = (random.bool(), random.u8(..3) == 0);
                let (mut files, mut next, mut expected, mut is_refused) =
                    (Vec::new(), model.clone(), Vec::new(), false);
                for other in NAMES {
                    let (stored, mark) = model.get(other).copied().unwrap_or_default();
                    let is_own = mark.is_some_and(|(has, _)| has == owner);
                    let drift = if is_own && mark != Some((owner, stored)) { "!" } else { "" };
                    if other == name || random.u8(..3) == 0 {
                        let content = if stored > 0 && random.bool() { stored } else { n };
                        files.push(file(other, content));
                        next.insert(other, (content, Some((owner, content))));
                        is_refused |= mark.is_some() && !is_own && !take_over;
                        expected.extend(match stored {
                            0 => Some(format!("created {other}")),
                            _ if stored != content => Some(format!("changed {other}{drift}")),
                            _ => (!is_own).then(|| format!("adopted {other}")),
                        });
                    } else if is_own {
                        expected.push(format!(
                            "{} {other}{drift}",
                            if prune { "deleted" } else { "stale" }
                        ));
                        next.retain(|name, _| !prune || *name != other);
                    }
                }
                let call = sync(
                    &api,
                    &format!("{owner}&force=true&prune={prune}&take_over={take_over}"),
                    &files,
                );
                if is_refused {
                    call.expect_problem(409, "belongs to the owner").await;
                    continue;
                }
                let mut got = changes(call).await;
                got.sort();
                expected.sort();
                assert_eq!(got, expected, "step {n}");
                model = next;
            }
        }
    }
}
