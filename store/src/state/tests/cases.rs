use prost::Message;

use super::*;
use crate::{
    Condition, Idempotency,
    format::Verdict,
    state::{
        edit::{MAX_DELETED, MAX_PINS},
        replies::{KEY_LIFETIME_MS, MAX_KEY_BYTES, MAX_KEYS, Replies},
        rows::digest,
    },
};

const LARGE_QUOTA: u64 = 1 << 40;

fn keyed(key: &str, fingerprint: &'static str, ops: impl Into<Vec<Op>>) -> Txn {
    let (fingerprint, reply) = (fingerprint.into(), "first reply".into());
    let idempotency = Idempotency { key: key.into(), fingerprint, reply };
    Txn { idempotency: Some(idempotency), ..txn(ops) }
}

fn absent(name: &str) -> Vec<Condition> {
    vec![Condition::Record { key: key(name), revision: None }]
}

#[test]
fn the_epoch_is_the_time_of_the_first_command() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    assert_eq!(fixture.state.view().epoch, 0);
    fixture.run([]).unwrap();
    fixture.stamp.time_ms += 60_000;
    fixture.run([]).unwrap();
    assert_eq!((fixture.state.epoch, fixture.state.revision), (1_700_000_000, 0));
}

#[test]
fn a_failing_op_undoes_those_before_it() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    fixture.run([set("a", "1", 5)]).unwrap();
    let before = fixture.state.clone();
    let error = fixture.run([set("a", "2", 5), delete("a"), pin("a", "good", Some(1))]);
    assert_eq!(error, Err(WriteError::Invalid("test/a has no version 1 to pin".into())));
    assert_eq!((fixture.state.view(), fixture.state.fill()), (before.view(), before.fill()));
    assert_eq!(fixture.versions("a"), [1]);
}

#[test]
fn a_transaction_can_pin_the_version_that_it_pushes_out() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    fixture.run([set("a", "1", 1)]).unwrap();
    fixture.run([set("a", "2", 1), pin("a", "good", Some(1))]).unwrap();
    fixture.run([set("a", "3", 1)]).unwrap();
    assert_eq!(fixture.versions("a"), [3, 1]);
    assert_eq!(fixture.state.histories.versions(&key("a"), Some(3), 1)[0].version, 1);
    assert_eq!(fixture.at("a", 1).unwrap().item("g", "x").unwrap().body, "1");
    fixture.run([pin("a", "good", None)]).unwrap();
    assert_eq!((fixture.versions("a"), fixture.state.bodies.by_hash.len()), (vec![3], 1));
}

#[test]
fn equal_bodies_travel_once_and_share_memory() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let carried = |fixture: &Fixture, op| prepare(&fixture.state, &txn([op])).bodies.len();
    let twice = edit("a", &[("x", "same"), ("y", "same")], &[], 5);
    assert_eq!(carried(&fixture, twice.clone()), 1);
    fixture.run([twice]).unwrap();
    assert_eq!(carried(&fixture, edit("b", &[("z", "same")], &[], 0)), 0);
    fixture.run([edit("b", &[("z", "same")], &[], 0)]).unwrap();
    let address =
        |record, item| fixture.state.records[&key(record)].item("g", item).unwrap().body.as_ptr();
    assert_eq!([address("a", "x"), address("a", "y")], [address("b", "z"); 2]);
}

#[test]
fn records_with_equal_items_share_their_index_also_after_a_restart() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let names: Vec<String> = (0..200).map(|n| n.to_string()).collect();
    let puts: Vec<(&str, &str)> = names.iter().map(|name| (&**name, &**name)).collect();
    for record in ["a", "b", "c"] {
        fixture.run([edit(record, &puts, &[], 5)]).unwrap();
        fixture.run([edit(record, &[("7", "changed")], &["8"], 5)]).unwrap();
    }
    for state in [&fixture.state, &fixture.reloaded()] {
        let item = |record, name| state.records[&key(record)].item("g", name).unwrap();
        assert_eq!(
            [item("a", "6"), item("a", "7"), item("c", "6")].map(|it| it.revision),
            [1, 2, 5]
        );
        // One chunk has it, and the table of bodies.
        for item in state.records[&key("a")].groups["g"].items.values() {
            assert_eq!(std::sync::Arc::strong_count(item.content), 2);
        }
    }
}

#[test]
fn a_body_collected_meanwhile_is_asked_for() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    fixture.run([set("a", "body", 0)]).unwrap();
    let write = txn([set("b", "body", 0)]);
    let mut command = fixture.command(&write);
    let delete = pb::Command { member: 2, ..fixture.command(&txn([delete("a")])) };
    fixture.apply(&delete);
    assert_eq!(fixture.apply(&command).verdict(), Verdict::MissingBody);
    command.action = Some(pb::Action::Txn(prepare(&State::default(), &write)));
    assert!(fixture.apply(&command).changed);
}

