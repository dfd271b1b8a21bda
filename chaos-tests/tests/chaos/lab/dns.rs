//! dnsmasq, as the only resolver of everything in the sandbox.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;

use chancery_chaos_tests::{Process, eventually_eq};

use super::network::HUB;
use super::sandbox::{self, path_str, run_tool};

pub const DOMAIN: &str = "chancery.test";

pub struct Dns(Process);

impl Dns {
    pub fn start() -> Dns {
        let folder = sandbox::folder();
        let resolver = format!("nameserver {HUB}\noptions timeout:1\n");
        for (name, content) in
            [("resolv.conf", &*resolver), ("nsswitch.conf", "hosts: files dns\n")]
        {
            fs::write(folder.join(name), content).expect("the folder is writable");
            run_tool(
                "mount",
                ["-n", "--bind", path_str(&folder.join(name)), &format!("/etc/{name}")],
            );
        }
        fs::write(folder.join("hosts"), "").expect("the folder is writable");
        let mut command = Command::new("dnsmasq");
        command
            .args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"])
            .args(["--bind-interfaces", &format!("--listen-address={HUB}")])
            .arg(format!("--local=/{DOMAIN}/"))
            .arg(format!("--addn-hosts={}", path_str(&folder.join("hosts"))));
        Dns(Process::spawn(&mut command, &folder.join("dnsmasq.txt")))
    }

    /// Replaces all records, and returns once they are answered. Names are given without the domain.
    pub async fn publish(&mut self, records: &[(String, Ipv4Addr)]) {
        let lines: String =
            records.iter().map(|(name, ip)| format!("{ip} {name}.{DOMAIN}\n")).collect();
        fs::write(sandbox::folder().join("hosts"), lines).expect("the folder is writable");
        // dnsmasq has no handler for SIGHUP until it has read the file once.
        eventually_eq("dnsmasq's start", true, async || {
            self.0.assert_running();
            self.0.log().contains("hosts - ")
        })
        .await;
        self.0.signal("HUP");
        for name in records.iter().map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let ips =
                records.iter().filter(|(other, _)| other == name).map(|(_, ip)| IpAddr::V4(*ip));
            eventually_eq(name, ips.collect::<BTreeSet<_>>(), async || {
                let found = tokio::net::lookup_host(format!("{name}.{DOMAIN}:0")).await;
                found.into_iter().flatten().map(|addr| addr.ip()).collect::<BTreeSet<_>>()
            })
            .await;
        }
    }
}
