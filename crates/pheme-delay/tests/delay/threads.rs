//! Real threads, and the real clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use pheme_delay::{Clock, ManualClock, Message, Millis, SystemClock, TimeDelayQueue};

const PATIENCE: Duration = Duration::from_secs(60);
const THREADS: u64 = 8;
const ITEMS_EACH: u64 = 2_000;

fn on_each_thread<R: Send>(work: impl Fn(u64) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Half the threads add, and call `after_add`; the other half wait for as many items.
fn exchange(clock: impl Clock + Clone, after_add: impl Fn() + Sync, after_all: impl Fn() + Sync) {
    let queue = TimeDelayQueue::with_clock(Duration::from_millis(3), clock.clone());
    let add_all = |index| {
        for id in index * ITEMS_EACH..(index + 1) * ITEMS_EACH {
            assert!(queue.add(Message::new(id, Millis(clock.now().0 - (id % 5) as i64), ())));
            after_add();
        }
        after_all();
        Vec::new()
    };
    let take_one = |_| {
        let started = Instant::now();
        let item = queue.wait_next_timeout(PATIENCE).unwrap();
        assert!(started.elapsed() < PATIENCE, "a wake-up was lost");
        assert!(clock.now().0 - item.timestamp.0 >= 3, "an item came early");
        item.id
    };
    let work =
        |index| if index < THREADS / 2 { add_all(index) } else { (0..ITEMS_EACH).map(take_one).collect() };
    let mut ids = on_each_thread(work).concat();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..THREADS / 2 * ITEMS_EACH));
    assert_eq!(queue.total_msg_count(), THREADS / 2 * ITEMS_EACH);
    assert_eq!(queue.peak_load(Duration::MAX), THREADS * ITEMS_EACH);
}

#[test]
fn waiting_threads_get_each_item_once_and_never_early() {
    exchange(SystemClock, || (), || ());
}

#[test]
fn no_wake_up_is_lost_while_other_threads_move_the_clock() {
    let clock = ManualClock::new(Millis(0));
    let advance = |by_ms| clock.advance(Duration::from_millis(by_ms));
    exchange(clock.clone(), || advance(1), || advance(3));
}

#[test]
fn of_threads_that_add_the_same_id_one_succeeds() {
    let queue = TimeDelayQueue::new(Duration::ZERO);
    let added =
        on_each_thread(|_| (0..ITEMS_EACH).filter(|&id| queue.add(Message::new(id, Millis(0), ()))).count());
    assert_eq!(added.iter().sum::<usize>() as u64, ITEMS_EACH);

    let taken =
        on_each_thread(|_| std::iter::from_fn(|| queue.get_next()).map(|item| item.id).collect::<Vec<_>>());
    assert!(taken.iter().all(|ids| ids.is_sorted()));
    assert_eq!(taken.concat().len() as u64, ITEMS_EACH);
}

#[test]
fn a_wait_times_out_and_leaves_what_is_not_due() {
    let queue = TimeDelayQueue::with_clock(Duration::from_millis(1), ManualClock::new(Millis(0)));
    queue.add(Message::new(1, Millis(0), ()));
    let started = Instant::now();
    assert_eq!(queue.wait_next_timeout(Duration::from_millis(20)), None);
    assert!(started.elapsed() >= Duration::from_millis(20));
    assert_eq!(queue.len(), 1);
}

#[test]
fn expired_items_are_freed_though_nobody_calls_anything() {
    let queue = TimeDelayQueue::new(Duration::from_hours(1));
    let (body, freed) = mpsc::channel::<()>();
    for (id, lifetime_ms) in [(1, 90), (2, 30), (3, 60)] {
        let lifetime = Duration::from_millis(lifetime_ms);
        queue.add(Message::new(id, SystemClock.now(), body.clone()).with_lifetime(lifetime));
    }
    drop(body);
    assert_eq!(freed.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn a_step_forward_is_noticed_though_nobody_calls_anything() {
    let now = Arc::new(AtomicI64::new(0));
    let shown = now.clone();
    let queue = TimeDelayQueue::with_clock(Duration::ZERO, move || Millis(shown.load(Ordering::SeqCst)));
    let (body, freed) = mpsc::channel::<()>();
    queue.add(Message::new(1, Millis(0), body).with_lifetime(Duration::from_hours(24)));
    now.store(i64::MAX, Ordering::SeqCst);
    assert_eq!(freed.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn an_alarm_does_not_keep_a_dropped_queue_alive() {
    let clock = ManualClock::new(Millis(0));
    let (queue, body) = (TimeDelayQueue::with_clock(Duration::ZERO, clock.clone()), Arc::new(()));
    queue.add(Message::new(1, Millis(0), body.clone()).with_lifetime(Duration::from_hours(1)));
    drop(queue);
    assert_eq!(Arc::strong_count(&body), 1);
}
