use prost::Message;

use super::*;
use crate::{
    Condition, Idempotency,
    format::Verdict,
    state::{
        edit::{MAX_DELETED, MAX_PINS},
        replies::{KEY_LIFETIME_MS, MAX_KEY_BYTES, MAX_KEYS, Replies},
    },
};

const ROOMY: u64 = 1 << 40;

fn keyed(key: &str, fingerprint: &'static str, ops: impl Into<Vec<Op>>) -> Txn {
    let idempotency = Idempotency {
        key: key.into(),
        fingerprint: fingerprint.into(),
        reply: "first reply".into(),
    };
    Txn { idempotency: Some(idempotency), ..txn(ops) }
}

fn absent(name: &str) -> Vec<Condition> {
    vec![Condition::Record { key: key(name), revision: None }]
}

#[test]
fn the_epoch_is_the_time_of_the_first_command() {
    let mut bench = Bench::new(ROOMY);
    assert_eq!(bench.state.view().epoch, 0);
    bench.run([]).unwrap();
    bench.stamp.time_ms += 60_000;
    bench.run([]).unwrap();
    assert_eq!((bench.state.epoch, bench.state.revision), (1_700_000_000, 0));
}

#[test]
fn a_failing_op_undoes_those_before_it() {
    let mut bench = Bench::new(ROOMY);
    bench.run([edit("a", &[("x", "1")], &[], 5)]).unwrap();
    let before = bench.state.clone();
    let error = bench.run([
        edit("a", &[("x", "2")], &[], 5),
        Op::Delete { key: key("a") },
        pin("a", "good", Some(1)),
    ]);
    assert_eq!(error, Err(WriteError::Invalid("test/a has no version 1 to pin".into())));
    assert_eq!((bench.state.view(), bench.state.usage), (before.view(), before.usage));
    assert_eq!(bench.versions("a"), [1]);
}

#[test]
fn a_transaction_can_pin_the_version_that_it_pushes_out() {
    let mut bench = Bench::new(ROOMY);
    bench.run([edit("a", &[("x", "1")], &[], 1)]).unwrap();
    bench.run([edit("a", &[("x", "2")], &[], 1), pin("a", "good", Some(1))]).unwrap();
    bench.run([edit("a", &[("x", "3")], &[], 1)]).unwrap();
    assert_eq!(bench.versions("a"), [3, 1]);
    assert_eq!(bench.state.history(&key("a"), Some(3), 1)[0].version, 1);
    assert_eq!(bench.at("a", 1).unwrap().item("g", "x").unwrap().body, "1");
    bench.run([pin("a", "good", None)]).unwrap();
    assert_eq!((bench.versions("a"), bench.state.bodies.len()), (vec![3], 1));
}

#[test]
fn equal_bodies_travel_once_and_share_memory() {
    let mut bench = Bench::new(ROOMY);
    let carried = |bench: &Bench, op| bench.state.prepare(&txn([op])).bodies.len();
    let twice = edit("a", &[("x", "same"), ("y", "same")], &[], 5);
    assert_eq!(carried(&bench, twice.clone()), 1);
    bench.run([twice]).unwrap();
    assert_eq!(carried(&bench, edit("b", &[("z", "same")], &[], 0)), 0);
    bench.run([edit("b", &[("z", "same")], &[], 0)]).unwrap();
    let address =
        |record, item| bench.state.records[&key(record)].item("g", item).unwrap().body.as_ptr();
    assert_eq!([address("a", "x"), address("a", "y")], [address("b", "z"); 2]);
}

#[test]
fn a_body_collected_meanwhile_is_asked_for() {
    let mut bench = Bench::new(ROOMY);
    bench.run([edit("a", &[("x", "body")], &[], 0)]).unwrap();
    let write = txn([edit("b", &[("x", "body")], &[], 0)]);
    let mut command = bench.command(&write);
    let delete = pb::Command { member: 2, ..bench.command(&txn([Op::Delete { key: key("a") }])) };
    bench.apply(&delete);
    assert_eq!(bench.apply(&command).verdict(), Verdict::MissingBody);
    command.action = Some(pb::Action::Txn(State::default().prepare(&write)));
    assert!(bench.apply(&command).changed);
}

