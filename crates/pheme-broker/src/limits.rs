//! The broker's bounds.

use std::time::Duration;

/// The most that a topic's `max.message.bytes` may be.
pub const BATCH_MAX_BYTES: usize = 16 << 20;

/// The longest topic name, as in Kafka.
pub const TOPIC_NAME_MAX_BYTES: usize = 249;

/// The most partitions of one topic.
pub const TOPIC_MAX_PARTITIONS: u32 = 100_000;

/// The most partitions of all topics together.
pub const MAX_PARTITIONS: u64 = 500_000;

/// The most data shards.
pub const MAX_SHARDS: u16 = 256;

/// The most topics.
pub const MAX_TOPICS: usize = 100_000;

/// Batches that are accepted and not yet applied. Past this, writers wait.
pub(crate) const IN_FLIGHT_MAX_BYTES: usize = 2 * BATCH_MAX_BYTES;

/// What a batch in flight costs besides its own bytes.
pub(crate) const IN_FLIGHT_OVERHEAD_BYTES: usize = 256;

/// Batches being decompressed off the I/O threads at one time.
pub(crate) const CONCURRENT_CHECKS: usize = 4;

/// How many of a producer's latest batches are recognised if sent again. Kafka's clients have at
/// most this many in flight.
pub(crate) const REMEMBERED_BATCHES: usize = 5;

/// A partition forgets a producer that has been silent for this long, as Kafka does.
pub(crate) const PRODUCER_IDLE_MAX: Duration = Duration::from_secs(24 * 60 * 60);

/// The producers that one partition remembers. Past this, it forgets those silent longest.
pub(crate) const PARTITION_MAX_PRODUCERS: usize = 20_000;

/// How many producers' first batches a node remembers as not known to be stored.
pub(crate) const UNSURE_STARTS_MAX: usize = 4096;

/// How long a node waits for records on behalf of another, which then asks again.
pub(crate) const REMOTE_WAIT_MAX: Duration = Duration::from_secs(5);

/// How long the reply to a request with an idempotency key is kept.
pub const REPLY_KEPT_FOR: Duration = Duration::from_secs(120);

/// The memory that one shard gives to such replies, at about 60 bytes for a publish.
pub(crate) const REPLIES_MAX_BYTES: usize = 128 << 20;

/// The part of that which one account may use.
pub(crate) const IDENTITY_REPLIES_MAX_BYTES: usize = 96 << 20;

/// How many changes of leader a partition remembers the offsets of.
pub(crate) const REMEMBERED_EPOCHS: usize = 32;

/// The distinct keys that one pass of compaction handles, at about 50 bytes each. A log with more
/// takes several passes.
pub(crate) const COMPACTION_MAX_KEYS: usize = 900_000;

/// Pages that are being read from partitions at one time, for all readers, tails and polls of groups.
pub const CONCURRENT_PAGES: usize = 128;
