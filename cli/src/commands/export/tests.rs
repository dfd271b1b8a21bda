use chancery_proto::Kind;
use serde_json::{Value, json};

use super::file::Draft;
use crate::envoy::bootstrap_file::BootstrapFile;
use crate::failure::Failure;
use crate::json::items;

fn export(
    resources: Vec<(Kind, Value)>,
    region: Option<&str>,
) -> Result<(Value, Vec<String>), Failure> {
    let typed = |(kind, mut resource): (Kind, Value)| {
        resource["@type"] = kind.type_url().into();
        resource
    };
    let (resources, from) = (resources.into_iter().map(typed).collect(), BootstrapFile::default());
    Draft::new("edge", resources, &["outside".into()], from, region.map(Into::into), None)?.finish()
}

#[test]
fn hosts_are_arranged_as_a_replica_would_serve_them() {
    let group = |region: &str, priority: u32, ports: &[u16]| {
        let hosts: Value =
            ports.iter().map(|port| json!({"endpoint": {"address": port}})).collect();
        json!({"locality": {"region": region}, "priority": priority, "lb_endpoints": hosts})
    };
    let metadata = json!({"filter_metadata": {"chancery": {"prefer_own_region": true}}});
    let resources = vec![
        (Kind::Cluster, json!({"name": "a", "eds_cluster_config": {}, "metadata": metadata})),
        (Kind::Cluster, json!({"name": "b", "eds_cluster_config": {}})),
        (
            Kind::Endpoints,
            json!({"cluster_name": "a", "endpoints": [group("eu", 1, &[1]), group("us", 5, &[1, 2])]}),
        ),
    ];
    for (region, priorities, warnings) in
        [(None, [None, Some(1)], 2), (Some("us"), [Some(1), None], 1)]
    {
        let (file, warned) = export(resources.clone(), region).unwrap();
        let groups = &file["static_resources"]["clusters"][0]["load_assignment"]["endpoints"];
        assert_eq!([0, 1].map(|index| groups[index]["priority"].as_u64()), priorities);
        assert_eq!(items(&groups[1]["lb_endpoints"]).len(), 1);
        assert_eq!(
            (warned.len(), warned[warnings - 1].as_str()),
            (warnings, "these services have no hosts: b")
        );
    }
}

#[test]
fn a_file_that_could_not_stand_alone_is_refused() {
    let filter = json!({"name": "x", "config_discovery": {"config_source": {"ads": {}}}});
    let big = json!({"name": "r", "padding": "x".repeat(1 << 20)});
    for (user, other, message) in [
        (json!({"cluster": "outside"}), None, "bootstrap: outside"),
        (
            filter.clone(),
            Some((Kind::Extension, json!({"name": "x", "typed_config": {"inner": filter}}))),
            "cannot stand in",
        ),
        (
            vec![json!({"rds": {"route_config_name": "r"}}); 70].into(),
            Some((Kind::Route, big)),
            "64 MiB",
        ),
    ] {
        let listener = (Kind::Listener, json!({"name": "l", "filters": user}));
        let failure = export([listener].into_iter().chain(other).collect(), None).unwrap_err();
        assert!(failure.message.contains(message), "{failure:?}");
    }
}
