//! Throwaway certificates from the `openssl` program.

use std::process::Command;

use crate::Scratch;

/// A self-signed certificate and its key, in PEM.
pub struct Certificate {
    pub chain: String,
    pub key: String,
}

impl Certificate {
    pub fn new(common_name: &str) -> Certificate {
        let scratch = Scratch::new();
        let output = Command::new("openssl")
            .args([
                "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-keyout", "key",
                "-out", "chain",
            ])
            .args(["-subj", &format!("/CN={common_name}")])
            .current_dir(scratch.path())
            .output()
            .expect("this test needs the openssl program");
        assert!(output.status.success(), "openssl: {}", String::from_utf8_lossy(&output.stderr));
        Certificate { chain: scratch.read("chain"), key: scratch.read("key") }
    }
}
