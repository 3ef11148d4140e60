//! The bounds on work queues.

use std::time::Duration;

/// The longest name of a queue.
pub const NAME_MAX_BYTES: usize = 1024;

/// The most queues on one topic.
pub const TOPIC_MAX_QUEUES: usize = 4096;

/// The most that a topic's queues times its partitions may come to.
pub const TOPIC_MAX_LANES: usize = 1_000_000;

/// The most queues that a shard has when it refuses to be the home of another.
pub const SHARD_MAX_QUEUES: usize = 100_000;

/// The most messages that one call leases, settles or lists.
pub const CALL_MAX_MESSAGES: usize = 10_000;

/// The most that one lease or listing asks for. A larger message comes alone.
pub const CALL_MAX_BYTES: usize = 16 << 20;

/// The longest that one lease call waits for a message.
pub const WAIT_MAX: Duration = Duration::from_secs(300);

/// The longest lease. It can be extended any number of times.
pub const LEASE_MAX: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The longest back-off or delay before a retry.
pub const DELAY_MAX: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// A longer reason for a failure is cut here.
pub const REASON_MAX_BYTES: usize = 512;

/// How many of its latest failures a message remembers.
pub const HISTORY_MAX_FAILURES: usize = 10;

/// A queue with this many unfinished messages on one shard leases no new ones from there.
pub const QUEUE_MAX_UNFINISHED: u64 = 1_000_000;

/// What all of a shard's unfinished messages may cost in memory. Past it, no new ones are leased, and
/// reasons are not kept.
pub const UNFINISHED_MAX_BYTES: usize = 256 << 20;

/// The dead letters that a shard keeps track of, at about 50 bytes each. Past this, a partition that gains
/// one forgets its oldest, which stays in the dead-letter topic.
pub const SHARD_MAX_LETTERS: usize = 2_000_000;

/// Messages that a node has read ahead of their leases, for all queues.
pub(super) const READ_AHEAD_MAX_BYTES: usize = 32 << 20;

/// The reads that one lease makes in search of a live message before it records how far it got.
pub(super) const LEASE_MAX_READS: usize = 32;

/// How long a queue's leader alone knows that it has passed over messages, which hold back retention meanwhile.
pub(super) const SIFTED_RECORD_AFTER: Duration = Duration::from_secs(5);

/// The deadlines that one command deals with, so that a burst of them stalls nothing else.
pub(super) const TICK_MAX_RUNS: usize = 4096;

/// The dead letters that travel, or are sent back, in one command.
pub(super) const SHIPMENT_MAX_MESSAGES: usize = 1000;

/// Such a command takes no more messages past this size.
pub(super) const SHIPMENT_MAX_BYTES: usize = 512 << 10;

/// How long a lease that has found work waits to hear from the other shards.
pub(super) const STRAGGLER_WAIT: Duration = Duration::from_millis(100);

/// The same for a lease with an idempotency key, whose first messages may have come from one of those.
pub(super) const KEYED_STRAGGLER_WAIT: Duration = Duration::from_millis(250);

/// The same for a lease that is about to say that there is no work.
pub(super) const LAST_STRAGGLER_WAIT: Duration = Duration::from_secs(1);

/// How long a lease that makes a queue waits for every shard to know of it.
pub(super) const ANNOUNCEMENT_WAIT: Duration = Duration::from_secs(1);

/// How long past its own wait a lease goes on skipping expired messages.
pub(super) const SKIPPING_MAX: Duration = Duration::from_secs(2);

/// The pause before a shard that could not answer is asked again.
pub(super) const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// The pause before a delivery that failed is tried again.
pub(super) const DELIVER_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// A deadline is compared with the clock at least this often, since the clock may step.
pub(super) const SLEEP_MAX: Duration = Duration::from_secs(10);
