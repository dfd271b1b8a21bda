//! Follows a real store through random writes of secrets, and of snapshots that name them.

use std::collections::HashMap;

use chancery_api::policy::Request;
use chancery_catalog::secrets::{self, SecretName};
use chancery_catalog::{Catalog, Conditions, WriteOptions, layout, rollouts, snapshot};
use chancery_proto::{Kind, Resource};
use chancery_xds::{Entry, Table};
use serde_json::{Value, json};

use super::contents::Contents;
use super::harness::open;
use super::world::WorldBuilder;

const NAMES: [&str; 4] = ["base", "x", "y", "z"];
const SECRETS: [&str; 2] = ["s", "t"];

fn secret(random: &mut fastrand::Rng, name: &str) -> Value {
    let authority = json!({"trusted_ca": {"filename": format!("/{}", random.u32(..))}});
    json!({"@type": Kind::Secret.type_url(), "name": name, "validation_context": authority})
}

fn file(random: &mut fastrand::Rng, is_layer: bool) -> String {
    let url = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
    let mut resources = Vec::new();
    for name in SECRETS {
        let named = json!({"name": SECRETS[random.usize(..2)], "sds_config": {"ads": {}}});
        let context = json!({"@type": url, "common_tls_context": {"validation_context_sds_secret_config": named}});
        let socket = json!({"name": "tls", "typed_config": context});
        let cluster =
            json!({"@type": Kind::Cluster.type_url(), "name": name, "transport_socket": socket});
        resources.extend((random.u8(..3) == 0).then_some(cluster));
        resources.extend((random.u8(..5) == 0).then(|| secret(random, name)));
    }
    let layers = Vec::from_iter((!is_layer && random.bool()).then_some("base"));
    json!({"layer": is_layer, "layers": layers, "resources": resources}).to_string()
}

/// Many of these are refused.
async fn act(random: &mut fastrand::Rng, catalog: &Catalog) {
    let (name, which) = (NAMES[random.usize(..4)], SECRETS[random.usize(..2)]);
    let live = SecretName::new((random.u8(..3) == 0).then_some(name), which).unwrap();
    let stages = (random.u8(..4) == 0).then(|| "1".parse().unwrap());
    let options = WriteOptions {
        rollout: Request { stages, ..Request::default() },
        force: true,
        ..WriteOptions::default()
    };
    match random.u8(..8) {
        0..3 => {
            drop(catalog.snapshots().put(name, file(random, name == "base").into(), options).await)
        }
        3 => drop(
            catalog
                .rollouts()
                .steer(name, rollouts::Command::Abort, None, WriteOptions::default())
                .await,
        ),
        4 | 5 => drop(catalog.secrets().delete(&live, Conditions::default(), false).await),
        _ => {
            let prefixes = NAMES.iter().filter(|_| live.snapshot().is_none() && random.bool());
            let prefixes = prefixes.map(ToString::to_string).collect();
            let body = secret(random, which).to_string().into();
            drop(catalog.secrets().put(&live, body, prefixes, Conditions::default(), false).await);
        }
    }
}

fn lacks(version: &[Resource], secret: &str) -> bool {
    let is_it = |kind: Kind, name: &str| kind == Kind::Secret && name == secret;
    version.iter().flat_map(|resource| &resource.references).any(|to| is_it(to.kind, &to.name))
        && !version.iter().any(|resource| is_it(resource.kind, &resource.name))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_gets_its_own_secrets_and_just_the_shared_ones_that_it_needs() {
    let ((store, catalog, _folder), mut random) = (open().await, fastrand::Rng::with_seed(7));
    let builder = || WorldBuilder::new(Box::new(|_, _, _| None));
    let (mut following, mut shown, mut shared) = (builder(), HashMap::new(), 0);
    for step in 0..800 {
        act(&mut random, &catalog).await;
        let view = store.view();
        let world = following.advance(view.clone());
        assert!(world.secrets == builder().advance(view.clone()).secrets, "step {step}");
        for name in world.snapshots.keys() {
            let current = snapshot::current(&view, name).unwrap();
            // A snapshot that only inherits a staged version has no rollout record of its own.
            let staged =
                rollouts::governing(&view, name).filter(|stored| stored.rollout.phase.is_active());
            let own = Some(snapshot::existing(&view, name).unwrap())
                .filter(|_| rollouts::active(&view, name).is_none());
            let own = own.map(|own| layout::resources(own)).unwrap_or_default();
            let last_good = staged.map(|stored| {
                let mut all = layout::resources(&stored.last_good());
                all.retain(|old| own.iter().all(|own| own.reference() != old.reference()));
                [all, own].concat()
            });
            let sides = [layout::resources(&current), last_good.unwrap_or_default()];
            let mut expected = Table::default();
            for secret in SECRETS {
                let (live, is_needed) = (
                    secrets::find(&view, name, secret),
                    sides.iter().any(|side| lacks(side, secret)),
                );
                assert!(live.is_some() || !is_needed, "step {step}: {name} lacks {secret}");
                let Some(live) = live.filter(|live| is_needed || !live.is_shared) else { continue };
                let content = Contents::default().content(Kind::Secret, &live.item);
                expected.insert(Entry { content, revision: 0 });
                shared += usize::from(live.is_shared);
            }
            let table = world.secrets.get(name).cloned().unwrap_or_default();
            assert_eq!(table.digest(), expected.digest(), "step {step}: {name}");
            let revision = table.revision.max(current.version.as_ref().unwrap().revision);
            assert!(shown.insert(name.clone(), revision) <= Some(revision), "step {step}: {name}");
        }
    }
    assert!(shared > 100, "{shared}");
}
