//! Seeded conversations in which names are awkward and bytes are damaged. `CHANCERY_MODEL_SEEDS=N` runs more.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use chancery_proto::Kind;
use fastrand::Rng;

use super::client::{Client, Received};
use super::replica::{Replica, seed_count};
use crate::admission::Lane;
use crate::stream::report;
use crate::time::SECOND;
use crate::wire::Mode;

const NAMES: [&str; 12] = [
    "a",
    "b",
    "r",
    "r/host",
    "*",
    "",
    "é",
    "xdstp://",
    "xdstp://x/T/*",
    "xdstp://x/T/a?b=1&a=2",
    "xdstp://x/T/*?",
    "xdstp://?*",
];
const VERSIONS: [&str; 5] = [
    "7-1-0000000000000001",
    "7-18446744073709551615-ffffffffffffffff",
    "18446744073709551615-0-0000000000000000-",
    "7-2-0000000000000000-0000000é",
    "---",
];
const WRITES: [&str; 11] = [
    "cluster/a=1>endpoints/a",
    "cluster/a=2>endpoints/b>secret/a",
    "-cluster/a",
    "cluster/xdstp://x/T/a=1",
    "endpoints/a=1",
    "secret/a=1",
    "runtime/a=1>ttl/3",
    "listener/a=1>route/r",
    "-listener/a",
    "route/r=1>cluster/a",
    "virtual-host/r/v=1>alias/r/host",
];
/// A marker in the bodies of another snapshot, which the client must never be sent.
const FOREIGN: &str = "confidential";

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len());
    match random.u8(..5) {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes[at] = random.u8(..),
        3 => drop(bytes.splice(at..at, [0xff; 10].into_iter().take(random.usize(1..=10)))),
        _ => bytes.extend_from_within(at..),
    }
}

/// Returns how many requests were refused, and how many responses came.
fn converse(mode: Mode, seed: u64) -> [usize; 2] {
    let random = &mut Rng::with_seed(seed);
    let (mut replica, mut client) = (Replica::new(mode), Client::new(mode, "envoy"));
    let foreign = Kind::ALL.map(|kind| format!("{kind}/a={FOREIGN}"));
    replica.history.write("other", foreign.iter().map(String::as_str), 0);
    let first = WRITES.into_iter().filter(|write| !write.starts_with('-')).skip(1);
    replica.history.write("web", first, 0);
    replica.connect(None, None);
    let (mut last, mut refused, mut responses) = (BTreeMap::<Kind, Received>::new(), 0, 0);
    for _ in 0..40 {
        let kind = Kind::ALL[random.usize(..Kind::ALL.len())];
        if random.u8(..4) == 0 {
            replica.history.write("web", random.choice(WRITES), 0);
            replica.turn(random.choice(Lane::ALL));
            replica.now += random.u64(..2 * SECOND);
        }
        if random.u8(..4) == 0 {
            let (state, version) =
                (client.state.entry(kind).or_default(), random.choice(VERSIONS).unwrap());
            state.version = version.into();
            state.versions.insert(random.choice(NAMES).unwrap().into(), version.into());
        }
        let names =
            (0..random.u8(..4)).filter_map(|_| random.choice(NAMES)).map(str::to_owned).collect();
        let answer = last.get(&kind).map(|response| (response, random.bool().then_some("no")));
        let mut request = client.request(kind, names, answer);
        if random.u8(..3) == 0 {
            damage(&mut request, random);
        }
        if replica.receive(&request).is_err() {
            refused += 1;
            client.reconnect();
            replica.connect(random.bool().then_some(kind).filter(|_| seed.is_multiple_of(4)), None);
            continue;
        }
        for response in replica.poll_frames() {
            responses += 1;
            assert!(!String::from_utf8_lossy(&response.frame).contains(FOREIGN));
            let response = Received::decode_unchecked(mode, &response.frame);
            if random.bool() {
                client.accept(&response);
            }
            last.insert(response.kind, response);
        }
        // What the status routes and CSDS would compute.
        drop((replica.verdict(), report::resources(&replica.stream)));
    }
    [refused, responses]
}

#[test]
fn no_request_panics_spins_or_reaches_another_snapshot() {
    let seeds = seed_count(500);
    for mode in [Mode::Sotw, Mode::Delta] {
        let (mut refused, mut responses) = (0, 0);
        for seed in 0..seeds {
            let counts = catch_unwind(AssertUnwindSafe(|| converse(mode, seed)));
            let counts = counts.unwrap_or_else(|_| panic!("seed {seed} in {mode:?}"));
            (refused, responses) = (refused + counts[0], responses + counts[1]);
        }
        let is_varied = refused.min(responses) > seeds as usize;
        assert!(is_varied, "{refused} refused, {responses} responses");
    }
}
