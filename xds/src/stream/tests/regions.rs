//! Which responses are shared among regions, and among gRPC clients.

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::{Kind, Schema, Source};

use super::client::{Client, Received};
use super::history::digest;
use super::replica::Replica;
use crate::model::{Content, Entry, RecentChanges, Snapshot, Table};
use crate::wire::Mode;

fn replica(mode: Mode, prefers: bool) -> Replica {
    replica_with(mode, &format!("prefer_own_region: {prefers}"))
}

fn replica_with(mode: Mode, setting: &str) -> Replica {
    let (cluster, endpoints) = (Kind::Cluster.type_url(), Kind::Endpoints.type_url());
    let file = format!(
        "resources:
        - '@type': {cluster}
          name: a
          type: EDS
          eds_cluster_config: {{eds_config: {{ads: {{}}}}}}
          metadata: {{filter_metadata: {{chancery: {{{setting}}}}}}}
        - '@type': {endpoints}
          cluster_name: a
          endpoints: [{{locality: {{region: eu, zone: a}}}}, {{locality: {{region: us}}}}]"
    );
    let document =
        Schema::builtin().read_checked(&[Source { name: None, bytes: file.as_bytes() }], &[]);
    let mut tables = Kind::ALL.map(|_| Table::default());
    for resource in document.unwrap().resources {
        let table = &mut tables[resource.kind as usize];
        let digest = digest(&resource.body);
        table.insert(Entry { content: Arc::new(Content::new(resource, &digest)), revision: 1 });
    }
    let snapshot =
        Snapshot::new("web".into(), 1, 1, tables.map(Arc::new), &[], RecentChanges::default());
    let mut replica = Replica::new(mode);
    replica.history.next().snapshots.insert("web".into(), Arc::new(snapshot));
    replica
}

fn assignment(replica: &mut Replica, mut client: Client) -> Bytes {
    replica.connect(None, None);
    replica.receive(&client.request(Kind::Endpoints, ["a".into()].into(), None)).unwrap();
    replica.poll_frames().remove(0).frame
}

#[test]
fn a_region_shares_one_buffer_under_a_version_of_its_own() {
    for mode in [Mode::Sotw, Mode::Delta] {
        let envoy_in = |region| Client::new(mode, "envoy").in_region(region);
        let preferring = &mut replica(mode, true);
        let [eu, us, eu_again] =
            ["eu", "us", "eu"].map(|region| assignment(preferring, envoy_in(region)));
        assert_eq!(eu.as_ptr(), eu_again.as_ptr());
        assert_ne!(Received::decode(mode, &eu).version, Received::decode(mode, &us).version);

        let indifferent = &mut replica(mode, false);
        let [eu, us] = ["eu", "us"].map(|region| assignment(indifferent, envoy_in(region)));
        assert_eq!(eu.as_ptr(), us.as_ptr());
    }
}

#[test]
fn a_zone_has_a_buffer_of_its_own_only_under_a_locality_rule() {
    for mode in [Mode::Sotw, Mode::Delta] {
        let envoy_in = |zone| Client::new(mode, "envoy").in_region("eu").in_zone(zone);
        let ruled =
            &mut replica_with(mode, r#"locality: '{"distribute": [["eu/a", {"us": 100}]]}'"#);
        let [a, b, a_again] = ["a", "b", "a"].map(|zone| assignment(ruled, envoy_in(zone)));
        assert_eq!(a.as_ptr(), a_again.as_ptr());
        assert_ne!(Received::decode(mode, &a).version, Received::decode(mode, &b).version);

        let regional = &mut replica(mode, true);
        let [a, b] = ["a", "b"].map(|zone| assignment(regional, envoy_in(zone)));
        assert_eq!(a.as_ptr(), b.as_ptr());
    }
}

#[test]
fn other_bytes_than_were_written_have_another_version() {
    for mode in [Mode::Sotw, Mode::Delta] {
        let replica = &mut replica(mode, false);
        let [envoy, go, java] = ["envoy", "gRPC Go", "gRPC Java"]
            .map(|agent| assignment(replica, Client::new(mode, agent)));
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
