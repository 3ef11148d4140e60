//! Work queues: their settings and counts, leases, and dead messages.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::messages::Message;

/// How a queue treats its messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QueueSettings {
    /// How long a worker has a message, unless it asks for another time.
    pub lease_ms: u64,
    /// A message is dead once this many of its leases have lapsed or been returned. With 0, none dies.
    pub max_attempts: u32,
    /// The pause after a first failure. It doubles with each further one.
    pub backoff_ms: u64,
    /// The longest that pause gets.
    pub max_backoff_ms: u64,
    /// Where dead messages go. Without one they stay in the queue.
    pub dead_letter_topic: Option<String>,
}

/// The body of `PUT /v1/topics/{topic}/queues/{queue}`. What it leaves out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueChange {
    /// How long a worker has a message: at first 30,000.
    pub lease_ms: Option<u64>,
    /// How many attempts a message gets, or 0 for any number: at first 5.
    pub max_attempts: Option<u32>,
    /// The pause after a first failure: at first 1,000.
    pub backoff_ms: Option<u64>,
    /// The longest that pause gets: at first 300,000.
    pub max_backoff_ms: Option<u64>,
    /// Where dead messages go, or null to keep them in the queue.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub dead_letter_topic: Option<Option<String>>,
    /// Where the queue starts if this request makes it: the earliest unless given.
    #[schema(inline)]
    pub from: Option<super::reading::Edge>,
}

/// Tells a null from a field that is left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// A queue at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// The messages that can be leased now. Expired ones count until a lease has skipped them.
    pub ready: u64,
    /// Those that workers have.
    pub leased: u64,
    /// Those that wait for another attempt.
    pub waiting: u64,
    /// Those that are out of attempts, and have been neither sent back nor discarded.
    pub dead: u64,
    /// Its settings.
    pub settings: QueueSettings,
}

/// The answer to `GET /v1/topics/{topic}/queues`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QueueList {
    /// In order of name.
    pub queues: Vec<Queue>,
}

/// The body of `POST /v1/topics/{topic}/queues/{queue}/lease`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseRequest {
    /// The most messages: 1 unless given.
    #[schema(minimum = 1, maximum = 10_000)]
    pub limit: Option<u32>,
    /// How long the worker has them, if not the queue's own time.
    #[schema(minimum = 1)]
    pub lease_ms: Option<u64>,
    /// How long to wait if none is ready.
    #[schema(maximum = 300_000)]
    pub wait_ms: Option<u32>,
    /// Receipts to acknowledge first.
    #[serde(default)]
    #[schema(max_items = 10_000)]
    pub acknowledge: Vec<String>,
}

/// A message that a worker has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Leased {
    /// What acknowledges, extends or returns it.
    pub receipt: String,
    /// How often it has been leased, this time included.
    pub attempt: u32,
    /// The message.
    #[serde(flatten)]
    pub message: Message,
}

/// The answer to a [`LeaseRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Leases {
    /// None if none became ready in time.
    pub messages: Vec<Leased>,
    /// How long the leases are, if there are any.
    pub lease_ms: Option<u64>,
    /// When the first of them lapses.
    pub leased_until: Option<i64>,
    /// The receipts in `acknowledge` whose leases had ended.
    pub lost: Vec<String>,
}

/// The body of `POST /v1/topics/{topic}/queues/{queue}/acknowledge`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    /// Of the messages that are finished.
    #[schema(max_items = 10_000)]
    pub receipts: Vec<String>,
}

/// The body of `POST /v1/topics/{topic}/queues/{queue}/extend`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    /// Of the messages that need longer. They stay valid.
    #[schema(max_items = 10_000)]
    pub receipts: Vec<String>,
    /// The time from now, if not the queue's own.
    #[schema(minimum = 1)]
    pub lease_ms: Option<u64>,
}

/// The body of `POST /v1/topics/{topic}/queues/{queue}/return`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Return {
    /// Of the messages whose attempt has failed.
    #[schema(max_items = 10_000)]
    pub receipts: Vec<String>,
    /// The pause before the next attempt, if not the queue's back-off.
    pub delay_ms: Option<u64>,
    /// For their history. It is cut at 512 bytes.
    pub reason: Option<String>,
}

/// The answer to an [`Acknowledgement`], an [`Extension`] or a [`Return`] that applied to any message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Settled {
    /// The receipts whose leases had ended. Nothing was done about those.
    pub lost: Vec<String>,
}

/// The query of `GET /v1/topics/{topic}/queues/{queue}/dead`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeadQuery {
    /// The most messages: 100 unless given.
    #[param(minimum = 1, maximum = 10_000)]
    pub limit: Option<u32>,
    /// Goes on after the page that had this cursor.
    pub cursor: Option<String>,
}

/// A message that is out of attempts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DeadMessage {
    /// Its copy in a dead-letter topic, if it has one.
    pub letter: Option<DeadLetter>,
    /// The message, at its place in the queue's topic, with its history in `pheme-dead-` headers.
    #[serde(flatten)]
    pub message: Message,
}

/// Where a dead message's copy is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    /// The dead-letter topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The offset.
    pub offset: i64,
}

/// The answer to a [`DeadQuery`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DeadPage {
    /// In order of partition and offset.
    pub messages: Vec<DeadMessage>,
    /// What gives the next page, if there is one.
    pub cursor: Option<String>,
}

/// A message's place in the queue's topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadPlace {
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
}

/// The body of `POST /v1/topics/{topic}/queues/{queue}/dead/retry`, and of `discard`. It has one of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadChoice {
    /// These messages.
    #[schema(max_items = 10_000)]
    pub messages: Option<Vec<DeadPlace>>,
    /// Every dead message.
    #[serde(default)]
    pub all: bool,
}

/// The answer to a [`DeadChoice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DeadCount {
    /// How many of the messages were dead, and are no longer.
    pub count: u64,
}