#[test]
fn one_change_in_a_large_record_costs_the_same_as_in_a_small_one() {
    let cost = |items: usize| {
        let mut fixture = Fixture::new(LARGE_QUOTA);
        let names: Vec<String> = (0..items).map(|n| format!("{n:05}")).collect();
        let mut puts: Vec<(&str, &str)> = names.iter().map(|name| (&**name, &**name)).collect();
        fixture.run([edit("a", &puts, &[], 5)]).unwrap();
        let before = fixture.state.clone();
        puts[1].1 = "changed";
        let conditions = vec![Condition::Record { key: key("a"), revision: Some(1) }];
        let command = fixture.command(&Txn { conditions, ..txn([edit("a", &puts, &[], 5)]) });
        fixture.apply(&command);
        (command.encoded_len(), fixture.state.usage().total() - before.usage().total())
    };
    assert_eq!(cost(20_000), cost(2));
}

#[test]
fn an_idempotency_key_goes_before_conditions_and_lasts_a_day() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let create = Txn { conditions: absent("a"), ..keyed("k", "f", [set("a", "1", 5)]) };
    let first = fixture.write(&create).unwrap();
    fixture.run([set("a", "2", 5)]).unwrap();
    fixture.stamp.time_ms += KEY_LIFETIME_MS - 1;
    let replay = Committed { replayed: true, reply: "first reply".into(), ..first };
    assert_eq!(fixture.write(&create), Ok(replay));
    assert_eq!(fixture.write(&keyed("k", "other", [])), Err(WriteError::KeyReused));
    fixture.stamp.time_ms += 1;
    assert_eq!(fixture.write(&create), Err(WriteError::Conflict));
    assert_eq!(fixture.state.replies.replay("k", b"f"), None, "a conflict records nothing");
    assert!(!fixture.write(&keyed("k", "no ops", [])).unwrap().replayed);
    assert!(fixture.write(&keyed("k", "no ops", [])).unwrap().replayed);
}

#[test]
fn idempotency_keys_are_bounded_in_number_and_bytes() {
    let fill = |keys: usize, reply: Bytes| {
        let mut replies = Replies::default();
        for position in 0..keys as u64 {
            let (key, reply) = (position.to_string(), reply.clone());
            let request = pb::Idempotency { key, reply, ..Default::default() };
            replies.insert(pb::ReplyRow { position, request, ..Default::default() });
        }
        replies.expire(0);
        (replies.rows.len(), replies.rows.get_min().unwrap().0)
    };
    assert_eq!(fill(MAX_KEYS + 3, Bytes::new()), (MAX_KEYS, 3));
    assert_eq!(fill(20, vec![0; MAX_KEY_BYTES / 16].into()), (15, 5));
}

#[test]
fn a_request_applies_at_most_once_however_late_its_copy_comes() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let create = fixture.command(&Txn { conditions: absent("a"), ..txn([edit("a", &[], &[], 5)]) });
    let first = fixture.apply(&create);
    let overlapping =
        pb::Command { settled: create.sequence, ..fixture.command(&txn([delete("a")])) };
    fixture.apply(&overlapping);
    assert_eq!(fixture.apply(&create), first, "its sender still waits");

    fixture.run([]).unwrap();
    assert_eq!(fixture.apply(&create).verdict(), Verdict::Abandoned);
    assert_eq!(fixture.state.sessions.0[&1].outcomes.len(), 1);

    let restarted = pb::Command { boot: 2, sequence: 1, settled: 1, ..fixture.command(&txn([])) };
    assert_eq!(fixture.apply(&restarted).verdict(), Verdict::Done);
    let of_earlier_boot = pb::Command { sequence: 99, ..create };
    assert_eq!(fixture.apply(&of_earlier_boot).verdict(), Verdict::Abandoned);
    assert!(fixture.state.records.is_empty());
}

#[test]
fn the_first_folder_admitted_keeps_the_member_id() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    for instance in ["first", "second"] {
        let action = Some(pb::Action::Admit(pb::Admit { member: 3, instance: instance.into() }));
        let command = pb::Command { action, ..fixture.command(&txn([])) };
        fixture.apply(&command);
    }
    assert_eq!(fixture.reloaded().members[&3].instance, "first");
}

