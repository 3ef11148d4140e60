//! Reading and searching a log.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::segment::Segment;
use super::segment_reader::SegmentReader;
use super::{Item, Log, Span};
use crate::Offset;
use crate::error::Result;

/// One read of the disk covers no more blocks past this size, which bounds its buffer.
const DISK_READ_BYTES: u64 = 4 << 20;

/// How much a read may return.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct ReadLimit {
    /// The most that the items' lengths may add up to.
    pub max_bytes: usize,
    /// Whether the first item is returned even if it alone is longer, so that a reader can get past it.
    pub at_least_one: bool,
}

/// Items gathered under a [`ReadLimit`].
struct Gathered {
    items: Vec<Item>,
    room_bytes: u64,
    owes_one: bool,
    /// Set once something did not fit. Taking more would skip it.
    is_full: bool,
}

impl Gathered {
    fn new(limit: ReadLimit) -> Self {
        Self {
            items: Vec::new(),
            room_bytes: limit.max_bytes as u64,
            owes_one: limit.at_least_one,
            is_full: false,
        }
    }

    fn extend(&mut self, items: impl Iterator<Item = Item>) {
        for item in items {
            self.is_full |= item.span.bytes() > self.room_bytes && !self.owes_one;
            if self.is_full {
                return;
            }
            self.room_bytes = self.room_bytes.saturating_sub(item.span.bytes());
            self.owes_one = false;
            self.items.push(item);
        }
    }

    /// For items that share a buffer. A slow reader must not pin much more memory than it is charged for.
    fn extend_from_buffer(&mut self, items: impl Iterator<Item = Item>, buffer_bytes: u64) {
        let already = self.items.len();
        self.extend(items);
        let taken = &mut self.items[already..];
        if taken.iter().map(|item| item.span.bytes()).sum::<u64>() < buffer_bytes / 2 {
            taken.iter_mut().for_each(|item| item.bytes = Bytes::copy_from_slice(&item.bytes));
        }
    }

    fn next_offset(&self, from: Offset) -> Offset {
        self.items.last().map_or(from, |item| item.span.last().next())
    }
}

impl Log {
    /// The items that hold an offset at or after `from`, in order, as far as `limit` allows. It may
    /// stop short of the limit rather than decrypt a block for a part of it. The disk is read, off
    /// this thread, only if memory does not hold them.
    pub async fn read(&self, from: Offset, limit: ReadLimit) -> Result<Vec<Item>> {
        let mut gathered = Gathered::new(limit);
        if self.gather_from_memory(from, &mut gathered).is_none() {
            return Ok(gathered.items);
        }
        let items = match self.claim_read_ahead(from).await {
            Some(items) => {
                let read_bytes = items.iter().map(|item| item.span.bytes()).sum();
                gathered.extend_from_buffer(items.into_iter(), read_bytes);
                gathered.items
            }
            None => self.on_disk(move |log| log.read_blocking(from, limit)).await?,
        };
        self.read_ahead(&items, limit);
        Ok(items)
    }

    /// As [`Log::read`], on this thread.
    pub fn read_blocking(&self, from: Offset, limit: ReadLimit) -> Result<Vec<Item>> {
        let mut gathered = Gathered::new(limit);
        loop {
            let from = gathered.next_offset(from);
            let Some(segment) = self.gather_from_memory(from, &mut gathered) else {
                return Ok(gathered.items);
            };
            self.gather_from_segment(&segment, from, &mut gathered)?;
        }
    }

    /// Finishes the read from the tail, or returns the segment to go on with.
    fn gather_from_memory(&self, from: Offset, gathered: &mut Gathered) -> Option<Arc<Segment>> {
        if gathered.is_full || (gathered.room_bytes == 0 && !gathered.owes_one) {
            return None;
        }
        let state = self.cell.state.lock();
        if state.tail.front().is_none_or(|item| from < item.span.first()) {
            let segment = state.segments.partition_point(|segment| segment.span.last() < from);
            if let Some(segment) = state.segments.get(segment) {
                return Some(segment.clone());
            }
        }
        let first = state.tail.partition_point(|item| item.span.last() < from);
        gathered.extend(state.tail.range(first..).cloned());
        None
    }

    fn gather_from_segment(&self, segment: &Segment, from: Offset, gathered: &mut Gathered) -> Result<()> {
        let reader = SegmentReader::open(&self.shared, segment)?;
        let (mut blocks, mut block_bytes, mut overflows) = (Vec::new(), 0, false);
        for entry in reader.blocks_from(from)? {
            let is_needed = blocks.is_empty() && gathered.items.is_empty();
            overflows = !is_needed && block_bytes + entry.span.bytes() > gathered.room_bytes;
            if overflows || block_bytes >= DISK_READ_BYTES {
                break;
            }
            block_bytes += entry.span.bytes();
            blocks.push(entry.block);
        }
        let buffer_bytes =
            blocks.first().zip(blocks.last()).map_or(0, |(first, last)| last.end() - first.position);
        gathered
            .extend_from_buffer(reader.items(&blocks)?.filter(|item| item.span.last() >= from), buffer_bytes);
        gathered.is_full |= overflows;
        Ok(())
    }

    /// The first item that reaches `from` and that `wanted` accepts. Blocks.
    ///
    /// `wanted` is shown spans in order, coarsest first: a segment; if it accepts that, its blocks;
    /// if it accepts a block, its items. What it turns down is never read, nor shown again in parts.
    pub fn find(&self, from: Offset, mut wanted: impl FnMut(&Span) -> bool) -> Result<Option<Item>> {
        let (segments, backlog): (Vec<_>, Vec<_>) = {
            let state = self.cell.state.lock();
            (state.segments.clone(), state.backlog().cloned().collect())
        };
        let mut wanted = |span: &Span| span.last() >= from && wanted(span);
        for segment in &segments {
            if !wanted(&segment.span) {
                continue;
            }
            let reader = SegmentReader::open(&self.shared, segment)?;
            for entry in reader.blocks_from(from)? {
                if wanted(&entry.span)
                    && let Some(item) = reader.items(&[entry.block])?.find(|item| wanted(&item.span))
                {
                    return Ok(Some(item));
                }
            }
        }
        Ok(backlog.into_iter().find(|item| wanted(&item.span)))
    }

    /// One span for all the items within `offsets`, if there are any. Blocks.
    pub fn summarise(&self, offsets: Range<Offset>) -> Result<Option<Span>> {
        let mut whole: Option<Span> = None;
        self.find(offsets.start, |span| {
            let is_within = span.first() >= offsets.start && span.last() < offsets.end;
            if is_within {
                whole = Some(whole.map_or(*span, |whole| whole.join(*span)));
            }
            // Only a span that crosses one of the ends needs a closer look.
            !is_within && span.first() < offsets.end
        })?;
        Ok(whole)
    }

    /// Runs blocking reads of this log off this thread, a bounded number at a time.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.shared.disk_readers.clone().acquire_owned().await;
        let log = self.clone();
        let work = move || {
            let _turn = turn;
            work(&log)
        };
        self.shared.folder.options.io.run(work).await
    }
}
