//! Taking batches from producers.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use pheme_cluster::{Clock, Group, Pending, Term, Unavailable};
use tokio::sync::OwnedSemaphorePermit;

use crate::batch::{self, BatchError, Checked, Header, Producer, Rules};
use crate::broker::Core;
use crate::limits::{IN_FLIGHT_MAX_BYTES, IN_FLIGHT_OVERHEAD_BYTES, UNSURE_STARTS_MAX};
use crate::partition::{PartitionState, Refusal};
use crate::schedule::limits::SHARD_MAX_HELD;
use crate::schedule::{self, TimingError};
use crate::shard::{Action, Append, Shard, ShardCommand, ShardReply};
use crate::{Broker, Offset, Once, OnceError, Partition, Timestamp, Topic};

/// The identity of an idempotent producer. None is given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct ProducerId(pub i64);

/// Where a batch went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Appended {
    /// The offset of its first record that is not held. A repeated batch gets the one it had the first time.
    pub base_offset: Offset,
    /// The partition's start at the time.
    pub log_start: Offset,
    /// When it arrived, if any of its records is held. Those have no offset yet.
    pub held_since: Option<Timestamp>,
}

/// Why a batch was not appended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PublishError {
    /// The topic has been deleted.
    #[error("the topic does not exist")]
    UnknownTopic,
    /// The batch is malformed. Sending it again will not help.
    #[error(transparent)]
    Invalid(#[from] BatchError),
    /// Mend that record's headers. Nothing of the batch was stored.
    #[error("record {index}: {reason}")]
    Timing {
        /// The record's place in the batch, from 0.
        index: i32,
        /// What is wrong.
        reason: TimingError,
    },
    /// Nothing was stored. Try again once some have been released or cancelled.
    #[error("the partition's shard holds {SHARD_MAX_HELD} delayed messages, which is the most it can")]
    TooManyHeld,
    /// Nothing was stored.
    #[error(transparent)]
    Once(#[from] OnceError),
    /// Split the batch, or raise the topic's limit.
    #[error("the batch has {bytes} bytes, and the topic's max.message.bytes is {limit}")]
    TooLarge {
        /// The batch's size.
        bytes: usize,
        /// The topic's limit.
        limit: usize,
    },
    /// An earlier batch of this producer is missing.
    #[error("the batch has sequence number {sequence}, and {expected} was expected")]
    OutOfOrderSequence {
        /// The batch's first sequence number.
        sequence: i32,
        /// The one that comes next.
        expected: i32,
    },
    /// A later incarnation of this producer has written.
    #[error("the batch has producer epoch {epoch}, and the current one is {current}")]
    StaleProducerEpoch {
        /// The batch's epoch.
        epoch: i16,
        /// The latest seen.
        current: i16,
    },
    /// Nothing was stored. Try again once there is room.
    #[error("the broker's disk is nearly full")]
    DiskFull,
    /// Nothing was stored. Try again once the cluster has more nodes.
    #[error("the topic's min.insync.replicas is {wanted}, and a write would be synced on {synced}")]
    TooFewCopies {
        /// The topic's setting.
        wanted: usize,
        /// A majority of the partition's copies.
        synced: usize,
    },
    /// The batch may or may not have been stored. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl From<Refusal> for PublishError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::UnknownTopic => Self::UnknownTopic,
            Refusal::OutOfOrderSequence { sequence, expected } => {
                Self::OutOfOrderSequence { sequence, expected }
            }
            Refusal::StaleProducerEpoch { epoch, current } => Self::StaleProducerEpoch { epoch, current },
            Refusal::DuplicateId { index } => Self::Timing { index, reason: TimingError::DuplicateId },
            Refusal::TooManyHeld => Self::TooManyHeld,
        }
    }
}

/// The newest producers whose first batch is not known to be stored: refused for a passing reason, or
/// on its way to the partition named.
///
/// A partition lets a producer it does not know go on from any sequence number, since it may have
/// forgotten it. These must not: their second batch, already on its way, would overtake the first.
#[derive(Clone, Default)]
pub(crate) struct UnsureStarts(Arc<Mutex<BTreeSet<Start>>>);

type Start = (i64, Option<Partition>);

impl UnsureStarts {
    fn add(&self, start: Start) {
        let mut starts = self.0.lock();
        if starts.insert(start) && starts.len() > UNSURE_STARTS_MAX {
            starts.pop_first();
        }
    }

