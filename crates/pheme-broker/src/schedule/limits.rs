//! The bounds on delayed messages.

use std::time::Duration;

/// The longest delay: 100 years. A longer one is most likely in the wrong unit.
pub const DELAY_MAX_MS: i64 = 100 * 36_525 * 24 * 60 * 60 * 10;

/// The longest `pheme-id`.
pub const ID_MAX_BYTES: usize = 256;

/// The most messages that one shard holds.
pub const SHARD_MAX_HELD: usize = 20_000_000;

/// How far back a topic's peak load looks.
pub const LOAD_HORIZON: Duration = Duration::from_secs(60 * 60);

/// The most messages in one page of a listing.
pub const PAGE_MAX_MESSAGES: usize = 1000;

/// A shard adds no more to a page of a listing past this size.
pub(super) const PAGE_BYTES: usize = 1 << 20;

/// Disk is given back a segment at a time, so those of held messages are small.
pub(super) const SEGMENT_BYTES: u64 = 32 << 20;

/// The bodies that a node reads ahead of their due times.
pub(super) const STAGED_MAX_BYTES: usize = 96 << 20;

/// What a node may hold beyond that, of bodies that are due already.
pub(super) const DUE_MAX_BYTES: usize = 64 << 20;

/// What a partition may read ahead however many others do.
pub(super) const STAGED_MIN_BYTES: usize = 16 << 10;

/// Bodies are read at least this long before they are due, if memory allows.
pub(super) const LEAD: Duration = Duration::from_secs(5);

/// And at most this long. Bodies that fall due together may lie all over the log, so passes should be few.
pub(super) const HORIZON: Duration = Duration::from_secs(60);

/// How often a partition with messages soon due looks for bodies to read, and at a clock that may have been set.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// How often a shard that holds messages looks for partitions in which some are soon due.
pub(super) const SCAN_INTERVAL: Duration = Duration::from_millis(500);

/// How long a partition waits after it could not release.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(500);

/// What a partition releases before it lets other traffic through.
pub(super) const ROUND_MESSAGES: usize = 4096;
pub(super) const ROUND_BYTES: usize = 512 << 10;

/// A batch of released messages takes no more past this size.
pub(super) const RELEASED_BATCH_BYTES: usize = 64 << 10;

/// Disk is looked over for what has been released or has expired once in this many rounds of maintenance.
pub(super) const ROUNDS_PER_SWEEP: u32 = 10;
