//! Wakers that wait their turn.

use std::collections::BTreeMap;
use std::task::Waker;

/// A waker's rank, and a number that tells it from others of that rank.
pub(crate) type Place<R> = (R, u64);

/// Wakers in order of rank, and then of arrival.
#[derive(Debug)]
pub(crate) struct Wakers<R> {
    waiting: BTreeMap<Place<R>, Waker>,
    arrivals: u64,
}

impl<R: Ord + Copy> Wakers<R> {
    pub(crate) const fn new() -> Self {
        Self { waiting: BTreeMap::new(), arrivals: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn first_rank(&self) -> Option<R> {
        self.waiting.first_key_value().map(|(place, _)| place.0)
    }

    pub(crate) fn push(&mut self, rank: R, waker: Waker) -> Place<R> {
        self.arrivals += 1;
        self.put((rank, self.arrivals), waker);
        (rank, self.arrivals)
    }

    /// Gives a place to its holder again, and returns the waker that was still there.
    pub(crate) fn put(&mut self, place: Place<R>, waker: Waker) -> Option<Waker> {
        self.waiting.insert(place, waker)
    }

    pub(crate) fn remove(&mut self, place: Place<R>) -> Option<Waker> {
        self.waiting.remove(&place)
    }

    /// Removes the first waker, if its rank is at most `rank`.
    pub(crate) fn pop_up_to(&mut self, rank: R) -> Option<Waker> {
        self.waiting.first_entry().filter(|first| first.key().0 <= rank).map(|first| first.remove())
    }
}
