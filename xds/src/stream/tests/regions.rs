//! Which responses are shared among regions, and among gRPC clients.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::{Kind, Schema, Source};

use super::client::{Client, Received};
use crate::model::{Content, Entry, RecentChanges, Snapshot, Table, World};
use crate::response::Caches;
use crate::stream::{Freshness, Stream};
use crate::time::Now;
use crate::watch::Context;
use crate::wire::Node;
use crate::wire::methods::Mode;

fn world(prefers: bool) -> World {
    let (cluster, endpoints) = (Kind::Cluster.type_url(), Kind::Endpoints.type_url());
    let file = format!(
        "resources:
        - '@type': {cluster}
          name: a
          type: EDS
          eds_cluster_config: {{eds_config: {{ads: {{}}}}}}
          metadata: {{filter_metadata: {{chancery: {{prefer_own_region: {prefers}}}}}}}
        - '@type': {endpoints}
          cluster_name: a
          endpoints: [{{locality: {{region: eu}}}}, {{locality: {{region: us}}}}]"
    );
    let document =
        Schema::builtin().read_checked(&[Source { name: None, bytes: file.as_bytes() }], &[]);
    let mut tables = Kind::ALL.map(|_| Table::default());
    for resource in document.unwrap().resources {
        let table = &mut tables[resource.kind as usize];
        table.insert(Entry { content: Arc::new(Content::new(resource, &[0; 32])), revision: 1 });
    }
    let snapshot =
        Snapshot::new("web".into(), 1, 1, tables.map(Arc::new), &[], RecentChanges::default());
    World {
        epoch: 1,
        revision: 1,
        snapshots: [("web", Arc::new(snapshot))].into_iter().collect(),
        ..World::default()
    }
}

fn assignment_for(region: &str, mode: Mode, world: &World, caches: &Caches) -> Bytes {
    assignment_of(Client::new(mode, "envoy").in_region(region), world, caches)
}

fn assignment_of(mut client: Client, world: &World, caches: &Caches) -> Bytes {
    let mode = client.mode;
    let cx = Context { caches, now: Now { at: 1, steady_ms: 1 }, retire_after: 1 };
    let mut stream =
        Stream::new(mode, None, Freshness { position: world.position(), confirmed: true }, 1);
    let request = client.request(Kind::Endpoints, ["a".into()].into(), None);
    stream.receive(&request, &cx).unwrap();
    stream.retarget(world.target(&Node::named("n1", "web")));
    let mut responses = Vec::new();
    stream.poll(&cx, &mut responses);
    responses.remove(0).frame
}

#[test]
fn a_region_shares_one_buffer_under_a_version_of_its_own() {
    for mode in [Mode::Sotw, Mode::Delta] {
        let (preferring, caches) = (world(true), Caches::default());
        let [eu, us, eu_again] =
            ["eu", "us", "eu"].map(|region| assignment_for(region, mode, &preferring, &caches));
        assert_eq!(eu.as_ptr(), eu_again.as_ptr());
        assert_ne!(Received::decode(mode, &eu).version, Received::decode(mode, &us).version);

        let (indifferent, caches) = (world(false), Caches::default());
        let [eu, us] =
            ["eu", "us"].map(|region| assignment_for(region, mode, &indifferent, &caches));
        assert_eq!(eu.as_ptr(), us.as_ptr());
    }
}

#[test]
fn other_bytes_than_were_written_have_another_version() {
    for mode in [Mode::Sotw, Mode::Delta] {
        let (world, caches) = (world(false), Caches::default());
        let [envoy, go, java] = ["envoy", "gRPC Go", "gRPC Java"]
            .map(|agent| assignment_of(Client::new(mode, agent), &world, &caches));
        assert_eq!(go.as_ptr(), java.as_ptr());
        assert_ne!(Received::decode(mode, &envoy).version, Received::decode(mode, &go).version);
    }
    let content = |priority: u8| {
        let body = format!("endpoints: [{{priority: {priority}}}]");
        Content::new(Schema::builtin().read_assignment("a", body.as_bytes()).unwrap(), &[0; 32])
    };
    let (as_written, gap_closed) = (content(0), content(2));
    assert_eq!(as_written.body, gap_closed.body);
    assert_ne!(as_written.hash, gap_closed.hash);
}