#[test]
fn one_change_in_a_large_record_costs_the_same_as_in_a_small_one() {
    let cost = |items: usize| {
        let mut bench = Bench::new(ROOMY);
        let names: Vec<String> = (0..items).map(|n| format!("{n:05}")).collect();
        let mut puts: Vec<(&str, &str)> = names.iter().map(|name| (&**name, &**name)).collect();
        bench.run([edit("a", &puts, &[], 5)]).unwrap();
        let before = bench.state.clone();
        puts[1].1 = "changed";
        let conditions = vec![Condition::Record { key: key("a"), revision: Some(1) }];
        let command = bench.command(&Txn { conditions, ..txn([edit("a", &puts, &[], 5)]) });
        bench.apply(&command);
        (command.encoded_len(), bench.state.usage.total() - before.usage.total())
    };
    assert_eq!(cost(20_000), cost(2));
}

#[test]
fn an_idempotency_key_goes_before_conditions_and_lasts_a_day() {
    let mut bench = Bench::new(ROOMY);
    let create =
        Txn { conditions: absent("a"), ..keyed("k", "f", [edit("a", &[("x", "1")], &[], 5)]) };
    let first = bench.write(&create).unwrap();
    bench.run([edit("a", &[("x", "2")], &[], 5)]).unwrap();
    bench.stamp.time_ms += KEY_LIFETIME_MS - 1;
    assert_eq!(
        bench.write(&create),
        Ok(Committed { replayed: true, reply: "first reply".into(), ..first })
    );
    assert_eq!(bench.write(&keyed("k", "other", [])), Err(WriteError::KeyReused));
    bench.stamp.time_ms += 1;
    assert_eq!(bench.write(&create), Err(WriteError::Conflict));
    assert_eq!(bench.state.replay("k", b"f"), None, "a conflict records nothing");
    assert!(!bench.write(&keyed("k", "no ops", [])).unwrap().replayed);
    assert!(bench.write(&keyed("k", "no ops", [])).unwrap().replayed);
}

