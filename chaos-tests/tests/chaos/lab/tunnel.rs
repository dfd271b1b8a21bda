//! An Envoy on a member's host that takes plain connections at the usual ports, and passes them on under TLS.

use std::net::SocketAddr;
use std::process::Command;

use chancery_chaos_tests::{Process, Release, loopback, programs, tunnel};
use serde_json::json;

use super::{ADMIN_PORT, Host, XDS_PORT, sandbox};

/// The member's own ports are this much higher.
const SHIFT: u16 = 1000;
const SITES: [&str; 2] = ["envoy-sotw", "envoy-delta"];

/// Gives the process, and the member's flags.
pub fn start(member: &str, host: &Host) -> (Process, Vec<String>) {
    let (folder, holder) = (sandbox::folder().join("certs"), format!("member-{member}"));
    let mut certs = programs::chancery_command();
    certs.args(["certs", "--dir", sandbox::path_str(&folder)]);
    if !folder.exists() {
        certs.args(["--proxy", SITES[0], "--also", SITES[1]]);
    }
    sandbox::run_with_input(certs.args(["--member", member]), "");

    let proxy = format!("proxy-{}", SITES[0]);
    let routes = [(XDS_PORT, Some(&*proxy)), (ADMIN_PORT, None)].map(|(port, holder)| {
        (SocketAddr::from(([0, 0, 0, 0], port)), loopback(port + SHIFT), holder)
    });
    let bootstrap = json!({"static_resources": tunnel::resources(&folder, &routes)}).to_string();
    let mut envoy = Command::new(programs::envoy(Release::Newest));
    envoy.args(["--concurrency", "1", "--disable-hot-restart", "--config-yaml", &bootstrap]);
    let log = sandbox::folder().join(format!("{member}-tunnel.log"));

    let file = |name: String| folder.join(name).display().to_string();
    let flags = vec![
        format!("--xds-addr={}", routes[0].1),
        format!("--admin-addr={}", routes[1].1),
        format!("--tls-cert={}", file(format!("{holder}.pem"))),
        format!("--tls-key={}", file(format!("{holder}.key"))),
        format!("--tls-ca={}", file("ca.pem".into())),
    ];
    (Process::spawn(&mut host.enter(&envoy), &log), flags)
}
