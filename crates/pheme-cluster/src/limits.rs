//! The cluster's bounds and timing.

use std::time::Duration;

const MIB: usize = 1 << 20;

// Elections. A follower campaigns after the lease and then an election time-out have passed in silence.

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
pub(crate) const ELECTION_TIMEOUT_MIN: Duration = Duration::from_millis(400);
/// Also the lease: how long a follower refuses other candidates after hearing from its leader.
pub(crate) const ELECTION_TIMEOUT_MAX: Duration = Duration::from_millis(800);
/// How long a leader serves after a majority last heard from it. The rest of the lease allows for clock drift.
pub(crate) const SERVING_LEASE: Duration = Duration::from_millis(760);

// Entries.

/// An entry takes no more commands past this size.
pub(crate) const ENTRY_BYTES: usize = 2 * MIB;
/// An entry smaller than this waits for more commands while the journal is busy.
pub(crate) const SMALL_ENTRY_BYTES: usize = 64 << 10;
/// One entry can be in the journal's sync and one queued for the next. Commands that come meanwhile
/// lose nothing by waiting, and then share an entry.
pub(crate) const ENTRIES_IN_FLIGHT: usize = 2;
/// A request to a follower takes no more entries past this size.
pub(crate) const APPEND_BYTES: usize = MIB;
/// Unanswered requests to one follower for one group.
pub(crate) const APPENDS_IN_FLIGHT: usize = 4;
/// How long the news that a shard's entry is committed waits for another entry to travel with.
pub(crate) const COMMIT_NEWS_DELAY: Duration = Duration::from_millis(4);
/// Applied entries that a leader keeps in memory for its slower followers.
pub(crate) const RECENT_ENTRIES_BYTES: usize = 8 * MIB;
/// One read of a log by a copy that is catching up.
pub(crate) const CATCH_UP_READ_BYTES: usize = 2 * MIB;

// Peers.

/// The largest message, which is a group's snapshot. Only a peer that proved the secret can send one.
pub(crate) const MESSAGE_MAX_BYTES: usize = 1024 * MIB;
/// About how much one system call reads or writes.
pub(crate) const SOCKET_BUFFER_BYTES: usize = 256 << 10;
/// Connections that have not yet proved the secret. Past this, the oldest is dropped.
pub(crate) const HANDSHAKES_MAX: usize = 64;
/// For connecting and for calls that wait for no disk.
pub(crate) const QUICK_CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// For calls that wait for a disk or a majority.
pub(crate) const SLOW_CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failed connection, calls fail at once for this long.
pub(crate) const RECONNECT_DELAY: Duration = Duration::from_millis(100);
/// How often nodes exchange reports, and look at what they should do.
pub(crate) const ROUND_INTERVAL: Duration = Duration::from_millis(200);
/// A node that has sent no report for this long is down.
pub(crate) const DOWN_AFTER: Duration = Duration::from_millis(1500);
/// A node is given back the groups it should lead once it has been up for this long.
pub(crate) const STEADY_AFTER: Duration = Duration::from_secs(2);
/// A node whose disk was nearly full is given back its groups once it has had room for this long.
pub(crate) const ROOMY_AFTER: Duration = Duration::from_secs(10);
/// How long a command waits for its group to have a leader.
pub(crate) const LEADER_WAIT: Duration = Duration::from_secs(3);
/// How long a stopping node tries to hand its groups over.
pub(crate) const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a checkpoint waits for a group to let go of old entries, which a follower may be reading.
pub(crate) const PURGE_WAIT: Duration = Duration::from_millis(500);
/// The most nodes. Every pair exchanges reports.
pub(crate) const NODES_MAX: usize = 128;
