//! What changes a shard, and what it answers. The tags are part of the storage format: never reuse one.

use crate::assigned::{AssignedCommand, AssignedReply};
use crate::group::{GroupCommand, GroupReply};
use crate::layer::LayerCommand;
use crate::partition::Refusal;
use crate::queue::{QueueCommand, QueueReply};
use crate::schedule::{Expiry, HeldCommand, HeldReply, Holding};
use crate::topic::TopicChange;
use crate::{Appended, Once, OnceError, Partition, TopicId};

#[derive(prost::Message)]
pub(crate) struct ShardCommand {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub(super) action: Option<Action>,
    #[prost(message, optional, tag = 15)]
    pub(super) once: Option<Once>,
}

#[derive(prost::Oneof)]
pub(crate) enum Action {
    #[prost(message, tag = 1)]
    Append(Append),
    #[prost(message, tag = 2)]
    Trim(Trim),
    #[prost(message, tag = 3)]
    ChangeTopic(TopicChange),
    /// Forgets the producers that have been silent since this time.
    #[prost(int64, tag = 4)]
    ForgetProducers(i64),
    #[prost(message, tag = 5)]
    ChangeGroup(GroupCommand),
    #[prost(message, tag = 6)]
    ChangeHeld(HeldCommand),
    #[prost(message, tag = 7)]
    ChangeAssigned(AssignedCommand),
    #[prost(message, tag = 8)]
    ChangeQueue(QueueCommand),
    #[prost(message, tag = 9)]
    ChangeLayer(LayerCommand),
    #[prost(message, tag = 10)]
    Pin(Pin),
}

impl ShardCommand {
    pub(crate) fn new(action: Action, once: Option<Once>) -> Self {
        Self { action: Some(action), once }
    }
}

impl From<Action> for ShardCommand {
    fn from(action: Action) -> Self {
        Self::new(action, None)
    }
}

/// A partition, as a command names it.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Target {
    #[prost(fixed64, tag = 1)]
    topic_high: u64,
    #[prost(fixed64, tag = 2)]
    topic_low: u64,
    #[prost(int32, tag = 3)]
    pub(crate) index: i32,
}

impl Target {
    pub(crate) fn topic_id(&self) -> TopicId {
        TopicId(uuid::Uuid::from_u64_pair(self.topic_high, self.topic_low))
    }
}

impl From<Partition> for Target {
    fn from(partition: Partition) -> Self {
        let (topic_high, topic_low) = partition.topic_id().0.as_u64_pair();
        Self { topic_high, topic_low, index: partition.index() }
    }
}

/// Appends the command's body, a checked batch.
#[derive(prost::Message)]
pub(crate) struct Append {
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    /// Whether a producer that the partition does not know must begin at sequence number 0.
    #[prost(bool, tag = 2)]
    pub(crate) must_start_at_zero: bool,
    /// Of the records that are not held.
    #[prost(message, optional, tag = 3)]
    pub(crate) expiry: Option<Expiry>,
    #[prost(message, optional, boxed, tag = 4)]
    pub(crate) holding: Option<Box<Holding>>,
}

impl Append {
    /// For a batch that is not to be held and does not expire.
    pub(crate) fn to(partition: Partition) -> Self {
        Self { target: partition.into(), ..Self::default() }
    }
}

/// Moves a partition's start forward.
#[derive(prost::Message)]
pub(crate) struct Trim {
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    #[prost(int64, tag = 2)]
    pub(crate) start: i64,
    /// Every record before this has expired. The start stays, so that a reader who was away loses no place.
    #[prost(int64, tag = 3)]
    pub(crate) expired_end: i64,
}

/// Keeps retention and compaction from passing an offset, or without one lets them.
#[derive(prost::Message)]
pub(crate) struct Pin {
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    #[prost(int64, optional, tag = 2)]
    pub(crate) offset: Option<i64>,
}

/// Replies to commands with a [`Once`] are stored by position, so variants and fields are only added at the end.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum ShardReply {
    Done,
    /// An earlier change to topics has yet to arrive.
    OutOfTurn,
    Appended(Result<Appended, Refusal>),
    GroupChanged(GroupReply),
    /// The command has a [`Once`] that cannot be honoured, and was not applied.
    Repeated(OnceError),
    AssignedChanged(AssignedReply),
    QueueChanged(QueueReply),
    HeldChanged(HeldReply),
    /// The layer's reply, and why the batch that it went on to append was refused.
    LayerChanged(bytes::Bytes, Option<Refusal>),
}
