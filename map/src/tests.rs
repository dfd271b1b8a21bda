use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use crate::{Chunks, Named, SharedMap, Slot};

#[derive(Debug, PartialEq)]
struct Value(Arc<str>, u8);

impl Named for Value {
    fn name(this: &Arc<Value>) -> &Arc<str> {
        &this.0
    }

    fn chunks() -> &'static Chunks<Value> {
        static CHUNKS: Chunks<Value> = Chunks::new(Default::default);
        &CHUNKS
    }
}

/// A value's number and its revision.
type Model = BTreeMap<String, (u8, u64)>;

fn plain(slot: Slot<'_, Value>) -> (u8, u64) {
    (slot.1, slot.revision)
}

/// The addresses of the chunks' contents.
fn memory<C: Named + ?Sized>(map: &SharedMap<C>) -> Vec<usize> {
    map.chunks().iter().map(|chunk| Arc::as_ptr(&chunk.contents).addr()).collect()
}

fn assert_same(map: &SharedMap<Value>, model: &Model, name: &str) {
    assert_eq!(map.len(), model.len());
    assert_eq!(map.get(name).map(plain), model.get(name).copied());
    assert_eq!(map.contains_key(name), model.contains_key(name));
    for start in [Bound::Unbounded, Bound::Included(name), Bound::Excluded(name)] {
        let expected = model.range::<str, _>((start, Bound::Unbounded));
        let found = map.starting_at(start).map(|(name, slot)| (&**name, plain(slot)));
        assert!(found.eq(expected.map(|(name, value)| (name.as_str(), *value))), "{start:?}");
    }
    assert!(map.keys().map(|name| &**name).eq(model.keys().map(String::as_str)));
    let owned = map.clone().into_values().map(|(value, revision)| (value.1, revision));
    assert!(owned.eq(model.values().copied()));
}

#[test]
fn it_behaves_as_a_btree_map_and_shares_with_an_equal_map_of_any_history() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let names: Vec<_> = (0..[3, 40, 300][seed as usize % 3]).map(|_| random.u32(..)).collect();
        let (mut map, mut model) = (SharedMap::<Value>::default(), Model::new());
        let mut earlier = vec![(map.clone(), model.clone())];
        for step in 0..1500 {
            let name = names[random.usize(..names.len())].to_string();
            // The map fills and drains in turn.
            let (old, expected) = if random.u8(..10) < [9, 1, 5][step / 500] {
                let (number, revision) = (random.u8(..2), random.u64(..=seed % 4));
                let value = Arc::new(Value(name.as_str().into(), number));
                (map.insert(value, revision), model.insert(name, (number, revision)))
            } else {
                (map.remove(&name), model.remove(&name))
            };
            assert_eq!(old.map(|(value, revision)| (value.1, revision)), expected, "seed {seed}");
            if random.u8(..30) > 0 {
                continue;
            }

            let (before, was) =
                &earlier[random.usize(earlier.len().saturating_sub(3)..earlier.len())];
            let all: BTreeSet<_> = was.keys().chain(model.keys()).collect();
            let sides = all.into_iter().map(|n| (&**n, was.get(n).copied(), model.get(n).copied()));
            let changes = before.changes(&map).map(|(n, a, b)| (&**n, a.map(plain), b.map(plain)));
            assert!(changes.eq(sides.filter(|(_, a, b)| a != b)), "seed {seed}");
            assert_eq!(*before == map, *was == model);

            let mut contents: Vec<_> = map.contents().cloned().collect();
            random.shuffle(&mut contents);
            let mut other = SharedMap::default();
            contents.into_iter().for_each(|value| _ = other.insert(value, 99));
            map.share();
            other.share();
            assert_eq!(memory(&map), memory(&other), "seed {seed}");
            earlier.push((map.clone(), model.clone()));
        }
        for (map, model) in &earlier {
            assert_same(map, model, &names[random.usize(..names.len())].to_string());
        }
    }
}

#[test]
fn names_are_shared_by_value_and_one_more_costs_at_most_two_chunks() {
    let set = |own: &str| {
        let mut set = SharedMap::<str>::default();
        (0..1000).for_each(|n| _ = set.insert(format!("svc-{n}").into(), 0));
        set.insert(own.into(), 0);
        set.share();
        set
    };
    let base = set("svc-0");
    let known: HashSet<_> = memory(&base).into_iter().collect();
    assert!(known.len() > 15, "{}", known.len());
    for n in 0..40 {
        let own = memory(&set(&format!("svc-{n}-own")));
        assert!((1..=2).contains(&own.iter().filter(|chunk| !known.contains(chunk)).count()));
    }
}

#[test]
fn a_shared_chunk_is_freed_with_its_last_map() {
    let (value, mut map) = (Arc::new(Value("a".into(), 0)), SharedMap::default());
    map.insert(value.clone(), 1);
    map.share();
    drop(map);
    assert_eq!(Arc::strong_count(&value), 1);
}
