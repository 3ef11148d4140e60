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

    /// This span followed by `next`.
    pub(super) fn join(self, next: Self) -> Self {
        Self {
            first: self.first,
            last: next.last,
            max_timestamp: self.max_timestamp.max(next.max_timestamp),
            last_appended: self.last_appended.max(next.last_appended),
            bytes: self.bytes + next.bytes,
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
        };
        Self { span, term, bytes }
    }

    /// What the item costs in a tail: its contents, its slot in a queue that may be half empty, and
    /// the allocator's share.
    pub(super) fn memory_bytes(&self) -> u64 {
        (self.bytes.len() + 2 * size_of::<Self>() + 48) as u64
    }
}
