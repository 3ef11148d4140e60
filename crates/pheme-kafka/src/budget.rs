//! Memory that all connections share.
//!
//! A connection holds a [`Charge`] for as long as it holds the bytes. Frames grow as they arrive, so
//! half-read frames could fill a budget and then wait for each other for ever. To rule that out, and
//! to let through a frame larger than the whole budget, one charge at a time may become the
//! *overdraft*: it leaves the budget and grows freely. A budget thus bounds memory by its limit plus
//! one request or reply.

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

pub(crate) struct Budget {
    limit_bytes: usize,
    state: Mutex<State>,
    /// Lets waiters through in order of arrival. Only the first listens to `released`.
    turnstile: tokio::sync::Mutex<()>,
    released: Notify,
    gauge: Gauge,
}

#[derive(Default)]
struct State {
    used_bytes: usize,
    overdraft_bytes: Option<usize>,
    waiters: usize,
}

impl Budget {
    pub(crate) fn new(limit_bytes: usize, gauge: Gauge) -> Self {
        Self {
            limit_bytes,
            state: Mutex::default(),
            turnstile: tokio::sync::Mutex::default(),
            released: Notify::new(),
            gauge,
        }
    }

    /// A charge of nothing so far.
    pub(crate) fn charge(&self) -> Charge<'_> {
        Charge { budget: self, bytes: 0, is_overdraft: false }
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.limit_bytes.saturating_sub(self.state.lock().used_bytes)
    }

    pub(crate) fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// Whether holders are in somebody's way, or about to be.
    pub(crate) fn is_short(&self) -> bool {
        let state = self.state.lock();
        state.waiters > 0 || (state.overdraft_bytes.is_some() && state.used_bytes > self.limit_bytes / 2)
    }
}

/// A share of a [`Budget`], returned when dropped.
pub(crate) struct Charge<'a> {
    budget: &'a Budget,
    bytes: usize,
    is_overdraft: bool,
}

impl Charge<'_> {
    pub(crate) fn budget(&self) -> &Budget {
        self.budget
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows to `bytes`, waiting for room behind those who came earlier.
    pub(crate) async fn grow_to(&mut self, bytes: usize) {
        if self.try_grow_to(bytes) {
            return;
        }
        let budget = self.budget;
        let _waiter = Waiter::join(budget);
        let _turn = budget.turnstile.lock().await;
        while !self.take(&mut budget.state.lock(), bytes) {
            budget.released.notified().await;
        }
    }

    /// Grows to `bytes` if that needs no waiting.
    pub(crate) fn try_grow_to(&mut self, bytes: usize) -> bool {
        let mut state = self.budget.state.lock();
        (state.waiters == 0 || self.is_overdraft) && self.take(&mut state, bytes)
    }

    /// Corrects the charge to what is really held, room or no room.
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.record(&mut self.budget.state.lock(), bytes);
        }
    }

    fn take(&mut self, state: &mut State, bytes: usize) -> bool {
        if !self.is_overdraft && state.used_bytes - self.bytes + bytes > self.budget.limit_bytes {
            if state.overdraft_bytes.is_some() {
                return false;
            }
            state.used_bytes -= self.bytes;
            self.is_overdraft = true;
        }
        self.record(state, bytes);
        true
    }

    fn record(&mut self, state: &mut State, bytes: usize) {
        if self.is_overdraft {
            self.is_overdraft = bytes > 0;
            state.overdraft_bytes = self.is_overdraft.then_some(bytes);
        } else {
            state.used_bytes = state.used_bytes - self.bytes + bytes;
        }
        if bytes < self.bytes && state.waiters > 0 {
            self.budget.released.notify_one();
        }
        self.bytes = bytes;
        self.budget.gauge.set((state.used_bytes + state.overdraft_bytes.unwrap_or(0)) as i64);
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Counts among a budget's waiters until dropped, so that a cancelled wait leaves no trace.
struct Waiter<'a>(&'a Budget);

impl<'a> Waiter<'a> {
    fn join(budget: &'a Budget) -> Self {
        budget.state.lock().waiters += 1;
        Self(budget)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiters -= 1;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn holding(budget: &Budget, bytes: usize) -> Charge<'_> {
        let mut charge = budget.charge();
        assert!(charge.try_grow_to(bytes));
        charge
    }

    #[test]
    fn holders_that_all_need_more_finish_one_after_another() {
        let budget = Budget::new(100, Gauge::default());
        let [mut first, mut second] = [holding(&budget, 50), holding(&budget, 50)];
        assert!(first.try_grow_to(500));
        let mut growing = Box::pin(second.grow_to(500));
        assert!((&mut growing).now_or_never().is_none());
        assert_eq!(budget.gauge.get(), 550);

        drop(first);
        assert!(growing.now_or_never().is_some());
        drop(second);
        assert_eq!(budget.gauge.get(), 0);
    }

    #[test]
    fn the_overdraft_leaves_the_whole_budget_to_others() {
        let budget = Budget::new(100, Gauge::default());
        let _huge = holding(&budget, 1000);
        assert!(!budget.is_short());
        let _rest = holding(&budget, 100);
        assert!(!budget.charge().try_grow_to(1));
    }

    #[test]
    fn nobody_overtakes_a_waiter_until_it_gives_up() {
        let budget = Budget::new(100, Gauge::default());
        let _held = [holding(&budget, 40), holding(&budget, 1000)];
        let mut large = budget.charge();
        let mut growing = Box::pin(large.grow_to(70));
        assert!((&mut growing).now_or_never().is_none());
        assert!(budget.is_short());
        assert!(!budget.charge().try_grow_to(1));

        drop(growing);
        assert!(!budget.is_short());
        assert!(budget.charge().try_grow_to(1));
    }
}
