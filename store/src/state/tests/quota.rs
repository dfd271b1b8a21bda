use super::*;
use crate::Urgency;

/// A new version of one item of 1,000 bytes.
fn version(record: &str, n: u32) -> Op {
    edit(record, &[("x", &format!("{record}{n:999}"))], &[], 100)
}

fn filler(record: &str, bytes: usize) -> Op {
    edit(record, &[("x", &record.repeat(bytes))], &[], 0)
}

#[test]
fn history_is_taken_from_whoever_holds_the_most() {
    let mut bench = Bench::new(12_000);
    for n in 1..=3 {
        bench.run([version("q", n)]).unwrap();
    }
    for n in 1..=50 {
        bench.run([version("c", n), pin("c", "good", Some(1))]).unwrap();
        assert!(bench.state.usage.total() <= 12_000);
    }
    assert_eq!(bench.versions("q"), [3, 2, 1]);
    assert_eq!(bench.versions("c"), [50, 49, 48, 47, 46, 45, 1]);
}

#[test]
fn the_last_two_versions_and_pinned_ones_are_never_taken() {
    let mut bench = Bench::new(8000);
    for n in 1..=6 {
        bench.run([version("a", n), pin("a", "good", Some(1))]).unwrap();
    }
    let refused = bench.run([filler("f", 5000)]);
    assert!(matches!(refused, Err(WriteError::QuotaExceeded { quota: 8000, .. })), "{refused:?}");
    assert_eq!(bench.versions("a").len(), 6, "a refused write sheds nothing");
    bench.run([filler("f", 4000)]).unwrap();
    assert_eq!(bench.versions("a"), [6, 5, 1]);
}

#[test]
fn a_full_store_keeps_room_for_what_is_urgent() {
    let mut bench = Bench::new(2000);
    bench.run([version("a", 1)]).unwrap();
    bench.stamp.quota_bytes = bench.state.usage.total();
    let mut passes = |urgency, op| bench.write(&Txn { urgency, ..txn([op]) }).is_ok();
    assert!(!passes(Urgency::Ordinary, filler("b", 1)));
    assert!(passes(Urgency::Ordinary, version("a", 2)), "it adds only to history");
    assert!(passes(Urgency::Urgent, filler("c", 60_000)));
    assert!(!passes(Urgency::Urgent, filler("d", 10_000)));
    assert!(passes(Urgency::Vital, filler("e", 10_000)));
    assert!(passes(Urgency::Ordinary, Op::Delete { key: key("c") }));
}

#[test]
fn the_memory_quota_counts_no_old_body() {
    let mut bench = Bench::new(1 << 30);
    bench.stamp.memory_quota_bytes = 10_000;
    for n in 1..=12 {
        bench.run([version("a", n)]).unwrap();
    }
    assert!(bench.state.fill().used > 12_000 && bench.versions("a").len() == 12);
    let refused = bench.run([filler("f", 9000)]);
    assert!(matches!(refused, Err(WriteError::MemoryQuotaExceeded { quota: 10_000, .. })));
    bench.run([filler("f", 5000)]).unwrap();
    assert!(bench.state.fill().memory <= 10_000 && bench.versions("a").len() < 12);
}

#[test]
fn entries_of_version_1_keep_their_outcome() {
    let mut bench = Bench::new(6000);
    bench.stamp.version = 0;
    for n in 1..=9 {
        bench.run([version("old", n), pin("old", "good", Some(1))]).unwrap();
    }
    assert_eq!(bench.versions("old"), [9, 8, 7, 6, 1]);
    assert!(bench.run([filler("f", 4500)]).is_err());
    bench.run([filler("f", 3000)]).unwrap();
    assert_eq!(bench.versions("old"), [9, 1]);
    bench.stamp.quota_bytes = 10;
    assert!(bench.run([version("old", 10)]).unwrap().changed);
}
