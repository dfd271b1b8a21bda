//! Secrets stay out of reads, diffs and errors, and come back only where they were.

mod certificates;
mod keys;

use chancery_proto::{PLACEHOLDER, scrub, to_yaml};

use crate::*;

const TLS: &str = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3";
const TYPED_STRUCT: &str = "type.googleapis.com/xds.type.v3.TypedStruct";
/// Every secret here holds this, or in bytes its base64.
const MARK: &str = "hunter";

fn certificate(chain: &str, key: &str) -> Value {
    json!({"certificate_chain": {"inline_string": chain}, "private_key": {"inline_string": key}})
}

fn chain(host: &str, key: &str) -> Value {
    let context = json!({
        "@type": format!("{TLS}.DownstreamTlsContext"),
        "common_tls_context": {"tls_certificates": [certificate(host, key)]},
    });
    json!({"filter_chain_match": {"server_names": [host]}, "transport_socket": {"name": "tls", "typed_config": context}})
}

/// One of each way in which a secret can be held.
pub fn sample() -> Value {
    let secret = |name: &str, field: &str, value: Value| json!({"@type": Kind::Secret.type_url(), "name": name, field: value});
    let spelt_as_struct = json!({
        "@type": TYPED_STRUCT, "type_url": format!("{TLS}.UpstreamTlsContext"),
        "value": {"sni": "public", "common_tls_context": {"tls_certificates": [certificate("c", "hunter-1")]}},
    });
    let unknown = json!({"@type": TYPED_STRUCT, "type_url": "type.googleapis.com/acme.Vault", "value": {"pin": "hunter-2"}});
    let provider = json!({"provider_name": "hsm", "typed_config": {"@type": "type.googleapis.com/google.protobuf.Struct", "value": {"pin": "hunter-3", "slot": 4242}}});
    json!({"resources": [
        {"@type": Kind::Cluster.type_url(), "name": "c", "transport_socket": {"name": "tls", "typed_config": spelt_as_struct},
         "typed_extension_protocol_options": {"vault": unknown}},
        secret("bytes", "generic_secret", json!({"secret": {"inline_bytes": "aHVudGVyLTQ="}})),
        secret("hsm", "tls_certificate", json!({"private_key_provider": provider})),
        secret("map", "generic_secret", json!({"secrets": {"a": {"inline_string": "hunter-5"}, "b": {"inline_string": "hunter-6"}}})),
        secret("tickets", "session_ticket_keys", json!({"keys": [{"inline_string": "hunter-7"}, {"inline_string": "hunter-8"}]})),
        {"@type": Kind::Listener.type_url(), "name": "l", "address": {"socket_address": {"address": "127.0.0.1", "port_value": 1}},
         "filter_chains": [chain("a.test", "hunter-a"), chain("b.test", "hunter-b")]},
    ]})
}

#[track_caller]
pub fn assert_no_secret(text: &str) {
    assert!(![MARK, "aHVudGVy", "4242"].iter().any(|secret| text.contains(secret)), "{text}");
}

pub fn redacted(resources: &[Resource]) -> Value {
    let json = |resource| Schema::builtin().to_redacted_json(resource).unwrap();
    json!({"resources": resources.iter().map(json).collect::<Vec<_>>()})
}

pub fn restore(
    new: &[Resource],
    old: &[Resource],
) -> Result<(Vec<Resource>, Vec<String>), Problems> {
    let stored = |new: &Resource| {
        old.iter().find(|stored| (stored.kind, &stored.name) == (new.kind, &new.name)).cloned()
    };
    Schema::builtin()
        .restore(new, stored)
        .map(|(restored, warnings)| (restored.into_owned(), warnings))
}

/// Makes one edit to the redacted sample and writes it back. Gives that, and the same edit of the real one.
fn write_back(edit: impl Fn(&mut Value)) -> (Result<Vec<Resource>, Problems>, Vec<Resource>) {
    let stored = read(sample().to_string());
    let [new, expected] = [redacted(&stored.resources), render(&stored)].map(|mut file| {
        edit(&mut file["resources"]);
        read(file.to_string()).resources
    });
    (restore(&new, &stored.resources).map(|(restored, _)| restored), expected)
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().unwrap()
}

#[test]
fn reads_hide_secrets_and_nothing_else() {
    let stored = read(sample().to_string()).resources;
    let shown = redacted(&stored);
    assert_no_secret(&shown.to_string());
    assert_eq!(shown["resources"][5]["filter_chains"][0], chain("a.test", PLACEHOLDER));
    assert_eq!(shown["resources"][0]["transport_socket"]["typed_config"]["sni"], "public");
    let plain = read(include_str!("../../../examples/rate-limit.yaml"));
    assert_eq!(redacted(&plain.resources), render(&plain));

    for (resource, json) in stored.iter().zip(shown["resources"].as_array().unwrap()) {
        let body = Schema::builtin().redact_body(resource.kind, &resource.name, &resource.body);
        assert_eq!(json_of(&Resource { body: body.into(), ..resource.clone() }), *json);
    }
}

