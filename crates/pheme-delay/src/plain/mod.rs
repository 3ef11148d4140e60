//! The queue's logic, with no lock and no clock.

mod order;
mod store;

use std::time::Duration;
use std::{fmt, iter};

use self::store::{Store, expires};
use crate::{Item, LoadHistory, Millis, due_at, is_due, is_expired};

/// The logic of a [`TimeDelayQueue`](crate::TimeDelayQueue) as a plain value, told the time with each call.
///
/// The same calls always give the same results, so it can be part of a replicated state machine. A queue
/// that was never used holds no memory. Each call that takes the time first drops what has expired; to free
/// such items in a queue that nobody uses, call [`expire`](Self::expire) at [`next_expiry`](Self::next_expiry).
///
/// ```
/// use std::time::Duration;
/// use pheme_delay::{Message, Millis, PlainQueue};
///
/// let mut queue = PlainQueue::new(Duration::from_millis(40));
/// assert!(queue.add(Message::new(1, Millis(110), "second"), Millis(110)));
/// assert!(queue.add(Message::new(2, Millis(100), "first"), Millis(120)));
/// assert!(!queue.add(Message::new(2, Millis(0), "same id"), Millis(120)));
///
/// assert_eq!(queue.get_next(Millis(139)), None);
/// assert_eq!(queue.get_next(Millis(140)).unwrap().body, "first");
/// assert_eq!(queue.next_due(), Some(Millis(150)));
/// ```
#[derive(Clone)]
pub struct PlainQueue<T> {
    delay: Duration,
    /// In timestamp order, which is the order of falling due since all have the same delay.
    items: Store<T>,
    total_msg_count: u64,
    load: LoadHistory,
}

impl<T: Item> PlainQueue<T> {
    /// An empty queue whose items fall due `delay` after their timestamps.
    pub fn new(delay: Duration) -> Self {
        Self::restore(delay, [], 0, LoadHistory::new())
    }

    /// Like [`new`](Self::new), but [`peak_load`](Self::peak_load) forgets calls older than `horizon`.
    pub fn with_horizon(delay: Duration, horizon: Duration) -> Self {
        Self::restore(delay, [], 0, LoadHistory::with_horizon(horizon))
    }

    /// Rebuilds a queue from its [`delay`](Self::delay), [`iter`](Self::iter),
    /// [`total_msg_count`](Self::total_msg_count) and [`load_history`](Self::load_history).
    ///
    /// ```
    /// use std::time::Duration;
    /// use pheme_delay::{LoadHistory, Message, Millis, PlainQueue};
    ///
    /// let mut queue = PlainQueue::new(Duration::ZERO);
    /// queue.add(Message::new(1, Millis(5), "kept"), Millis(5));
    /// let items: Vec<_> = queue.iter().cloned().collect();
    /// let load = queue.load_history().to_bytes();
    ///
    /// let load = LoadHistory::from_bytes(&load)?;
    /// let mut restored = PlainQueue::restore(queue.delay(), items, queue.total_msg_count(), load);
    /// assert_eq!(restored.get_next(Millis(5)).unwrap().body, "kept");
    /// assert_eq!(restored.peak_load(Duration::ZERO), 2);
    /// # Ok::<(), pheme_delay::DecodeError>(())
    /// ```
    pub fn restore(
        delay: Duration,
        items: impl IntoIterator<Item = T>,
        total_msg_count: u64,
        load: LoadHistory,
    ) -> Self {
        let mut store = Store::with_capacity(0);
        for item in items {
            store.insert(item);
        }
        Self { delay, items: store, total_msg_count, load }
    }

    /// Queues `item`, or drops it and returns false if an item with its id is queued already.
    ///
    /// An item whose lifetime is over is accepted and counted, but not kept.
    #[inline]
    pub fn add(&mut self, item: T, now: Millis) -> bool {
        self.begin_call(now);
        let is_added = self.items.insert(item);
        self.total_msg_count += u64::from(is_added);
        self.expire(now);
        is_added
    }

    /// Removes and returns the item with the earliest timestamp, if it has waited out the delay.
    #[inline]
    pub fn get_next(&mut self, now: Millis) -> Option<T> {
        self.begin_call(now);
        self.pop_due(now)
    }

    /// Removes and yields the items that are due, in order, as one call. Those not iterated over stay queued.
    pub fn drain_due(&mut self, now: Millis) -> impl Iterator<Item = T> {
        self.begin_call(now);
        iter::from_fn(move || self.pop_due(now))
    }

    /// Drops the items whose lifetime is over.
    #[inline]
    pub fn expire(&mut self, now: Millis) {
        while let Some((_, ticket)) = self.items.first_to_expire().filter(|first| is_expired(first.0, now)) {
            self.items.remove(ticket);
        }
    }

    /// Removes and returns the item with this id, due or not.
    pub fn remove(&mut self, id: &T::Id, now: Millis) -> Option<T> {
        self.expire(now);
        let (ticket, _) = self.items.find(id)?;
        Some(self.items.remove(ticket))
    }

    /// The item with this id, unless it has expired.
    pub fn get(&self, id: &T::Id, now: Millis) -> Option<&T> {
        let (_, item) = self.items.find(id)?;
        expires(item).is_none_or(|expires| !is_expired(expires, now)).then_some(item)
    }

    /// The items, due or not, in the order in which they would leave. The order is worked out in advance.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter()
    }

    /// The number of items, due or not, as of the last call that took the time.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// When the first item falls due, or fell due.
    pub fn next_due(&self) -> Option<Millis> {
        self.items.first_timestamp().map(|timestamp| due_at(timestamp, self.delay))
    }

    /// The earliest time at which [`expire`](Self::expire) would drop something.
    pub fn next_expiry(&self) -> Option<Millis> {
        let (Millis(last_alive), _) = self.items.first_to_expire()?;
        last_alive.checked_add(1).map(Millis)
    }

    /// How long after its timestamp an item falls due.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// How many items were ever added.
    pub fn total_msg_count(&self) -> u64 {
        self.total_msg_count
    }

    /// The most calls to add or get items, whatever they returned, in any closed window of this length.
    pub fn peak_load(&self, window: Duration) -> u64 {
        self.load.peak(window)
    }

    /// The calls that [`peak_load`](Self::peak_load) counts.
    pub fn load_history(&self) -> &LoadHistory {
        &self.load
    }

    #[inline]
    pub(crate) fn begin_call(&mut self, now: Millis) {
        self.load.record(now, 1);
        self.expire(now);
    }

    /// What has expired by `now` must have been dropped.
    #[inline]
    pub(crate) fn pop_due(&mut self, now: Millis) -> Option<T> {
        self.items.pop_if(|timestamp| is_due(due_at(timestamp, self.delay), now))
    }
}

impl<T: Item + fmt::Debug> fmt::Debug for PlainQueue<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = fmt::from_fn(|formatter| formatter.debug_list().entries(self.iter()).finish());
        formatter.debug_struct("PlainQueue").field("delay", &self.delay).field("items", &items).finish()
    }
}
