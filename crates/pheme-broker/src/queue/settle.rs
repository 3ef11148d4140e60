//! Finishing, extending and returning leased messages.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::error::require;
use super::leader::{Spot, order};
use super::limits::{CALL_MAX_MESSAGES, REASON_MAX_BYTES};
use super::settings::{check_delay, check_lease};
use super::state::{Answer, Held, Order, Settle, Span, Unfinished};
use super::{QueueError, Receipt, WorkQueue};
use crate::{Once, OnceError};

/// What a worker says about messages that it has leased.
#[derive(Clone, Copy, Debug)]
pub enum Verdict<'a> {
    /// They are finished.
    Acknowledge,
    /// It needs longer.
    Extend {
        /// The time from now, if not the queue's own.
        lease_ms: Option<u64>,
    },
    /// It has them for good. The leases never lapse, and only an acknowledgement ends them.
    Keep,
    /// It has not begun on them. They are ready again at once, and the attempt does not count.
    Release,
    /// This attempt has failed.
    Return {
        /// The pause before the next, if not the queue's back-off.
        delay_ms: Option<u64>,
        /// For the message's history.
        reason: Option<&'a str>,
    },
}

impl Verdict<'_> {
    fn parts(self) -> Result<(Option<Unfinished>, Option<u64>), QueueError> {
        match self {
            Self::Acknowledge => Ok((None, None)),
            Self::Extend { lease_ms } => {
                check_lease(lease_ms).map(|()| (Some(Unfinished::Extend(())), lease_ms))
            }
            Self::Keep => Ok((Some(Unfinished::Extend(())), Some(u64::MAX))),
            Self::Release => Ok((Some(Unfinished::Release(())), None)),
            Self::Return { delay_ms, reason } => {
                check_delay("delay_ms", delay_ms)?;
                let reason = reason.unwrap_or("returned");
                let reason = reason[..reason.floor_char_boundary(REASON_MAX_BYTES)].to_owned();
                Ok((Some(Unfinished::Return(reason)), delay_ms))
            }
        }
    }
}

impl WorkQueue {
    /// Applies a verdict to each message whose lease still holds, and returns the receipts of the others.
    pub async fn settle(
        &self,
        mut receipts: Vec<Receipt>,
        verdict: Verdict<'_>,
        once: Option<Once>,
    ) -> Result<Vec<Receipt>, QueueError> {
        require(
            receipts.len() <= CALL_MAX_MESSAGES,
            format_args!("a call takes at most {CALL_MAX_MESSAGES} receipts"),
        )?;
        let (unfinished, time_ms) = verdict.parts()?;
        receipts.sort_unstable();
        receipts.dedup();
        let (mut by_shard, mut lost) = (BTreeMap::new(), Vec::new());
        let are_neighbours =
            |one: &Receipt, next: &Receipt| Receipt { offset: one.offset + 1, ..*one } == *next;
        for neighbours in receipts.chunk_by(are_neighbours) {
            let Receipt { partition: index, token, offset } = neighbours[0];
            let Some(partition) = self.topic.partition(index) else {
                lost.extend(neighbours);
                continue;
            };
            let span = Span { start: offset, end: offset + neighbours.len() as i64 };
            let (_, held) = by_shard.entry(partition.shard()).or_insert((partition, Vec::new()));
            held.push(Held { partition: index, token, span });
        }
        let settle = |(shard, (first, held)): (u16, _)| {
            let address = Spot { first, name: self.name.clone() }.address();
            let settle = Settle { address, held, unfinished: unfinished.clone(), time_ms };
            order(self.core(), first, Order::Settle(settle), once.map(|once| once.part(shard.into())))
        };
        for reply in join_all(by_shard.into_iter().map(settle)).await {
            let Answer::Lost(spans) = reply? else { return Err(OnceError::Mismatch.into()) };
            for Held { partition, token, span } in spans {
                lost.extend(span.offsets().map(|offset| Receipt { partition, token, offset }));
            }
        }
        Ok(lost)
    }
}
