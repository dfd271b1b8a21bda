//! The clients that each member has. They stay with it when it is cut off, where a wrong answer is likeliest.

use std::sync::Arc;
use std::time::Duration;

use chancery_api::cluster;
use chancery_api::endpoints::EndpointsWritten;
use chancery_api::snapshots::{Snapshot, SnapshotWritten};
use chancery_chaos_tests::{Rest, config, loopback};
use fastrand::Rng;

use super::{REQUEST_TIMEOUT, Shared, admin, marker, parse_marker, pause, try_request, try_write};
use crate::history::{LedgerWrite, Outcome, RegisterCall, StateHash, Step};

const REGISTERS: u8 = 2;
pub const LEDGER: &str = "/v1/snapshots/ledger/endpoints";

pub async fn read_registers(shared: Arc<Shared>, member: String, mut rng: Rng) {
    while let Some(rest) = shared.client_for(&member) {
        read(&shared, &rest, &member, rng.u8(..REGISTERS)).await;
        pause(&mut rng, 50..400).await;
    }
}

pub async fn write_registers(shared: Arc<Shared>, member: String, mut rng: Rng) {
    while let Some(rest) = shared.client_for(&member) {
        let register = rng.u8(..REGISTERS);
        let if_version = match rng.bool() {
            true => read(&shared, &rest, &member, register).await.filter(|&version| version > 0),
            false => None,
        };
        let sent = shared.now();
        if let Some(step) = write(&shared, rest, register, if_version, &mut rng).await {
            let (member, answered) = (member.clone(), shared.now());
            let call = RegisterCall { register, member, sent, answered, step };
            shared.history.lock().registers.push(call);
        }
        pause(&mut rng, 100..900).await;
    }
}

async fn read(shared: &Shared, rest: &Rest, member: &str, register: u8) -> Option<u64> {
    let sent = shared.now();
    let reply = try_request(rest.get(&format!("/v1/snapshots/register-{register}"))).await?;
    let (version, value) = match reply.status {
        200 => (
            reply.parse::<Snapshot>().version.version,
            parse_marker(&reply.text).expect("a register has a value"),
        ),
        404 => (0, 0),
        503 => return None,
        _ => panic!("no fault excuses this answer of {member} to a read: {reply:?}"),
    };
    let (member, answered, step) = (member.to_owned(), shared.now(), Step::Read { version, value });
    shared.history.lock().registers.push(RegisterCall { register, member, sent, answered, step });
    Some(version)
}

/// An unknown outcome is settled as the manual says: by repeating the write, under its key, at any member.
async fn write(
    shared: &Shared,
    mut rest: Rest,
    register: u8,
    if_version: Option<u64>,
    rng: &mut Rng,
) -> Option<Step> {
    let value = shared.unique();
    let body = config::resources([config::static_cluster(&marker(value), loopback(1))]);
    let mut may_have_written = false;
    loop {
        let request = rest.put(&format!("/v1/snapshots/register-{register}"), &body);
        let mut request = request.header("idempotency-key", &marker(value));
        if let Some(version) = if_version {
            request = request.header("if-match", &version.to_string());
        }
        match try_write(request).await {
            (Outcome::Acknowledged, Some(reply)) => {
                let version = reply.parse::<SnapshotWritten>().version;
                return Some(Step::Wrote { value, if_version, version });
            }
            (_, Some(reply)) if reply.status == 412 => {
                return Some(Step::Mismatched { if_version: if_version.expect("a condition") });
            }
            (Outcome::Refused, _) if !may_have_written => return None,
            _ if shared.is_settling() => return Some(Step::MayHaveWritten { value, if_version }),
            _ => may_have_written = true,
        }
        pause(rng, 100..300).await;
        rest = admin(shared.any_member(rng).1);
    }
}

pub async fn keep_ledger(shared: Arc<Shared>, member: String, mut rng: Rng) {
    let mut written = Vec::new();
    while let Some(rest) = shared.client_for(&member) {
        let to_delete = (written.len() > 2 && rng.u8(..4) == 0)
            .then(|| written.swap_remove(rng.usize(..written.len())));
        let write = match to_delete {
            Some(name) => write_entry(&shared, &rest, &member, name, true).await,
            None => add_entry(&shared, &rest, &member).await,
        };
        if !write.deletes && write.outcome == Outcome::Acknowledged {
            written.push(write.name);
        }
        pause(&mut rng, 50..400).await;
    }
}

pub async fn add_entry(shared: &Shared, rest: &Rest, member: &str) -> LedgerWrite {
    write_entry(shared, rest, member, format!("entry-{}", shared.unique()), false).await
}

pub async fn write_entry(
    shared: &Shared,
    rest: &Rest,
    member: &str,
    name: String,
    deletes: bool,
) -> LedgerWrite {
    let (path, sent) = (format!("{LEDGER}/{name}"), shared.now());
    let request = match deletes {
        true => rest.delete(&path),
        false => rest.put(&path, config::assignment(&name, &[loopback(1)])),
    };
    let (outcome, reply) = try_write(request).await;
    let revision = reply.and_then(|reply| Some(reply.parse_if_ok::<EndpointsWritten>()?.revision));
    let (member, answered) = (member.to_owned(), shared.now());
    let write = LedgerWrite { name, deletes, member, sent, answered, outcome, revision };
    shared.history.lock().ledger.push(write.clone());
    write
}

/// All members are asked on the same tick, so that they are often caught at the same revision.
pub async fn sample_hashes(shared: Arc<Shared>, member: String) {
    const TICK: i64 = 1_000_000;
    while let Some(rest) = shared.client_for(&member) {
        sample_hash(&shared, &rest, &member, REQUEST_TIMEOUT).await;
        let wait = TICK - shared.now() % TICK;
        tokio::time::sleep(Duration::from_micros(wait as u64)).await;
    }
}

pub async fn sample_hash(
    shared: &Shared,
    rest: &Rest,
    member: &str,
    timeout: Duration,
) -> Option<u64> {
    let reply = tokio::time::timeout(timeout, rest.get("/v1/cluster/hash").try_send()).await;
    let cluster::StateHash { epoch, revision, hash, .. } = reply.ok()?.ok()?.parse_if_ok()?;
    let member = member.to_owned();
    shared.history.lock().hashes.push(StateHash { member, epoch, revision, hash });
    Some(revision)
}
