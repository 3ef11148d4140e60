//! Every bound on what HTTP clients can make the node hold.

use std::time::Duration;

use pheme_client::api::messages::Batch;

/// How long a reply may stand still because its client does not read.
pub(crate) const WRITE_STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A request's line and headers together.
pub(crate) const REQUEST_HEAD_MAX_BYTES: usize = 64 * 1024;

/// How long a connection may go without completing a request's head, idle time included.
pub(crate) const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// A JSON body, unless its route says otherwise.
pub(crate) const JSON_BODY_MAX_BYTES: usize = 4 << 20;

/// The body of a change to the cluster.
pub(crate) const CLUSTER_BODY_MAX_BYTES: usize = 4 << 10;

/// A body or reply up to this size is part of what a connection costs, and is not counted.
pub(crate) const SMALL_BYTES: usize = 16 << 10;

/// All larger bodies that are being read or worked on. Past this, they wait for the reserve.
pub(crate) const BODIES_MAX_BYTES: usize = 128 << 20;

/// Room for the largest body twice.
pub(crate) const BODIES_RESERVE_BYTES: usize = 2 * Batch::MAX_BYTES;

/// One account's part of them, which leaves room for the largest body of another.
pub(crate) const ACCOUNT_BODIES_MAX_BYTES: usize = BODIES_MAX_BYTES - Batch::MAX_BYTES;

/// How long they wait before they are refused.
pub(crate) const BODY_ROOM_TIMEOUT: Duration = Duration::from_secs(10);

/// A body has this long to arrive, and a second more for each [`BODY_MIN_BYTES_PER_SECOND`] that does.
pub(crate) const BODY_GRACE: Duration = Duration::from_secs(10);
pub(crate) const BODY_MIN_BYTES_PER_SECOND: usize = 32 << 10;

/// All larger replies that clients have not taken yet. From half of this on, pages are small.
pub(crate) const REPLIES_MAX_BYTES: usize = 256 << 20;

/// The keys, values and headers of one page, unless its only message is larger.
pub(crate) const PAGE_MAX_BYTES: usize = 1 << 20;

/// An `Idempotency-Key`.
pub(crate) const IDEMPOTENCY_KEY_MAX_BYTES: usize = 255;

/// The longest `wait_ms`.
pub(crate) const LONG_POLL_MAX_MS: u32 = 300_000;

/// How long a node waits to hear the latest of the catalog before it says that a topic does not exist.
pub(crate) const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// A problem's detail, which may quote the request.
pub(crate) const DETAIL_MAX_BYTES: usize = 2 << 10;

/// How long the answer of another node, or of a partition's leader, is waited for where one can do without.
pub(crate) const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);

/// Several times the status of the largest cluster.
pub(crate) const STATUS_MAX_BYTES: usize = 16 << 20;

/// How many partitions one request asks their leaders about at a time.
pub(crate) const CONCURRENT_QUESTIONS: usize = 64;

/// The headers of all the messages of a batch. Each takes several times the memory of its JSON.
pub(crate) const BATCH_MAX_HEADERS: usize = 1_000_000;

/// The partitions of one read or tail. A cursor for them all must fit a request's head.
pub(crate) const READ_MAX_PARTITIONS: usize = 2048;

/// The messages of a page, unless `limit` is given, and the most that it may be.
pub(crate) const PAGE_DEFAULT_MESSAGES: u32 = 1000;
pub(crate) const PAGE_MAX_MESSAGES: u32 = 100_000;

/// Pages of nothing but expired messages that one request passes over before it answers.
pub(crate) const SKIPPED_PAGES_MAX: usize = 64;

/// How often a waiting reader asks again for a partition that has no leader.
pub(crate) const LEADER_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The keys, values and headers of a tail's page. A WebSocket keeps a buffer of that size.
pub(crate) const TAIL_PAGE_MAX_BYTES: usize = 256 << 10;

/// How long a tail is silent before it sends an empty page.
pub(crate) const TAIL_KEEP_ALIVE_MS: u32 = 15_000;

/// How long a WebSocket's client may take to answer a close.
pub(crate) const SOCKET_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A frame from that client, which has nothing to say but ping and close.
pub(crate) const SOCKET_FRAME_MAX_BYTES: usize = 1 << 10;

/// A frame to an MQTT client. Those from it are never held, so only MQTT's own bounds apply to them.
pub(crate) const MQTT_FRAME_MAX_BYTES: usize = 128 << 10;

/// How long MQTT clients have to record their progress and leave, once the node stops.
pub(crate) const MQTT_FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