/// A set with `acme.Tool { TYPE pin = 1 [OPTION = true]; string label = 2; }`.
fn tool(ty: u8, option: u32) -> Schema {
    let record = |tag: u8, content: &[u8]| [&[tag, content.len() as u8], content].concat();
    let mut options = Vec::new();
    prost::encoding::bool::encode(option, &true, &mut options);
    let pin = [record(0x0a, b"pin"), vec![0x18, 1, 0x28, ty], record(0x42, &options)].concat();
    let label = [record(0x0a, b"label"), vec![0x18, 2, 0x28, 9]].concat();
    let message = [record(0x0a, b"Tool"), record(0x12, &pin), record(0x12, &label)].concat();
    let file = [record(0x0a, b"acme.proto"), record(0x12, b"acme"), record(0x22, &message)];
    Schema::with_descriptors([&record(0x0a, &file.concat())[..]]).unwrap()
}

#[test]
fn added_types_have_secrets_too_and_a_secret_number_hides_its_whole_message() {
    const STRING: u8 = 9;
    const UINT32: u8 = 13;
    let file = cluster(
        "filters: {name: f, typed_config: {'@type': a/acme.Tool, pin: '4242', label: public}}",
    );
    for (ty, option) in [(STRING, 76_569_463), (STRING, 61_008_053), (STRING, 16), (UINT32, 16)] {
        let schema = tool(ty, option);
        let stored = schema.read(&[source(&file)]).unwrap().resources;
        let shown = schema.to_redacted_json(&stored[0]).unwrap().to_string();
        assert_no_secret(&shown);
        assert_eq!(shown.contains("public"), ty == STRING, "{shown}");
        let back = schema.read(&[source(&shown)]).unwrap().resources;
        assert_eq!(schema.restore(&back, |_| Some(stored[0].clone())).unwrap().0, stored);
        assert!(schema.restore(&back, |_| None).is_err());
    }
}

#[test]
fn of_a_body_that_cannot_be_decoded_only_the_name_is_left() {
    let secret = read(sample().to_string()).resources.remove(1);
    let unknown_field = [&secret.body[..], &[0xfa, 0x7f, 6], MARK.as_bytes()].concat();
    for body in [&unknown_field[..], &secret.body[..secret.body.len() - 1]] {
        assert_eq!(Schema::builtin().redact_body(Kind::Secret, "s", body), b"\n\x01s");
    }
}

#[test]
fn a_diff_says_that_a_secret_changed_and_no_more() {
    let (schema, text) = (Schema::builtin(), sample().to_string());
    let old = read(&text).resources;
    for (from, to) in
        [("hunter-b", "hunter-c"), ("hunter-2", "hunter-9"), ("4242", "42420"), ("LTQ=", "LTU=")]
    {
        let new = read(text.replace(from, to)).resources;
        let (open, hidden) = (schema.diff(&old, &new), schema.redacted_diff(&old, &new));
        assert!(json!(open).to_string().contains(to));
        assert_no_secret(&json!(hidden).to_string());
        let ([change], shown) = (&hidden.changes[..], Some(json!(PLACEHOLDER))) else {
            panic!("{hidden:?}")
        };
        assert!(
            matches!(&change.fields[..], [field] if field.old == shown && field.new == shown),
            "{change:?}"
        );
    }
    let mut fewer = sample();
    list(&mut fewer["resources"][5]["filter_chains"]).remove(0);
    let diff = schema.redacted_diff(&old, &read(fewer.to_string()).resources);
    assert_eq!(diff.changes[0].fields[0].old, Some(chain("a.test", PLACEHOLDER)));
}

#[test]
fn secrets_return_to_their_places_through_edits() {
    let edits: [fn(&mut Value); 7] = [
        |_| {},
        |all| all[0]["connect_timeout"] = "9s".into(),
        |all| list(&mut all[5]["filter_chains"]).reverse(),
        |all| drop(list(&mut all[5]["filter_chains"]).remove(0)),
        |all| {
            all[5]["filter_chains"][0]["use_proxy_proto"] = true.into();
            all[5]["filter_chains"][1]["use_proxy_proto"] = true.into();
            list(&mut all[5]["filter_chains"]).insert(0, chain("c.test", "new"));
        },
        |all| {
            list(&mut all[4]["session_ticket_keys"]["keys"])
                .insert(0, json!({"inline_string": "new"}))
        },
        |all| all[3]["generic_secret"]["secrets"]["a"] = json!({"filename": "/new"}),
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let (restored, expected) = write_back(edit);
        assert_eq!(restored, Ok(expected), "edit {index}");
    }
    let stored = read(sample().to_string()).resources;
    let as_yaml = read(to_yaml(&redacted(&stored))).resources;
    assert_eq!(restore(&as_yaml, &stored), Ok((stored, Vec::new())));
}

