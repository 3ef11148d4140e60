//! Every bound on what HTTP clients can make the node hold.

use std::time::Duration;

/// Open connections. Further clients wait in the listen queue.
pub const CONNECTIONS_MAX: usize = 1024;

/// A request's line and headers together.
pub(crate) const REQUEST_HEAD_MAX_BYTES: usize = 64 * 1024;

/// How long a connection may go without completing a request's head, idle time included.
pub(crate) const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(30);
