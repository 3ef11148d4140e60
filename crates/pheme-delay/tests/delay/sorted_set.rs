use std::collections::BTreeSet;

use pheme_delay::SortedSet;

/// Grows a set to many chunks and empties it again, several times, with items that `pick` chooses.
fn check_against_btree_set(pick: impl Fn(&mut fastrand::Rng, i32) -> i32) {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut set, mut model) = (SortedSet::new(), BTreeSet::new());
    let mut frozen = (set.clone(), model.clone());
    for step in 0..80_000 {
        let item = pick(&mut random, step);
        let insert_percent = if step % 20_000 < 9_000 { 85 } else { 15 };
        if random.u8(0..100) < insert_percent {
            assert_eq!(set.insert(item), model.insert(item));
        } else if random.u8(0..4) == 0 {
            assert_eq!(set.pop_first(), model.pop_first());
        } else {
            let earlier = random.i32(0..=step);
            let wanted = pick(&mut random, earlier);
            let present = model.range(wanted..).next().copied().unwrap_or(item);
            assert_eq!(set.remove(&present), model.remove(&present));
        }
        assert_eq!(set.contains(&item), model.contains(&item));
        assert_eq!(set.len(), model.len());
        assert_eq!((set.first(), set.last()), (model.first().copied(), model.last().copied()));
        if step % 701 == 0 {
            assert!(set.iter_from(&item).eq(model.range(item..).copied()));
            assert!(frozen.0.iter().eq(frozen.1), "a clone saw later changes");
            frozen = (set.clone(), model.clone());
        }
    }
}

/// A large set searches its chunks in another way.
#[test]
fn a_large_set_behaves_as_a_btree_set() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut set, mut model) = (SortedSet::new(), BTreeSet::new());
    for _ in 0..200_000 {
        let item = random.i32(0..100_000);
        if random.u8(0..4) == 0 {
            assert_eq!(set.remove(&item), model.remove(&item));
        } else {
            assert_eq!(set.insert(item), model.insert(item));
        }
    }
    assert!(set.len() > 60_000 && set.iter().eq(model));
}

#[test]
fn random_items_behave_as_in_a_btree_set() {
    check_against_btree_set(|random, _| random.i32(0..20_000));
}

#[test]
fn ascending_items_behave_as_in_a_btree_set() {
    check_against_btree_set(|_, step| step);
}

#[test]
fn nearly_ascending_items_behave_as_in_a_btree_set() {
    check_against_btree_set(|random, step| step + random.i32(0..900));
}

#[test]
fn descending_items_behave_as_in_a_btree_set() {
    check_against_btree_set(|_, step| -step);
}
