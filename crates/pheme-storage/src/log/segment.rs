//! The layout of a segment file, and what is kept of one in memory.
//!
//! A segment is a series of extents, each written at once, under a salt of its own, and padded to
//! whole pages. An extent is sealed [`Block`]s of items, perhaps followed by a sealed [`Index`] of
//! the blocks written since the previous index, which it points to. The checkpoint points to the
//! newest index. So nothing is ever overwritten, and opening a store reads no segment.

use std::sync::Arc;

use super::{Item, Rolling, Span};
use crate::Timestamp;

/// A look-up may follow a segment's whole chain of indexes, so the chain's length is bounded.
const INDEXES_PER_SEGMENT: u32 = 256;

pub(crate) const FILE_PREFIX: &str = "segment-";

pub(super) fn file_name(segment: u64) -> String {
    format!("{FILE_PREFIX}{segment:010}")
}

/// Where a sealed block or index is, and the salt that opens it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub(super) struct Pointer {
    #[prost(uint64, tag = 1)]
    pub(super) position: u64,
    #[prost(uint64, tag = 2)]
    pub(super) sealed_bytes: u64,
    #[prost(fixed64, tag = 3)]
    pub(super) salt: u64,
}

impl Pointer {
    pub(super) fn end(&self) -> u64 {
        self.position + self.sealed_bytes
    }
}

#[derive(prost::Message)]
pub(super) struct Block {
    #[prost(message, repeated, tag = 1)]
    pub(super) items: Vec<Item>,
}

#[derive(Clone, Copy, prost::Message)]
pub(super) struct IndexEntry {
    #[prost(message, required, tag = 1)]
    pub(super) span: Span,
    #[prost(message, required, tag = 2)]
    pub(super) block: Pointer,
}

#[derive(Clone, prost::Message)]
pub(super) struct Index {
    #[prost(message, optional, tag = 1)]
    pub(super) previous: Option<Pointer>,
    #[prost(message, repeated, tag = 2)]
    pub(super) entries: Vec<IndexEntry>,
}

/// A segment as the checkpoint records it.
#[derive(Clone, Copy, prost::Message)]
pub(super) struct Summary {
    #[prost(uint64, tag = 1)]
    pub(super) id: u64,
    #[prost(message, required, tag = 2)]
    pub(super) span: Span,
    #[prost(int64, tag = 3)]
    pub(super) first_appended: i64,
    #[prost(uint64, tag = 4)]
    pub(super) file_bytes: u64,
    #[prost(message, optional, tag = 5)]
    pub(super) newest_index: Option<Pointer>,
    #[prost(uint32, tag = 6)]
    pub(super) index_count: u32,
    /// Takes no more items, whatever its size.
    #[prost(bool, tag = 7)]
    pub(super) is_closed: bool,
}

impl Summary {
    /// Whether the segment takes an item appended at `now`.
    pub(super) fn is_open(&self, rolling: Rolling, now: Timestamp) -> bool {
        let is_due = rolling.is_due(Timestamp(self.first_appended), self.span.bytes(), now);
        !(self.is_closed || is_due || self.index_count >= INDEXES_PER_SEGMENT)
    }
}

/// Keeps a segment's file from being removed.
#[derive(Clone)]
pub(super) struct FileClaim(Arc<u64>);

impl FileClaim {
    pub(super) fn new(segment: u64) -> Self {
        Self(Arc::new(segment))
    }

    pub(super) fn name(&self) -> String {
        file_name(*self.0)
    }

    pub(super) fn is_last(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// A segment at one moment. Readers keep theirs while a writer makes the next.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) summary: Summary,
    pub(super) file: FileClaim,
    /// Blocks that no index on disk lists yet.
    pub(super) unindexed: Vec<IndexEntry>,
}

impl Segment {
    pub(super) fn new(summary: Summary) -> Self {
        Self { summary, file: FileClaim::new(summary.id), unindexed: Vec::new() }
    }
}

impl std::ops::Deref for Segment {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}
