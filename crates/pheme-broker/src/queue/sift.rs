//! Passing over the messages that a queue does not select, without a command for each stretch of them.

use tokio::time::Instant;

use super::QueueError;
use super::claims::Desk;
use super::draw::{Prospect, prospects};
use super::leader::Spot;
use super::limits::SIFTED_RECORD_AFTER;
use super::state::{Queue, Span};
use crate::broker::Core;

/// Offsets of one partition that hold nothing for a queue. Only its leader knows, until a lease moves it past them.
#[derive(Clone, Copy)]
pub(super) struct Sifted {
    span: Span,
    /// When a lease should, so that retention can go on.
    record_at: Instant,
}

impl Queue {
    /// The first offset from `from` on that is not known to hold nothing.
    pub(super) fn unsifted_from(&self, partition: i32, from: i64) -> i64 {
        let sifted = self.desk.sifted.lock().get(&partition).map(|sifted| sifted.span);
        sifted.filter(|span| span.offsets().contains(&from)).map_or(from, |span| span.end)
    }
}

impl Desk {
    /// Returns when it should be recorded.
    fn note_sifted(&self, partition: i32, span: Span) -> Instant {
        let mut all = self.sifted.lock();
        let earlier = all.get(&partition).filter(|earlier| earlier.span.start == span.start);
        let record_at = earlier.map_or_else(|| Instant::now() + SIFTED_RECORD_AFTER, |it| it.record_at);
        all.insert(partition, Sifted { span, record_at });
        record_at
    }
}

/// How many messages a lease might find, up to `max`, and when one will be needed even if no more come.
pub(super) async fn sift(
    core: &Core,
    spot: &Spot,
    max: usize,
) -> Result<(usize, Option<Instant>), QueueError> {
    let desk = spot.inspect(core, |_, queue, _| queue.desk.clone())?;
    let _turn = desk.choosing.lock().await;
    let (queue, key_filter, prospects) = spot.inspect(core, |shard, queue, _| {
        (queue.number, queue.key_filter(), prospects(core, shard, queue, spot, max))
    })?;
    let (mut count, mut first_record_at) = (0, None);
    for Prospect { partition, retries, fresh, mut unsifted } in prospects {
        if unsifted < fresh.end {
            let id = (partition, queue, false);
            let mut window = core.queues.read_ahead.take(id).selecting(key_filter.clone());
            unsifted = window.seek(core, partition, unsifted).await?.min(fresh.end);
            core.queues.read_ahead.keep(id, window);
        }
        count += retries.len() + (fresh.end - unsifted) as usize;
        if unsifted > fresh.start {
            let record_at = desk.note_sifted(partition.index(), Span { end: unsifted, ..fresh });
            count += usize::from(record_at <= Instant::now());
            first_record_at = first_record_at.into_iter().chain([record_at]).min();
        }
    }
    Ok((count.min(max), first_record_at))
}
