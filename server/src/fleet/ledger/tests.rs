use chancery_xds::StreamEnd;

use super::*;

const START: u64 = 1_000_000;

fn stream(stream: u64, id: &str, resumed: bool) -> RosterEntry {
    RosterEntry { stream, process: stream, id: id.into(), resumed, ..RosterEntry::default() }
}

fn ended(stream: RosterEntry, how: EndReason, age_ms: u64) -> RosterEntry {
    RosterEntry { end: Some(StreamEnd { how, ago_ms: 0, quiet_ms: 0, had: 0 }), age_ms, ..stream }
}

/// Times count from `START`.
fn apply_page(
    ledger: &mut Ledger,
    member: &str,
    at: u64,
    streams: impl IntoIterator<Item = RosterEntry>,
) {
    let page = RosterPage { streams: Vec::from_iter(streams), ..RosterPage::default() };
    ledger.apply_page(member, page, START + at);
}

fn missed(ledger: &Ledger, silent: &[&str], at: u64) -> Vec<String> {
    let silent: Vec<_> = silent.iter().map(ToString::to_string).collect();
    let mut ids: Vec<_> =
        ledger.missing(&silent, START + at).into_iter().map(|proxy| proxy.id).collect();
    ids.sort();
    ids
}

#[test]
fn the_proxies_of_a_silent_replica_are_missed_until_they_turn_up_or_for_a_minute() {
    let mut ledger = Ledger::default();
    let proxies = [(1, "moves"), (2, "restarts"), (3, "stays")];
    apply_page(&mut ledger, "a", 0, proxies.map(|(n, id)| stream(n, id, false)));
    assert!(missed(&ledger, &[], 100).is_empty());
    assert_eq!(missed(&ledger, &["a"], 100), ["moves", "restarts", "stays"]);
    apply_page(&mut ledger, "b", 2000, [stream(4, "moves", true), stream(5, "restarts", false)]);
    assert_eq!(missed(&ledger, &["a"], LOST_MS - 1), ["stays"]);
    assert!(missed(&ledger, &["a"], LOST_MS).is_empty());

    for at in [LOST_MS, 4 * LOST_MS] {
        apply_page(&mut ledger, "b", at, []);
        ledger.age(&["a".into(), "b".into()], START + at);
        assert!(missed(&ledger, &["a"], at).is_empty());
    }
    assert_eq!((ledger.records.len(), ledger.last_had("a")), (2, Some(3)));
    let seen = ledger.sightings("stays", |_| true, START + 4 * LOST_MS);
    let seen: Vec<_> = seen.iter().map(|it| (&*it.replica, it.ago_ms, it.has_left)).collect();
    assert_eq!(seen, [("a", 4 * LOST_MS, true)]);
}

#[test]
fn a_replica_that_restarts_or_is_removed_leaves_its_proxies_missed() {
    for restarts in [true, false] {
        let mut ledger = Ledger::default();
        apply_page(&mut ledger, "a", 0, [stream(1, "p", false)]);
        let afresh = RosterPage { afresh: true, ..Default::default() };
        match restarts {
            true => ledger.apply_page("a", afresh, START + 900),
            false => ledger.age(&[], START + 900),
        }
        assert_eq!(missed(&ledger, &[], 30_000), ["p"]);
        apply_page(&mut ledger, "b", 30_000, [stream(2, "p", true)]);
        assert!(missed(&ledger, &[], 30_000).is_empty());
    }
}

#[test]
fn how_long_a_proxy_is_missed_depends_on_how_it_left() {
    let mut ledger = Ledger::default();
    let left =
        [("closed", EndReason::Closed), ("dead", EndReason::Done), ("sent", EndReason::SentAway)];
    let streams = (1..).zip(left).map(|(n, (id, how))| ended(stream(n, id, false), how, 9));
    apply_page(&mut ledger, "a", 0, streams);
    assert_eq!(missed(&ledger, &[], 0), ["closed", "sent"]);
    assert_eq!(missed(&ledger, &[], CLOSED_MS), ["sent"]);
    assert!(missed(&ledger, &[], LOST_MS).is_empty());
}

#[test]
fn a_member_that_was_never_heard_is_unknown_for_a_minute() {
    let mut ledger = Ledger::default();
    ["a", "b"].iter().for_each(|member| ledger.note_unknown(member, START));
    apply_page(&mut ledger, "a", 0, []);
    assert_eq!(["a", "b", "new"].map(|name| ledger.is_unknown(name, START)), [false, true, false]);
    assert!(!ledger.is_unknown("b", START + LOST_MS));
    assert_eq!([ledger.last_had("a"), ledger.last_had("b")], [Some(0), None]);
}

#[test]
fn only_a_stream_that_follows_no_other_casts_doubt() {
    let mut ledger = Ledger::default();
    apply_page(&mut ledger, "a", 0, [stream(1, "left", false), stream(2, "stale", false)]);
    apply_page(&mut ledger, "a", 5000, [ended(stream(1, "left", false), EndReason::Closed, 5000)]);
    apply_page(&mut ledger, "b", 5100, [stream(3, "left", true), stream(4, "stale", true)]);
    let mut check_unmatched = Vec::new();
    ledger.check_unmatched(START + 5200, |(id, _, arrivals)| {
        check_unmatched.push((id.to_owned(), arrivals));
        true
    });
    assert_eq!(check_unmatched, [("stale".to_owned(), vec![(4, 100)])]);
}

/// Whatever other processes of the same id do, as many are missed as are still on the silent replica.
#[test]
fn twins_answer_for_themselves_only() {
    for seed in 0..300 {
        let (mut rng, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::default());
        let mut stranded = rng.usize(1..6);
        apply_page(&mut ledger, "a", 0, (0..stranded as u64).map(|n| stream(n, "twin", false)));
        // Each with the time at which it came.
        let mut others = vec![(stream(10, "twin", false), 0), (stream(11, "twin", false), 0)];
        apply_page(&mut ledger, "b", 0, others.iter().map(|(stream, _)| stream.clone()));
        apply_page(&mut ledger, "a", 500, []);
        for now in (1..40).map(|step| 500 + step * 400) {
            let mut new = stream(now, "twin", true);
            match rng.u8(..3) {
                0 if stranded > 0 => stranded -= 1,
                1 => {
                    let (old, connected_at) = others.swap_remove(rng.usize(..others.len()));
                    let how = [EndReason::Closed, EndReason::SentAway][rng.usize(..2)];
                    apply_page(&mut ledger, "b", now, [ended(old, how, now - connected_at)]);
                }
                _ => new.resumed = false,
            }
            apply_page(&mut ledger, "b", now + 100, [new.clone()]);
            others.push((new, now + 100));
            assert_eq!(missed(&ledger, &["a"], now + 100).len(), stranded, "seed {seed} at {now}");
        }
    }
}
