//! A cluster whose network, disks and processes a test can break.

mod delay;
mod disk;
mod dns;
mod member;
mod network;
pub mod sandbox;
mod syscall;
mod tunnel;

use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use chancery_chaos_tests::{Cli, Envoy, Mode, Release, eventually, free_addr};
use futures_util::future::join_all;
use parking_lot::Mutex;

pub use self::disk::Disk;
use self::dns::{DOMAIN, Dns};
pub use self::member::{ADMIN_PORT, Member, PEER_PORT, XDS_PORT};
pub use self::network::{Host, Network};
pub use self::syscall::{SyscallFault, When};

#[derive(Clone, Debug)]
pub struct Layout {
    /// The regions of the founding voters, which are named `a`, `b` and so on.
    pub regions: &'static [&'static str],
    pub disks: bool,
    /// The round-trip time between regions.
    pub round_trip: Option<Duration>,
    pub lost_per_mille: u32,
    /// `None` is the default. A small value makes checkpoints and purges happen all the time.
    pub checkpoint_bytes: Option<u64>,
    /// Whether all ports use TLS. Clients and proxies then connect through a tunnel on each host.
    pub tls: bool,
    /// Whether each member has a wall clock of its own.
    pub clocks: bool,
    /// Whether the state grows too large to be hashed every second. It is then compared only at the end.
    pub large_state: bool,
}

impl Layout {
    pub const THREE: Layout = Layout {
        regions: &["east", "west", "north"],
        disks: false,
        round_trip: None,
        lost_per_mille: 0,
        checkpoint_bytes: Some(64 << 10),
        tls: false,
        clocks: false,
        large_state: false,
    };
    pub const FIVE: Layout =
        Layout { regions: &["east", "east", "west", "west", "north"], ..Layout::THREE };

    pub fn with_disks(self) -> Layout {
        Layout { disks: true, ..self }
    }

    pub fn with_tls(self) -> Layout {
        Layout { tls: true, ..self }
    }

    pub fn with_clocks(self) -> Layout {
        Layout { clocks: true, ..self }
    }

    pub fn far_apart(self, lost_per_mille: u32) -> Layout {
        Layout { round_trip: Some(Duration::from_millis(150)), lost_per_mille, ..self }
    }
}

/// The names and current addresses of the members that clients should use.
pub type MemberAddrs = Arc<Mutex<Vec<(String, Ipv4Addr)>>>;

/// Indexed by position. A member that has left keeps its place.
pub struct Lab {
    pub members: Vec<Member>,
    pub network: Network,
    pub layout: Layout,
    pub addrs: MemberAddrs,
    /// Makes DNS resolve the first member's name to the second member's address.
    pub misdirected: Option<(usize, usize)>,
    dns: Dns,
}

impl Lab {
    pub async fn start(layout: Layout) -> Lab {
        let (network, regions) = (Network::new(), layout.regions);
        let (members, addrs, dns) = (Vec::new(), MemberAddrs::default(), Dns::start());
        let mut lab = Lab { members, network, layout, addrs, misdirected: None, dns };
        let founders: Vec<_> = regions.iter().map(|region| lab.add_host(region)).collect();
        lab.bootstrap(&founders).await;
        lab.leader().await;
        lab
    }

    /// Makes a member that does not run yet.
    pub fn add_host(&mut self, region: &str) -> usize {
        let position = self.members.len();
        let name = char::from(b'a' + position as u8).to_string();
        let mut member = Member::new(&name, region, self.network.add_host(), &self.layout);
        let checkpoints =
            self.layout.checkpoint_bytes.map(|bytes| format!("--checkpoint-bytes={bytes}"));
        member.flags.extend(checkpoints);
        if let Some(round_trip) = self.layout.round_trip {
            let far = self.members.iter().filter(|other| other.region != region);
            let pairs: Vec<_> = far.map(|other| (&member.host, &other.host)).collect();
            self.network.add_latency(&pairs, round_trip, self.layout.lost_per_mille);
        }
        self.members.push(member);
        position
    }

