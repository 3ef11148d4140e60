//! Why a call on a group is refused.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::limits::{LISTED_MAX, MEMBER_NAME_MAX_BYTES, SESSION_TIMEOUT_MS};
use crate::group::GroupError;
use crate::group::limits::NAME_MAX_BYTES;
use crate::{Bounds, Offset, OnceError, ReadError, Unavailable};

/// Why a call on a group is refused. Some are kept in snapshots by position, so new ones go last.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each has its message")]
pub enum AssignedError {
    #[error("a group's name has 1 to {NAME_MAX_BYTES} bytes")]
    InvalidGroup,
    #[error("a member's name has 1 to {MEMBER_NAME_MAX_BYTES} bytes")]
    InvalidName,
    #[error("a session time-out must be within {SESSION_TIMEOUT_MS:?} ms")]
    InvalidSessionTimeout,
    #[error("an offset cannot be negative")]
    NegativeOffset,
    #[error("partition {partition} of topic {topic} is named twice")]
    NamedTwice { topic: String, partition: i32 },
    #[error("there is no such group")]
    UnknownGroup,
    #[error("the group has no such member: it has left or timed out, or is another account's; join again")]
    UnknownMember,
    #[error("there is no topic {0:?}")]
    UnknownTopic(String),
    #[error("topic {topic} has no partition {partition}; it has {}", Spans(&Vec::from_iter(0..*count as i32)))]
    UnknownPartition { topic: String, partition: i32, count: u32 },
    #[error("the name {0:?} is taken; choose another, or wait for that member to leave or time out")]
    NameTaken(String),
    #[error("this member does not subscribe to topic {0:?}; subscribe first")]
    NotSubscribed(String),
    #[error("partition {partition} of topic {topic} is another member's; this one has {}", Spans(owned))]
    NotOwner { topic: String, partition: i32, owned: Vec<i32> },
    #[error("the group has members that are Kafka clients; stop them first, or use another group")]
    HasKafkaMembers,
    #[error("the group has members; stop them first")]
    HasMembers,
    #[error("partition {partition} of topic {topic} takes offsets {} to {}, not {offset}", bounds.start, bounds.end)]
    OutOfRange { topic: String, partition: i32, offset: Offset, bounds: Bounds },
    #[error("there is no room for more members, subscriptions or offsets; delete groups that are not in use")]
    Full,
    #[error("another call of this member took the same messages; try again")]
    Overtaken,
    #[error("messages could not be read: {0}")]
    Unreadable(String),
    #[error(transparent)]
    Repeated(#[from] OnceError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl From<GroupError> for AssignedError {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::InvalidGroupId => Self::InvalidGroup,
            _ => Unavailable.into(),
        }
    }
}

impl From<ReadError> for AssignedError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Storage(error) => Self::Unreadable(error.to_string()),
            // The topic or the offset went while the call ran, and a repeat starts from the new state.
            _ => Unavailable.into(),
        }
    }
}

/// Shows partitions, which are in order, as `0-3, 7`.
pub(super) struct Spans<'a>(pub(super) &'a [i32]);

impl fmt::Display for Spans<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return formatter.write_str("none");
        }
        for (number, run) in self.0.chunk_by(|low, high| low + 1 == *high).enumerate() {
            let comma = if number == 0 { "" } else { ", " };
            match run {
                _ if number == LISTED_MAX => return formatter.write_str(" and more"),
                [first, _, .., last] => write!(formatter, "{comma}{first}-{last}")?,
                [first, last] => write!(formatter, "{comma}{first}, {last}")?,
                _ => write!(formatter, "{comma}{}", run[0])?,
            }
        }
        Ok(())
    }
}
