//! Consumer groups, their members and their offsets.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::messages::Message;

/// The answer to `GET /v1/groups`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GroupList {
    /// In order of name.
    pub groups: Vec<GroupSummary>,
}

/// A group in one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GroupSummary {
    /// Its name.
    pub name: String,
    /// Who is in it.
    pub state: GroupState,
    /// How many members it has.
    pub members: u32,
    /// The topics that it reads or has offsets in.
    pub topics: Vec<String>,
    /// The lag of all their partitions, unless one of those has no leader.
    pub lag: Option<u64>,
}

/// Who is in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GroupState {
    /// Nobody. It has only offsets, and members of either kind may join.
    Empty,
    /// Members that joined through this API, and whose partitions the server assigns.
    Assigned,
    /// Kafka clients, each with its partitions.
    Kafka,
    /// Kafka clients that are dividing the partitions anew.
    KafkaRebalancing,
}

/// A group in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GroupDetail {
    /// Its name.
    pub name: String,
    /// Who is in it.
    pub state: GroupState,
    /// Its members.
    pub members: Vec<GroupMember>,
    /// The partitions that have an owner or an offset, in order of topic and number.
    pub partitions: Vec<Progress>,
    /// The lag of them all, unless one has no leader.
    pub lag: Option<u64>,
}

/// A member, as others see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GroupMember {
    /// The id that the group gave it.
    pub member_id: String,
    /// Its name, or a Kafka client's `client.id`.
    pub name: String,
    /// What it subscribes to and owns.
    pub topics: Vec<Share>,
}

/// How far a group has read in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The next offset to read, if one was committed.
    pub committed: Option<i64>,
    /// The offset that the next message will get, unless the partition has no leader.
    pub end: Option<i64>,
    /// How many offsets are left to read.
    pub lag: Option<u64>,
    /// The id of the member that owns it.
    pub owner: Option<String>,
}

/// The body of `POST /v1/groups/{group}/members`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Joining {
    /// A name that no live member of the group has. Without one, the server makes one up.
    #[schema(min_length = 1, max_length = 255)]
    pub name: Option<String>,
    /// The topics to subscribe to.
    pub topics: Vec<String>,
    /// Where to begin in partitions in which the group has no offset.
    pub start: Start,
    /// How long the member may be silent before it is removed. A minute by default.
    #[schema(minimum = 1000, maximum = 1_800_000)]
    pub session_timeout_ms: Option<u32>,
}

/// Where a group begins in a partition in which it has no offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// At the oldest message.
    #[default]
    Earliest,
    /// After the messages that are there now.
    Latest,
}

/// The body of `PATCH /v1/groups/{group}/members/{member_id}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SubscriptionChange {
    /// Topics to add.
    pub subscribe: Vec<String>,
    /// Topics to drop, unless they are also to be added.
    pub unsubscribe: Vec<String>,
    /// Where to begin in added partitions in which the group has no offset.
    pub start: Start,
}

/// A member's place in its group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    /// Names the member in paths. One that joins again gets another.
    pub member_id: String,
    /// Its name.
    pub name: String,
    /// Grows whenever `topics` changes.
    pub version: u64,
    /// How long it may be silent before it is removed.
    pub session_timeout_ms: u32,
    /// What it subscribes to and owns, in order of topic.
    pub topics: Vec<Share>,
}

impl Assignment {
    /// Whether the member owns a partition.
    pub fn owns(&self, topic: &str, partition: i32) -> bool {
        let found = self.topics.binary_search_by(|share| share.topic.as_str().cmp(topic));
        found.is_ok_and(|index| self.topics[index].partitions.binary_search(&partition).is_ok())
    }
}

/// A member's part of one topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Share {
    /// The topic.
    pub topic: String,
    /// The partitions that it owns, in order.
    pub partitions: Vec<i32>,
    /// It has none, and waits for another member to leave.
    pub is_waiting: bool,
}

impl Share {
    /// The share of a member that owns these partitions.
    pub fn new(topic: String, partitions: Vec<i32>) -> Self {
        Self { topic, is_waiting: partitions.is_empty(), partitions }
    }
}

/// The query of `GET /v1/groups/{group}/members/{member_id}`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AssignmentQuery {
    /// The version that the member has. The answer waits for another.
    pub version: Option<u64>,
    /// How long it may wait.
    #[param(maximum = 300_000)]
    pub wait_ms: Option<u32>,
}

/// A place in a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Position {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The next offset to read.
    #[schema(minimum = 0)]
    pub offset: i64,
}

/// Offsets to commit, or that have been set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Offsets {
    /// One for each partition.
    pub offsets: Vec<Position>,
}

/// The body of `POST /v1/groups/{group}/members/{member_id}/poll`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Poll {
    /// Offsets to commit first: the last answer's `next`, once its messages are dealt with. Those in
    /// partitions that have passed to another member are left out.
    pub commit: Vec<Position>,
    /// Where to read from, if that is past the committed offsets: the last answer's `next`.
    pub from: Vec<Position>,
    /// Read only this topic.
    pub topic: Option<String>,
    /// Read only this partition of `topic`.
    pub partition: Option<i32>,
    /// Commit the messages before answering. If the answer is lost, only a repeat with the same
    /// `Idempotency-Key` gets them.
    pub at_most_once: bool,
    /// The most messages to return. A thousand by default.
    #[schema(minimum = 1, maximum = 100_000)]
    pub max_messages: Option<u32>,
    /// How long to wait if there is no message.
    #[schema(maximum = 300_000)]
    pub wait_ms: Option<u32>,
}

/// The answer to a [`Poll`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Polled {
    /// Those of one partition are in order.
    pub messages: Vec<Delivery>,
    /// Where the member now is, in those of the partitions read in which that is past the committed offset.
    pub next: Vec<Position>,
}

/// A message that a member has been given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// Its topic.
    pub topic: String,
    /// The message.
    pub message: Message,
}

/// The body of `POST /v1/groups/{group}/reset`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reset {
    /// All are made, or none. No two may name the same partition.
    pub moves: Vec<Move>,
}

/// A new offset for one partition, or for all of a topic's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The topic.
    pub topic: String,
    /// Only this partition.
    pub partition: Option<i32>,
    /// Where to.
    pub to: Destination,
}

/// Where an offset is moved to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    /// The oldest message.
    Earliest,
    /// Past the newest.
    Latest,
    /// This offset, which the partition must hold or end at.
    Offset(i64),
    /// The first message of this time or later, or else past the newest.
    Time(i64),
}
