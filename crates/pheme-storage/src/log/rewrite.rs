//! Replacing a log's segments with filtered copies, for compaction.

use std::io;
use std::sync::Arc;

use super::segment::Segment;
use super::segment_reader::SegmentReader;
use super::segment_writer::SegmentWriter;
use super::{Item, Log, Rolling, Span};
use crate::error::{During, Result};
use crate::{Offset, Timestamp};

/// Blocks are read, and kept items written, about this much at a time.
const STEP_BYTES: u64 = 1 << 20;

impl Log {
    /// The segments that take no more items as of `now`, in order. Items in memory that belong in
    /// such a segment are written first. Blocks.
    pub fn finished_segments(&self, now: Timestamp) -> Result<Vec<Span>> {
        let must_flush = {
            let state = self.cell.state.lock();
            let open = state.segments.last().filter(|segment| segment.is_open(state.rolling, now));
            let bytes = open.map_or(0, |segment| segment.span.bytes()) + state.backlog_bytes;
            state
                .backlog()
                .next()
                .is_some_and(|oldest| state.rolling.is_due(oldest.span.last_appended(), bytes, now))
        };
        if must_flush {
            drop(self.shared.flush(&self.cell, false)?);
        }
        let state = self.cell.state.lock();
        let open = state.segments.last().is_some_and(|segment| segment.is_open(state.rolling, now));
        let finished = &state.segments[..state.segments.len() - usize::from(open)];
        Ok(finished.iter().map(|segment| segment.span).collect())
    }

    /// Passes each item before `end` through `filter`, oldest first, and keeps what it returns: the
    /// item, one for a part of its offsets, or nothing.
    ///
    /// Copies replace the originals a segment or so at a time, so a crash or failure leaves a prefix
    /// rewritten and the rest as it was. It never eats into the disk's reserve: when room is short
    /// it calls `checkpoint` to free the originals so far, and fails if that is not enough.
    /// Blocks, while readers and writers go on. One rewrite of a log at a time.
    pub fn rewrite(
        &self,
        end: Offset,
        mut filter: impl FnMut(Item) -> Result<Option<Item>>,
        checkpoint: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (originals, rolling, start) = self.close_segments_before(end)?;
        // Each copy stands for whole originals, so it must not roll in the middle of one.
        let unlimited = Rolling { segment_bytes: u64::MAX, ..Rolling::default() };
        let mut filter = |item: Item| match item.span.last() {
            last if last < start => Ok(None),
            last if last < end => filter(item),
            _ => Ok(Some(item)),
        };
        let mut originals = originals.into_iter().peekable();
        while originals.peek().is_some() {
            let mut writer = SegmentWriter::new(&self.shared, unlimited, None);
            let mut write = |items: &[Item], index| {
                self.make_room(&checkpoint)?;
                writer.write(items, index)
            };
            match self.copy_some(&mut originals, rolling, &mut filter, &mut write) {
                Ok(replaced) => self.replace(replaced, writer.segments),
                Err(error) => {
                    self.shared.retire(writer.segments.iter().map(|segment| segment.file.clone()));
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Keeps a margin above the reserve, so that a rewrite is not what makes writers be refused.
    fn make_room(&self, checkpoint: impl Fn() -> Result<()>) -> Result<()> {
        let folder = &self.shared.folder;
        let has_room = || Ok(folder.measure_room()? >= folder.options.reserve_bytes / 4);
        if has_room()? || checkpoint().and_then(|()| has_room())? {
            return Ok(());
        }
        Err(io::ErrorKind::StorageFull.into()).during("rewrite", "a segment")
    }

    fn close_segments_before(&self, end: Offset) -> Result<(Vec<Arc<Segment>>, Rolling, Offset)> {
        let _writing = self.shared.flush(&self.cell, true)?;
        let mut state = self.cell.state.lock();
        let count = state.segments.partition_point(|segment| segment.span.first() < end);
        if let Some(last) = state.segments[..count].last_mut() {
            Arc::make_mut(last).summary.is_closed = true;
        }
        Ok((state.segments[..count].to_vec(), state.rolling, state.start))
    }

    /// Copies originals until the copy is of a fair size, and returns the offsets they cover.
    fn copy_some(
        &self,
        originals: &mut impl Iterator<Item = Arc<Segment>>,
        rolling: Rolling,
        filter: &mut impl FnMut(Item) -> Result<Option<Item>>,
        write: &mut impl FnMut(&[Item], bool) -> Result<()>,
    ) -> Result<Span> {
        let (mut replaced, mut kept) = (None::<Span>, Vec::new());
        let (mut copied_bytes, mut written_bytes) = (0, 0);
        while copied_bytes <= rolling.segment_bytes / 2
            && let Some(original) = originals.next()
        {
            let reader = SegmentReader::open(&self.shared, &original)?;
            for entry in reader.blocks_from(original.span.first())? {
                self.shared.folder.status.check()?;
                for item in reader.items(&[entry.block])? {
                    let Some(item) = filter(item)? else { continue };
                    copied_bytes += item.span.bytes();
                    // A few survivors must not each pin the block they came in.
                    kept.push(Item { bytes: bytes::Bytes::copy_from_slice(&item.bytes), ..item });
                }
                if copied_bytes - written_bytes >= STEP_BYTES {
                    write(&std::mem::take(&mut kept), false)?;
                    written_bytes = copied_bytes;
                }
            }
            replaced = Some(replaced.map_or(original.span, |span| span.join(original.span)));
        }
        write(&kept, true)?;
        Ok(replaced.expect("the caller has an original left"))
    }

    fn replace(&self, originals: Span, mut copies: Vec<Arc<Segment>>) {
        copies.iter_mut().for_each(|copy| Arc::make_mut(copy).summary.is_closed = true);
        let _writing = self.cell.writing.lock();
        let mut state = self.cell.state.lock();
        // A checkpoint may have dropped trimmed originals meanwhile, always from the front.
        let first = state.segments.partition_point(|segment| segment.span.last() < originals.first());
        let end = state.segments.partition_point(|segment| segment.span.last() <= originals.last());
        state.evict(originals.last().next());
        let retired = if first < end { state.segments.splice(first..end, copies).collect() } else { copies };
        self.shared.retire(retired.iter().map(|segment| segment.file.clone()));
    }
}