#[test]
fn the_oldest_deletion_is_forgotten_first() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let cycle = |name: &str| [edit(name, &[], &[], 0), delete(name)];
    fixture.run(cycle("z")).unwrap();
    fixture.run((0..MAX_DELETED).flat_map(|n| cycle(&n.to_string())).collect::<Vec<_>>()).unwrap();
    assert_eq!(fixture.state.deleted.len(), MAX_DELETED);
    assert_eq!(fixture.state.deleted.get(&key("z")), None);
}

#[test]
fn transactions_beyond_the_bounds_are_refused() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let version = edit("a", &[], &[], 5);
    assert!(matches!(fixture.run([version.clone(), version.clone()]), Err(WriteError::Invalid(_))));
    let pins = (0..=MAX_PINS).map(|n| pin("a", &n.to_string(), Some(1)));
    let ops: Vec<_> = [version].into_iter().chain(pins).collect();
    assert!(matches!(fixture.run(ops), Err(WriteError::Invalid(_))));
    let long = fixture.run([edit(&"n".repeat(1 << 17), &[], &[], 0)]);
    assert!(matches!(long, Err(WriteError::TooLarge { what: "a name", .. })));
    let puts = (0..256).map(|_| Put { body: vec![0; 1 << 20].into(), ..Put::default() }).collect();
    let large =
        fixture.run([Op::Edit { key: key("a"), puts, removes: vec![], meta: None, version: None }]);
    assert!(matches!(large, Err(WriteError::TooLarge { what: "the transaction", .. })));
}

#[test]
fn a_note_follows_a_change_only_and_never_fails_it() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let note =
        |name| Op::Note { key: key(name), entry: NewVersion { keep: 2, ..Default::default() } };
    for body in ["1", "2", "2", "3", "3"] {
        fixture.run([set("a", body, 1), note("trail")]).unwrap();
    }
    assert_eq!((fixture.versions("trail"), fixture.state.revision), (vec![3, 2], 3));
    assert!(matches!(fixture.run([note("trail"), note("trail")]), Err(WriteError::Invalid(_))));
    fixture.stamp.quota_bytes = 1;
    fixture.run([set("a", "4", 1), note("new")]).unwrap();
    assert_eq!(fixture.versions("new"), [1]);
    assert_eq!(fixture.reloaded(), fixture.state);
}

#[test]
fn the_hash_covers_history_and_bodies_but_not_what_varies_within_a_revision() {
    let after = |first: &str| {
        let mut fixture = Fixture::new(LARGE_QUOTA);
        fixture.run([set("a", first, 5)]).unwrap();
        fixture.run([set("a", "same", 5)]).unwrap();
        fixture
    };
    let hash = |fixture: &Fixture| {
        digest(&fixture.state, |hash| fixture.bodies.get(hash).cloned().ok_or(())).unwrap()
    };
    let (mut fixture, original) = (after("one"), hash(&after("one")));
    assert_ne!(hash(&after("two")), original);
    fixture.stamp.quota_bytes -= 1;
    fixture.write(&keyed("key", "f", [])).unwrap();
    assert_eq!(hash(&fixture), original);
    fixture.bodies.insert(BodyHash::of(b"one"), "rot".into());
    assert_ne!(hash(&fixture), original);
}

#[test]
fn the_version_only_rises_and_gates_renaming() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    let rename = || [Op::Rename { key: key("a"), to: key("b") }];
    fixture.stamp.version = 0;
    fixture.run([set("a", "1", 5)]).unwrap();
    assert_eq!(fixture.state.view().version, 1);
    assert!(matches!(fixture.run(rename()), Err(WriteError::Invalid(_))));
    fixture.stamp.version = 2;
    fixture.run([]).unwrap();
    fixture.stamp.version = 0;
    assert!(fixture.run(rename()).unwrap().changed);
    assert_eq!((fixture.state.view().version, fixture.versions("b")), (2, vec![1]));
    assert_eq!(fixture.reloaded(), fixture.state);
}

#[test]
fn a_full_store_takes_a_longer_key() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    fixture.run([set("a", "1", 5)]).unwrap();
    fixture.stamp.quota_bytes = fixture.state.usage().total();
    assert!(fixture.run([Op::Rename { key: key("a"), to: key("a longer key") }]).unwrap().changed);
}

#[test]
fn a_jump_of_the_leaders_clock_expires_no_idempotency_key() {
    let mut fixture = Fixture::new(LARGE_QUOTA);
    fixture.stamp.steady_ms = 1000;
    fixture.write(&keyed("k", "f", [])).unwrap();
    fixture.stamp.time_ms += 2 * KEY_LIFETIME_MS;
    assert!(fixture.write(&keyed("k", "f", [])).unwrap().replayed);
    fixture.stamp.steady_ms += KEY_LIFETIME_MS;
    assert!(!fixture.write(&keyed("k", "f", [])).unwrap().replayed);
}
