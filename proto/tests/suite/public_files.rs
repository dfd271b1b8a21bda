//! Files from github.com/envoyproxy/examples, each named `<folder>--<file>`.

use std::fs;
use std::path::PathBuf;

use chancery_proto::to_yaml;

use crate::*;

#[test]
#[ignore = "needs Envoy's example files in the folder that CHANCERY_ENVOY_EXAMPLES names"]
fn public_files_are_accepted_and_read_back() {
    let folder = PathBuf::from(
        std::env::var("CHANCERY_ENVOY_EXAMPLES").expect("CHANCERY_ENVOY_EXAMPLES is set"),
    );
    let mut accepted = 0;
    for entry in fs::read_dir(&folder).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if !name.ends_with(".yaml") {
            continue;
        }
        let mut text = fs::read_to_string(folder.join(&name)).unwrap();
        if name == "kafka--envoy.yaml" {
            let message = only_problem(&text).message;
            assert!(
                message.contains("kafka_broker.v3.KafkaBroker")
                    && message.contains("descriptors add")
            );
            continue;
        }
        if name == "dynamic-config-fs--lds.yaml" {
            assert!(only_problem(&text).message.contains("is not in the snapshot"));
            text = text
                + "\n---\n"
                + &fs::read_to_string(folder.join("dynamic-config-fs--cds.yaml")).unwrap();
        }
        let document = try_read(&text).unwrap_or_else(|problems| panic!("{name}: {problems}"));
        for rendered in [to_yaml(&render(&document)), render(&document).to_string()] {
            assert_eq!(read(rendered).resources, document.resources, "{name}");
        }
        accepted += 1;
    }
    assert!(accepted > 0, "no files in {}", folder.display());
}
