//! The commands' bounds.

use std::time::Duration;

use pheme_client::api::messages::Batch;

/// The longest line of input: the largest request that a server takes.
pub(super) const LINE_MAX_BYTES: usize = Batch::MAX_BYTES;

/// One read of `pheme produce`'s input.
pub(super) const READ_BYTES: usize = 256 << 10;

/// A batch ends at either of these. A larger message goes alone, so that its refusal names its line.
pub(super) const BATCH_BYTES: usize = 1_000_000;
pub(super) const BATCH_MESSAGES: usize = 20_000;

/// How many reads may be parsed ahead of the batch in flight: a batch's worth, from a pipe of 64 KiB.
pub(super) const READS_AHEAD: usize = 16;

/// The most messages that `pheme consume` asks for at once.
pub(super) const PAGE_MESSAGES: u32 = 10_000;

/// One long poll of `pheme consume --follow`: below the idle time-outs of common proxies.
pub(super) const FOLLOW_WAIT_MS: u32 = 25_000;

/// How long an interrupted `pheme consume --group` waits for its output to take what it is writing.
pub(super) const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a command that is ending tries to leave its group, which would otherwise wait for a time-out.
pub(super) const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the shell's `add` and `delete` wait for leaders to spread, which goes on without them.
pub(super) const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

/// How often a shell looks whether another has changed the list of hosts.
pub(super) const HOSTS_INTERVAL: Duration = Duration::from_secs(1);

/// How long the Tab key waits for names from the cluster.
pub(super) const COMPLETION_TIMEOUT: Duration = Duration::from_secs(3);

/// The commands that the shell's history keeps.
pub(super) const HISTORY_LINES: usize = 1000;

/// The MQTT filters of one shell, each of which has a connection.
pub(super) const SHELL_MAX_FILTERS: usize = 256;

/// The lines that wait for the shell's terminal to take them.
pub(super) const SHELL_WAITING_LINES: usize = 64;
