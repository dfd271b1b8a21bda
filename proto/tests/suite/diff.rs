//! Field-level differences.

use chancery_proto::{Action, Diff};

use crate::*;

fn diff(old: &str, new: &str) -> Diff {
    Schema::builtin().diff(&read(old).resources, &read(new).resources)
}

fn paths(diff: &Diff) -> Vec<&str> {
    diff.changes.iter().flat_map(|change| &change.fields).map(|field| field.path.as_str()).collect()
}

#[test]
fn a_route_change_names_its_field_and_drains_nothing() {
    let found = diff(BOOTSTRAP, &edited("0.25s", "2s"));
    let field =
        json!({"path": "virtual_hosts[site].routes[0].route.timeout", "old": "0.25s", "new": "2s"});
    let change = json!({"type": "route", "name": "route_127.0.0.1_10000", "action": "changed", "fields": [field]});
    let wire = json!({"changes": [change], "draining_listeners": []});
    assert_eq!(serde_json::to_value(&found).unwrap(), wire);
    assert_eq!(serde_json::from_value::<Diff>(wire).unwrap(), found);
    assert!(diff(BOOTSTRAP, BOOTSTRAP).is_empty());
}

#[test]
fn changed_and_removed_listeners_drain() {
    for new in [edited("stat_prefix: web", "stat_prefix: www"), edited("10000", "10001")] {
        assert_eq!(diff(BOOTSTRAP, &new).draining_listeners, ["listener_127.0.0.1_10000"]);
    }
    let first = diff("resources: []", BOOTSTRAP);
    assert!(
        first.draining_listeners.is_empty()
            && first.changes.iter().all(|change| change.action == Action::Added)
    );
}

#[test]
fn list_items_go_by_name_or_else_by_position() {
    let filters = |names: &[&str]| {
        let filter = |name| {
            format!(
                "{{name: {name}, typed_config: {{'@type': type.googleapis.com/google.protobuf.Empty}}}}"
            )
        };
        cluster(&format!("filters: [{}]", names.iter().map(filter).collect::<Vec<_>>().join(", ")))
    };
    assert_eq!(
        paths(&diff(&filters(&["a", "b"]), &filters(&["b", "c"]))),
        ["filters[a]", "filters[c]"]
    );
    assert_eq!(paths(&diff(&filters(&["a", "b"]), &filters(&["b", "a"]))), ["filters (order)"]);
    let headers = |list: &str| {
        resources(&[(Kind::Route, &format!("name: r, internal_only_headers: [{list}]"))])
    };
    assert_eq!(
        paths(&diff(&headers("a, b, c"), &headers("a, x, b, c"))),
        ["internal_only_headers[1]"]
    );
}

#[test]
fn a_long_diff_says_that_it_was_cut() {
    let layer = |value: u8| {
        let keys: String = (0..150).map(|key| format!("k{key}: {value}, ")).collect();
        resources(&[(Kind::Runtime, &format!("name: r, layer: {{{keys}}}"))])
    };
    let change = &diff(&layer(1), &layer(2)).changes[0];
    assert_eq!((change.fields.len(), change.truncated), (100, true));
}