    fn note_refusal(&self, producer: Option<Producer>) {
        producer
            .filter(|producer| producer.base_sequence == 0)
            .inspect(|producer| self.add((producer.id, None)));
    }

    fn contains(&self, producer: i64, partition: Partition) -> bool {
        let starts = self.0.lock();
        starts.contains(&(producer, None)) || starts.contains(&(producer, Some(partition)))
    }
}

pub(crate) fn majority(copies: usize) -> usize {
    copies / 2 + 1
}

/// The outcome of a queued batch, ready once that is durable. Dropping it does not withdraw the batch.
pub struct Receipt {
    reply: Pending<ShardReply>,
    start: Option<Box<(UnsureStarts, Start)>>,
}

impl Future for Receipt {
    type Output = Result<Appended, PublishError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match ready!(Pin::new(&mut self.reply).poll(context))? {
            ShardReply::Appended(outcome) => outcome,
            ShardReply::Repeated(error) => return Poll::Ready(Err(error.into())),
            _ => unreachable!("an append is answered as one"),
        };
        if let Some((starts, start)) = self.start.take().map(|boxed| *boxed) {
            starts.0.lock().remove(&start);
        }
        Poll::Ready(Ok(outcome?))
    }
}

impl Broker {
    /// Checks one record batch, waits while the disk is behind, and queues the batch for the
    /// partition's leader, wherever that is. Calls awaited one after another are appended in that
    /// order, and share syncs if their receipts are not awaited in between.
    ///
    /// `batch` is kept in memory for a while and counted by its length, so it must not be a small
    /// slice of a large allocation.
    pub async fn publish(
        &self,
        topic: &Topic,
        partition: Partition,
        batch: Bytes,
    ) -> Result<Receipt, PublishError> {
        self.publish_in(Ok(None), topic, partition, batch).await
    }

    /// As [`Broker::publish`], but unavailable unless this node leads the partition. For clients that
    /// go to the leader themselves.
    pub async fn publish_here(
        &self,
        topic: &Topic,
        partition: Partition,
        batch: Bytes,
    ) -> Result<Receipt, PublishError> {
        let term = self.core.shards.of(partition).serving_term().ok_or(Unavailable);
        self.publish_in(term.map(Some), topic, partition, batch).await
    }

    async fn publish_in(
        &self,
        term: Result<Option<Term>, Unavailable>,
        topic: &Topic,
        partition: Partition,
        batch: Bytes,
    ) -> Result<Receipt, PublishError> {
        let core = &*self.core;
        let term = term
            .map_err(PublishError::from)
            .and_then(|term| core.check_room(topic, partition).map(|()| term));
        let term = term.inspect_err(|_| self.note_refusal(&batch))?;
        let producer = Header::read(&batch).ok().and_then(|header| header.producer);
        let mut queued = core.prepare(topic, partition, batch).await.inspect_err(|refusal| {
            if *refusal == PublishError::DiskFull {
                core.unsure_starts.note_refusal(producer);
            }
        })?;
        queued.append.must_start_at_zero =
            producer.is_some_and(|producer| core.unsure_starts.contains(producer.id, partition));
        let start = producer.filter(|producer| producer.base_sequence == 0).map(|producer| {
            core.unsure_starts.add((producer.id, Some(partition)));
            Box::new((core.unsure_starts.clone(), (producer.id, Some(partition))))
        });
        Ok(Receipt { start, ..core.enqueue(topic, partition, queued, term, None) })
    }

    /// Notes that a batch was refused and will be sent again, so that its producer's next cannot overtake it.
    pub fn note_refusal(&self, batch: &[u8]) {
        self.core.unsure_starts.note_refusal(Header::read(batch).ok().and_then(|header| header.producer));
    }
}

pub(crate) fn check_size(topic: &Topic, batch: &[u8]) -> Result<(), PublishError> {
    let (bytes, limit) = (batch.len(), topic.config.max_batch_bytes);
    if bytes > limit { Err(PublishError::TooLarge { bytes, limit }) } else { Ok(()) }
}

/// A batch that is ready for its shard.
pub(crate) struct Queued {
    pub(crate) append: Append,
    pub(crate) batch: Bytes,
    pub(crate) record_count: i32,
    pub(crate) budget: OwnedSemaphorePermit,
}

