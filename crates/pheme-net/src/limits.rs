//! Every bound that the client listeners share.

use std::time::Duration;

/// TLS handshakes that one listener has under way. Each may hold about 100 KiB.
pub(crate) const HANDSHAKES_MAX: usize = 1024;
/// From accepting a connection to the end of its handshake, the wait for a turn included.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What is read of a plaintext request to a TLS port before it is refused.
pub(crate) const MISDIRECTED_MAX_BYTES: usize = 8 * 1024;

/// A certificate chain, a key or a bundle of authorities. A system's whole bundle takes about 200 KiB.
pub(crate) const PEM_FILE_MAX_BYTES: u64 = 4 * 1024 * 1024;
/// How often those files are read to see whether they have changed.
pub(crate) const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Silence after which TCP probes whether the client's machine is still there.
pub(crate) const KEEPALIVE_TIME: Duration = Duration::from_secs(300);
/// The pause after a failed `accept`, which would otherwise fail again at once.
pub(crate) const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
/// How long connections have at shutdown to answer the requests under way.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
