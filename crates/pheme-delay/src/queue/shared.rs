//! What a queue's handles share, and the alarm that keeps it up to date while nobody calls.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use parking_lot::{Mutex, MutexGuard};

use crate::wakers::Wakers;
use crate::{Alarm, Clock, Item, Millis, PlainQueue, is_due};

pub(super) struct Shared<T, C> {
    pub(super) clock: C,
    pub(super) state: Mutex<State<T>>,
}

pub(super) struct State<T> {
    pub(super) queue: PlainQueue<T>,
    /// The calls that wait for an item. One is woken at a time, and wakes the next if more is due.
    pub(super) waiters: Wakers<()>,
    /// Set for no later than the next expiry, nor than the next due time while there are waiters.
    alarm: Option<(Millis, Alarm)>,
}

impl<T: Item + Send + 'static, C: Clock> Shared<T, C> {
    pub(super) fn new(queue: PlainQueue<T>, clock: C) -> Arc<Self> {
        let state = Mutex::new(State { queue, waiters: Wakers::new(), alarm: None });
        let shared = Arc::new(Self { clock, state });
        shared.change(|state, now| state.queue.expire(now));
        shared
    }

    /// Runs `change` under the lock, and then sees to the waiters and the alarm.
    #[inline]
    pub(super) fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut State<T>, Millis) -> R) -> R {
        // Reading the clock is a large part of a call, so threads do it side by side.
        let now = self.clock.now();
        let mut state = self.state.lock();
        let result = change(&mut state, now);
        if !state.waiters.is_empty() || state.queue.next_expiry().is_some_and(|time| !state.rings_by(time)) {
            self.settle(state, now);
        }
        result
    }

    #[inline(never)]
    fn settle(self: &Arc<Self>, mut state: MutexGuard<State<T>>, mut now: Millis) {
        let mut woken = None;
        loop {
            let mut due = state.queue.next_due().filter(|_| woken.is_none() && !state.waiters.is_empty());
            if due.take_if(|due| is_due(*due, now)).is_some() {
                woken = state.waiters.pop_up_to(());
            }
            let wanted = due.into_iter().chain(state.queue.next_expiry()).min();
            let Some(time) = wanted.filter(|&time| !state.rings_by(time)) else { break };
            let alarm = self.clock.set_alarm(time, Waker::from(Arc::new(Bell(Arc::downgrade(self)))));
            now = self.clock.now();
            if !is_due(time, now) {
                state.alarm = Some((time, alarm));
                break;
            }
            state.queue.expire(now);
        }
        drop(state);
        if let Some(waker) = woken {
            waker.wake();
        }
    }
}

impl<T> State<T> {
    fn rings_by(&self, time: Millis) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| alarm.0 <= time)
    }
}

/// What an alarm wakes. It does not keep the queue alive.
struct Bell<T, C>(Weak<Shared<T, C>>);

impl<T: Item + Send + 'static, C: Clock> Wake for Bell<T, C> {
    fn wake(self: Arc<Self>) {
        if let Some(shared) = self.0.upgrade() {
            shared.change(|state, now| {
                state.alarm = None;
                state.queue.expire(now);
            });
        }
    }
}
