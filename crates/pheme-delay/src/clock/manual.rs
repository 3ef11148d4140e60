//! A clock for tests.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::{Alarm, Clock};
use crate::wakers::Wakers;
use crate::{Millis, due_at};

/// A clock that moves only when told to, and needs no thread. Its clones show the same time.
///
/// By the time a move returns, each queue on this clock has dropped what expired and woken a waiter for
/// what fell due.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    now: Millis,
    alarms: Wakers<Millis>,
}

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: Millis) -> Self {
        Self(Arc::new(Mutex::new(State { now, alarms: Wakers::new() })))
    }

    /// Moves the clock to `now`, forward or back.
    pub fn set(&self, now: Millis) {
        self.change(|_| now);
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        self.change(|now| due_at(now, by));
    }

    fn change(&self, change: impl FnOnce(Millis) -> Millis) {
        let mut state = self.0.lock();
        state.now = change(state.now);
        while let Some(waker) = state.pop_rung() {
            MutexGuard::unlocked(&mut state, || waker.wake());
        }
    }
}

impl State {
    fn pop_rung(&mut self) -> Option<Waker> {
        self.alarms.pop_up_to(self.now)
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Millis {
        self.0.lock().now
    }

    fn set_alarm(&self, time: Millis, waker: Waker) -> Alarm {
        let (state, place) = (self.0.clone(), self.0.lock().alarms.push(time, waker));
        Alarm::new(move || {
            let _dropped_once_unlocked = state.lock().alarms.remove(place);
        })
    }
}
