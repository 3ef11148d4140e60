//! Taking batches from producers.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use pheme_cluster::{Pending, Unavailable};

use crate::batch::{self, BatchError, Compression, Header, Rules};
use crate::limits::IN_FLIGHT_OVERHEAD_BYTES;
use crate::shard::{Action, ShardReply};
use crate::{Broker, Offset, Partition, Topic};

/// The identity of an idempotent producer. None is given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProducerId(pub i64);

/// Where a batch went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The offset of its first record. A repeated batch gets the one it had the first time.
    pub base_offset: Offset,
    /// The partition's start at the time.
    pub log_start: Offset,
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
    /// The batch may or may not have been stored. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// The outcome of a queued batch, ready once that is durable. Dropping it does not withdraw the batch.
pub struct Receipt(Pending<ShardReply>);

impl Future for Receipt {
    type Output = Result<Appended, PublishError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|reply| match reply? {
            ShardReply::Appended(outcome) => outcome,
            _ => unreachable!("an append is answered as one"),
        })
    }
}

impl Broker {
    /// Checks one record batch, waits while the disk is behind, and queues the batch. Calls awaited
    /// one after another are appended in that order, and share syncs if their receipts are not
    /// awaited in between.
    ///
    /// `batch` is kept in memory for a while and counted by its length, so it must not be a small
    /// slice of a large allocation.
    pub async fn publish(
        &self,
        topic: &Topic,
        partition: Partition,
        batch: Bytes,
    ) -> Result<Receipt, PublishError> {
        let core = &*self.core;
        let (bytes, limit) = (batch.len(), topic.config.max_batch_bytes);
        if bytes > limit {
            return Err(PublishError::TooLarge { bytes, limit });
        }
        let header = Header::read(&batch)?;
        let rules = Rules { require_keys: topic.config.compacts() };
        let batch = match may_be_slow_to_check(header.compression, bytes) {
            true => self.check_elsewhere(batch, rules).await??,
            false => batch::check(batch, rules)?,
        };

        let store = core.cluster.store();
        let budget =
            core.in_flight_bytes.clone().acquire_many_owned((bytes + IN_FLIGHT_OVERHEAD_BYTES) as u32);
        let budget = budget.await.map_err(|_| Unavailable)?;
        store.logs().wait_for_room().await.map_err(|_| Unavailable)?;
        if !store.has_room() {
            return Err(PublishError::DiskFull);
        }
        core.published_records.inc_by(header.record_count as u64);
        core.published_bytes.inc_by(bytes as u64);
        let command = Action::Append(partition.into()).into();
        Ok(Receipt(core.shards.of(partition).propose_with(&command, batch, budget)))
    }

    async fn check_elsewhere(
        &self,
        batch: Bytes,
        rules: Rules,
    ) -> Result<Result<Bytes, BatchError>, Unavailable> {
        let turn = self.core.checks.clone().acquire_owned().await;
        let check = move || {
            let _turn = turn;
            Ok(batch::check(batch, rules))
        };
        self.core.cluster.store().io().run(check).await.map_err(|_| Unavailable)
    }
}

/// Whether a batch could decompress to so much that checking it would hold up other clients on this
/// thread: about a megabyte, at each codec's best ratio.
fn may_be_slow_to_check(compression: Compression, bytes: usize) -> bool {
    match compression {
        Compression::None => false,
        Compression::Snappy => bytes > 48 << 10,
        Compression::Lz4 => bytes > 4 << 10,
        Compression::Gzip => bytes > 1 << 10,
        Compression::Zstd => true,
    }
}
