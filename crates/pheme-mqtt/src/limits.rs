//! Every bound on what MQTT clients can make a node hold, and the timing of its background work.

use std::time::Duration;

const MIB: usize = 1 << 20;

// Packets.

/// The largest packet. The topic that a message goes to may have a lower limit.
pub const PACKET_MAX_BYTES: usize = 15 * MIB;
/// The largest CONNECT, which is read before anyone has logged in.
pub const CONNECT_MAX_BYTES: usize = 256 << 10;
/// How long a client has to send its CONNECT.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest client id.
pub const CLIENT_ID_MAX_BYTES: usize = 1024;
/// The longest filter.
pub const FILTER_MAX_BYTES: usize = 4096;
/// The most levels of a filter.
pub const FILTER_MAX_LEVELS: usize = 128;
/// The topic aliases of a connection, in each direction.
pub const ALIASES_MAX: u16 = 128;
/// The QoS 1 and 2 messages that a client is sent before it acknowledges any.
pub const WINDOW_MAX: usize = 512;

/// One read of a socket. A larger packet takes its room from [`LARGE_PACKETS_MAX_BYTES`].
pub(crate) const READ_BYTES: usize = 64 << 10;
/// The larger packets that a node is reading at one time.
pub(crate) const LARGE_PACKETS_MAX_BYTES: usize = 128 * MIB;
/// How long one may take to arrive.
pub(crate) const LARGE_PACKET_TIMEOUT: Duration = Duration::from_secs(120);
/// A connection is not read while this much of what it sent awaits its sync.
pub(crate) const UNSYNCED_MAX_BYTES: usize = 256 << 10;
/// The largest batch of lone messages from many connections.
pub(crate) const POOLED_BATCH_MAX_BYTES: usize = 64 << 10;
/// No more messages are made ready for a socket past this size.
pub(crate) const WRITE_BYTES: usize = 64 << 10;
/// A connection is not read while this much of replies to it is unsent.
pub(crate) const REPLIES_MAX_BYTES: usize = 256 << 10;
/// How long a closing connection has to take its last packets.
pub(crate) const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

// Delivery.

/// The most that one read of a partition gives.
pub(crate) const CHUNK_MESSAGES: usize = 1024;
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// The memory that a connection's waiting messages may keep alive. Past this, it reads the log by itself.
pub(crate) const INBOX_MAX_BYTES: usize = 8 * MIB;
/// A feed lets connections run after this many matches.
pub(crate) const TURN_MATCHES: usize = 32_768;
/// How long after a delivery a connection records it. After a crash, QoS 1 messages of that span come again.
pub(crate) const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// How long to wait before asking again for what was unavailable.
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(100);

// State.

/// The clients that have state, connected or not.
pub const MAX_SESSIONS: usize = 2_000_000;
/// The subscriptions of one client.
pub const SESSION_MAX_SUBSCRIPTIONS: usize = 100_000;
/// The stored subscriptions of all clients.
pub const MAX_SUBSCRIPTIONS: usize = 10_000_000;
/// A client that is owed more messages than this loses its state.
pub const BACKLOG_MAX_MESSAGES: usize = 5_000_000;
/// So does one that is owed more bytes than this.
pub const BACKLOG_MAX_BYTES: u64 = 4 << 30;
/// While all clients together are owed more messages than this, the one owed the most loses its state.
pub const BACKLOGS_MAX_MESSAGES: usize = 30_000_000;
/// With this many retained messages, clients are refused more.
pub const MAX_RETAINED: usize = 2_000_000;

/// Records are copied to backlogs this long after they were appended. By then most have been delivered.
pub(crate) const COPY_LAG: Duration = Duration::from_secs(2);
/// The most backlog entries that one command adds.
pub(crate) const COPY_MAX_ENTRIES: usize = 65_536;
/// How often a partition that is being written to is looked through for retained messages.
pub(crate) const RETAINED_SCAN_INTERVAL: Duration = Duration::from_millis(50);
/// Expired retained messages are never sent, and are looked for at most this often.
pub(crate) const RETAINED_SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// The wills and QoS 2 messages that are carried to their topics at one time.
pub(crate) const OUTBOX_ROUND: usize = 256;

// Shared subscriptions.

/// The groups of all accounts. Each looks through all the messages of the topics that it reads.
pub const MAX_GROUPS: usize = 4096;
/// The groups that one client is a member of.
pub const SESSION_MAX_GROUPS: usize = 256;
/// A group loses the messages that are further than this from their partition's end.
pub const SHARED_BACKLOG_MAX_BYTES: u64 = 4 << 30;
/// It also loses those that are older than this.
pub const SHARED_BACKLOG_MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// How soon what a member holds goes to another if its node dies. It outlasts [`NODE_LEASE`].
pub const SHARED_LEASE: Duration = Duration::from_secs(15);

/// How often a member's leases are extended. A message that it has had no room for that long goes back.
pub(crate) const EXTEND_INTERVAL: Duration = Duration::from_secs(2);
/// The most that is leased for a group at one time.
pub(crate) const DEAL_MAX_MESSAGES: usize = 4096;
pub(crate) const DEAL_MAX_BYTES: usize = MIB;
/// How long the keeper holds a member's request for messages.
pub(crate) const ASK_WAIT: Duration = Duration::from_secs(30);
/// How long the answer is still awaited once the subscription has ended.
pub(crate) const ASK_GRACE: Duration = Duration::from_secs(2);
/// How often groups' backlogs are compared with their bounds.
pub(crate) const SHARED_SWEEP_INTERVAL: Duration = Duration::from_secs(10);

// Nodes.

/// How often the keeper asks each node that has clients whether it still does.
pub(crate) const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(1);
/// A node that has not been asked for this long closes its connections.
pub const NODE_LEASE: Duration = Duration::from_secs(8);
/// The clients of a node that has not answered for this long count as disconnected, and their wills fire.
pub const NODE_GONE_AFTER: Duration = Duration::from_secs(10);
/// How long a connection that is being taken over has to record its progress.
pub(crate) const TAKEOVER_WAIT: Duration = Duration::from_secs(2);

/// The settings of the `mqtt` topic, if MQTT is what creates it: a window of recent traffic that a small device can hold.
pub(crate) const DEFAULT_TOPIC_SETTINGS: [(&str, &str); 3] =
    [("max.message.bytes", "16777216"), ("retention.bytes", "134217728"), ("segment.bytes", "16777216")];
