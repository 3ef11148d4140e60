//! What changes a shard's queues, and what they answer. The tags are part of the storage format: never reuse one.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::queue::{Change, QueueError, Settings};
use crate::shard::Target;

#[derive(prost::Message)]
pub(crate) struct QueueCommand {
    #[prost(oneof = "Order", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12")]
    pub(crate) order: Option<Order>,
}

#[derive(prost::Oneof)]
pub(crate) enum Order {
    #[prost(message, tag = 1)]
    Define(Define),
    /// Deletes a queue, at the topic's home shard.
    #[prost(message, tag = 2)]
    Delete(Address),
    /// Tells another shard which queues a topic has.
    #[prost(message, tag = 3)]
    Adopt(Announcement),
    /// Tells the home shard that all the others have this version.
    #[prost(message, tag = 4)]
    Announced(Announcement),
    #[prost(message, tag = 5)]
    Lease(Lease),
    #[prost(message, tag = 6)]
    Settle(Settle),
    /// Ends the leases and the waits whose time has come.
    #[prost(message, tag = 7)]
    Tick(()),
    /// Records the intent to deliver dead letters, and gives it its sequence number.
    #[prost(message, tag = 8)]
    Ship(Shipment),
    /// Appends the command's body to a dead-letter topic, unless that was done before.
    #[prost(message, tag = 9)]
    Deliver(Deliver),
    #[prost(message, tag = 10)]
    Shipped(Shipped),
    #[prost(message, tag = 11)]
    Revive(Revive),
    #[prost(message, tag = 12)]
    Shed(Shed),
}

pub(crate) type QueueReply = Result<Answer, QueueError>;

/// Replies with an idempotency key are stored by position, so variants and fields are only added at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Defined(Settings),
    Granted(Granted),
    /// The messages of a [`Settle`] that were not leased as it said.
    Lost(Vec<Held>),
    Delivered(Delivery),
    Revived {
        count: u64,
        next: Option<Position>,
    },
}

/// A queue on one shard.
#[derive(Clone, prost::Message)]
pub(crate) struct Address {
    /// Any of the topic's partitions that is on that shard.
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    #[prost(string, tag = 2)]
    pub(crate) name: String,
}

/// Makes or changes a queue, at the topic's home shard: that of its first partition.
#[derive(prost::Message)]
pub(crate) struct Define {
    #[prost(message, required, tag = 1)]
    pub(crate) address: Address,
    #[prost(message, required, tag = 2)]
    pub(crate) change: Change,
    /// Whether a queue that exists is left as it is.
    #[prost(bool, tag = 3)]
    pub(crate) only_if_new: bool,
    #[prost(message, optional, tag = 4)]
    pub(crate) selection: Option<Selection>,
}

/// Which of a topic's messages a private queue is for.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Selection {
    /// The MQTT filter that their keys match.
    #[prost(string, tag = 1)]
    pub key_filter: String,
    /// The first offset in each partition.
    #[prost(int64, repeated, tag = 2)]
    pub starts: Vec<i64>,
}

/// Has a topic's private queues give up the messages of one partition before an offset.
#[derive(prost::Message)]
pub(crate) struct Shed {
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    #[prost(int64, tag = 2)]
    pub(crate) before: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Definition {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    /// The version of the topic's queues that first had it. A queue made again under its name has another.
    #[prost(uint64, tag = 2)]
    pub(crate) since: u64,
    #[prost(message, required, tag = 3)]
    pub(crate) settings: Settings,
    #[prost(bool, tag = 4)]
    pub(crate) starts_at_end: bool,
    #[prost(message, optional, tag = 5)]
    pub(crate) selection: Option<Selection>,
}

/// All of a topic's queues. Each version stands alone, so one that is late or repeated does no harm.
#[derive(Clone, prost::Message)]
pub(crate) struct Announcement {
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    #[prost(uint64, tag = 2)]
    pub(crate) version: u64,
    #[prost(message, repeated, tag = 3)]
    pub(crate) definitions: Vec<Definition>,
}

/// Offsets from `start`, up to but not including `end`.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub(crate) struct Span {
    #[prost(int64, tag = 1)]
    pub(crate) start: i64,
    #[prost(int64, tag = 2)]
    pub(crate) end: i64,
}

impl Span {
    pub(crate) fn of(offset: i64) -> Self {
        Self { start: offset, end: offset + 1 }
    }

    pub(crate) fn offsets(self) -> Range<i64> {
        self.start..self.end
    }

    pub(crate) fn count(self) -> u64 {
        self.end.abs_diff(self.start)
    }

    /// Adds an offset to `spans`, as part of the last if it follows that.
    pub(crate) fn push(spans: &mut Vec<Self>, offset: i64) {
        match spans.last_mut() {
            Some(last) if last.end == offset => last.end += 1,
            _ => spans.push(Self::of(offset)),
        }
    }
}

/// Leases the messages that the leader has read and found alive.
#[derive(prost::Message)]
pub(crate) struct Lease {
    /// The queue's number on this shard.
    #[prost(uint64, tag = 1)]
    pub(crate) queue: u64,
    #[prost(fixed64, tag = 2)]
    pub(crate) token: u64,
    #[prost(uint64, optional, tag = 3)]
    pub(crate) lease_ms: Option<u64>,
    #[prost(message, repeated, tag = 4)]
    pub(crate) draws: Vec<Draw>,
}

