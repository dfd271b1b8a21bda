//! A replica that a test starts with flags of its own, beside or after a [`Cluster`].

use std::net::SocketAddr;
use std::path::Path;

use chancery_api::cluster::MemberList;
use chancery_chaos_tests::*;

pub struct Node {
    pub process: Process,
    pub rest: Rest,
    pub admin: SocketAddr,
    pub xds: SocketAddr,
}

impl Node {
    /// Runs `chancery LINE` in `folder`, with the addresses for proxies and clients added.
    pub fn spawn(folder: &Path, line: &str, admin: SocketAddr, xds: SocketAddr) -> Node {
        let mut command = programs::chancery_command();
        command.args(super::words(line)).current_dir(folder);
        command.args([format!("--admin-addr={admin}"), format!("--xds-addr={xds}")]);
        let process = Process::spawn(&mut command, &folder.join(format!("{}.log", free_port())));
        Node { process, rest: Rest::new(admin), admin, xds }
    }

    pub fn anywhere(scratch: &Scratch, line: &str) -> Node {
        Node::spawn(scratch.path(), line, free_addr(), free_addr())
    }

    pub async fn ready(mut self) -> Node {
        eventually("a started replica is ready", async || {
            self.process.assert_running();
            self.rest.get("/readyz").try_send().await.is_ok_and(|reply| reply.is_ok())
        })
        .await;
        self
    }

    /// Waits until the replica exits with code 1, and gives its log.
    pub async fn log_after_failure(mut self) -> String {
        assert_eq!(self.process.wait().await.code(), Some(1));
        self.process.log()
    }
}

/// Waits until these members, and no others, are reachable voters.
pub async fn wait_for_voters(rest: &Rest, names: &[&str]) {
    eventually_eq("the voters", names, async || {
        let members = rest.get("/v1/members").await.parse::<MemberList>().members;
        let up = members.into_iter().filter(|member| member.voter && member.reachable);
        up.map(|member| member.name).collect::<Vec<_>>()
    })
    .await;
}

/// Waits until all hold the same state.
pub async fn wait_for_one_hash(all: &[&Rest]) {
    eventually("the members' hashes are equal", async || {
        let mut hashes = Vec::new();
        for rest in all {
            hashes.push(rest.state_hash().await.hash);
        }
        hashes.dedup();
        if hashes.len() == 1 { Ok(()) } else { Err(hashes) }
    })
    .await;
}
