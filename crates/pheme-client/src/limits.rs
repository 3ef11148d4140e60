//! The client's bounds and time-outs.

use std::time::Duration;

/// How long a call goes on trying after its first failure, unless told otherwise. Far above an election.
pub(crate) const PATIENCE_DEFAULT: Duration = Duration::from_secs(30);

/// The same, while no node has ever answered. A refused client certificate looks like a broken connection.
pub(crate) const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(2);

/// A write is given up this long after it was first sent, since servers forget its key after two minutes.
pub(crate) const WRITE_RETRY_WINDOW: Duration = Duration::from_secs(90);

/// An attempt that is still under way is broken off then, so that it cannot arrive once the key is forgotten.
pub(crate) const WRITE_DEADLINE: Duration = Duration::from_secs(100);

/// The pause after the first round in which all addresses failed. It doubles with each further round.
pub(crate) const PAUSE_MIN: Duration = Duration::from_millis(25);
pub(crate) const PAUSE_MAX: Duration = Duration::from_secs(1);

/// How long a request may go unanswered before its node is asked for a sign of life, and asked again.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// A node that gives no sign of life for this long is taken to hang.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a node that does give signs of life has for one answer, on top of any wait that was asked for.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Below the 30 seconds after which a server closes an idle connection.
pub(crate) const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(20);

/// Above the largest page of messages, even if JSON spells each byte with six.
pub(crate) const ANSWER_MAX_BYTES: usize = 512 << 20;

/// One long poll of a tail: below the idle time-outs of common proxies.
pub(crate) const TAIL_WAIT_MS: u32 = 25_000;

/// Above any refusal of a WebSocket.
pub(crate) const PROBLEM_MAX_BYTES: u64 = 64 << 10;

/// Above the largest message that a topic can hold.
pub(crate) const MQTT_PACKET_MAX_BYTES: usize = 128 << 20;

/// Within the shortest keep-alive that a server can impose.
pub(crate) const MQTT_PING_INTERVAL: Duration = Duration::from_secs(1);

/// How much longer than its patience the cluster keeps the state of an MQTT client that has gone without a word.
pub(crate) const MQTT_STATE_MARGIN: Duration = Duration::from_secs(270);

/// How long an MQTT client that is ending waits for the server to close.
pub(crate) const MQTT_CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