/// What a lease takes from one partition.
#[derive(Clone, prost::Message)]
pub(crate) struct Draw {
    #[prost(int32, tag = 1)]
    pub(crate) partition: i32,
    /// Messages that are ready for another attempt.
    #[prost(message, repeated, tag = 2)]
    pub(crate) again: Vec<Span>,
    /// Others that were, and have expired or gone.
    #[prost(message, repeated, tag = 3)]
    pub(crate) gone: Vec<Span>,
    /// The offsets that the queue moves past, if it stands at the first of them.
    #[prost(message, required, tag = 4)]
    pub(crate) passed: Span,
    /// The live messages among those.
    #[prost(message, repeated, tag = 5)]
    pub(crate) fresh: Vec<Span>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Granted {
    pub(crate) token: u64,
    pub(crate) until: i64,
    pub(crate) lease_ms: u64,
    /// In the order of the lease's draws.
    pub(crate) grants: Vec<Grant>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) partition: i32,
    pub(crate) span: Span,
    pub(crate) attempt: u32,
}

/// Receipts for neighbouring messages of one lease.
#[derive(Clone, Copy, prost::Message, Serialize, Deserialize)]
pub(crate) struct Held {
    #[prost(int32, tag = 1)]
    pub(crate) partition: i32,
    #[prost(fixed64, tag = 2)]
    pub(crate) token: u64,
    #[prost(message, required, tag = 3)]
    pub(crate) span: Span,
}

#[derive(prost::Message)]
pub(crate) struct Settle {
    #[prost(message, required, tag = 1)]
    pub(crate) address: Address,
    #[prost(message, repeated, tag = 2)]
    pub(crate) held: Vec<Held>,
    /// Without one, the messages are finished.
    #[prost(oneof = "Unfinished", tags = "3, 4, 6")]
    pub(crate) unfinished: Option<Unfinished>,
    /// The new lease or the delay, if not the queue's own.
    #[prost(uint64, optional, tag = 5)]
    pub(crate) time_ms: Option<u64>,
}

#[derive(Clone, prost::Oneof)]
pub(crate) enum Unfinished {
    #[prost(message, tag = 3)]
    Extend(()),
    /// With the reason.
    #[prost(string, tag = 4)]
    Return(String),
    #[prost(message, tag = 6)]
    Release(()),
}

/// Dead messages of one partition on their way to a dead-letter topic.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Shipment {
    #[prost(uint64, tag = 1)]
    pub(crate) sequence: u64,
    #[prost(uint64, tag = 2)]
    pub(crate) queue: u64,
    #[prost(int32, tag = 3)]
    pub(crate) partition: i32,
    #[prost(message, required, tag = 4)]
    pub(crate) destination: Target,
    #[prost(uint32, tag = 5)]
    pub(crate) destination_shard: u32,
}

#[derive(prost::Message)]
pub(crate) struct Deliver {
    #[prost(uint32, tag = 1)]
    pub(crate) origin_shard: u32,
    #[prost(message, required, tag = 2)]
    pub(crate) destination: Target,
    /// All but its `first_letter`.
    #[prost(message, required, tag = 3)]
    pub(crate) delivery: Delivery,
}

/// What became of a shipment. A leader that sends it again may put other messages in, so the first is kept.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
pub(crate) struct Delivery {
    #[prost(uint64, tag = 1)]
    pub(crate) sequence: u64,
    /// The messages that were appended, by their offsets in the queue's own topic.
    #[prost(message, repeated, tag = 2)]
    pub(crate) appended: Vec<Span>,
    /// The offset that the first of them got.
    #[prost(int64, tag = 3)]
    pub(crate) first_letter: i64,
}

#[derive(prost::Message)]
pub(crate) struct Shipped {
    #[prost(uint32, tag = 1)]
    pub(crate) destination_shard: u32,
    #[prost(message, required, tag = 2)]
    pub(crate) delivery: Delivery,
    /// Dead messages that had expired or gone.
    #[prost(message, repeated, tag = 3)]
    pub(crate) gone: Vec<Span>,
}

/// A message's place in the queue's topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message, Serialize, Deserialize)]
pub struct Position {
    /// Its partition.
    #[prost(int32, tag = 1)]
    pub partition: i32,
    /// Its offset.
    #[prost(int64, tag = 2)]
    pub offset: i64,
}

/// Sends dead messages back to their queue, or forgets them.
#[derive(prost::Message)]
pub(crate) struct Revive {
    #[prost(message, required, tag = 1)]
    pub(crate) address: Address,
    #[prost(message, repeated, tag = 2)]
    pub(crate) revivals: Vec<Revival>,
    #[prost(message, repeated, tag = 3)]
    pub(crate) discarded: Vec<Position>,
    /// Those of which no copy is left. They are forgotten and not counted.
    #[prost(message, repeated, tag = 4)]
    pub(crate) gone: Vec<Position>,
    /// Where the request goes on. The reply repeats it, so that a repeated request takes the same steps.
    #[prost(message, optional, tag = 5)]
    pub(crate) next: Option<Position>,
}

#[derive(prost::Message)]
pub(crate) struct Revival {
    #[prost(message, required, tag = 1)]
    pub(crate) position: Position,
    /// The message as a batch of one, if its topic cannot be counted on to have it.
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub(crate) body: Option<Bytes>,
}
