//! A star of network namespaces, one for each member.
//!
//! The sandbox's own namespace is the hub. The test, DNS and the proxies live there, and it routes between the members,
//! so every packet passes its firewall. Host N has the subnet 10.77.N.0/24.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::delay::{self, Delay};
use super::sandbox::{self, path_str, run_tool, run_with_input};

pub const HUB: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
/// The routing table that leads into the delay line.
const DELAYED: u8 = 100;

/// Cuts see only what the hub forwards between members. Blackouts also see the hub's own traffic with them.
#[derive(Clone, Copy)]
enum Chain {
    Cuts,
    Blackouts,
    Loss,
    /// Counts packets, and drops none.
    Counting,
}

pub struct Network {
    delay: Option<Delay>,
    hosts: u8,
}

pub struct Host {
    number: u8,
    pub ip: Ipv4Addr,
    namespace: PathBuf,
}

impl Network {
    pub fn new() -> Network {
        ip(&format!("link set lo up\naddress add {HUB}/32 dev lo"));
        for (setting, value) in
            [("ip_forward", "1"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")]
        {
            fs::write(format!("/proc/sys/net/ipv4/{setting}"), value).expect("a network setting");
        }
        nft("add table ip lab
            add chain ip lab cuts { type filter hook forward priority 0; }
            add chain ip lab loss { type filter hook forward priority 1; }
            add chain ip lab watch { type filter hook forward priority 2; }
            add chain ip lab blackouts
            add chain ip lab in { type filter hook prerouting priority 0; }
            add chain ip lab out { type filter hook postrouting priority 0; }
            add rule ip lab in jump blackouts
            add rule ip lab out jump blackouts");
        Network { delay: None, hosts: 0 }
    }

    pub fn add_host(&mut self) -> Host {
        self.hosts += 1;
        let number = self.hosts;
        let namespace = sandbox::folder().join(format!("namespace-{number}"));
        fs::write(&namespace, "").expect("the folder is writable");
        run_tool("unshare", [&format!("--net={}", path_str(&namespace)), "true"]);
        ip(&format!(
            "link add host{number} type veth peer name eth0 netns {}
            address add 10.77.{number}.1/24 dev host{number}
            link set host{number} up",
            path_str(&namespace)
        ));
        let mut host = Host { number, ip: Ipv4Addr::new(10, 77, number, 1), namespace };
        host.renumber();
        host
    }

    /// Drops what `from` sends to `to`, and not the reverse.
    pub fn cut(&self, from: &[&Host], to: &[&Host]) {
        self.cut_where(from, to, "");
    }

    /// The same, for the packets that an nftables expression matches.
    pub fn cut_where(&self, from: &[&Host], to: &[&Host], only: &str) {
        Chain::Cuts.drop(&format!("ip saddr {} ip daddr {} {only}", subnets(from), subnets(to)));
    }

    /// Nothing reaches these hosts or leaves them, not even a reset.
    pub fn black_out(&self, hosts: &[&Host]) {
        Chain::Blackouts.drop(&format!("ip daddr {}", subnets(hosts)));
        Chain::Blackouts.drop(&format!("ip saddr {}", subnets(hosts)));
    }

    /// Connections to this port open, and requests arrive, but no answer comes back.
    pub fn drop_answers(&self, host: &Host, port: u16) {
        Chain::Blackouts.drop(&format!("ip saddr {} tcp sport {port} tcp flags psh", host.ip));
    }

    /// How many packets the cuts and blackouts in force have dropped.
    pub fn dropped(&self) -> u64 {
        Chain::Cuts.packets() + Chain::Blackouts.packets()
    }

    /// Ends cuts and blackouts. Delay and loss stay.
    pub fn heal(&self) {
        nft("flush chain ip lab cuts\nflush chain ip lab blackouts");
    }

    /// Delays the packets between each pair, both ways. All pairs share the round-trip time of the first call.
    pub fn add_latency(
        &mut self,
        pairs: &[(&Host, &Host)],
        round_trip: Duration,
        lost_per_mille: u32,
    ) {
        self.delay.get_or_insert_with(|| {
            let delay = Delay::start(round_trip / 2);
            ip(&format!(
                "link set {0} txqueuelen 20000 up\nroute add default dev {0} table {DELAYED}",
                delay::DEVICE
            ));
            delay
        });
        for (from, to) in pairs.iter().flat_map(|&(one, other)| [(one, other), (other, one)]) {
            ip(&format!("rule add iif host{} to {} table {DELAYED}", from.number, to.subnet()));
        }
        nft("flush chain ip lab loss");
        if lost_per_mille > 0 {
            // Packets are dropped after the delay line, where large segments have been split into real packets.
            let device = delay::DEVICE;
            Chain::Loss
                .drop(&format!("iifname {device} numgen random mod 1000 < {lost_per_mille}"));
        }
    }

    /// Counts the packets with data that these send to those.
    pub fn count_packets(&self, from: &[&Host], to: &[&Host]) {
        let (from, to) = (subnets(from), subnets(to));
        nft(&format!("add rule ip lab watch ip saddr {from} ip daddr {to} tcp flags psh counter"));
    }

    pub fn counted_packets(&self) -> u64 {
        Chain::Counting.packets()
    }

    pub fn delayed(&self) -> u64 {
        self.delay.as_ref().map_or(0, Delay::packets)
    }

    pub fn lost(&self) -> u64 {
        Chain::Loss.packets()
    }
}

impl Host {
    /// Makes a command run on this host, under the process id that starting it gives.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.arg(format!("--net={}", path_str(&self.namespace)));
        entered.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered
    }

    /// Takes the subnet's next address. The old one answers no more.
    pub fn renumber(&mut self) {
        self.ip = Ipv4Addr::from_bits(self.ip.to_bits() + 1);
        let script = format!(
            "link set lo up\nlink set eth0 up\naddress flush dev eth0\naddress add {}/24 dev eth0
            route replace default via 10.77.{}.1",
            self.ip, self.number
        );
        run_with_input(&mut self.enter(Command::new("ip").args(["-batch", "-"])), &script);
    }

    fn subnet(&self) -> String {
        format!("10.77.{}.0/24", self.number)
    }
}

impl Chain {
    fn name(self) -> &'static str {
        match self {
            Chain::Cuts => "cuts",
            Chain::Blackouts => "blackouts",
            Chain::Loss => "loss",
            Chain::Counting => "watch",
        }
    }

    fn drop(self, matching: &str) {
        nft(&format!("add rule ip lab {} {matching} counter drop", self.name()));
    }

    fn packets(self) -> u64 {
        let listing = run_tool("nft", ["--json", "list", "chain", "ip", "lab", self.name()]);
        let listing: Value = serde_json::from_str(&listing).expect("nft prints JSON");
        let objects = listing["nftables"].as_array().into_iter().flatten();
        let steps = objects.filter_map(|object| object["rule"]["expr"].as_array()).flatten();
        steps.filter_map(|step| step["counter"]["packets"].as_u64()).sum()
    }
}

fn subnets(hosts: &[&Host]) -> String {
    format!("{{ {} }}", hosts.iter().map(|host| host.subnet()).collect::<Vec<_>>().join(", "))
}

fn ip(script: &str) {
    run_with_input(Command::new("ip").args(["-batch", "-"]), &format!("{script}\n"));
}

fn nft(script: &str) {
    run_with_input(Command::new("nft").args(["-f", "-"]), &format!("{script}\n"));
}
