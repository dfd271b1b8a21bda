//! The built-in descriptors, and sets that extend them.

use prost::Message;
use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
};

use crate::*;

/// A set with one message of one field.
fn set(package: &str, message: &str, number: i32, ty: Type, type_name: Option<&str>) -> Vec<u8> {
    let field = FieldDescriptorProto {
        name: Some("novel".into()),
        number: Some(number),
        r#type: Some(ty.into()),
        type_name: type_name.map(Into::into),
        ..Default::default()
    };
    let file = FileDescriptorProto {
        name: Some(format!("{package}.proto")),
        package: Some(package.into()),
        syntax: Some("proto3".into()),
        message_type: vec![DescriptorProto {
            name: Some(message.into()),
            field: vec![field],
            ..Default::default()
        }],
        ..Default::default()
    };
    FileDescriptorSet { file: vec![file] }.encode_to_vec()
}

#[test]
fn the_set_is_whole_and_holds_every_discovery_service() {
    let pool = DescriptorPool::decode(Schema::builtin().descriptor_set()).unwrap();
    for package in [
        "discovery",
        "status",
        "cluster",
        "endpoint",
        "listener",
        "route",
        "secret",
        "runtime",
        "extension",
    ] {
        assert!(
            pool.services()
                .any(|service| service.package_name() == format!("envoy.service.{package}.v3"))
        );
    }
    for name in [
        "CelMatcher",
        "HttpAttributesCelMatchInput",
        "IPMatcher",
        "ServerNameMatcher",
        "Int64RangeMatcher",
    ] {
        assert!(
            pool.get_message_by_name(&format!("xds.type.matcher.v3.{name}")).is_some(),
            "{name}"
        );
    }
}

#[test]
fn a_set_adds_a_type() {
    let file = cluster(
        "filters: {name: f, typed_config: {'@type': type.googleapis.com/acme.Tool, novel: -2}}",
    );
    assert!(only_problem(&file).message.contains("unknown type \"acme.Tool\""));

    let schema =
        Schema::with_descriptors([&set("acme", "Tool", 1, Type::Sint32, None)[..]]).unwrap();
    let resource = schema.read(&[source(&file)]).unwrap().resources.remove(0);
    assert!(resource.body.ends_with(&[0x08, 0x03]), "zigzag");
    assert_eq!(schema.to_json(&resource).unwrap()["filters"][0]["typed_config"]["novel"], -2);

    // Once the set is gone the resource can still be checked, but showing it would lose something.
    assert!(Schema::builtin().to_json(&resource).unwrap_err().to_string().contains("acme.Tool"));
    assert!(Schema::builtin().check(&[resource], &[], None).is_ok());
}

#[test]
fn a_set_adds_fields_to_a_known_type_and_takes_none_away() {
    let newer = set(
        "envoy.config.cluster.v3",
        "Cluster",
        9999,
        Type::Message,
        Some(".google.protobuf.Duration"),
    );
    let schema = Schema::with_descriptors([&newer[..]]).unwrap();
    assert!(schema.read(&[source(&cluster("novel: 1s, connect_timeout: 1s"))]).is_ok());
    assert_eq!(schema.read(&[source(BOOTSTRAP)]).unwrap().resources, read(BOOTSTRAP).resources);
}

#[test]
fn bad_sets_are_refused() {
    for (bytes, cause) in [
        (Vec::new(), "holds no files"),
        (b"syntax = \"proto3\";".to_vec(), "not a binary FileDescriptorSet"),
        (set("acme", "Tool", 1, Type::Message, Some(".acme.Gone")), "--include_imports"),
        (set("acme", "Tool", 0, Type::Bool, None), "valid number"),
    ] {
        let problems = Schema::with_descriptors([&bytes[..]]).unwrap_err();
        assert!(problems.to_string().contains(cause), "{problems}");
    }
}
