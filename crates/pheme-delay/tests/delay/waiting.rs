//! Async waits, polled by hand under a manual clock.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use pheme_delay::{ManualClock, Message, Millis, TimeDelayQueue};

type Queue = TimeDelayQueue<Message<()>, ManualClock>;

fn queue_with_delay_of_10_ms() -> (Queue, ManualClock) {
    let clock = ManualClock::new(Millis(0));
    (TimeDelayQueue::with_clock(Duration::from_millis(10), clock.clone()), clock)
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

struct Task<'a> {
    future: Pin<Box<dyn Future<Output = Message<()>> + Send + 'a>>,
    woken: Arc<Flag>,
}

impl<'a> Task<'a> {
    fn waiting_on(queue: &'a Queue) -> Self {
        let mut task = Self { future: Box::pin(queue.next()), woken: Arc::default() };
        assert_eq!(task.poll(), Poll::Pending);
        task
    }

    /// Uses a new waker each time, as a task that moves between executors would.
    fn poll(&mut self) -> Poll<u64> {
        self.woken = Arc::default();
        let waker = Waker::from(self.woken.clone());
        self.future.as_mut().poll(&mut Context::from_waker(&waker)).map(|item| item.id)
    }

    fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::SeqCst)
    }

    #[track_caller]
    fn expect(mut self, id: u64) {
        assert!(self.is_woken());
        assert_eq!(self.poll(), Poll::Ready(id));
    }
}

#[test]
fn a_wait_ends_when_the_item_is_due_and_counts_as_one_call() {
    let (queue, clock) = queue_with_delay_of_10_ms();
    let mut task = Task::waiting_on(&queue);
    queue.add(Message::new(1, Millis(0), ()));
    clock.advance(Duration::from_millis(9));
    assert!(!task.is_woken());
    assert_eq!(task.poll(), Poll::Pending);
    clock.advance(Duration::from_millis(1));
    task.expect(1);
    assert_eq!(queue.peak_load(Duration::MAX), 2);
}

#[test]
fn an_earlier_item_shortens_a_wait() {
    let (queue, clock) = queue_with_delay_of_10_ms();
    queue.add(Message::new(1, Millis(1_000), ()));
    let task = Task::waiting_on(&queue);
    queue.add(Message::new(2, Millis(5), ()));
    clock.set(Millis(15));
    task.expect(2);
}

#[test]
fn waiters_are_woken_one_for_each_item_in_the_order_they_came() {
    let (queue, clock) = queue_with_delay_of_10_ms();
    let [first, second, third] = [(); 3].map(|()| Task::waiting_on(&queue));
    for (id, timestamp) in [(1, 0), (2, 0), (3, 5)] {
        queue.add(Message::new(id, Millis(timestamp), ()));
    }
    clock.set(Millis(10));
    first.expect(1);
    second.expect(2);
    assert!(!third.is_woken());
    clock.set(Millis(15));
    third.expect(3);
}

#[test]
fn a_wait_that_is_given_up_passes_its_turn_on() {
    let (queue, _clock) = queue_with_delay_of_10_ms();
    let [before_waking, after_waking, last] = [(); 3].map(|()| Task::waiting_on(&queue));
    drop(before_waking);
    queue.add(Message::new(1, Millis(-10), ()));
    assert!(after_waking.is_woken());
    drop(after_waking);
    last.expect(1);
}

#[test]
fn a_waiter_whose_item_was_taken_keeps_its_place() {
    let (queue, _clock) = queue_with_delay_of_10_ms();
    let [mut first, _second] = [(); 2].map(|()| Task::waiting_on(&queue));
    queue.add(Message::new(1, Millis(-10), ()));
    queue.get_next().unwrap();
    assert_eq!(first.poll(), Poll::Pending);
    queue.add(Message::new(2, Millis(-10), ()));
    first.expect(2);
}

#[test]
fn a_wait_passes_over_an_item_that_expires() {
    let (queue, clock) = queue_with_delay_of_10_ms();
    let task = Task::waiting_on(&queue);
    queue.add(Message::new(1, Millis(0), ()).with_lifetime(Duration::from_millis(9)));
    queue.add(Message::new(2, Millis(5), ()));
    clock.set(Millis(10));
    assert!(!task.is_woken());
    clock.set(Millis(15));
    task.expect(2);
}

#[test]
fn after_a_step_back_a_wait_lasts_until_the_item_is_due_again() {
    let (queue, clock) = queue_with_delay_of_10_ms();
    let mut task = Task::waiting_on(&queue);
    queue.add(Message::new(1, Millis(0), ()));
    clock.set(Millis(10));
    clock.set(Millis(-500));
    assert_eq!(task.poll(), Poll::Pending);
    clock.set(Millis(10));
    task.expect(1);
}
