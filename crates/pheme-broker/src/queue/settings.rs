//! What can be set for a queue.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{QueueError, require};
use super::limits::{DELAY_MAX, LEASE_MAX};

/// How a queue treats its messages.
#[derive(Clone, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub struct Settings {
    /// How long a worker has a message, unless it asks for another time.
    #[prost(uint64, tag = 1)]
    pub lease_ms: u64,
    /// A message is dead once this many of its leases have lapsed or been returned. With 0, none dies.
    #[prost(uint32, tag = 2)]
    pub max_attempts: u32,
    /// The pause after a first failure. It doubles with each further one.
    #[prost(uint64, tag = 3)]
    pub backoff_ms: u64,
    /// The longest that pause gets.
    #[prost(uint64, tag = 4)]
    pub max_backoff_ms: u64,
    /// Where dead messages go. Without one they stay in the queue.
    #[prost(message, optional, tag = 5)]
    pub dead_letter_topic: Option<DeadLetterTopic>,
}

/// A topic that the broker writes to on a queue's behalf. Whoever names one must be allowed to write to it.
#[derive(Clone, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub struct DeadLetterTopic {
    /// Its name. In a [`Change`], an empty one stands for none.
    #[prost(string, tag = 1)]
    pub name: String,
    /// Whether it is created when a message needs it, which takes someone who is allowed to create it.
    #[prost(bool, tag = 2)]
    pub may_create: bool,
}

/// New values for some of a queue's [`Settings`].
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Change {
    /// See [`Settings::lease_ms`].
    #[prost(uint64, optional, tag = 1)]
    pub lease_ms: Option<u64>,
    /// See [`Settings::max_attempts`].
    #[prost(uint32, optional, tag = 2)]
    pub max_attempts: Option<u32>,
    /// See [`Settings::backoff_ms`].
    #[prost(uint64, optional, tag = 3)]
    pub backoff_ms: Option<u64>,
    /// See [`Settings::max_backoff_ms`].
    #[prost(uint64, optional, tag = 4)]
    pub max_backoff_ms: Option<u64>,
    /// See [`Settings::dead_letter_topic`].
    #[prost(message, optional, tag = 5)]
    pub dead_letter_topic: Option<DeadLetterTopic>,
    /// The dead-letter topic if this change makes the queue and names none.
    #[prost(message, optional, tag = 6)]
    pub default_dead_letter_topic: Option<DeadLetterTopic>,
    /// Whether a queue that this change makes leaves out the messages that the topic has already.
    #[prost(bool, tag = 7)]
    pub starts_at_end: bool,
}

impl Settings {
    /// Applying a command depends on these values, so other defaults must come in the command.
    pub(super) fn initial(change: &Change) -> Self {
        Self {
            lease_ms: 30_000,
            max_attempts: 5,
            backoff_ms: 1000,
            max_backoff_ms: 300_000,
            dead_letter_topic: change.default_dead_letter_topic.clone(),
        }
    }

    pub(super) fn with(&self, change: Change) -> Self {
        let dead_letter_topic = change.dead_letter_topic.or_else(|| self.dead_letter_topic.clone());
        Self {
            lease_ms: change.lease_ms.unwrap_or(self.lease_ms),
            max_attempts: change.max_attempts.unwrap_or(self.max_attempts),
            backoff_ms: change.backoff_ms.unwrap_or(self.backoff_ms),
            max_backoff_ms: change.max_backoff_ms.unwrap_or(self.max_backoff_ms),
            dead_letter_topic: dead_letter_topic.filter(|topic| !topic.name.is_empty()),
        }
    }

    /// The pause after this many failed attempts. A ceiling below the first pause only stops it growing.
    pub(super) fn backoff_after_ms(&self, attempts: u32) -> u64 {
        let doubled = self.backoff_ms.saturating_mul(2_u64.saturating_pow(attempts.saturating_sub(1)));
        doubled.min(self.max_backoff_ms.max(self.backoff_ms))
    }
}

impl Change {
    pub(super) fn check(&self) -> Result<(), QueueError> {
        check_lease(self.lease_ms)?;
        check_delay("backoff_ms", self.backoff_ms)?;
        check_delay("max_backoff_ms", self.max_backoff_ms)
    }
}

pub(super) fn check_lease(lease_ms: Option<u64>) -> Result<(), QueueError> {
    let is_allowed = lease_ms.is_none_or(|ms| ms > 0 && Duration::from_millis(ms) <= LEASE_MAX);
    require(is_allowed, format_args!("lease_ms is from 1 to {}", LEASE_MAX.as_millis()))
}

pub(super) fn check_delay(name: &str, delay_ms: Option<u64>) -> Result<(), QueueError> {
    let is_allowed = delay_ms.is_none_or(|ms| Duration::from_millis(ms) <= DELAY_MAX);
    require(is_allowed, format_args!("{name} is at most {}", DELAY_MAX.as_millis()))
}
