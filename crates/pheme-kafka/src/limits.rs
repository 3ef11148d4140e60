//! Every bound of the Kafka listener. `docs/kafka.md` lists those that a user can meet.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// One request.

/// Any frame before the client has logged in, so that strangers are charged to no budget.
pub(crate) const LOGIN_FRAME_MAX_BYTES: usize = UNCHARGED_MAX_BYTES;
/// For calls that carry no list.
pub(crate) const SMALL_REQUEST_MAX_BYTES: usize = 64 * KIB;
/// For calls that list topics, partitions or members.
pub(crate) const LIST_REQUEST_MAX_BYTES: usize = 2 * MIB;
/// Kafka's default `socket.request.max.bytes`, which some clients fill without asking.
pub(crate) const PRODUCE_REQUEST_MAX_BYTES: usize = 100 * MIB;
/// The decoder reserves room for an array's elements before it has seen any.
pub(crate) const ARRAY_MAX_ELEMENTS: usize = 32 * 1024;
/// Numbers, lengths and strings in a request: enough to fetch a full array of partitions.
pub(crate) const REQUEST_MAX_FIELDS: usize = 8 * ARRAY_MAX_ELEMENTS;
/// About what a field costs once decoded and answered, though it may be one byte on the wire.
pub(crate) const DECODED_FIELD_BYTES: usize = 64;
/// Topics that one Metadata request may create. The client asks again for the rest.
pub(crate) const AUTO_CREATED_MAX_TOPICS: usize = 100;
/// Topics in one CreateTopics request.
pub(crate) const CREATED_MAX_TOPICS: usize = 2000;
/// Creations or deletions of one request that are under way at once, and so share syncs.
pub(crate) const CONCURRENT_CHANGES_MAX: usize = 500;
/// A line of the log that quotes a name from a request.
pub(crate) const LOGGED_MAX_CHARACTERS: usize = 1000;

// One connection.

/// What one `recv` may take. Requests and replies up to this size are charged to no budget, so they
/// flow whatever other clients do.
pub(crate) const UNCHARGED_MAX_BYTES: usize = 8 * KIB;
/// Covers what clients send by default. A larger frame counts as huge.
pub(crate) const USUAL_FRAME_MAX_BYTES: usize = 2 * MIB;
/// Requests that await their sync.
pub(crate) const PIPELINE_MAX_REQUESTS: usize = 1024;
/// No further request is read while those that await their sync weigh this much.
pub(crate) const PIPELINE_MAX_BYTES: usize = 8 * MIB;
/// Pieces in one vectored write.
pub(crate) const WRITE_MAX_SLICES: usize = 256;

// One fetch reply.

/// The records allowed in a reply while memory is plentiful.
pub(crate) const FETCH_MAX_BYTES: usize = 8 * MIB;
/// What the allowance shrinks to. The first batch is sent whatever its size, and batches reach this
/// size by default, so reserving less would hide memory from the budget.
pub(crate) const FETCH_SHRUNK_BYTES: usize = MIB;
/// A batch up to this size is cheaper to copy than to write as a piece of its own.
pub(crate) const COPIED_BATCH_MAX_BYTES: usize = 4 * KIB;

// The node.

/// Requests from their first bytes until the broker has taken them.
pub(crate) const REQUESTS_BUDGET_BYTES: usize = 24 * MIB;
/// The same for huge requests, a few of which would otherwise hold up all others.
pub(crate) const HUGE_REQUESTS_BUDGET_BYTES: usize = 16 * MIB;
/// Requests that wait for other clients, such as long polls.
pub(crate) const WAITS_BUDGET_BYTES: usize = 8 * MIB;
/// Fetch replies from their read until they are written.
pub(crate) const FETCHES_BUDGET_BYTES: usize = 32 * MIB;
/// Other replies that a client's socket would not take.
pub(crate) const REPLIES_BUDGET_BYTES: usize = 8 * MIB;

// Time.

/// How long a client has to log in. A crowd that reconnects at once queues for its passwords to be hashed.
pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a refused login's connection stays open after its answer. Clients that find the answer and the
/// close together report only the close.
pub(crate) const REFUSAL_LINGER: Duration = Duration::from_secs(1);
/// How often a connection that waits on its client is looked at.
pub(crate) const PACE_INTERVAL: Duration = Duration::from_secs(1);
/// While its budget is short, a transfer must move fast enough to end within this many intervals.
pub(crate) const HURRIED_MAX_INTERVALS: usize = 10;
/// Otherwise it may stand still for this many.
pub(crate) const STALLED_MAX_INTERVALS: usize = 60;
/// The longest poll of a request for which the budget of waits has no room.
pub(crate) const CROWDED_POLL_MAX: Duration = Duration::from_millis(100);
/// How long a request waits to hear from the cluster whether a topic has just been created.
pub(crate) const CATCH_UP_MAX: Duration = Duration::from_millis(250);
/// How long a node stays in Metadata once it is down. When one answer both drops a broker and moves
/// its partitions, librdkafka forgets their new leaders, and asks again only a second later.
pub(crate) const LISTED_AFTER_FALL: Duration = Duration::from_secs(3);
