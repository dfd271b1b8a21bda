//! Running a test again in a mount namespace of its own.

use std::process::Command;

const INSIDE: &str = "CHANCERY_TEST_HAS_OWN_MOUNTS";

/// Whether the test runs in its own namespace. If not, this has run it there, and it has passed.
pub fn is_inside() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--mount"]).arg(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1");
    let output = again.output().expect("these tests need unshare, from util-linux");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    false
}
