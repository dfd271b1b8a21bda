//! Descriptor sets, which add extension types.

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use serde_json::json;

use crate::files::{file, listener, variant};
use crate::harness::{replica, says};

const ACME: &str = "/v1/descriptors/acme";
const WEB: &str = "/v1/snapshots/web";

/// Declares messages of package `acme`, each with one string field.
pub fn set(messages: &[&str]) -> Vec<u8> {
    let field = FieldDescriptorProto {
        name: Some("greeting".into()),
        number: Some(1),
        label: Some(Label::Optional.into()),
        r#type: Some(Type::String.into()),
        ..Default::default()
    };
    let message = |name: &&str| DescriptorProto {
        name: Some(name.to_string()),
        field: vec![field.clone()],
        ..Default::default()
    };
    let file = FileDescriptorProto {
        name: Some("acme.proto".into()),
        package: Some("acme".into()),
        syntax: Some("proto3".into()),
        message_type: messages.iter().map(message).collect(),
        ..Default::default()
    };
    FileDescriptorSet { file: vec![file] }.encode_to_vec()
}

#[tokio::test]
async fn a_descriptor_set_adds_types_and_stays_while_they_are_used() {
    let api = replica().await;
    let mut custom = listener("in", 1, "");
    let config = json!({"@type": "type.googleapis.com/acme.Filter", "greeting": "hello"});
    custom["filter_chains"][0]["filters"][0]["typed_config"] = config.clone();
    api.put(WEB, file([custom.clone()])).expect(422).await;
    api.get(ACME).expect(404).await;
    api.delete(ACME).expect(404).await;
    api.put(ACME, "").expect(422).await;
    assert!(matches!(api.put(ACME, "not a descriptor set").send().await.status, 400 | 422));

    let written = api.put(ACME, set(&["Filter"])).expect(200).await;
    assert_eq!(api.put(ACME, set(&["Filter"])).expect(200).await["changed"], false);
    assert_eq!(api.get(ACME).send().await.body, set(&["Filter"]));
    let listed =
        json!([{"name": "acme", "bytes": set(&["Filter"]).len(), "revision": written["revision"]}]);
    assert_eq!(api.get("/v1/descriptors").expect(200).await["descriptors"], listed);
    api.put(WEB, file([custom])).expect(201).await;
    assert_eq!(
        api.snapshot(WEB).await.resources[0]["filter_chains"][0]["filters"][0]["typed_config"],
        config
    );

    assert!(says(&api.delete(ACME).expect(409).await["errors"][0]["resource"], "web"));
    api.put(ACME, set(&["Other"])).expect(409).await;
    let mut without_the_field = FileDescriptorSet::decode(&set(&["Filter"])[..]).unwrap();
    without_the_field.file[0].message_type[0].field.clear();
    api.put(ACME, without_the_field.encode_to_vec()).expect(409).await;
    api.put(ACME, set(&["Filter", "Other"])).header("if-match", "999").expect(412).await;
    api.put(ACME, set(&["Filter", "Other"])).expect(200).await;

    api.put(&format!("{WEB}?force=true"), variant(1)).expect(200).await;
    api.delete(ACME).expect(200).await;
    api.get(&format!("{WEB}/versions/1")).expect(409).await;
    api.get(&format!("{WEB}/diff")).expect(200).await;
    api.post(&format!("{WEB}/rollback"), "").expect(409).await;
    api.put(ACME, set(&["Filter"])).expect(200).await;
    api.post(&format!("{WEB}/rollback"), "").expect(200).await;
}
