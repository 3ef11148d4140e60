//! Leases that a leader has proposed and not yet seen applied. The next lease starts behind them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::sift::Sifted;
use super::state::{Draw, Queue, Span};

/// Where the calls for one queue meet at a shard's leader.
#[derive(Default)]
pub(crate) struct Desk {
    /// Messages may have become ready other than by an append.
    pub(super) news: Notify,
    /// Held by the one waiting call that listens, so that a message wakes waiters in turn and not all at once.
    pub(super) listening: tokio::sync::Mutex<()>,
    /// Held while a lease chooses its messages. It holds the partition to take new ones from first.
    pub(super) choosing: tokio::sync::Mutex<i32>,
    /// By partition.
    pub(super) sifted: Mutex<BTreeMap<i32, Sifted>>,
    /// In the order that they were proposed, each with its lease's token.
    claims: Mutex<Vec<(u64, Draw)>>,
}

/// Ends a lease's claims when dropped.
pub(super) struct Claim {
    desk: Arc<Desk>,
    token: u64,
}

impl Desk {
    pub(super) fn claim(self: &Arc<Self>, token: u64, draws: &[Draw]) -> Claim {
        self.claims.lock().extend(draws.iter().map(|draw| (token, draw.clone())));
        Claim { desk: self.clone(), token }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.desk.claims.lock().retain(|(token, _)| *token != self.token);
        // If the lease failed, its messages are free again.
        self.desk.news.notify_one();
    }
}

impl Queue {
    /// Where the queue will stand in a partition once the claims are applied. This follows the rule that
    /// applies them, so claims that came behind a lost one are passed over, and one loss causes no more.
    pub(super) fn unclaimed_from(&self, partition: i32) -> i64 {
        let claims = self.desk.claims.lock();
        let draws = claims.iter().map(|(_, draw)| draw).filter(|draw| draw.partition == partition);
        draws.fold(
            self.next(partition),
            |next, draw| if draw.passed.start == next { draw.passed.end } else { next },
        )
    }

    /// Up to `max` messages of a partition that are ready for another attempt and not claimed, in order.
    pub(super) fn unclaimed_retries(&self, partition: i32, max: usize) -> Vec<i64> {
        let Some(lane) = self.lanes.get(&partition).filter(|lane| lane.counts.ready > 0) else {
            return Vec::new();
        };
        let claims = self.desk.claims.lock();
        let draws = claims.iter().map(|(_, draw)| draw).filter(|draw| draw.partition == partition);
        let mut claimed: Vec<Span> =
            draws.flat_map(|draw| draw.again.iter().chain(&draw.gone)).copied().collect();
        claimed.sort_unstable_by_key(|span| span.start);
        let mut claimed = claimed.into_iter().peekable();
        let is_free = |offset: &i64| {
            while claimed.next_if(|span| span.end <= *offset).is_some() {}
            claimed.peek().is_none_or(|span| *offset < span.start)
        };
        lane.ready_runs().flat_map(|run| run.span.offsets()).filter(is_free).take(max).collect()
    }
}
