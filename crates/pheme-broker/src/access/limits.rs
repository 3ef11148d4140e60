//! The bounds on accounts and logins.

use std::num::NonZeroUsize;
use std::time::Duration;

/// The most accounts.
pub const MAX_ACCOUNTS: usize = 200_000;

/// The most permissions of one account. A check walks them.
pub const ACCOUNT_MAX_PERMISSIONS: usize = 1000;

/// The most permissions of all accounts together.
pub const MAX_PERMISSIONS: usize = 1_000_000;

/// The longest account name. A certificate's may be a host name.
pub const NAME_MAX_BYTES: usize = 253;

/// The longest name, prefix or filter in a permission.
pub const PATTERN_MAX_BYTES: usize = 512;

/// The shortest password.
pub const PASSWORD_MIN_BYTES: usize = 8;

/// The longest password.
pub const PASSWORD_MAX_BYTES: usize = 1024;

/// How long a client that has failed too often waits for another try.
pub const RETRY_AFTER: Duration = Duration::from_secs(6);

/// The costs of argon2id. Each hash is stored with its own, so they can be raised.
pub(super) const HASH_MEMORY_KIB: u32 = 19 * 1024;
pub(super) const HASH_PASSES: u32 = 2;

/// Hashes that run at one time.
pub(super) const CONCURRENT_HASHES: usize = 2;

/// Hashes that run or wait for their turn.
pub(super) const MAX_QUEUED_HASHES: usize = 1024;

/// What RFC 7677 asks for, and Kafka's default. Every client pays it on each connection.
pub(super) const SCRAM_ITERATIONS: u32 = 4096;
pub(super) const SCRAM_MESSAGE_MAX_BYTES: usize = 2048;

/// Failures: so many at once, and then one each interval.
#[derive(Clone, Copy)]
pub(super) struct Rate {
    pub(super) burst: u32,
    pub(super) interval: Duration,
}

/// For one name from one address.
pub(super) const NAME_FAILURES: Rate = Rate { burst: 10, interval: RETRY_AFTER };

/// For all names from one address. It is the faster, so that no one name can use it up.
pub(super) const ADDRESS_FAILURES: Rate = Rate { burst: 100, interval: Duration::from_secs(1) };

/// The addresses, and the names at them, whose failures are remembered. Past this, the longest silent is forgotten.
pub(super) const REMEMBERED_CLIENTS: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();

/// How long a change waits for another node to take it.
pub(super) const SPREAD_TIMEOUT: Duration = Duration::from_secs(2);

/// How often a node makes sure that it has every change.
pub(super) const CONFIRM_INTERVAL: Duration = Duration::from_secs(1);

/// A node that could not for this long stops serving accounts. It spans several elections.
pub(super) const CUT_OFF_AFTER: Duration = Duration::from_secs(10);
