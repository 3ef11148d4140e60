//! Every bound on what HTTP clients can make the node hold.

use std::time::Duration;

/// A request's line and headers together.
pub(crate) const REQUEST_HEAD_MAX_BYTES: usize = 64 * 1024;

/// The body of a request to the admin API.
pub(crate) const ADMIN_BODY_MAX_BYTES: usize = 4 * 1024;

/// How long that body may take to arrive.
pub(crate) const ADMIN_BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection may go without completing a request's head, idle time included.
pub(crate) const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(30);
