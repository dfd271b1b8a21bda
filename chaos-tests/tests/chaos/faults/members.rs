//! Changes of membership that meet another fault.

use chancery_chaos_tests::eventually;

use super::{leader_and_other, partitions, victim};
use crate::lab::Lab;
use crate::run::Run;

/// Repeats a `member` command until it succeeds, as an operator would.
pub async fn command(lab: &Lab, args: &[&str]) {
    eventually(&format!("member {args:?} succeeds"), async || {
        let output = lab.cli(&["member"]).args(args).run().await;
        if output.code == Some(0) { Ok(()) } else { Err(output) }
    })
    .await;
}

/// Starts a new member with `--join`, and does not wait for it.
pub async fn join(run: &mut Run, region: &str, flags: &[&str]) -> usize {
    let peers: Vec<_> =
        run.lab.all().into_iter().map(|member| run.lab[member].peer_addr()).collect();
    let new = run.lab.add_host(region);
    run.note(format!("{} joins", run.lab[new].name));
    run.lab[new].flags.push(format!("--join={}", peers.join(",")));
    run.lab[new].flags.extend(flags.iter().map(ToString::to_string));
    run.lab.publish().await;
    run.lab[new].spawn();
    run.add_clients(new);
    new
}

/// Waits until every member knows exactly these as the voters.
pub async fn expect_voters(lab: &Lab, voters: &[usize]) {
    for member in lab.all() {
        eventually(&format!("the voters are {}", lab.names(voters)), async || {
            let status = lab[member].status().await;
            let voting =
                status.iter().flat_map(|status| &status.members).filter(|member| member.voter);
            let mut names: Vec<_> = voting.map(|member| member.name.as_str()).collect();
            names.sort_unstable();
            if names.join(",") == lab.names(voters) { Ok(()) } else { Err(status) }
        })
        .await;
    }
}

/// A member joins while the leader is killed. Then the one that it replaces is removed while the leader is cut off.
pub async fn replace_member(run: &mut Run) {
    let (old, leader) = (victim(run).await, run.lab.leader().await);
    let new = join(run, &run.lab[old].region.clone(), &[]).await;
    run.pause(0..1200).await;
    run.note(format!("kill -9 the leader {}", run.lab[leader].name));
    run.lab[leader].kill();
    run.pause(0..2000).await;
    run.lab[leader].start().await;
    expect_voters(&run.lab, &run.lab.all()).await;
    run.writes_pass(&[new]).await;

    let (leader, name) = (run.lab.leader().await, run.lab[old].name.clone());
    run.note(format!("remove {name}, and cut off the leader {}", run.lab[leader].name));
    let first_try = tokio::spawn(run.lab.cli(&["member", "remove", &name]).run());
    run.pause(0..300).await;
    run.lab.isolate(&[leader]);
    run.pause(1500..2500).await;
    partitions::heal(run).await;
    run.lab[old].in_cluster = false;
    run.lab.publish().await;
    first_try.await.expect("the command ends");
    eventually("the member is gone", async || {
        let reply = run.lab[new].rest().delete(&format!("/v1/members/{name}")).await;
        if reply.is_ok() || reply.status == 404 { Ok(()) } else { Err(reply) }
    })
    .await;
    expect_voters(&run.lab, &run.lab.all()).await;
    // The removed member is left running. It must stop by itself, and not disturb the cluster until then.
    run.lab[old].wait_for_exit().await;
    assert!(
        run.lab[old].log().contains("was removed from the cluster"),
        "{name} does not say why it stopped"
    );
}

pub async fn transfer_leadership(run: &mut Run) {
    let (_, transferee) = leader_and_other(run).await;
    run.note(format!("hand leadership to {}", run.lab[transferee].name));
    eventually("the transferee leads", async || {
        command(&run.lab, &["lead", &run.lab[transferee].name]).await;
        run.lab.leader().await == transferee
    })
    .await;
}
