//! Why a call on a queue failed.

use serde::{Deserialize, Serialize};

use super::limits::{QUEUE_MAX_UNFINISHED, TOPIC_MAX_LANES, TOPIC_MAX_QUEUES};
use crate::{OnceError, ReadError, Unavailable};

/// Why a call on a queue failed.
// Replies with an idempotency key are stored by position, so variants are only added at the end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum QueueError {
    /// The topic has been deleted.
    #[error("the topic does not exist")]
    UnknownTopic,
    /// The queue was never made, or has been deleted.
    #[error("the topic has no such queue; a first lease or a setting makes one")]
    UnknownQueue,
    /// The request breaks this rule. Sending it again will not help.
    #[error("{0}")]
    Invalid(String),
    /// Delete other queues first.
    #[error(
        "there is no room for another queue: a topic has at most {TOPIC_MAX_QUEUES}, and its queues times its \
         partitions come to at most {TOPIC_MAX_LANES}; delete one that is not used"
    )]
    TooManyQueues,
    /// Retries are still leased, and make room as they finish.
    #[error(
        "too many messages are leased, waiting for a retry or dead (at most {QUEUE_MAX_UNFINISHED} for a queue on \
         each shard, and fewer if memory is short); finish some, or discard dead ones"
    )]
    Full,
    /// The idempotency key cannot be honoured.
    #[error(transparent)]
    Repeated(#[from] OnceError),
    /// A segment could not be read.
    #[error("a message could not be read: {0}")]
    Unreadable(String),
    /// The call may or may not have had its effect. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl From<ReadError> for QueueError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::UnknownTopic => Self::UnknownTopic,
            ReadError::Unavailable(error) => error.into(),
            error => Self::Unreadable(error.to_string()),
        }
    }
}

/// Refuses a request with `rule` unless it `holds`.
pub(super) fn require(holds: bool, rule: std::fmt::Arguments<'_>) -> Result<(), QueueError> {
    if holds { Ok(()) } else { Err(QueueError::Invalid(rule.to_string())) }
}
