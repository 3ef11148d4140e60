//! Both queues against a list that is searched on every call.

use std::collections::BTreeSet;
use std::time::Duration;

use pheme_delay::{LoadHistory, ManualClock, Message, Millis, PlainQueue, TimeDelayQueue};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use crate::load::naive_peak;

/// The body is the number of the step that added it.
type Note = Message<usize>;

#[derive(Default)]
struct Model {
    delay_ms: i64,
    /// In the order added.
    items: Vec<Note>,
    total: u64,
    calls: Vec<(i64, u64)>,
}

impl Model {
    fn expire(&mut self, now: i64) {
        let age = |item: &Note| i128::from(now - item.timestamp.0);
        self.items.retain(|item| item.lifetime.is_none_or(|life| age(item) <= life.as_millis() as i128));
    }

    fn add(&mut self, item: Note, now: i64) -> bool {
        self.calls.push((now, 1));
        let is_new = self.items.iter().all(|queued| queued.id != item.id);
        self.total += u64::from(is_new);
        self.items.extend(is_new.then_some(item));
        self.expire(now);
        is_new
    }

    fn get_next(&mut self, now: i64) -> Option<Note> {
        self.calls.push((now, 1));
        let first = self.items.iter().min_by_key(|item| item.timestamp)?;
        if now - first.timestamp.0 >= self.delay_ms { self.remove(first.id) } else { None }
    }

    fn remove(&mut self, id: u64) -> Option<Note> {
        Some(self.items.remove(self.items.iter().position(|item| item.id == id)?))
    }
}

#[derive(Clone, Debug)]
enum Step {
    Add { id: u64, ahead_ms: i64, lifetime_ms: Option<u64> },
    GetNext,
    Remove(u64),
    MoveClock(i64),
    Restore,
}

fn step() -> impl Strategy<Value = Step> {
    let add = (0..40_u64, -10..10_i64, option::of(0..30_u64));
    prop_oneof![
        10 => add.prop_map(|(id, ahead_ms, lifetime_ms)| Step::Add { id, ahead_ms, lifetime_ms }),
        7 => Just(Step::GetNext),
        1 => (0..40_u64).prop_map(Step::Remove),
        5 => (0..5_i64).prop_map(Step::MoveClock),
        1 => (-20..20_i64).prop_map(Step::MoveClock),
        1 => Just(Step::Restore),
    ]
}

fn restored(queue: &PlainQueue<Note>) -> PlainQueue<Note> {
    let load = LoadHistory::from_bytes(&queue.load_history().to_bytes()).unwrap();
    PlainQueue::restore(queue.delay(), queue.iter().cloned(), queue.total_msg_count(), load)
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn the_queues_do_what_the_model_does(steps in vec(step(), 0..300), delay_ms in 0..12_u64) {
        let (delay, clock, mut now) = (Duration::from_millis(delay_ms), ManualClock::new(Millis(0)), 0);
        let mut model = Model { delay_ms: delay_ms as i64, ..Model::default() };
        let mut plain = PlainQueue::new(delay);
        let mut shared = TimeDelayQueue::with_clock(delay, clock.clone());
        for (body, step) in steps.into_iter().enumerate() {
            match step {
                Step::Add { id, ahead_ms, lifetime_ms } => {
                    let lifetime = lifetime_ms.map(Duration::from_millis);
                    let item = Message { id, timestamp: Millis(now + ahead_ms), lifetime, body };
                    let expected = model.add(item.clone(), now);
                    prop_assert_eq!(plain.add(item.clone(), Millis(now)), expected);
                    prop_assert_eq!(shared.add(item), expected);
                }
                Step::GetNext => {
                    let expected = model.get_next(now);
                    prop_assert_eq!(&plain.get_next(Millis(now)), &expected);
                    prop_assert_eq!(shared.get_next(), expected);
                }
                Step::Remove(id) => {
                    let expected = model.remove(id);
                    prop_assert_eq!(plain.get(&id, Millis(now)), expected.as_ref());
                    prop_assert_eq!(shared.contains(&id), expected.is_some());
                    prop_assert_eq!(&plain.remove(&id, Millis(now)), &expected);
                    prop_assert_eq!(shared.remove(&id), expected);
                }
                Step::MoveClock(by_ms) => {
                    now += by_ms;
                    clock.set(Millis(now));
                    model.expire(now);
                    let has_expired = plain.next_expiry().is_some_and(|time| time.0 <= now);
                    prop_assert_eq!(has_expired, model.items.len() < plain.len());
                    plain.expire(Millis(now));
                }
                Step::Restore => {
                    plain = restored(&plain);
                    shared = TimeDelayQueue::from_plain(restored(&shared.to_plain()), clock.clone());
                }
            }
            prop_assert_eq!(plain.len(), model.items.len());
        }
        model.items.sort_by_key(|item| item.timestamp);
        prop_assert!(plain.iter().eq(&model.items) && shared.to_plain().iter().eq(&model.items));
        prop_assert_eq!([plain.total_msg_count(), shared.total_msg_count()], [model.total; 2]);
        for window_ms in [0, 1, 7, 1_000] {
            let (window, expected) = (Duration::from_millis(window_ms), naive_peak(&model.calls, window_ms));
            prop_assert_eq!([plain.peak_load(window), shared.peak_load(window)], [expected; 2]);
        }
    }
}

