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
fn history_is_taken_from_the_record_that_has_the_most() {
    let mut fixture = Fixture::new(12_000);
    for n in 1..=3 {
        fixture.run([version("q", n)]).unwrap();
    }
    for n in 1..=50 {
        fixture.run([version("c", n), pin("c", "good", Some(1))]).unwrap();
        assert!(fixture.state.usage().total() <= 12_000);
    }
    assert_eq!(fixture.versions("q"), [3, 2, 1]);
    assert_eq!(fixture.versions("c"), [50, 49, 48, 47, 46, 45, 1]);
}

#[test]
fn the_last_two_versions_and_pinned_ones_are_never_taken() {
    let mut fixture = Fixture::new(8000);
    for n in 1..=6 {
        fixture.run([version("a", n), pin("a", "good", Some(1))]).unwrap();
    }
    let refused = fixture.run([filler("f", 5000)]);
    assert!(matches!(refused, Err(WriteError::QuotaExceeded { quota: 8000, .. })), "{refused:?}");
    assert_eq!(fixture.versions("a").len(), 6, "a refused write sheds nothing");
    fixture.run([filler("f", 4000)]).unwrap();
    assert_eq!(fixture.versions("a"), [6, 5, 1]);
}

#[test]
fn a_full_store_keeps_a_reserve_for_urgent_writes() {
    let mut fixture = Fixture::new(2000);
    fixture.run([version("a", 1)]).unwrap();
    fixture.stamp.quota_bytes = fixture.state.usage().total();
    let mut passes = |urgency, op| fixture.write(&Txn { urgency, ..txn([op]) }).is_ok();
    assert!(!passes(Urgency::Ordinary, filler("b", 1)));
    assert!(passes(Urgency::Ordinary, version("a", 2)), "it adds only to history");
    assert!(passes(Urgency::Urgent, filler("c", 60_000)));
    assert!(!passes(Urgency::Urgent, filler("d", 10_000)));
    assert!(passes(Urgency::Vital, filler("e", 10_000)));
    assert!(passes(Urgency::Ordinary, delete("c")));
}

#[test]
fn the_memory_quota_counts_no_old_body() {
    let mut fixture = Fixture::new(1 << 30);
    fixture.stamp.memory_quota_bytes = 10_000;
    for n in 1..=12 {
        fixture.run([version("a", n)]).unwrap();
    }
    assert!(fixture.state.fill().used > 12_000 && fixture.versions("a").len() == 12);
    let refused = fixture.run([filler("f", 9000)]);
    assert!(matches!(refused, Err(WriteError::MemoryQuotaExceeded { quota: 10_000, .. })));
    fixture.run([filler("f", 5000)]).unwrap();
    assert!(fixture.state.fill().memory <= 10_000 && fixture.versions("a").len() < 12);
}

#[test]
fn entries_of_version_1_keep_their_outcome() {
    let mut fixture = Fixture::new(6000);
    fixture.stamp.version = 0;
    for n in 1..=9 {
        fixture.run([version("old", n), pin("old", "good", Some(1))]).unwrap();
    }
    assert_eq!(fixture.versions("old"), [9, 8, 7, 6, 1]);
    assert!(fixture.run([filler("f", 4500)]).is_err());
    fixture.run([filler("f", 3000)]).unwrap();
    assert_eq!(fixture.versions("old"), [9, 1]);
    fixture.stamp.quota_bytes = 10;
    assert!(fixture.run([version("old", 10)]).unwrap().changed);
}
