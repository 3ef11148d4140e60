//! Finding offsets by time and by leader epoch.

use std::ops::ControlFlow;

use pheme_cluster::Term;
use pheme_storage::{Item, Log, StorageError};

use crate::batch::{self, BatchError};
use crate::{Bounds, Broker, LeaderEpoch, Offset, Partition, ReadError, Timestamp};

/// A record found by its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    /// Its offset.
    pub offset: Offset,
    /// Its timestamp.
    pub timestamp: Timestamp,
    /// The epoch in which it was appended.
    pub epoch: LeaderEpoch,
}

type Found = Result<Option<TimedOffset>, StorageError>;

impl Broker {
    /// The first record whose timestamp is `time` or later. Timestamps need not be in order.
    pub async fn offset_for_time(
        &self,
        partition: Partition,
        time: Timestamp,
    ) -> Result<Option<TimedOffset>, ReadError> {
        self.search(partition, move |log, bounds| first_at_or_after(log, bounds, time)).await
    }

    /// The first record that has the partition's latest timestamp.
    pub async fn offset_of_max_timestamp(
        &self,
        partition: Partition,
    ) -> Result<Option<TimedOffset>, ReadError> {
        self.search(partition, |log, bounds| {
            let whole = log.summarise(bounds.start..bounds.end)?;
            whole.map_or(Ok(None), |span| first_at_or_after(log, bounds, span.max_timestamp()))
        })
        .await
    }

    /// The latest epoch up to `epoch` that the partition knows, and the offset at which it ended.
    /// `None` for an epoch that has not begun.
    pub fn end_of_epoch(
        &self,
        partition: Partition,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ReadError> {
        let current = self.leadership(partition).epoch;
        let shard = self.core.shards.of(partition).machine();
        let (found, end) =
            shard.partition(partition)?.map_or((epoch, Offset(0)), |state| state.end_of_epoch(epoch));
        Ok((0..=current.0)
            .contains(&epoch.0)
            .then_some((if epoch == current { current } else { found }, end)))
    }

    async fn search(
        &self,
        partition: Partition,
        search: impl FnOnce(&Log, Bounds) -> Found + Send + 'static,
    ) -> Result<Option<TimedOffset>, ReadError> {
        let (bounds, Some(log)) = self.core.shards.view(partition)? else { return Ok(None) };
        Ok(log.on_disk(move |log| search(log, bounds)).await?)
    }
}

fn first_at_or_after(log: &Log, bounds: Bounds, time: Timestamp) -> Found {
    let item = log.find(bounds.start, |span| span.max_timestamp() >= time)?;
    let Some(item) = item.filter(|item| item.span.last() < bounds.end) else { return Ok(None) };
    let mut found = None;
    let walked = batch::for_each_record(&item.bytes, |record| {
        if record.timestamp < time {
            return ControlFlow::Continue(());
        }
        let offset = offset_of(&item, &record);
        found = Some(TimedOffset { offset, timestamp: record.timestamp, epoch: Term(item.term).into() });
        ControlFlow::Break(())
    });
    walked.map(|()| found).map_err(|error| unreadable(&item, &error))
}

pub(crate) fn offset_of(item: &Item, record: &batch::Record<'_>) -> Offset {
    Offset(item.span.first().0 + i64::from(record.offset_delta))
}

/// A batch that passed its check on arrival and does not read now.
pub(crate) fn unreadable(item: &Item, error: &BatchError) -> StorageError {
    StorageError::damaged(format!("the batch at offset {}", item.span.first()), error)
}
