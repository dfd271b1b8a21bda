//! Sidecars share their route tables in the store, and each namespace still gets its own.

use std::collections::{BTreeMap, BTreeSet};

use chancery_catalog::{layout, snapshot};
use chancery_manifests::{Compiler, Objects, ReadOptions};
use chancery_proto::{Kind, Resource, Source};

use super::*;
use crate::harness::replica;

const SIDECAR: &str = "/v1/snapshots/%40sidecar%2Fn0";

/// A mesh route, for which the namespace gets a snapshot.
fn namespace(n: usize) -> String {
    let spec = "spec: {hosts: [s0], http: [{route: [{destination: {host: s0}}]}]}";
    object("networking.istio.io/v1", "VirtualService", &format!("n{n}/s0"), spec)
}

fn mesh_service(name: &str, port: u16, protocol: &str) -> String {
    let spec = format!("spec: {{ports: [{{port: {port}, appProtocol: {protocol}}}]}}");
    object("v1", "Service", name, &spec)
}

fn mesh(namespaces: usize, services: usize) -> String {
    let service = |n| mesh_service(&format!("n{}/s{}", n % namespaces, n / namespaces), 80, "http");
    (0..namespaces).map(namespace).chain((0..services).map(service)).collect()
}

fn served(api: &Replica) -> BTreeMap<String, Vec<Resource>> {
    let view = api.store.view();
    snapshot::all(&view, None)
        .map(|(name, own)| (name.to_owned(), layout::resources(own)))
        .collect()
}

fn compiled(file: &str) -> BTreeMap<String, Vec<Resource>> {
    let source = Source { name: None, bytes: file.as_bytes() };
    let batch = chancery_manifests::read(&[source], ReadOptions::default()).unwrap();
    let objects: Objects = batch.objects.iter().map(|it| it.admit(None, 0).unwrap()).collect();
    let snapshots = Compiler::default().compile(&objects, &BTreeSet::new()).snapshots;
    snapshots.iter().map(|(role, it)| (role.to_string(), it.resources.clone())).collect()
}

/// How many different bodies the current route tables have.
fn stored_tables(api: &Replica) -> usize {
    let view = api.store.view();
    let tables = snapshot::all(&view, None).flat_map(|it| layout::items(it.1, Kind::Route.label()));
    tables.map(|(_, item)| item.hash).collect::<BTreeSet<_>>().len()
}

#[tokio::test]
async fn after_any_writes_each_namespace_has_what_a_full_compilation_gives() {
    let (api, mut random) = (replica().await, fastrand::Rng::with_seed(19));
    let (routes, mut services) = ((0..4).map(namespace).collect::<String>(), BTreeMap::new());
    apply(&api, routes.clone()).await;
    for step in 0..60 {
        let name = format!("n{}/s{}", random.u8(..5), random.u8(..3));
        if random.u8(..4) == 0 && services.remove(&name).is_some() {
            api.delete(&format!("/v1/manifests/service/{name}")).expect(200).await;
        } else {
            let protocol = ["http", "http2", "tcp"][random.usize(..3)];
            let mut file = mesh_service(&name, random.u16(80..83), protocol);
            // This gives its namespace a build of its own.
            if random.u8(..6) == 0 {
                file = file
                    .replace("spec:", "  annotations: {networking.istio.io/exportTo: .}\nspec:");
            }
            services.insert(name, file.clone());
            apply(&api, file).await;
        }
        let all = services.values().fold(routes.clone(), |all, file| all + file);
        assert!(served(&api) == compiled(&all), "step {step}");
    }
}

#[tokio::test]
async fn a_new_service_is_stored_once_for_all_namespaces() {
    let growth = async |namespaces| {
        let api = replica().await;
        apply(&api, mesh(namespaces, 200)).await;
        let before = api.store.fill().used;
        let reply = apply(&api, mesh_service("n0/new", 80, "http")).await;
        assert_eq!((reply.snapshots.len(), stored_tables(&api)), (namespaces, 2));
        api.store.fill().used - before
    };
    let (few, many) = (growth(2).await, growth(20).await);
    assert!(many < 3 * few / 2, "{few} and {many}");
}

#[tokio::test]
async fn an_undo_brings_the_shared_tables_back_with_their_hash() {
    let api = replica().await;
    apply(&api, mesh(3, 6)).await;
    let (before, first) = (served(&api), api.snapshot(SIDECAR).await.version.hash);
    api.post("/v1/manifests?rollout=1", mesh_service("n0/new", 80, "http")).expect(200).await;
    assert!(served(&api)["@sidecar/n0"] != before["@sidecar/n0"]);
    for n in 0..3 {
        api.post(&format!("/v1/snapshots/%40sidecar%2Fn{n}/rollout/abort"), "").expect(200).await;
    }
    assert!(served(&api) == before);
    assert_eq!((api.snapshot(SIDECAR).await.version.hash, stored_tables(&api)), (first, 2));
}

#[tokio::test]
async fn a_dry_run_shows_each_namespace_its_own_short_names() {
    let api = replica().await;
    apply(&api, mesh(2, 2)).await;
    let reply = api.post("/v1/manifests?dry_run=true", mesh_service("n0/new", 80, "http"));
    let reply = reply.expect(200).await;
    let has_short_name =
        |at: usize| reply["snapshots"][at]["diff"].to_string().contains("\"new:80\"");
    assert_eq!([has_short_name(0), has_short_name(1)], [true, false], "{reply}");
}
