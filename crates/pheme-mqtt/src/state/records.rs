//! What is stored about clients and messages. The tags are part of the storage format: never reuse one.

use std::collections::BTreeMap;

use pheme_broker::queue::Receipt;
use pheme_broker::{Offset, Partition, TopicId};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::record::{Facts, Letter};

/// A partition that holds MQTT messages.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message, Serialize, Deserialize)]
pub(crate) struct Source {
    #[prost(fixed64, tag = 1)]
    topic_high: u64,
    #[prost(fixed64, tag = 2)]
    topic_low: u64,
    #[prost(int32, tag = 3)]
    pub(crate) index: i32,
}

impl From<Partition> for Source {
    fn from(partition: Partition) -> Self {
        let (topic_high, topic_low) = partition.topic_id().0.as_u64_pair();
        Self { topic_high, topic_low, index: partition.index() }
    }
}

impl Source {
    pub(crate) fn topic_id(self) -> TopicId {
        TopicId(uuid::Uuid::from_u64_pair(self.topic_high, self.topic_low))
    }
}

/// An offset in one source. Lists of them are in order of source.
#[derive(Clone, Copy, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Mark {
    #[prost(message, required, tag = 1)]
    pub(crate) source: Source,
    #[prost(int64, tag = 2)]
    pub(crate) offset: i64,
}

#[inline]
pub(crate) fn marked(marks: &[Mark], source: Source) -> Option<Offset> {
    marks.binary_search_by_key(&source, |mark| mark.source).ok().map(|at| Offset(marks[at].offset))
}

/// One connection, among all that any node ever has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message, Serialize, Deserialize)]
pub(crate) struct Holder {
    #[prost(int32, tag = 1)]
    pub(crate) node: i32,
    /// Random, and new whenever the node has lost all its connections.
    #[prost(fixed64, tag = 2)]
    pub(crate) run: u64,
    #[prost(uint64, tag = 3)]
    pub(crate) ticket: u64,
    /// Where the node keeps it.
    #[prost(uint32, tag = 4)]
    pub(crate) seat: u32,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Subscription {
    #[prost(uint32, tag = 1)]
    pub(crate) qos: u32,
    #[prost(bool, tag = 2)]
    pub(crate) is_no_local: bool,
    #[prost(bool, tag = 3)]
    pub(crate) keeps_retain: bool,
    /// 0 if it has none.
    #[prost(uint32, tag = 4)]
    pub(crate) id: u32,
    /// Where each source that could match ended when it was made.
    #[prost(message, repeated, tag = 5)]
    pub(crate) starts: Vec<Mark>,
    /// Its place in the order in which a session's subscriptions are sent their retained messages, or 0.
    #[prost(uint64, tag = 6)]
    pub(crate) retained_turn: u64,
}

impl Subscription {
    /// Whether it gets a message that its filter matches.
    #[inline]
    pub(crate) fn takes(&self, source: Source, offset: Offset, facts: Facts<'_>, session: &str) -> bool {
        !(self.is_no_local && facts.publisher == Some(as_publisher(session).as_bytes()))
            && marked(&self.starts, source).is_none_or(|start| start <= offset)
    }
}

/// A message that was sent and is not yet done with.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Flight {
    #[prost(uint32, tag = 1)]
    pub(crate) packet_id: u32,
    #[prost(uint32, tag = 2)]
    pub(crate) qos: u32,
    /// Whether the client has said that it has the message, so that only PUBCOMP is awaited.
    #[prost(bool, tag = 3)]
    pub(crate) is_released: bool,
    #[prost(bool, tag = 4)]
    pub(crate) is_retained: bool,
    /// Without one, the offset is in the layer's own log.
    #[prost(message, optional, tag = 5)]
    pub(crate) source: Option<Source>,
    #[prost(int64, tag = 6)]
    pub(crate) offset: i64,
    #[prost(uint32, repeated, tag = 7)]
    pub(crate) subscription_ids: Vec<u32>,
    /// Present if it is from a shared subscription.
    #[prost(message, optional, boxed, tag = 8)]
    pub(crate) lease: Option<Box<Lease>>,
}

impl Flight {
    /// Whether its session's own backlog in this source must keep its message.
    fn is_owed_from(&self, source: Source) -> bool {
        self.source == Some(source) && !self.is_released && self.lease.is_none()
    }
}

/// The sessions of one account that have the same shared subscription.
#[derive(Clone, Message)]
pub(crate) struct Group {
    /// That of its queues. It is never given twice.
    #[prost(uint64, tag = 1)]
    pub(crate) number: u64,
    /// The account's name, a NUL, and `$share/GROUP/FILTER`.
    #[prost(string, tag = 2)]
    pub(crate) name: String,
    /// Those of its first subscription.
    #[prost(message, repeated, tag = 3)]
    pub(crate) starts: Vec<Mark>,
}

