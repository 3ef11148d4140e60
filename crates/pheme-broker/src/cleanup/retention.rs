//! Where retention puts a partition's start. It moves a batch at a time, and counts from the append.

use std::time::Duration;

use pheme_storage::{Log, StorageError};

use crate::{Bounds, Offset, Timestamp};

/// The age and the size past which batches go.
type Policy = (Option<Duration>, Option<u64>);

/// A partition may pass its limit by this fraction before it is looked at again, since a look reads the disk.
const SLACK_DIVISOR: u32 = 100;
const SLACK_MAX: Duration = Duration::from_secs(60);

/// What the last look at a partition found.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    /// The first offset to keep.
    pub(crate) start: Offset,
    /// When the batch there was appended, if there is one.
    oldest: Option<Timestamp>,
    end: Offset,
    appended_bytes: u64,
}

impl Checked {
    /// Whether another look could move the start by enough to be worth it.
    pub(super) fn is_stale(&self, (age, bytes): Policy, log: &Log, bounds: Bounds, now: Timestamp) -> bool {
        let has_grown = bounds.end > self.end;
        let by_age = age.is_some_and(|age| match self.oldest {
            Some(oldest) => oldest < now.minus(age).minus((age / SLACK_DIVISOR).min(SLACK_MAX)),
            None => has_grown,
        });
        let by_size =
            |limit: u64| log.appended_bytes() - self.appended_bytes >= limit / u64::from(SLACK_DIVISOR);
        by_age || (has_grown && bytes.is_some_and(by_size))
    }
}

/// Blocks.
pub(crate) fn check(
    (age, bytes): Policy,
    log: &Log,
    bounds: Bounds,
    now: Timestamp,
) -> Result<Checked, StorageError> {
    let appended_bytes = log.appended_bytes();
    let mut start = bounds.start;
    if let Some(limit) = bytes {
        // A queue or a pin can stop the start inside a batch, and only whole ones are counted.
        start = log.find(start, |_| true)?.map_or(start, |item| item.span.first().min(start));
        let total_bytes = log.summarise(start..bounds.end)?.map_or(0, |span| span.bytes());
        let mut excess_bytes = total_bytes.saturating_sub(limit);
        let first_kept = log.find(start, |span| {
            let is_dropped = span.first() >= start && span.bytes() <= excess_bytes;
            excess_bytes -= if is_dropped { span.bytes() } else { 0 };
            !is_dropped
        })?;
        start = first_kept.map_or(bounds.end, |item| item.span.first());
    }
    let cutoff = age.map_or(Timestamp(i64::MIN), |age| now.minus(age));
    let first_kept = log.find(start, |span| span.last_appended() >= cutoff)?;
    let start = first_kept.as_ref().map_or(bounds.end, |item| item.span.first().min(bounds.end));
    Ok(Checked {
        start,
        oldest: first_kept.map(|item| item.span.last_appended()),
        end: bounds.end,
        appended_bytes,
    })
}
