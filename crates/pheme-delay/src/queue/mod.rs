//! The queue that threads and tasks share.

mod shared;
mod wait;

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, future, thread};

use self::shared::Shared;
use self::wait::{Wait, unparker};
use crate::{Clock, Item, PlainQueue, SystemClock};

/// A queue that gives out items in timestamp order, each no sooner than a fixed delay after its timestamp.
///
/// Any number of threads and tasks may use it at once, and its clones are handles to the same queue. The
/// [crate's documentation](crate) has the rules.
pub struct TimeDelayQueue<T, C = SystemClock>(Arc<Shared<T, C>>);

impl<T: Item + Send + 'static> TimeDelayQueue<T> {
    /// An empty queue on the system's clock, whose items fall due `delay` after their timestamps.
    pub fn new(delay: Duration) -> Self {
        Self::with_clock(delay, SystemClock)
    }
}

impl<T: Item + Send + 'static, C: Clock> TimeDelayQueue<T, C> {
    /// An empty queue on `clock`.
    pub fn with_clock(delay: Duration, clock: C) -> Self {
        Self::from_plain(PlainQueue::new(delay), clock)
    }

    /// Shares a queue that was restored, or was given a horizon for its load history.
    ///
    /// ```
    /// use std::time::Duration;
    /// use pheme_delay::{Message, PlainQueue, SystemClock, TimeDelayQueue};
    ///
    /// let plain = PlainQueue::with_horizon(Duration::from_secs(1), Duration::from_hours(24));
    /// let queue: TimeDelayQueue<Message<String>> = TimeDelayQueue::from_plain(plain, SystemClock);
    /// ```
    pub fn from_plain(queue: PlainQueue<T>, clock: C) -> Self {
        Self(Shared::new(queue, clock))
    }

    /// Queues `item`, or drops it and returns false if an item with its id is queued already.
    pub fn add(&self, item: T) -> bool {
        self.0.change(|state, now| state.queue.add(item, now))
    }

    /// Removes and returns the item with the earliest timestamp, if it has waited out the delay.
    pub fn get_next(&self) -> Option<T> {
        self.0.change(|state, now| state.queue.get_next(now))
    }

    /// Like [`get_next`](Self::get_next), but blocks the thread until an item is due.
    pub fn wait_next(&self) -> T {
        self.wait_next_timeout(Duration::MAX).expect("the wait has no end")
    }

    /// Like [`wait_next`](Self::wait_next), but gives up after `timeout` of real time, whatever the clock.
    pub fn wait_next_timeout(&self, timeout: Duration) -> Option<T> {
        let (started, waker, mut wait) = (Instant::now(), unparker(), Wait::new(&self.0));
        loop {
            if let Poll::Ready(item) = wait.poll(&waker) {
                return Some(item);
            }
            thread::park_timeout(timeout.checked_sub(started.elapsed())?);
        }
    }

    /// Like [`get_next`](Self::get_next), but waits until an item is due. It works under any executor.
    ///
    /// Dropping the future, as a time-out or a `select!` does, loses no item.
    ///
    /// ```
    /// use pheme_delay::{Message, TimeDelayQueue};
    ///
    /// async fn print_all(queue: TimeDelayQueue<Message<String>>) {
    ///     loop {
    ///         println!("{}", queue.next().await.body);
    ///     }
    /// }
    /// ```
    pub async fn next(&self) -> T {
        let mut wait = Wait::new(&self.0);
        future::poll_fn(|context| wait.poll(context.waker())).await
    }

    /// Removes and returns the item with this id, due or not.
    pub fn remove(&self, id: &T::Id) -> Option<T> {
        self.0.change(|state, now| state.queue.remove(id, now))
    }

    /// Whether an item with this id is queued.
    pub fn contains(&self, id: &T::Id) -> bool {
        self.0.change(|state, now| state.queue.get(id, now).is_some())
    }

    /// The number of items, due or not.
    pub fn len(&self) -> usize {
        self.0.change(|state, now| {
            state.queue.expire(now);
            state.queue.len()
        })
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many items were ever added.
    pub fn total_msg_count(&self) -> u64 {
        self.0.state.lock().queue.total_msg_count()
    }

    /// The most calls to add or get an item, whatever they returned, in any closed window of this length.
    ///
    /// A waiting call counts once, when it begins. Other calls go on while the peak is worked out.
    pub fn peak_load(&self, window: Duration) -> u64 {
        let history = self.0.state.lock().queue.load_history().clone();
        history.peak(window)
    }

    /// A copy of the queue as it is now, to look through or to save.
    pub fn to_plain(&self) -> PlainQueue<T>
    where
        T: Clone,
    {
        self.0.change(|state, now| {
            state.queue.expire(now);
            state.queue.clone()
        })
    }
}

impl<T, C> Clone for TimeDelayQueue<T, C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T, C> fmt::Debug for TimeDelayQueue<T, C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TimeDelayQueue").finish_non_exhaustive()
    }
}
