//! What a log holds, and the summary by which any run of it is indexed.

use std::ops::RangeInclusive;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Offset, Timestamp};

/// A summary of consecutive items: of one item, a block or a segment alike.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub struct Span {
    #[prost(int64, tag = 1)]
    first: i64,
    #[prost(int64, tag = 2)]
    last: i64,
    #[prost(sint64, tag = 3)]
    max_timestamp: i64,
    #[prost(int64, tag = 4)]
    last_appended: i64,
    #[prost(uint64, tag = 5)]
    bytes: u64,
    /// 0 if some part lives for good.
    #[prost(int64, tag = 6)]
    last_expiry: i64,
}

impl Span {
    /// The first offset covered.
    pub fn first(&self) -> Offset {
        Offset(self.first)
    }

    /// The last offset covered.
    pub fn last(&self) -> Offset {
        Offset(self.last)
    }

    /// The latest of the timestamps that producers gave.
    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(self.max_timestamp)
    }

    /// The latest time at which one of the items was appended.
    pub fn last_appended(&self) -> Timestamp {
        Timestamp(self.last_appended)
    }

    /// The items' total length.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// When the last of it expires, if all of it does.
    pub fn last_expiry(&self) -> Option<Timestamp> {
        (self.last_expiry != 0).then_some(Timestamp(self.last_expiry))
    }

    /// This span followed by `next`.
    pub(super) fn join(self, next: Self) -> Self {
        Self {
            first: self.first,
            last: next.last,
            max_timestamp: self.max_timestamp.max(next.max_timestamp),
            last_appended: self.last_appended.max(next.last_appended),
            bytes: self.bytes + next.bytes,
            last_expiry: self
                .last_expiry()
                .zip(next.last_expiry())
                .map_or(0, |(one, other)| one.max(other).0),
        }
    }
}

/// Opaque bytes that stand for a range of offsets: to the broker, a record batch.
#[derive(Clone, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub struct Item {
    /// What the item covers.
    #[prost(message, required, tag = 1)]
    pub span: Span,
    /// The term of the leader that appended it.
    #[prost(uint64, tag = 2)]
    pub term: u64,
    /// The contents.
    #[prost(bytes = "bytes", tag = 3)]
    pub bytes: Bytes,
    /// 0 if no part expires.
    #[prost(int64, tag = 4)]
    pub(super) first_expiry: i64,
}

impl Item {
    /// An item for these offsets.
    pub fn new(
        offsets: RangeInclusive<Offset>,
        max_timestamp: Timestamp,
        appended: Timestamp,
        term: u64,
        bytes: Bytes,
    ) -> Self {
        let span = Span {
            first: offsets.start().0,
            last: offsets.end().0,
            max_timestamp: max_timestamp.0,
            last_appended: appended.0,
            bytes: bytes.len() as u64,
            last_expiry: 0,
        };
        Self { span, term, bytes, first_expiry: 0 }
    }

    /// Notes when the first of its parts expires, and the last if all do. The log itself only keeps these.
    #[must_use]
    pub fn expiring(mut self, first: Option<Timestamp>, last: Option<Timestamp>) -> Self {
        let stored = |time: Option<Timestamp>| time.map_or(0, |time| time.0.max(1));
        (self.first_expiry, self.span.last_expiry) = (stored(first), stored(last));
        self
    }

    /// When the first of its parts expires, if any does.
    pub fn first_expiry(&self) -> Option<Timestamp> {
        (self.first_expiry != 0).then_some(Timestamp(self.first_expiry))
    }

    /// What the item costs in a tail: its contents, its slot in a queue that may be half empty, and
    /// the allocator's share.
    pub(super) fn memory_bytes(&self) -> u64 {
        (self.bytes.len() + 2 * size_of::<Self>() + 48) as u64
    }
}