#[test]
fn a_large_queue_leaves_sorted_and_without_what_expired() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut note = |id| Message {
        lifetime: random.bool().then(|| Duration::from_millis(random.u64(0..2_000))),
        ..Message::new(id, Millis(random.i64(0..1_000)), 0)
    };
    let mut model = Model { items: (0..20_000).map(&mut note).collect(), ..Model::default() };
    let mut queue = PlainQueue::new(Duration::ZERO);
    assert!(model.items.iter().all(|item| queue.add(item.clone(), Millis(0))));

    model.expire(1_000);
    model.items.sort_by_key(|item| item.timestamp);
    assert!(std::iter::from_fn(|| queue.get_next(Millis(1_000))).eq(model.items));
}

#[test]
fn equal_timestamps_keep_their_order_while_a_queue_grows_and_shrinks() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut queue, mut model) = (PlainQueue::new(Duration::ZERO), BTreeSet::new());
    let now = Millis::MAX;
    for id in 0..40_000 {
        if random.u8(0..100) < if id % 10_000 < 5_000 { 80 } else { 20 } {
            let timestamp = Millis(id as i64 / 500 + random.i64(-20..20));
            assert_eq!(queue.add(Message::new(id, timestamp, ()), now), model.insert((timestamp, id)));
        } else if random.bool() {
            assert_eq!(queue.get_next(now).map(|item| (item.timestamp, item.id)), model.pop_first());
        } else if let Some(&entry) = model.range((Millis(random.i64(0..100)), 0)..).next() {
            assert_eq!(queue.remove(&entry.1, now).is_some(), model.remove(&entry));
        }
        if id % 1_000 == 0 {
            assert!(queue.iter().map(|item| (item.timestamp, item.id)).eq(model.iter().copied()));
        }
    }
}

#[test]
fn each_call_sees_what_expired_since_the_last() {
    let mut queue = PlainQueue::new(Duration::ZERO);
    queue.add(Message::new(1, Millis(0), ()).with_lifetime(Duration::from_millis(5)), Millis(0));
    assert_eq!(queue.get(&1, Millis(6)), None);
    assert_eq!(queue.clone().get_next(Millis(6)), None);
    assert_eq!(queue.clone().drain_due(Millis(6)).next(), None);
    assert_eq!(queue.clone().remove(&1, Millis(6)), None);
    assert!(queue.add(Message::new(1, Millis(6), ()), Millis(6)));
}

#[test]
fn draining_is_one_call_and_leaves_what_was_not_taken() {
    let items = (0..5).map(|id| Message::new(id, Millis(id as i64), ()));
    let mut queue = PlainQueue::restore(Duration::ZERO, items, 5, LoadHistory::new());
    assert!(queue.drain_due(Millis(3)).take(2).map(|item| item.id).eq([0, 1]));
    assert!(queue.drain_due(Millis(3)).map(|item| item.id).eq([2, 3]));
    assert_eq!((queue.len(), queue.peak_load(Duration::ZERO)), (1, 2));
}

#[test]
fn endless_delays_and_lifetimes_do_not_wrap_around() {
    let mut queue = PlainQueue::new(Duration::MAX);
    queue.add(Message::new(1, Millis(5), ()).with_lifetime(Duration::MAX), Millis::MIN);
    assert_eq!(queue.get_next(Millis(i64::MAX - 1)), None);
    assert_eq!((queue.len(), queue.next_expiry()), (1, None));
}

#[test]
fn a_delay_of_part_of_a_millisecond_is_not_cut_short() {
    let mut queue = PlainQueue::new(Duration::from_micros(1_001));
    queue.add(Message::new(1, Millis(0), ()), Millis(0));
    assert_eq!(queue.next_due(), Some(Millis(2)));
}
