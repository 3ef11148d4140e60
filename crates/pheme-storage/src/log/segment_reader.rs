//! Reading a segment's indexes and blocks.

use std::sync::Arc;

use lru::LruCache;
use prost::Message;

use super::Item;
use super::logs::Shared;
use super::segment::{Block, Index, IndexEntry, Pointer, Segment};
use crate::Offset;
use crate::disk::{self, DiskFile, PAGE_BYTES};
use crate::error::{During, Result, StorageError};
use crate::keys::{Purpose, TAG_BYTES};

/// The indexes used last, by segment and place, within a bound on their memory.
pub(super) struct IndexCache {
    indexes: LruCache<(u64, Pointer), Arc<Index>>,
    bytes: u64,
    max_bytes: u64,
}

impl IndexCache {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { indexes: LruCache::unbounded(), bytes: 0, max_bytes }
    }

    fn insert(&mut self, key: (u64, Pointer), index: Arc<Index>) {
        let cost = |index: &Index| (index.entries.capacity() * size_of::<IndexEntry>() + 192) as u64;
        self.bytes += cost(&index);
        self.bytes -= self.indexes.put(key, index).map_or(0, |replaced| cost(&replaced));
        while self.bytes > self.max_bytes
            && let Some((_, evicted)) = self.indexes.pop_lru()
        {
            self.bytes -= cost(&evicted);
        }
    }
}

/// Blocking reads of one segment, which keep its file open only while this lives.
pub(super) struct SegmentReader<'a> {
    shared: &'a Shared,
    segment: &'a Segment,
    name: String,
    file: Box<dyn DiskFile>,
}

impl<'a> SegmentReader<'a> {
    pub(super) fn open(shared: &'a Shared, segment: &'a Segment) -> Result<Self> {
        let name = segment.file.name();
        Ok(Self { shared, segment, file: disk::open_expected(&*shared.folder.disk, &name)?, name })
    }

    /// The blocks that hold an offset at or after `from`, in order.
    pub(super) fn blocks_from(&self, from: Offset) -> Result<impl Iterator<Item = IndexEntry> + use<'a>> {
        let reaches_back =
            |entries: &[IndexEntry]| entries.first().is_some_and(|entry| entry.span.first() <= from);
        let mut indexes = Vec::new();
        let mut next = self.segment.newest_index.filter(|_| !reaches_back(&self.segment.unindexed));
        while let Some(pointer) = next {
            let index = self.index(pointer)?;
            next = index.previous.filter(|_| !reaches_back(&index.entries));
            indexes.push(index);
        }
        let skipped = move |entries: &[IndexEntry]| entries.partition_point(|entry| entry.span.last() < from);
        let indexed = indexes.into_iter().rev().flat_map(move |index| {
            (skipped(&index.entries)..index.entries.len()).map(move |entry| index.entries[entry])
        });
        let unindexed = &self.segment.unindexed;
        Ok(indexed.chain(unindexed[skipped(unindexed)..].iter().copied()))
    }

    /// The items of neighbouring blocks, in one read. They share one buffer.
    pub(super) fn items(&self, blocks: &[Pointer]) -> Result<impl Iterator<Item = Item> + use<>> {
        Ok(self.read::<Block>(blocks)?.into_iter().flat_map(|block| block.items))
    }

    fn index(&self, pointer: Pointer) -> Result<Arc<Index>> {
        let key = (self.segment.id, pointer);
        if let Some(index) = self.shared.index_cache.lock().indexes.get(&key) {
            return Ok(index.clone());
        }
        let index = Arc::new(self.read::<Index>(&[pointer])?.remove(0));
        self.shared.index_cache.lock().insert(key, index.clone());
        Ok(index)
    }

    fn read<M: Message + Default>(&self, pointers: &[Pointer]) -> Result<Vec<M>> {
        let (Some(first), Some(last)) = (pointers.first(), pointers.last()) else { return Ok(Vec::new()) };
        let start = first.position - first.position % PAGE_BYTES as u64;
        let mut buffer =
            self.shared.buffers.take(((last.end() - start) as usize).next_multiple_of(PAGE_BYTES));
        self.file.read_at(&mut buffer, start).during("read", &self.name)?;
        let range = |pointer: &Pointer| (pointer.position - start) as usize..(pointer.end() - start) as usize;
        for extent in pointers.chunk_by(|left, right| left.salt == right.salt) {
            let seal = self.shared.folder.secret.derive(Purpose::Segment, self.segment.id, extent[0].salt);
            for pointer in extent {
                if seal.open(pointer.position, &[], &mut buffer[range(pointer)]).is_none() {
                    let reason = format!("the seal at byte {} is broken", pointer.position);
                    return Err(StorageError::damaged(&self.name, reason));
                }
            }
        }
        let opened = self.shared.buffers.share(buffer);
        let decode = |pointer| {
            let text = opened.slice(range(pointer).start..range(pointer).end - TAG_BYTES);
            M::decode(text).map_err(|error| StorageError::damaged(&self.name, error))
        };
        pointers.iter().map(decode).collect()
    }
}