#[test]
fn idempotency_keys_are_bounded_in_number_and_bytes() {
    let fill = |keys: usize, reply: Bytes| {
        let mut replies = Replies::default();
        for position in 0..keys as u64 {
            let request = pb::Idempotency {
                key: position.to_string(),
                reply: reply.clone(),
                ..Default::default()
            };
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
    let mut bench = Bench::new(ROOMY);
    let create = bench.command(&Txn { conditions: absent("a"), ..txn([edit("a", &[], &[], 5)]) });
    let first = bench.apply(&create);
    let overlapping = pb::Command {
        settled: create.sequence,
        ..bench.command(&txn([Op::Delete { key: key("a") }]))
    };
    bench.apply(&overlapping);
    assert_eq!(bench.apply(&create), first, "its sender still waits");

    bench.run([]).unwrap();
    assert_eq!(bench.apply(&create).verdict(), Verdict::Abandoned);
    assert_eq!(bench.state.writers[&1].outcomes.len(), 1);

    let restarted = pb::Command { boot: 2, sequence: 1, settled: 1, ..bench.command(&txn([])) };
    assert_eq!(bench.apply(&restarted).verdict(), Verdict::Done);
    assert_eq!(bench.apply(&pb::Command { sequence: 99, ..create }).verdict(), Verdict::Abandoned);
    assert!(bench.state.records.is_empty());
}

#[test]
fn the_first_folder_admitted_keeps_the_seat() {
    let mut bench = Bench::new(ROOMY);
    for instance in ["first", "second"] {
        let action = Some(pb::Action::Admit(pb::Admit { member: 3, instance: instance.into() }));
        let command = pb::Command { action, ..bench.command(&txn([])) };
        bench.apply(&command);
    }
    assert_eq!(bench.reloaded().members[&3].instance, "first");
}

#[test]
fn the_oldest_deletion_is_forgotten_first() {
    let mut bench = Bench::new(ROOMY);
    let cycle = |name: &str| [edit(name, &[], &[], 0), Op::Delete { key: key(name) }];
    bench.run(cycle("z")).unwrap();
    bench.run((0..MAX_DELETED).flat_map(|n| cycle(&n.to_string())).collect::<Vec<_>>()).unwrap();
    assert_eq!(
        (bench.state.deleted.len(), bench.state.deleted.get(&key("z"))),
        (MAX_DELETED, None)
    );
}

#[test]
fn transactions_beyond_the_bounds_are_refused() {
    let mut bench = Bench::new(ROOMY);
    let version = edit("a", &[], &[], 5);
    assert!(matches!(bench.run([version.clone(), version.clone()]), Err(WriteError::Invalid(_))));
    let pins = (0..=MAX_PINS).map(|n| pin("a", &n.to_string(), Some(1)));
    assert!(matches!(
        bench.run([version].into_iter().chain(pins).collect::<Vec<_>>()),
        Err(WriteError::Invalid(_))
    ));
    let long = bench.run([edit(&"n".repeat(1 << 17), &[], &[], 0)]);
    assert!(matches!(long, Err(WriteError::TooLarge { what: "a name", .. })));
    let puts = (0..256).map(|_| Put { body: vec![0; 1 << 20].into(), ..Put::default() }).collect();
    let large =
        bench.run([Op::Edit { key: key("a"), puts, removes: vec![], meta: None, version: None }]);
    assert!(matches!(large, Err(WriteError::TooLarge { what: "the transaction", .. })));
}

#[test]
fn a_note_follows_a_change_only_and_never_fails_it() {
    let mut bench = Bench::new(ROOMY);
    let note =
        |name| Op::Note { key: key(name), entry: NewVersion { keep: 2, ..Default::default() } };
    for body in ["1", "2", "2", "3", "3"] {
        bench.run([edit("a", &[("x", body)], &[], 1), note("trail")]).unwrap();
    }
    assert_eq!((bench.versions("trail"), bench.state.revision), (vec![3, 2], 3));
    assert!(matches!(bench.run([note("trail"), note("trail")]), Err(WriteError::Invalid(_))));
    bench.stamp.quota_bytes = 1;
    bench.run([edit("a", &[("x", "4")], &[], 1), note("new")]).unwrap();
    assert_eq!(bench.versions("new"), [1]);
    assert_eq!(bench.reloaded(), bench.state);
}

#[test]
fn the_hash_covers_history_and_bodies_but_not_what_varies_within_a_revision() {
    let after = |first: &str| {
        let mut bench = Bench::new(ROOMY);
        bench.run([edit("a", &[("x", first)], &[], 5)]).unwrap();
        bench.run([edit("a", &[("x", "same")], &[], 5)]).unwrap();
        bench
    };
    let hash =
        |bench: &Bench| bench.state.digest(|it| bench.bodies.get(it).cloned().ok_or(())).unwrap();
    let (mut bench, original) = (after("one"), hash(&after("one")));
    assert_ne!(hash(&after("two")), original);
    bench.stamp.quota_bytes -= 1;
    bench.write(&keyed("key", "f", [])).unwrap();
    assert_eq!(hash(&bench), original);
    bench.bodies.insert(BodyHash::of(b"one"), "rot".into());
    assert_ne!(hash(&bench), original);
}

#[test]
fn the_version_only_rises_and_gates_renaming() {
    let mut bench = Bench::new(ROOMY);
    let rename = || [Op::Rename { key: key("a"), to: key("b") }];
    bench.stamp.version = 0;
    bench.run([edit("a", &[("x", "1")], &[], 5)]).unwrap();
    assert_eq!(bench.state.view().version, 1);
    assert!(matches!(bench.run(rename()), Err(WriteError::Invalid(_))));
    bench.stamp.version = 2;
    bench.run([]).unwrap();
    bench.stamp.version = 0;
    assert!(bench.run(rename()).unwrap().changed);
    assert_eq!((bench.state.view().version, bench.versions("b")), (2, vec![1]));
    assert_eq!(bench.reloaded(), bench.state);
}

#[test]
fn a_full_store_takes_a_longer_key() {
    let mut bench = Bench::new(ROOMY);
    bench.run([edit("a", &[("x", "1")], &[], 5)]).unwrap();
    bench.stamp.quota_bytes = bench.state.usage.total();
    assert!(bench.run([Op::Rename { key: key("a"), to: key("a longer key") }]).unwrap().changed);
}

#[test]
fn a_jump_of_the_leaders_clock_expires_no_idempotency_key() {
    let mut bench = Bench::new(ROOMY);
    bench.stamp.steady_ms = 1000;
    bench.write(&keyed("k", "f", [])).unwrap();
    bench.stamp.time_ms += 2 * KEY_LIFETIME_MS;
    assert!(bench.write(&keyed("k", "f", [])).unwrap().replayed);
    bench.stamp.steady_ms += KEY_LIFETIME_MS;
    assert!(!bench.write(&keyed("k", "f", [])).unwrap().replayed);
}
