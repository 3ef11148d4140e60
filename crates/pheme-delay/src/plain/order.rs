//! A priority queue by time, in which equal times leave in the order added.
//!
//! It is a merge sort that runs as entries come and go. They are sorted into a short run while it is in the
//! processor's cache, and a heap merges the runs. Entries that come in order make one run, of any length. With
//! a million entries in random order, one large heap or [`DueIndex`](crate::DueIndex) misses the cache several
//! times for each.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::mem;

use crate::Millis;

/// A run of this length takes no more entries out of order.
const RUN_ENTRIES: usize = 256;

#[derive(Clone)]
pub(super) struct Order<V> {
    /// The newest run.
    open: VecDeque<(Millis, V)>,
    closed: BinaryHeap<Run<V>>,
    closed_count: u64,
}

#[derive(Clone)]
struct Run<V> {
    /// The first entry's time, and then the run's number: of equal times, the older run's were added first.
    rank: (Millis, u64),
    /// Never empty.
    entries: VecDeque<(Millis, V)>,
}

impl<V: Copy> Order<V> {
    pub(super) fn new() -> Self {
        Self { open: VecDeque::new(), closed: BinaryHeap::new(), closed_count: 0 }
    }

    #[inline]
    pub(super) fn push(&mut self, time: Millis, value: V) {
        if self.open.back().is_none_or(|last| last.0 <= time) {
            self.open.push_back((time, value));
        } else if self.open.len() < RUN_ENTRIES {
            let position = self.open.partition_point(|entry| entry.0 <= time);
            self.open.insert(position, (time, value));
        } else {
            let entries = mem::replace(&mut self.open, VecDeque::with_capacity(RUN_ENTRIES));
            self.closed.push(Run { rank: (entries[0].0, self.closed_count), entries });
            self.closed_count += 1;
            self.open.push_back((time, value));
        }
    }

    #[inline]
    pub(super) fn first(&self) -> Option<(Millis, V)> {
        self.leading_run().map_or(&self.open, |run| &run.entries).front().copied()
    }

    #[inline]
    pub(super) fn remove_first(&mut self) {
        if self.leading_run().is_none() {
            self.open.pop_front();
        } else if let Some(mut run) = self.closed.peek_mut() {
            run.entries.pop_front();
            let Some(&(time, _)) = run.entries.front() else { return drop(PeekMut::pop(run)) };
            run.rank.0 = time;
            // One entry that is far in the future must not pin the room of all that came with it.
            if run.entries.capacity() >= 8 * run.entries.len() {
                run.entries.shrink_to_fit();
            }
        }
    }

    /// All entries, in order.
    pub(super) fn to_vec(&self) -> Vec<(Millis, V)> {
        let mut runs: Vec<_> = self.closed.iter().collect();
        runs.sort_unstable_by_key(|run| run.rank.1);
        let mut entries: Vec<_> =
            runs.iter().flat_map(|run| &run.entries).chain(&self.open).copied().collect();
        entries.sort_by_key(|entry| entry.0);
        entries
    }

    /// The closed run that has the first entry, if one has.
    #[inline]
    fn leading_run(&self) -> Option<&Run<V>> {
        self.closed.peek().filter(|run| self.open.front().is_none_or(|open| run.rank.0 <= open.0))
    }
}

/// Reversed, because the heap gives its greatest first.
impl<V> Ord for Run<V> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // As one number, ranks compare without a branch, which the heap could not predict.
        let packed = |(time, number): (Millis, u64)| i128::from(time.0) << 64 | i128::from(number);
        packed(other.rank).cmp(&packed(self.rank))
    }
}

impl<V> PartialOrd for Run<V> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<V> PartialEq for Run<V> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl<V> Eq for Run<V> {}