impl Core {
    pub(crate) fn check_room(&self, topic: &Topic, partition: Partition) -> Result<(), PublishError> {
        let shard = self.shards.of(partition);
        if !self.has_room(shard) {
            return Err(PublishError::DiskFull);
        }
        let wanted = topic.config.min_copies;
        let synced = if wanted > 1 { majority(shard.leadership().voters.len()) } else { 1 };
        if synced < wanted { Err(PublishError::TooFewCopies { wanted, synced }) } else { Ok(()) }
    }

    /// Held messages must leave room for their release, or a disk that they filled would stay full.
    pub(crate) fn check_room_to_hold(&self, append: &Append) -> Result<(), PublishError> {
        let has_room = append.holding.is_none() || self.cluster.store().has_room_to_spare();
        has_room.then_some(()).ok_or(PublishError::DiskFull)
    }

    /// Checks a client's batch, works out its timing, and waits for room.
    pub(crate) async fn prepare(
        &self,
        topic: &Topic,
        partition: Partition,
        batch: Bytes,
    ) -> Result<Queued, PublishError> {
        check_size(topic, &batch)?;
        let Header { compression, record_count, producer, .. } = Header::read(&batch)?;
        let (rules, timing) = (Rules { require_keys: topic.config.compacts() }, topic.config.timing);
        let is_slow = compression.may_be_slow(batch.len());
        let prepare = move |clock: &Clock| {
            let Checked { batch, has_own_headers } = batch::check(batch, rules)?;
            let mut append = Append::to(partition);
            let is_timed = has_own_headers || timing.is_set();
            let planned =
                if is_timed { schedule::plan(&mut append, &batch, timing, clock.now()) } else { Ok(()) };
            Ok::<_, PublishError>((append, batch, planned))
        };
        let (mut append, batch, planned) = match is_slow {
            true => {
                let clock = self.options.clock.clone();
                self.elsewhere(move || prepare(&clock)).await??
            }
            false => prepare(&self.options.clock)?,
        };
        if let Err(refusal) = planned.and_then(|()| self.check_room_to_hold(&append)) {
            // A producer's first try may have been in time, or found room, and it must then hear that it succeeded.
            let is_repeat = |state: &PartitionState| state.producers.first_offset(producer?, record_count);
            self.shards.read(partition, |state| is_repeat(state?)).ok().flatten().ok_or(refusal)?;
            append.holding = Some(Box::default());
        }
        let budget =
            self.wait_for_room(batch.len() + append.holding.as_ref().map_or(0, |it| it.bytes())).await?;
        Ok(Queued { append, batch, record_count, budget })
    }

    /// Whether this node's disk, and those of a majority of the shard's copies, can take more records.
    pub(crate) fn has_room(&self, shard: &Group<Shard>) -> bool {
        self.cluster.store().has_room() && !shard.lacks_room()
    }

    /// Waits while the disk is behind. The permit is to be held until these bytes are applied.
    pub(crate) async fn wait_for_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Unavailable> {
        let bytes = (bytes + IN_FLIGHT_OVERHEAD_BYTES).min(IN_FLIGHT_MAX_BYTES);
        let budget = self.in_flight_bytes.clone().acquire_many_owned(bytes as u32).await;
        self.cluster.store().logs().wait_for_room().await.map_err(|_| Unavailable)?;
        budget.map_err(|_| Unavailable)
    }

    pub(crate) fn enqueue(
        &self,
        topic: &Topic,
        partition: Partition,
        queued: Queued,
        term: Option<Term>,
        once: Option<Once>,
    ) -> Receipt {
        self.count_put(topic, partition, &queued);
        let Queued { append, batch, budget, .. } = queued;
        let command = ShardCommand::new(Action::Append(append), once);
        Receipt {
            reply: self.shards.of(partition).propose_with(&command, batch, Some(budget), term),
            start: None,
        }
    }

    pub(crate) fn count_put(&self, topic: &Topic, partition: Partition, queued: &Queued) {
        let records = queued.record_count;
        self.published_records.inc_by(records as u64);
        self.published_bytes.inc_by(queued.batch.len() as u64);
        tracing::debug!(target: "pheme::traffic", topic = ?topic.name, partition = partition.index(), records, "put");
    }

    /// Runs work that decompresses off the I/O threads, a bounded number at a time.
    pub(crate) async fn elsewhere<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let turn = self.checks.clone().acquire_owned().await;
        let work = move || {
            let _turn = turn;
            Ok(work())
        };
        self.cluster.store().io().run(work).await.map_err(|_| Unavailable)
    }
}
