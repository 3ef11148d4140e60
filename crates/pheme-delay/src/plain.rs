//! The queue's logic, with no lock and no clock.

use std::fmt;
use std::hash::BuildHasher;
use std::iter;
use std::time::Duration;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::{DueIndex, Item, LoadHistory, Millis, due_at, expires_at, is_due, is_expired};

/// A table with room for no more items than this is not worth shrinking.
const SMALL_TABLE_ITEMS: usize = 8;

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
    /// Found by id, or by a [`Ticket`]. The table is never iterated, so its random seed shows nowhere.
    items: HashTable<Queued<T>>,
    hasher: RandomState,
    /// By timestamp, which is the order of falling due since all items have the same delay.
    order: DueIndex<Ticket>,
    /// The transient items, by the last millisecond of their lives.
    expiries: DueIndex<Ticket>,
    next_sequence: u64,
    total_msg_count: u64,
    load: LoadHistory,
}

#[derive(Clone)]
struct Queued<T> {
    sequence: u64,
    item: T,
}

/// Stands for an item in an index. The sequence is unique, so it alone decides the order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    sequence: u64,
    id_hash: u64,
}

impl Ticket {
    fn is_for<T>(self) -> impl Fn(&Queued<T>) -> bool {
        move |queued| queued.sequence == self.sequence
    }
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
        let mut queue = Self {
            delay,
            items: HashTable::new(),
            hasher: RandomState::default(),
            order: DueIndex::new(),
            expiries: DueIndex::new(),
            next_sequence: 0,
            total_msg_count,
            load,
        };
        for item in items {
            queue.insert(item);
        }
        queue
    }

    /// Queues `item`, or drops it and returns false if an item with its id is queued already.
    ///
    /// An item whose lifetime is over is accepted and counted, but not kept.
    pub fn add(&mut self, item: T, now: Millis) -> bool {
        self.begin_call(now);
        let is_added = self.insert(item);
        self.total_msg_count += u64::from(is_added);
        self.expire(now);
        is_added
    }

    /// Removes and returns the item with the earliest timestamp, if it has waited out the delay.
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
        while let Some((_, ticket)) = self.expiries.first().filter(|first| is_expired(first.0, now)) {
            self.withdraw(ticket);
        }
    }

    /// Removes and returns the item with this id, due or not.
    pub fn remove(&mut self, id: &T::Id, now: Millis) -> Option<T> {
        self.expire(now);
        let id_hash = self.hasher.hash_one(id);
        let sequence = self.items.find(id_hash, |queued| queued.item.id() == id)?.sequence;
        Some(self.withdraw(Ticket { sequence, id_hash }))
    }

    /// The item with this id, unless it has expired.
    pub fn get(&self, id: &T::Id, now: Millis) -> Option<&T> {
        let item = &self.items.find(self.hasher.hash_one(id), |queued| queued.item.id() == id)?.item;
        expires(item).is_none_or(|expires| !is_expired(expires, now)).then_some(item)
    }

    /// The items, due or not, in the order in which they would leave.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let find = |ticket: Ticket| self.items.find(ticket.id_hash, ticket.is_for());
        self.order.iter().map(move |(_, ticket)| &find(ticket).expect("each ticket has its item").item)
    }

    /// The number of items, due or not, as of the last call that took the time.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// When the first item falls due, or fell due.
    pub fn next_due(&self) -> Option<Millis> {
        self.order.next_due().map(|timestamp| due_at(timestamp, self.delay))
    }

    /// The earliest time at which [`expire`](Self::expire) would drop something.
    pub fn next_expiry(&self) -> Option<Millis> {
        self.expiries.next_due()?.0.checked_add(1).map(Millis)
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

    pub(crate) fn begin_call(&mut self, now: Millis) {
        self.load.record(now, 1);
        self.expire(now);
    }

    /// What has expired by `now` must have been dropped.
    pub(crate) fn pop_due(&mut self, now: Millis) -> Option<T> {
        if !is_due(self.next_due()?, now) {
            return None;
        }
        let (_, ticket) = self.order.pop_due(Millis::MAX)?;
        Some(self.take(ticket))
    }

    fn insert(&mut self, item: T) -> bool {
        let ticket = Ticket { sequence: self.next_sequence, id_hash: self.hasher.hash_one(item.id()) };
        let has_same_id = |queued: &Queued<T>| queued.item.id() == item.id();
        let Entry::Vacant(place) = self.items.entry(ticket.id_hash, has_same_id, rehash(&self.hasher)) else {
            return false;
        };
        let (timestamp, expires) = (item.timestamp(), expires(&item));
        place.insert(Queued { sequence: ticket.sequence, item });
        self.next_sequence += 1;
        self.order.insert(timestamp, ticket);
        if let Some(expires) = expires {
            self.expiries.insert(expires, ticket);
        }
        true
    }

    /// Removes an item from anywhere in the order.
    fn withdraw(&mut self, ticket: Ticket) -> T {
        let item = self.take(ticket);
        self.order.remove(item.timestamp(), ticket);
        item
    }

    /// Removes an item from everything but the order.
    #[inline]
    fn take(&mut self, ticket: Ticket) -> T {
        let found = self.items.find_entry(ticket.id_hash, ticket.is_for()).ok();
        let (Queued { item, .. }, _) = found.expect("an item must not change while it is queued").remove();
        if let Some(expires) = expires(&item) {
            self.expiries.remove(expires, ticket);
        }
        if self.items.num_buckets() > SMALL_TABLE_ITEMS.max(8 * self.items.len()) {
            self.items.shrink_to(2 * self.items.len(), rehash(&self.hasher));
        }
        item
    }
}

fn expires(item: &impl Item) -> Option<Millis> {
    item.lifetime().map(|lifetime| expires_at(item.timestamp(), lifetime))
}

fn rehash<T: Item>(hasher: &RandomState) -> impl Fn(&Queued<T>) -> u64 {
    |queued| hasher.hash_one(queued.item.id())
}

impl<T: Item + fmt::Debug> fmt::Debug for PlainQueue<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = fmt::from_fn(|formatter| formatter.debug_list().entries(self.iter()).finish());
        formatter.debug_struct("PlainQueue").field("delay", &self.delay).field("items", &items).finish()
    }
}
