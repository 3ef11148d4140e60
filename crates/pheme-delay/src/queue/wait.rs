//! Waiting for an item, in a task or on a thread.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};

use super::shared::Shared;
use crate::wakers::Place;
use crate::{Clock, Item};

/// One waiting call. It takes an item only in the poll that returns it, so giving up loses nothing.
pub(super) struct Wait<'a, T: Item + Send + 'static, C: Clock> {
    shared: &'a Arc<Shared<T, C>>,
    /// Its place among the waiters, once it has had to wait. It keeps that if it is woken in vain.
    place: Option<Place<()>>,
}

impl<'a, T: Item + Send + 'static, C: Clock> Wait<'a, T, C> {
    pub(super) fn new(shared: &'a Arc<Shared<T, C>>) -> Self {
        Self { shared, place: None }
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<T> {
        // The old waker is dropped after the lock, because dropping one may run anything.
        let (item, _old_waker) = self.shared.change(|state, now| {
            match self.place {
                None => state.queue.begin_call(now),
                Some(_) => state.queue.expire(now),
            }
            let item = state.queue.pop_due(now);
            let old_waker = match (&item, self.place) {
                (Some(_), _) => self.place.take().and_then(|place| state.waiters.remove(place)),
                (None, Some(place)) => state.waiters.put(place, waker.clone()),
                (None, None) => {
                    self.place = Some(state.waiters.push((), waker.clone()));
                    None
                }
            };
            (item, old_waker)
        });
        item.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T: Item + Send + 'static, C: Clock> Drop for Wait<'_, T, C> {
    /// If this call had been woken, the change passes its turn on.
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.shared.change(|state, _| state.waiters.remove(place));
        }
    }
}

/// A waker that ends a `thread::park` of the calling thread.
pub(super) fn unparker() -> Waker {
    struct Unparker(Thread);

    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Waker::from(Arc::new(Unparker(thread::current())))
}