impl Group {
    pub(crate) fn filter(&self) -> &str {
        split_session_name(&self.name).1
    }
}

/// A member's hold on one message of a group's queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message, Serialize, Deserialize)]
pub(crate) struct Lease {
    #[prost(uint64, tag = 1)]
    pub(crate) group: u64,
    #[prost(message, required, tag = 2)]
    pub(crate) source: Source,
    #[prost(message, required, tag = 3)]
    pub(crate) receipt: Receipt,
}

/// How far a client has been served.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Each message before these is done with, or is in flight.
    #[prost(message, repeated, tag = 1)]
    pub(crate) sent: Vec<Mark>,
    /// In the order sent.
    #[prost(message, repeated, tag = 2)]
    pub(crate) flights: Vec<Flight>,
    /// Subscriptions with an earlier turn have been sent their retained messages.
    #[prost(uint64, tag = 3)]
    pub(crate) retained_turn: u64,
    /// The one with that turn has been sent those up to this name.
    #[prost(string, optional, tag = 4)]
    pub(crate) retained_after: Option<String>,
}

impl Progress {
    /// The first offset of a source that the client may still need.
    pub(crate) fn first_needed(&self, source: Source) -> Offset {
        let flying = self.flights.iter().find(|flight| flight.is_owed_from(source));
        flying.map(|flight| Offset(flight.offset)).or_else(|| marked(&self.sent, source)).unwrap_or_default()
    }

    pub(crate) fn needs(&self, source: Source, offset: Offset) -> bool {
        let is_it = |flight: &Flight| flight.offset == offset.0 && flight.is_owed_from(source);
        offset >= self.first_needed(source)
            && (marked(&self.sent, source).is_none_or(|sent| sent <= offset)
                || self.flights.iter().any(is_it))
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Will {
    #[prost(message, required, tag = 1)]
    pub(crate) letter: Letter,
    #[prost(uint32, tag = 2)]
    pub(crate) delay_seconds: u32,
}

/// One client's state, but for its backlog.
#[derive(Clone, Message)]
pub(crate) struct SessionRecord {
    /// The account's name, a NUL, and the client id.
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    /// Absent while the client is away.
    #[prost(message, optional, tag = 2)]
    pub(crate) holder: Option<Holder>,
    #[prost(uint32, tag = 3)]
    pub(super) expiry_seconds: u32,
    #[prost(int64, optional, tag = 4)]
    pub(super) ends_at: Option<i64>,
    #[prost(message, optional, boxed, tag = 5)]
    pub(super) will: Option<Box<Will>>,
    #[prost(int64, optional, tag = 6)]
    pub(super) will_at: Option<i64>,
    #[prost(btree_map = "string, message", tag = 7)]
    pub(crate) subscriptions: BTreeMap<String, Subscription>,
    #[prost(message, required, tag = 8)]
    pub(crate) progress: Progress,
    /// The ids of the client's QoS 2 messages that are stored and not yet released.
    #[prost(uint32, repeated, tag = 9)]
    pub(super) received: Vec<u32>,
    #[prost(int64, tag = 10)]
    pub(super) account_created: i64,
}

/// What a session is stored under, so that no account inherits or disturbs another's.
pub(crate) fn session_name(account: &str, client_id: &str) -> String {
    format!("{account}\0{client_id}")
}

/// How a record names the session that published it. With no account, that is the client id alone.
pub(crate) fn as_publisher(session: &str) -> &str {
    session.strip_prefix('\0').unwrap_or(session)
}

/// The account and the client id.
pub(crate) fn split_session_name(name: &str) -> (&str, &str) {
    name.split_once('\0').unwrap_or(("", name))
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Retained {
    /// Its place in the layer's log.
    #[prost(int64, tag = 1)]
    pub(crate) stored: i64,
    #[prost(uint32, tag = 2)]
    pub(crate) bytes: u32,
    #[prost(int64, optional, tag = 3)]
    pub(crate) expires: Option<i64>,
    /// Where it was published.
    #[prost(message, required, tag = 4)]
    pub(crate) origin: Mark,
    #[prost(int64, tag = 5)]
    pub(super) timestamp: i64,
}

/// How far the keeper has come in a source.
#[derive(Clone, Copy, Message)]
pub(crate) struct Cursor {
    #[prost(message, required, tag = 1)]
    pub(crate) source: Source,
    /// Every message before this that a client is owed is in its backlog.
    #[prost(int64, tag = 2)]
    pub(crate) copied: i64,
    /// Every retained message before this has been taken in.
    #[prost(int64, tag = 3)]
    pub(crate) scanned: i64,
}
