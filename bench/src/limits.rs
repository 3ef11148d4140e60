//! Bounds and thresholds.

use std::time::Duration;

/// The largest record that fits in a batch under Kafka's default limits.
pub(crate) const RECORD_MAX_BYTES: usize = 999_000;

/// The longest reply that the bare client takes.
pub(crate) const REPLY_MAX_BYTES: usize = 256 << 20;

/// How long a server may go without answering before the run fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// How long a cluster may take to bring every copy and leader to its place, or a server to load its data.
pub(crate) const SETTLING_PATIENCE: Duration = Duration::from_secs(120);

/// The longest a loop blocks before it looks for an interrupt.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A server that uses less than this share of one core counts as quiet.
pub(crate) const QUIET_CORE_SHARE: f64 = 0.02;

/// The same for each node of a cluster, whose heartbeats never stop.
pub(crate) const QUIET_NODE_CORE_SHARE: f64 = 0.05;

/// How long a server must be quiet before a measurement. It can be short, because warm-up work that
/// is still to come only counts against the server.
pub(crate) const QUIET_BEFORE: Duration = Duration::from_millis(200);

/// How long a server must be quiet after a measurement: enough to catch work on a one-second timer.
pub(crate) const QUIET_AFTER: Duration = Duration::from_millis(1100);

/// How many records at the end of each partition `--verify tail` reads.
pub(crate) const TAIL_RECORDS: u64 = 100;
