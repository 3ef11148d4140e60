//! A queue whose items wait out a delay and may expire. It does no I/O and needs no async runtime.
//!
//! ```
//! use std::time::Duration;
//! use pheme_delay::{Clock, Message, SystemClock, TimeDelayQueue};
//!
//! let queue = TimeDelayQueue::new(Duration::from_millis(20));
//! let worker = std::thread::spawn({
//!     let queue = queue.clone();
//!     move || queue.wait_next()
//! });
//! queue.add(Message::new(1, SystemClock.now(), "in 20 ms"));
//! assert_eq!(worker.join().unwrap().body, "in 20 ms");
//! ```
//!
//! | Type | Use |
//! |---|---|
//! | [`TimeDelayQueue`] | Shared by threads and tasks, with a [`Clock`], and with blocking and async waits |
//! | [`PlainQueue`] | The same logic as a plain value that is told the time, for deterministic state machines |
//! | [`Item`], [`Message`] | What is queued: your own type, or a ready-made one |
//! | [`DueIndex`], [`SortedSet`], [`LoadHistory`] | The queue's parts, for millions of entries and cheap snapshots |
//! | [`due_at`], [`is_due`], [`expires_at`], [`is_expired`] | The rules of time that all of these follow |
//!
//! # Order
//!
//! At time *t*, a queue with delay *d* gives out the item with the earliest timestamp *s* if *t − s ≥ d*, and
//! otherwise nothing. So an item that is added later with an earlier timestamp goes first. Equal timestamps
//! leave in the order added. An id is refused while it is queued, and free again once its item has left.
//!
//! # Lifetimes
//!
//! An item with lifetime *l* is dropped once *t − s > l*, so one whose lifetime is under the delay is never
//! given out. A [`TimeDelayQueue`] sets an alarm on its clock for that moment, and so frees the item though
//! nobody calls anything. Items are dropped under the queue's lock, perhaps on the alarms' thread: their
//! `Drop` should be quick, and must not use the queue.
//!
//! ```
//! use std::sync::Arc;
//! use std::time::Duration;
//! use pheme_delay::{ManualClock, Message, Millis, TimeDelayQueue};
//!
//! let clock = ManualClock::new(Millis(0));
//! let queue = TimeDelayQueue::with_clock(Duration::ZERO, clock.clone());
//! let body = Arc::new("soon stale");
//! queue.add(Message::new(1, Millis(0), body.clone()).with_lifetime(Duration::from_millis(50)));
//!
//! clock.set(Millis(50));
//! assert_eq!(Arc::strong_count(&body), 2);
//! clock.set(Millis(51));
//! assert_eq!(Arc::strong_count(&body), 1);
//! ```
//!
//! # Counts
//!
//! `total_msg_count` is the number of items ever added. `peak_load` is the most calls to add or get an item
//! in any closed window. Its history takes two to three bytes for each millisecond that had a call, which is
//! 10 MB an hour under constant use, so give a long-lived queue a [horizon](TimeDelayQueue::from_plain).
//!
//! ```
//! use std::time::Duration;
//! use pheme_delay::{Message, Millis, PlainQueue};
//!
//! let mut queue = PlainQueue::new(Duration::from_secs(1));
//! queue.add(Message::new(1, Millis(0), ()), Millis(0));
//! queue.get_next(Millis(10));
//! queue.get_next(Millis(15));
//! assert_eq!(queue.total_msg_count(), 1);
//! assert_eq!(queue.peak_load(Duration::from_millis(14)), 2);
//! assert_eq!(queue.peak_load(Duration::from_millis(15)), 3);
//! ```
//!
//! # When the clock steps
//!
//! Each call goes by the time that the clock shows. After a step back, nothing leaves until it is due by the
//! new time, and what has been dropped stays gone. After a step forward, waiting calls and expiry catch up
//! within a second.
//!
//! # Cost
//!
//! Adding in timestamp order and getting take constant time, amortised; out of order, logarithmic time.
//! Memory follows the number of items, down as well as up. Like the standard collections, a queue has no bound
//! of its own: check `len` before adding what others send.

mod clock;
mod due_index;
mod item;
mod load;
mod plain;
mod queue;
mod rules;
mod sorted_set;
mod wakers;

pub use clock::{Alarm, Clock, ManualClock, SystemClock};
pub use due_index::DueIndex;
pub use item::{Item, Message};
pub use load::{DecodeError, LoadHistory};
pub use plain::PlainQueue;
pub use queue::TimeDelayQueue;
pub use rules::{Millis, due_at, expires_at, is_due, is_expired};
pub use sorted_set::SortedSet;