    /// Starts these as the founders of a cluster.
    pub async fn bootstrap(&mut self, founders: &[usize]) {
        self.publish().await;
        let peers = founders
            .iter()
            .map(|&member| format!("{}={}", self[member].name, self[member].peer_addr()));
        let flag = format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(","));
        founders.iter().for_each(|&member| self[member].flags.push(flag.clone()));
        self.restart(founders).await;
    }

    /// Brings DNS and `addrs` up to date. Each member has its name; `xds` stands for all that belong, `in-REGION`
    /// for those of a region, and `outside-REGION` for the rest.
    pub async fn publish(&mut self) {
        let mut records = Vec::new();
        for (position, member) in self.members.iter().enumerate() {
            let target = self.misdirected.filter(|(name, _)| *name == position);
            records.push((member.name.clone(), target.map_or(member, |(_, to)| &self[to]).host.ip));
        }
        let mut addrs = Vec::new();
        for member in self.members.iter().filter(|member| member.in_cluster) {
            let mut names = vec!["xds".to_owned(), format!("in-{}", member.region)];
            let mut others = self.layout.regions.to_vec();
            others.dedup();
            others.retain(|region| *region != member.region);
            names.extend(others.iter().map(|region| format!("outside-{region}")));
            records.extend(names.into_iter().map(|name| (name, member.host.ip)));
            addrs.push((member.name.clone(), member.host.ip));
        }
        self.dns.publish(&records).await;
        *self.addrs.lock() = addrs;
    }

    pub async fn restart(&mut self, positions: &[usize]) {
        positions.iter().for_each(|&member| self[member].spawn());
        for &position in positions {
            self[position].ready().await;
        }
    }

    /// The members that are in the cluster.
    pub fn all(&self) -> Vec<usize> {
        self.except(&[])
    }

    pub fn except(&self, excluded: &[usize]) -> Vec<usize> {
        (0..self.members.len())
            .filter(|member| self[*member].in_cluster && !excluded.contains(member))
            .collect()
    }

    pub fn region(&self, region: &str) -> Vec<usize> {
        self.all().into_iter().filter(|&member| self[member].region == region).collect()
    }

    pub fn hosts(&self, positions: &[usize]) -> Vec<&Host> {
        positions.iter().map(|&member| &self[member].host).collect()
    }

    pub fn names(&self, positions: &[usize]) -> String {
        positions.iter().map(|&member| &*self[member].name).collect::<Vec<_>>().join(",")
    }

    /// Cuts these off from the other members, both ways. Clients and proxies still reach them.
    pub fn isolate(&self, side: &[usize]) {
        self.separate(side, &self.except(side));
    }

    /// Cuts the link between each of these and each of those, both ways.
    pub fn separate(&self, these: &[usize], those: &[usize]) {
        let (these, those) = (self.hosts(these), self.hosts(those));
        self.network.cut(&these, &those);
        self.network.cut(&those, &these);
    }

    /// Waits until all running members agree on a leader.
    pub async fn leader(&self) -> usize {
        let mut running = self.all();
        running.retain(|&member| !self[member].is_down() && !self[member].is_frozen());
        self.leader_among(&running).await
    }

    /// Waits until these agree on one of themselves.
    pub async fn leader_among(&self, side: &[usize]) -> usize {
        eventually(&format!("{} agree on a leader", self.names(side)), async || {
            let named = join_all(side.iter().map(|&member| self[member].known_leader())).await;
            let is_named_by_all =
                |member: usize| named.iter().all(|name| name.as_ref() == Some(&self[member].name));
            let agreed = side.iter().find(|&&member| is_named_by_all(member));
            agreed.copied().ok_or(named)
        })
        .await
    }

    /// A client command that knows every member.
    pub fn cli(&self, args: &[&str]) -> Cli {
        cli(&self.addrs, args)
    }

    /// A real Envoy from `chancery bootstrap`, which is given DNS names only: `xds` and `fallback`, without the domain.
    pub async fn envoy(&self, mode: Mode, id: &str, xds: &str, fallback: Option<&str>) -> Envoy {
        let (admin, addr) = (free_addr(), |name| format!("{name}.{DOMAIN}:{XDS_PORT}"));
        let command = Cli::new(["bootstrap", "--xds", &addr(xds), "--node-id", id])
            .args(["--admin-port", &admin.port().to_string()])
            .args(fallback.map(|name| format!("--fallback-xds={}", addr(name))))
            .args(xds.strip_prefix("in-").map(|region| format!("--region={region}")))
            .args((mode == Mode::Sotw).then_some("--sotw"));
        Envoy::from_bootstrap(Release::Newest, &command.run().await.success().stdout, admin).await
    }
}

pub fn cli(addrs: &MemberAddrs, args: &[&str]) -> Cli {
    let urls: Vec<_> =
        addrs.lock().iter().map(|(_, ip)| format!("http://{ip}:{ADMIN_PORT}")).collect();
    Cli::new(args).env("CHANCERY_SERVER", urls.join(",")).env("CHANCERY_INSECURE", "true")
}

impl Index<usize> for Lab {
    type Output = Member;
    fn index(&self, position: usize) -> &Member {
        &self.members[position]
    }
}

impl IndexMut<usize> for Lab {
    fn index_mut(&mut self, position: usize) -> &mut Member {
        &mut self.members[position]
    }
}
