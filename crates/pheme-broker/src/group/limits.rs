//! Bounds on groups. Each lies well above real use, and at each the newcomer is refused.

use std::ops::RangeInclusive;

/// The session time-outs that a member may ask for. These are Kafka's defaults.
pub const SESSION_TIMEOUT_MS: RangeInclusive<u32> = 6_000..=1_800_000;

/// How long a group that had no members waits before it forms a generation. A leader that is answered
/// before it has its topics' metadata assigns nothing and rejoins, and kafka-python 3 can hang for good in
/// that rejoin. It asks for metadata within 100 ms. Kafka waits 3 s.
pub const FIRST_GENERATION_DELAY_MS: u32 = 250;

/// The longest group id, instance id, protocol type or protocol name.
pub const NAME_MAX_BYTES: usize = 1024;

/// A client's name for itself is only ever shown, so a longer one is cut and not refused.
pub const CLIENT_ID_MAX_BYTES: usize = 256;

/// The most protocols that one member may offer.
pub const PROTOCOLS_MAX: usize = 32;

/// The most members of one group, counting those that hold an id and have yet to use it.
pub const MEMBERS_MAX: usize = 10_000;

/// The most that one group's members may hold between them, in metadata and assignments.
pub const GROUP_MAX_BYTES: usize = 16 << 20;

/// The most that the members of all groups may hold. This also bounds how many groups have members.
pub const ALL_GROUPS_MAX_BYTES: usize = 256 << 20;

/// The longest note that may be kept with a committed offset. This is Kafka's default.
pub const OFFSET_METADATA_MAX_BYTES: usize = 4096;

/// The most that one shard's committed offsets may take. This also bounds how many groups have offsets.
pub const SHARD_OFFSETS_MAX_BYTES: usize = 128 << 20;

/// The most that commits may weigh while they wait for the disk.
pub const COMMITS_IN_FLIGHT_MAX_BYTES: usize = 32 << 20;

/// What a group or a commit is counted as, apart from its contents.
pub(super) const GROUP_OVERHEAD_BYTES: usize = 1024;

/// What a member is counted as, apart from its contents.
pub(super) const MEMBER_OVERHEAD_BYTES: usize = 256;

/// What a protocol or a committed offset is counted as, apart from its contents.
pub(super) const ENTRY_OVERHEAD_BYTES: usize = 64;
