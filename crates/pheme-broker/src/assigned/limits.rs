//! Bounds on the groups that the server assigns. At each, the newcomer is refused.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The session time-outs that a member may ask for.
pub const SESSION_TIMEOUT_MS: RangeInclusive<u32> = 1_000..=1_800_000;

/// Long enough for someone who types each request.
pub const SESSION_TIMEOUT_DEFAULT_MS: u32 = 60_000;

/// The longest name of a member.
pub const MEMBER_NAME_MAX_BYTES: usize = 255;

/// The most that one group may weigh. Its shard stands still while it is assigned, for a time in
/// proportion to this. It allows a thousand members with 250 topics each.
pub const GROUP_MAX_BYTES: usize = 16 << 20;

/// The most that one shard's groups may weigh.
pub const SHARD_MAX_BYTES: usize = 128 << 20;

/// What a group, a member, a subscription and a partition are counted as, apart from their names.
pub(super) const GROUP_BYTES: usize = 1024;
pub(super) const MEMBER_BYTES: usize = 512;
pub(super) const SUBSCRIPTION_BYTES: usize = 64;
pub(super) const PARTITION_BYTES: usize = 4;

/// How often a coordinator looks for silent members.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// A coordinator that has stood still for this long may have missed heartbeats, so it starts all sessions afresh.
pub(super) const STALL: Duration = Duration::from_secs(2);

/// The most partitions that one poll reads. They are drawn at random from those that have messages.
pub(super) const POLL_MAX_PARTITIONS: usize = 16;

/// How soon a poll that is waiting tries again at a partition that had no leader.
pub(super) const LEADERLESS_RETRY: Duration = Duration::from_millis(200);

/// Roughly the most members and partitions that one answer about a shard's groups holds.
pub(super) const REPORT_PAGE_ENTRIES: usize = 100_000;

/// The most runs of partitions, or topics, that an error or a log line spells out.
pub(super) const LISTED_MAX: usize = 20;

/// How much a repeated poll reads at a time of what its first sending took.
pub(super) const REREAD_BYTES: usize = 1 << 20;
