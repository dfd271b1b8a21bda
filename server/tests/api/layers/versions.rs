//! The history of a snapshot counts the versions that it has inherited.

use std::collections::BTreeMap;

use chancery_api::snapshots::{SnapshotWritten, VersionList};
use chancery_catalog::Settings;
use serde_json::{Value, json};

use super::{base, fleet, layer, served, timeout, uri, user};
use crate::files::cluster;
use crate::harness::{Setup, replica};

#[tokio::test]
async fn a_rollback_of_a_snapshot_leaves_its_layers_and_one_of_a_layer_reaches_all() {
    let api = replica().await;
    fleet(&api).await;
    api.write(&uri("base"), base(2)).await;
    api.post("/v1/snapshots/plain/rollback", "").expect_problem(422, "only the layers").await;
    api.write(&uri("plain"), user(&["base"], [cluster("app", 5)])).await;
    let back: SnapshotWritten =
        api.post("/v1/snapshots/plain/rollback", r#"{"version": 1}"#).parse().await;
    assert!(
        back.version == 4
            && back.warnings.iter().any(|warning| warning.contains("stay as they are")),
        "{back:?}"
    );
    assert_eq!(timeout(&api, "plain").await, "2s");
    api.post("/v1/snapshots/base/rollback", "").expect(200).await;
    assert_eq!([timeout(&api, "plain").await, timeout(&api, "patched").await], ["1s", "1s"]);

    api.delete(&uri("patched")).expect(200).await;
    api.write(&uri("base"), base(6)).await;
    api.post("/v1/snapshots/patched/undelete", "").expect(200).await;
    assert_eq!(timeout(&api, "patched").await, "6s");
}

/// The timeout of each cluster.
type Clusters = BTreeMap<String, u32>;

#[derive(Clone, Default)]
struct File {
    layers: Vec<&'static str>,
    clusters: Clusters,
    /// The cluster whose timeout it sets to 99 seconds.
    patched: Option<String>,
}

impl File {
    fn random(random: &mut fastrand::Rng, layers: &[&'static str]) -> File {
        let name = |random: &mut fastrand::Rng| format!("c{}", random.u8(0..4));
        File {
            layers: layers.iter().copied().filter(|_| random.u8(0..3) > 0).collect(),
            clusters: (0..random.u8(0..4)).map(|_| (name(random), random.u32(1..3))).collect(),
            patched: (random.u8(0..3) == 0).then(|| name(random)),
        }
    }

    fn text(&self, is_layer: bool) -> String {
        let resources: Vec<_> =
            self.clusters.iter().map(|(name, timeout)| cluster(name, *timeout)).collect();
        let patch = |name| json!({"target": {"type": "cluster", "name": name}, "merge": {"connect_timeout": "99s"}});
        let patches: Vec<_> = self.patched.iter().map(patch).collect();
        json!({"layer": is_layer, "layers": self.layers, "resources": resources, "patches": patches}).to_string()
    }

    /// `None` if a patch matches nothing.
    fn served(&self, files: &BTreeMap<&str, File>) -> Option<Clusters> {
        let mut clusters = Clusters::new();
        for file in self.layers.iter().map(|layer| &files[layer]).chain([self]) {
            clusters.extend(file.clusters.clone());
            if let Some(name) = &file.patched {
                *clusters.get_mut(name)? = 99;
            }
        }
        Some(clusters)
    }
}

fn clusters(resources: &[Value]) -> Clusters {
    let seconds =
        |resource: &Value| resource["connect_timeout"].as_str()?.strip_suffix('s')?.parse().ok();
    resources
        .iter()
        .map(|resource| (resource["name"].as_str().unwrap().to_owned(), seconds(resource).unwrap()))
        .collect()
}

#[tokio::test]
async fn every_version_is_what_composing_from_scratch_gives() {
    const LAYERS: [&str; 2] = ["k", "l"];
    const SNAPSHOTS: [&str; 3] = ["x", "y", "z"];
    let (api, mut random) = (replica().await, fastrand::Rng::with_seed(15));
    let mut files = BTreeMap::new();
    for name in LAYERS {
        api.write(&uri(name), layer([])).await;
        files.insert(name, File::default());
    }
    let (mut seen, mut refused) = (BTreeMap::new(), 0);
    for _ in 0..150 {
        let name = random.choice([LAYERS.as_slice(), &SNAPSHOTS].concat()).unwrap();
        let is_layer = LAYERS.contains(&name);
        let (mut next, file) =
            (files.clone(), File::random(&mut random, if is_layer { &[] } else { &LAYERS }));
        let answer = api.put(&uri(name), file.text(is_layer)).send().await;
        next.insert(name, file);
        let is_valid = SNAPSHOTS
            .iter()
            .filter_map(|name| next.get(name))
            .all(|file| file.served(&next).is_some());
        assert_eq!(answer.status < 300, is_valid, "{}", answer.text());
        refused += usize::from(!is_valid);
        files = if is_valid { next } else { files };
        for name in SNAPSHOTS.into_iter().filter(|name| files.contains_key(name)) {
            let snapshot = served(&api, name).await;
            let now =
                (clusters(&snapshot.resources), snapshot.version.hash, snapshot.version.revision);
            assert_eq!(Some(&now.0), files[name].served(&files).as_ref());
            assert_eq!(*seen.entry((name, snapshot.version.version)).or_insert(now.clone()), now);
            let reported = &answer.json()["snapshots"];
            let reported =
                reported.as_array().into_iter().flatten().find(|user| user["name"] == name);
            assert!(
                reported.is_none_or(|user| user["version"] == snapshot.version.version),
                "{reported:?}"
            );
        }
    }
    assert!(refused > 10 && seen.len() > 80, "{refused} {}", seen.len());
    for name in SNAPSHOTS {
        let list: VersionList = api.get(&format!("{}/versions", uri(name))).parse().await;
        let listed: Vec<_> = list
            .versions
            .iter()
            .rev()
            .map(|listed| (listed.version.version, &listed.version.hash))
            .collect();
        let expected = seen
            .iter()
            .filter(|((of, _), _)| *of == name)
            .map(|((_, version), (_, hash, _))| (*version, hash));
        assert_eq!(listed, expected.collect::<Vec<_>>());
        assert_eq!(listed.len() as u64, list.versions[0].version.version);
    }
    for ((name, version), (expected, ..)) in seen {
        let old = api.snapshot(&format!("{}/versions/{version}?resolved=true", uri(name))).await;
        assert_eq!(clusters(&old.resources), expected, "{name} {version}");
    }
}

#[tokio::test]
async fn a_write_can_be_rolled_back_however_many_versions_were_inherited_before_it() {
    let settings = Settings { history_limit: 2, ..Settings::default() };
    let api = Setup { settings, ..Setup::default() }.one().await;
    fleet(&api).await;
    for seconds in 2..7 {
        api.write(&uri("base"), base(seconds)).await;
    }
    api.write(&uri("plain"), user(&["base"], [cluster("app", 9)])).await;
    api.post("/v1/snapshots/plain/rollback", "").expect(200).await;
    assert_eq!(timeout(&api, "plain").await, "6s");
}
