//! Writes `descriptors.bin`: Envoy's API as a `FileDescriptorSet`, without source info.
//!
//! `envoy-types` ships the set but does not export it, so it is read from that package's sources.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

#[allow(dead_code)]
#[path = "../src/wire.rs"]
mod wire;
mod xds_types;

const SET_FILE: u32 = 1;
const FILE_SOURCE_INFO: u32 = 9;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed=Cargo.toml");

    let shipped = fs::read(envoy_types_folder()?.join("src/generated/types.bin"))?;
    let mut set = Vec::new();
    for file in wire::records(&shipped) {
        let mut stripped = Vec::new();
        for record in wire::records(file?.bytes()?) {
            let record = record?;
            if record.number != FILE_SOURCE_INFO {
                wire::put_record(&mut stripped, record);
            }
        }
        wire::put_bytes(&mut set, SET_FILE, &stripped);
    }
    for file in xds_types::files() {
        wire::put_bytes(&mut set, SET_FILE, &file);
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), set)?;
    Ok(())
}

fn envoy_types_folder() -> Result<PathBuf, Box<dyn Error>> {
    let mut failure = String::new();
    // The outer cargo's `--offline` is not inherited, so the network is the second choice.
    for mode in ["--frozen", "--locked"] {
        let output = Command::new(env::var("CARGO")?)
            .args(["metadata", "--format-version=1", mode])
            .output()?;
        if !output.status.success() {
            failure = String::from_utf8_lossy(&output.stderr).into_owned();
            continue;
        }
        let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        let mut packages = metadata["packages"].as_array().into_iter().flatten();
        let package = packages.find(|package| package["name"] == "envoy-types");
        let manifest = package.and_then(|package| package["manifest_path"].as_str());
        return Ok(PathBuf::from(manifest.ok_or("cargo metadata does not list envoy-types")?)
            .with_file_name(""));
    }
    Err(format!(
        "cannot locate envoy-types (before building offline, run `cargo fetch`): {failure}"
    )
    .into())
}
