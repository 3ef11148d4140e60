//! Reading batches from partitions, and waiting for more.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{FutureExt, select_all};
use pheme_cluster::{Group, NodeId, Term, Unavailable};
use pheme_storage::{Item, ReadLimit, StorageError};
use tokio::sync::Notify;

use crate::batch::{self, Compression, Header};
use crate::broker::Core;
use crate::message;
use crate::partition::{PartitionState, Ticket};
use crate::remote::Question;
use crate::schedule::{self, TopicTiming};
use crate::shard::{Shard, Shards};
use crate::{Bounds, Broker, LeaderEpoch, Offset, Partition};

/// Why a partition could not be read.
#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum ReadError {
    /// The topic has been deleted.
    #[error("the topic does not exist")]
    UnknownTopic,
    /// The offset is outside these bounds. Choose one within them.
    #[error("the offset is outside {}..={}", .0.start, .0.end)]
    OutOfRange(Bounds),
    /// The partition's leader is elsewhere, or cannot be reached. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// A segment on this node could not be read.
    #[error(transparent)]
    #[serde(skip)]
    Storage(#[from] StorageError),
}

/// Who serves a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    /// The node that takes its writes, if any does.
    pub leader: Option<NodeId>,
    /// The leader's epoch.
    pub epoch: LeaderEpoch,
    /// The nodes that hold a copy.
    pub replicas: Vec<NodeId>,
    /// Those of them that are up and keeping up with the leader.
    pub in_step: Vec<NodeId>,
}

/// What a fetch found.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Fetched {
    /// The partition's bounds, which cover all of `batches`.
    pub bounds: Bounds,
    /// Whole batches, in order. The first may begin before the offset asked for.
    pub batches: Vec<StoredBatch>,
}

impl Fetched {
    /// For a client that asked from this offset and takes a marker of expired records for a message. A marker
    /// after other batches is left for the next fetch, and one alone is put where its record is discarded.
    pub fn hide_marker(&mut self, from: Offset) {
        if let Some(StoredBatch(hole)) = self.batches.pop_if(|last| last.is_marker())
            && self.batches.is_empty()
        {
            self.batches.push(StoredBatch(schedule::hole_behind(&hole, from)));
        }
    }
}

/// A record batch as its producer sent it, and its place in the log.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct StoredBatch(Item);

#[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
impl StoredBatch {
    /// The length of its wire form.
    pub fn len(&self) -> usize {
        self.0.bytes.len()
    }

    /// The offset that its records' deltas count from.
    pub fn base_offset(&self) -> Offset {
        self.0.span.first()
    }

    /// The offset of its last record.
    pub fn last_offset(&self) -> Offset {
        self.0.span.last()
    }

    /// Whether it only stands for expired records.
    pub fn is_marker(&self) -> bool {
        Header::read(&self.0.bytes).is_ok_and(|header| header.is_control())
    }

    /// How its records are compressed.
    pub fn compression(&self) -> Compression {
        Header::read(&self.0.bytes).map_or(Compression::None, |header| header.compression)
    }

    /// Its records as they are stored, compressed or not, and its header.
    pub fn stored_bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// Its wire form, in two parts: the few bytes that the broker fills in, and the rest, uncopied.
    pub fn parts(&self) -> ([u8; 16], Bytes) {
        let LeaderEpoch(epoch) = Term(self.0.term).into();
        let prefix = batch::wire_prefix(&self.0.bytes, self.base_offset(), epoch);
        (prefix, self.0.bytes.slice(prefix.len()..))
    }

    /// Its wire form.
    pub fn to_vec(&self) -> Vec<u8> {
        let (prefix, rest) = self.parts();
        [&prefix[..], &rest].concat()
    }
}

impl Broker {
    /// Who serves a partition.
    pub fn leadership(&self, partition: Partition) -> Leadership {
        let shard = self.core.shards.of(partition).leadership();
        Leadership {
            leader: shard.leader,
            epoch: shard.term.into(),
            replicas: shard.voters,
            in_step: shard.in_step,
        }
    }

    /// The epoch in which this node leads a partition, if it does.
    pub fn leading_epoch(&self, partition: Partition) -> Option<LeaderEpoch> {
        self.core.shards.of(partition).serving_term().map(Into::into)
    }

    /// The offsets that a partition holds, if this node leads it.
    pub fn bounds(&self, partition: Partition) -> Result<Bounds, ReadError> {
        self.core.bounds(partition)
    }

    /// The offsets that a partition holds, on any node.
    pub async fn bounds_at_leader(&self, partition: Partition) -> Result<Bounds, ReadError> {
        self.core.or_ask_leader(self.core.bounds(partition), partition, Question::Bounds(partition)).await
    }

    /// The batches from an offset on, from the partition's leader, without waiting for any. It may stop
    /// somewhat short of `limit`.
    pub async fn fetch(
        &self,
        partition: Partition,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        let here = self.core.fetch(partition, from, limit).await;
        self.core.or_ask_leader(here, partition, Question::Fetch(partition, from, limit)).await
    }

