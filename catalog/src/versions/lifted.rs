//! Recognising the routes and assignments that were lifted out of a bootstrap's listeners and clusters.
//!
//! It goes by the form of the name and not by a stored mark, so that it survives reading a snapshot and writing it back.

use std::net::IpAddr;

use chancery_proto::{Kind, Reference};

/// Whether `part`, which the resource named `owner` refers to, has a generated name.
pub fn is_lifted(owner: &str, part: &Reference) -> bool {
    let is_hash = |text: &str| {
        text.len() == 12 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let words = |prefix: &str| {
        Some(part.name.strip_prefix(prefix)?.strip_prefix('_')?.split('_').collect::<Vec<_>>())
    };
    match part.kind {
        Kind::Endpoints => matches!(words(owner).as_deref(), Some([hash]) if is_hash(hash)),
        Kind::Route => match words("route").as_deref() {
            Some([hash, ..] | ["pipe", hash, ..]) if is_hash(hash) => true,
            Some([host, port, ..]) => {
                host.replace('-', ":").parse::<IpAddr>().is_ok() && port.parse::<u16>().is_ok()
            }
            _ => false,
        },
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use chancery_proto::{Schema, Source};

    use super::*;

    #[test]
    fn every_generated_name_is_recognised() {
        let filters = "filters: [{name: http, typed_config: {stat_prefix: in, route_config: {}, '@type': \
            type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager}}]";
        let socket =
            |host, port| format!("{{socket_address: {{address: '{host}', port_value: {port}}}}}");
        let addresses = [
            socket("127.0.0.1", 80),
            socket("::1", 80),
            socket("::1", 0),
            "{pipe: {path: /a}}".to_owned(),
        ];
        let listeners = addresses.map(|address| {
            let chains = format!("[{{{filters}}}, {{{filters}, filter_chain_match: {{destination_port: 1}}}}]");
            format!("{{address: {address}, filter_chains: {chains}, default_filter_chain: {{{filters}}}}}")
        });
        let cluster = "{name: a_b, load_assignment: {cluster_name: a_b}}";
        let file = format!(
            "static_resources: {{clusters: [{cluster}], listeners: [{}]}}",
            listeners.join(", ")
        );
        let document =
            Schema::builtin().read(&[Source { name: None, bytes: file.as_bytes() }]).unwrap();
        let lifted = document
            .resources
            .iter()
            .flat_map(|it| it.references.iter().filter(|to| is_lifted(&it.name, to)));
        assert_eq!(lifted.count(), 13);
    }

    #[test]
    fn names_that_people_choose_are_not() {
        for name in
            ["route", "route_main", "route_web_80", "route_pipe_a", "web_v2", "other_0123456789ab"]
        {
            for kind in [Kind::Route, Kind::Endpoints] {
                assert!(
                    !is_lifted("web", &Reference { kind, name: name.to_owned() }),
                    "{kind} {name}"
                );
            }
        }
    }
}
