//! Tells a slow client from one that holds memory and does nothing.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep, sleep};

use crate::budget::Charge;
use crate::limits::{HURRIED_MAX_INTERVALS, PACE_INTERVAL, STALLED_MAX_INTERVALS};

/// Watches one transfer. It sets no timer until the transfer first has to wait.
#[derive(Default)]
pub(super) struct Pace {
    interval: Option<Pin<Box<Sleep>>>,
    moved_bytes: usize,
    stalled_intervals: usize,
}

impl Pace {
    pub(super) fn moved(&mut self, bytes: usize) {
        // What moved before the first wait says more about the socket's buffer than about the client.
        if self.interval.is_some() {
            self.moved_bytes += bytes;
        }
    }

    /// To be polled while waiting for the client. Ready once the transfer, which holds `charge`, should
    /// be given up.
    pub(super) fn poll_too_slow(&mut self, task: &mut Context, charge: &Charge<'_>) -> Poll<()> {
        let interval = self.interval.get_or_insert_with(|| Box::pin(sleep(PACE_INTERVAL)));
        loop {
            ready!(interval.as_mut().poll(task));
            let moved_bytes = std::mem::take(&mut self.moved_bytes);
            self.stalled_intervals = if moved_bytes == 0 { self.stalled_intervals + 1 } else { 0 };
            let is_in_the_way =
                moved_bytes < charge.bytes() / HURRIED_MAX_INTERVALS && charge.budget().is_short();
            if is_in_the_way || self.stalled_intervals >= STALLED_MAX_INTERVALS {
                return Poll::Ready(());
            }
            interval.as_mut().reset(Instant::now() + PACE_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::FutureExt;
    use prometheus_client::metrics::gauge::Gauge;

    use super::*;
    use crate::budget::Budget;

    /// The interval in which a transfer holding 1,000 bytes is given up, if it is among the first 100.
    async fn given_up_at(bytes_an_interval: usize, is_short: bool) -> Option<usize> {
        let budget = Budget::new(1000, Gauge::default());
        let mut charges = [budget.charge(), budget.charge()];
        for charge in charges.iter_mut().take(if is_short { 2 } else { 1 }) {
            assert!(charge.try_grow_to(1000));
        }
        let mut pace = Pace::default();
        assert!(poll_fn(|task| pace.poll_too_slow(task, &charges[0])).now_or_never().is_none());
        for interval in 1..=100 {
            pace.moved(bytes_an_interval);
            let too_slow = poll_fn(|task| pace.poll_too_slow(task, &charges[0]));
            if tokio::time::timeout(PACE_INTERVAL, too_slow).await.is_ok() {
                return Some(interval);
            }
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn any_progress_will_do_while_nobody_needs_the_memory() {
        assert_eq!(given_up_at(1, false).await, None);
        assert_eq!(given_up_at(0, false).await, Some(STALLED_MAX_INTERVALS));
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_is_given_up_when_memory_is_short() {
        assert_eq!(given_up_at(99, true).await, Some(1));
        assert_eq!(given_up_at(100, true).await, None);
    }
}
