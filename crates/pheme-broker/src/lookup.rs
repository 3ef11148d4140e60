//! Finding offsets by time and by leader epoch.

use std::ops::ControlFlow;

use pheme_cluster::{Term, Unavailable};
use pheme_storage::{Item, Log, StorageError};

use crate::batch::{self, BatchError, Header};
use crate::broker::Core;
use crate::remote::Question;
use crate::{Bounds, Broker, LeaderEpoch, Offset, Partition, ReadError, Timestamp};

/// A record found by its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
        self.find_by_time(partition, Some(time)).await
    }

    /// The first record that has the partition's latest timestamp.
    pub async fn offset_of_max_timestamp(
        &self,
        partition: Partition,
    ) -> Result<Option<TimedOffset>, ReadError> {
        self.find_by_time(partition, None).await
    }

    async fn find_by_time(
        &self,
        partition: Partition,
        time: Option<Timestamp>,
    ) -> Result<Option<TimedOffset>, ReadError> {
        let here = self.core.find_by_time(partition, time).await;
        self.core.or_ask_leader(here, partition, Question::FindByTime(partition, time)).await
    }

    /// The latest epoch up to `epoch` that the partition knows, and the offset at which it ended.
    /// `None` for an epoch that has not begun. Only the leader answers.
    pub fn end_of_epoch(
        &self,
        partition: Partition,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ReadError> {
        let current = self.leading_epoch(partition).ok_or(Unavailable)?;
        let (found, end) = self
            .core
            .shards
            .read(partition, |state| state.map_or((epoch, Offset(0)), |state| state.end_of_epoch(epoch)))?;
        Ok((0..=current.0)
            .contains(&epoch.0)
            .then_some((if epoch == current { current } else { found }, end)))
    }
}

impl Core {
    /// The first record at or after `time`, or without one, at the latest time, if this node leads the partition.
    pub(crate) async fn find_by_time(
        &self,
        partition: Partition,
        time: Option<Timestamp>,
    ) -> Result<Option<TimedOffset>, ReadError> {
        let (bounds, Some(log)) = self.shards.view(partition)? else { return Ok(None) };
        let search = move |log: &Log| {
            let time = match time {
                None => log.summarise(bounds.start..bounds.end)?.map(|span| span.max_timestamp()),
                given => given,
            };
            time.map_or(Ok(None), |time| first_at_or_after(log, bounds, time))
        };
        Ok(log.on_disk(search).await.inspect_err(|error| self.cluster.note_read_failure(error))?)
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

/// The item with only the records that `keep` accepts, if there are any.
pub(crate) fn thinned(
    item: &Item,
    keep: impl FnMut(&batch::Record<'_>) -> bool,
) -> Result<Option<Item>, StorageError> {
    let rebuild = |bytes: bytes::Bytes| {
        let header = Header::read(&bytes)?;
        let (first, appended) = (item.span.first(), item.span.last_appended());
        let last = Offset(first.0 + i64::from(header.last_offset_delta));
        let thinned = Item::new(first..=last, header.max_timestamp, appended, item.term, bytes);
        Ok(thinned.expiring(item.first_expiry(), item.span.last_expiry()))
    };
    let kept = batch::retain(&item.bytes, keep);
    kept.and_then(|kept| kept.map(rebuild).transpose()).map_err(|error| unreadable(item, &error))
}

/// A batch that passed its check on arrival and does not read now.
pub(crate) fn unreadable(item: &Item, error: &BatchError) -> StorageError {
    StorageError::damaged(format!("the batch at offset {}", item.span.first()), error)
}