#[test]
fn an_ambiguous_placeholder_is_refused() {
    let edits: [fn(&mut Value); 7] = [
        |all| all[1]["name"] = "copy".into(),
        |all| drop(list(&mut all[4]["session_ticket_keys"]["keys"]).pop()),
        |all| {
            all[3]["generic_secret"]["secrets"]["c"] =
                all[3]["generic_secret"]["secrets"]["a"].clone()
        },
        |all| all[3]["generic_secret"]["secrets"]["a"] = json!({"filename": PLACEHOLDER}),
        |all| list(&mut all[5]["filter_chains"]).push(chain("c.test", PLACEHOLDER)),
        |all| {
            all[0]["typed_extension_protocol_options"]["vault"]["type_url"] = "a/acme.Other".into()
        },
        |all| all[0]["typed_extension_protocol_options"]["vault"]["value"]["more"] = "1".into(),
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let problems = write_back(edit).0.expect_err(&format!("edit {index}"));
        assert!(problems.errors[0].field.is_some() && problems.to_string().contains("placeholder"));
        assert_no_secret(&problems.to_string());
    }
    let metadata = json!({"typed_filter_metadata": {"k": {"@type": format!("{TLS}.TlsCertificate"), "password": {"inline_string": PLACEHOLDER}}}});
    let (whole, host) = (
        json!({"endpoints": [{"metadata": metadata}]}),
        json!({"add": [{"address": "127.0.0.1", "port": 1, "metadata": metadata}]}),
    );
    let schema = Schema::builtin();
    for result in [
        schema.read_assignment("s", whole.to_string().as_bytes()),
        schema.patch_assignment("s", None, host.to_string().as_bytes()),
    ] {
        assert!(result.unwrap_err().to_string().contains("placeholder"));
    }
}

#[test]
fn a_placeholder_in_a_public_field_fetches_nothing_and_a_new_certificate_warns() {
    let stored = read(sample().to_string()).resources;
    let text = redacted(&stored).to_string();
    let moved = text.replace(r#"{"inline_string":"a.test"}"#, r#"{"inline_string":"[redacted]"}"#);
    let (restored, warnings) = restore(&read(moved).resources, &stored).unwrap();
    assert_no_secret(&redacted(&restored).to_string());
    assert!(
        matches!(&warnings[..], [only] if only.contains("private key is kept")),
        "{warnings:?}"
    );
}

#[test]
fn errors_do_not_repeat_secrets() {
    for (fields, says) in [
        ("private_key: hunter", "expected a mapping"),
        ("private_key: {inline_string: 424242}", "in quotes"),
        ("private_key: {inline_bytes: 'hunter!'}", "base64"),
        ("private_key: {inline_string:hunter}", "no such field"),
        ("private_key: {hunter}", "no such field"),
        ("private_key: {inline_strng: hunter}", "did you mean"),
        ("private_key: {inline_string: hunter, filename: hunter}", "keep one"),
        ("private_key: {inline_string: !hunter }", "needs quotes"),
        ("password:hunter", "no such field"),
        ("private_key_provider: {provider_name: p, typed_config: hunter}", "not shown"),
        ("certificate_chain: '-----BEGIN PRIVATE KEY----- hunter'", PLACEHOLDER),
    ] {
        let file = resources(&[(Kind::Secret, &format!("name: s, tls_certificate: {{{fields}}}"))]);
        let problems = try_read(&file).unwrap_err();
        let problem = &problems.errors[0];
        assert!(problem.line == Some(2) && problem.message.contains(says), "{fields}: {problem}");
        assert_no_secret(&problems.to_string());
    }
    assert_no_secret(&only_problem("-----BEGIN EC PRIVATE KEY-----\nhunter\n").to_string());
}

#[test]
fn secrets_are_scrubbed_from_a_proxys_messages() {
    let secrets = Schema::builtin().secrets(&read(sample().to_string()).resources);
    assert_eq!(
        secrets.scrub("bad key hunter-a, hunter-3 or aHVudGVyLTQ= for a.test"),
        "bad key [redacted], [redacted] or [redacted] for a.test"
    );
    for (text, expected) in [
        (
            "a -----BEGIN RSA PRIVATE KEY-----\nxx\n-----END RSA PRIVATE KEY----- b",
            "a [redacted] b",
        ),
        ("cut -----BEGIN PRIVATE KEY-----\\nxx", "cut [redacted]"),
        (r#"{ inline_string: "x\"x" } b"#, r#"{ inline_string: "[redacted]" } b"#),
        (r#"{"inlineBytes":"eHg"#, r#"{"inlineBytes":"[redacted]"#),
        (&format!("a {}= b", "Zm9v".repeat(16)), "a [redacted] b"),
        (&"0f".repeat(32), &"0f".repeat(32)),
        ("Invalid path: /etc/key.pem", "Invalid path: /etc/key.pem"),
    ] {
        assert_eq!(scrub(text), expected);
    }
}