    /// As [`Broker::fetch`], but unavailable unless this node leads the partition.
    pub async fn fetch_here(
        &self,
        partition: Partition,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        self.core.fetch(partition, from, limit).await
    }

    /// As [`Broker::wait_for_records`], but it returns at once unless this node leads them all.
    pub async fn wait_for_records_here(&self, positions: &[(Partition, Offset)]) {
        self.core.wait_for_records(positions).await;
    }

    /// Waits until one of these partitions ends past its offset, is deleted or changes its leader.
    /// It may return sooner if another node leads one of them.
    pub async fn wait_for_records(&self, positions: &[(Partition, Offset)]) {
        let core = &*self.core;
        if positions.iter().all(|&(partition, _)| self.leading_epoch(partition).is_some()) {
            return core.wait_for_records(positions).await;
        }
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        positions.iter().for_each(|&position| by_shard.entry(position.0.shard()).or_default().push(position));
        select_all(by_shard.into_values().map(|positions| core.wait_at_leader(positions).boxed())).await;
    }
}

/// Reads of the partitions that this node leads.
impl Core {
    pub(crate) fn bounds(&self, partition: Partition) -> Result<Bounds, ReadError> {
        self.shards.read(partition, |state| state.map(|state| state.bounds).unwrap_or_default())
    }

    pub(crate) async fn fetch(
        &self,
        partition: Partition,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        let (bounds, items) = self.read_items(partition, from, limit).await?;
        Ok(Fetched { bounds, batches: items.into_iter().map(StoredBatch).collect() })
    }

    /// The committed batches from an offset on, less the records that have expired.
    pub(crate) async fn read_items(
        &self,
        partition: Partition,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<(Bounds, Vec<Item>), ReadError> {
        let holding = |bounds: Bounds| match (bounds.start..=bounds.end).contains(&from) {
            true => Ok(bounds),
            false => Err(ReadError::OutOfRange(bounds)),
        };
        let view = |state: &PartitionState| {
            (state.bounds, Some((state.log.clone(), state.first_stored().max(from))))
        };
        let (bounds, stored) = self.shards.read(partition, |state| state.map(view).unwrap_or_default())?;
        let bounds = holding(bounds)?;
        let Some((log, first)) = stored.filter(|_| from < bounds.end) else {
            return Ok((bounds, Vec::new()));
        };
        if first == bounds.end {
            let Term(term) = self.shards.of(partition).serving_term().ok_or(Unavailable)?;
            return Ok((bounds, vec![schedule::hole(Offset(first.0 - 1), self.options.clock.now(), term)]));
        }
        let mut items =
            log.read(first, limit).await.inspect_err(|error| self.cluster.note_read_failure(error))?;
        // Retention may have passed `from` meanwhile, and then what was read may have a gap.
        let bounds = holding(self.bounds(partition)?)?;
        items.truncate(items.partition_point(|item| item.span.last() < bounds.end));
        let name = || {
            self.shards.of(partition).machine().topic(partition.topic_id()).map(|topic| topic.name.clone())
        };
        tracing::debug!(target: "pheme::traffic", topic = ?name().unwrap_or_default(), partition = partition.index(), offset = from.0, "get");

        let Some(first_expiry) = items.iter().filter_map(Item::first_expiry).min() else {
            return Ok((bounds, items));
        };
        let now = self.options.clock.now();
        if !schedule::is_expired(Some(first_expiry), now) {
            return Ok((bounds, items));
        }
        let (timing, is_slow) = (self.timing(partition)?, items.iter().any(message::may_be_slow));
        let thin = move || schedule::without_expired(items, from, timing, now);
        Ok((bounds, if is_slow { self.elsewhere(thin).await?? } else { thin()? }))
    }

    pub(crate) fn timing(&self, partition: Partition) -> Result<TopicTiming, ReadError> {
        let shard = self.shards.of(partition).machine();
        Ok(shard.topic(partition.topic_id()).ok_or(ReadError::UnknownTopic)?.config.timing)
    }

    pub(crate) async fn wait_for_records(&self, positions: &[(Partition, Offset)]) {
        let reader = Arc::new(Notify::new());
        let mut waiting = Waiting { shards: &self.shards, tickets: Vec::with_capacity(positions.len()) };
        for &(partition, _) in positions {
            waiting
                .tickets
                .push(waiting.shards.of(partition).machine().waiters.add(partition, reader.clone()));
        }
        let has_news = |&(partition, offset): &(Partition, Offset)| {
            !self.bounds(partition).is_ok_and(|bounds| bounds.end <= offset)
        };
        while !positions.iter().any(has_news) {
            reader.notified().await;
        }
    }
}

/// Readers that wait here must hear at once that the leader is now elsewhere.
pub(crate) async fn wake_readers_on_elections(shard: Group<Shard>) {
    let mut leadership = shard.watch_leadership();
    while leadership.changed().await.is_ok() {
        shard.machine().waiters.wake_all();
    }
}

/// Takes a reader off the lists, however its wait ends.
struct Waiting<'a> {
    shards: &'a Shards,
    tickets: Vec<Ticket>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.tickets.iter().for_each(|&ticket| self.shards.of(ticket.0).machine().waiters.remove(ticket));
    }
}
