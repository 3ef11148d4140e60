//! Adding items to a run of segments.

use std::sync::Arc;

use prost::Message;

use super::logs::Shared;
use super::segment::{Block, Index, IndexEntry, Pointer, Segment, Summary};
use super::{Item, Rolling, Span};
use crate::disk::{Buffer, PAGE_BYTES};
use crate::error::{During, Result};
use crate::keys::{Purpose, Seal, TAG_BYTES, fresh_salt};

/// An extent takes no more blocks past this size, which bounds the write buffer.
const EXTENT_BYTES: u64 = 4 << 20;

/// Appends to the last of some segments, and starts new ones as needed.
pub(super) struct SegmentWriter<'a> {
    shared: &'a Shared,
    rolling: Rolling,
    pub(super) segments: Vec<Arc<Segment>>,
}

impl<'a> SegmentWriter<'a> {
    pub(super) fn new(shared: &'a Shared, rolling: Rolling, last: Option<Arc<Segment>>) -> Self {
        Self { shared, rolling, segments: last.into_iter().collect() }
    }

    /// Writes `items`. With `index`, every block is then listed on disk, as a checkpoint needs.
    pub(super) fn write(&mut self, mut items: &[Item], index: bool) -> Result<()> {
        while let Some(first) = items.first() {
            if self.accepted(items) == 0 {
                self.index_last()?;
                let id = self.shared.new_segment_id();
                let summary =
                    Summary { id, first_appended: first.span.last_appended().0, ..Summary::default() };
                self.segments.push(Arc::new(Segment::new(summary)));
            }
            let (extent, rest) = items.split_at(self.accepted(items).max(1));
            self.write_extent(extent, index && rest.is_empty())?;
            items = rest;
        }
        if index { self.index_last() } else { Ok(()) }
    }

    /// How many of `items` the last segment takes in its next extent.
    fn accepted(&self, items: &[Item]) -> usize {
        let Some(segment) = self.segments.last() else { return 0 };
        let room_bytes = self.rolling.segment_bytes.saturating_sub(segment.span.bytes()).min(EXTENT_BYTES);
        let timely = items.iter().take_while(|item| segment.is_open(self.rolling, item.span.last_appended()));
        count_to_fill(timely, room_bytes)
    }

    fn index_last(&mut self) -> Result<()> {
        match self.segments.last() {
            Some(segment) if !segment.unindexed.is_empty() => self.write_extent(&[], true),
            _ => Ok(()),
        }
    }

    fn write_extent(&mut self, mut items: &[Item], index: bool) -> Result<()> {
        let folder = &self.shared.folder;
        let _changing = folder.begin_change()?;
        let segment = Arc::make_mut(self.segments.last_mut().expect("the caller made a segment"));
        let salt = fresh_salt();
        let expected_bytes = items.iter().map(|item| item.bytes.len() + 64).sum::<usize>() + 2 * PAGE_BYTES;
        let mut extent = Extent {
            buffer: self.shared.buffers.take(expected_bytes),
            start: segment.file_bytes,
            salt,
            seal: folder.secret.derive(Purpose::Segment, segment.id, salt),
        };
        extent.buffer.resize(0);
        while !items.is_empty() {
            let (block, rest) = items.split_at(count_to_fill(items.iter(), folder.options.block_bytes));
            let span = block.iter().map(|item| item.span).reduce(Span::join).expect("a block has an item");
            let is_first = segment.file_bytes == 0 && extent.buffer.is_empty();
            segment.summary.span = if is_first { span } else { segment.span.join(span) };
            segment.unindexed.push(IndexEntry { span, block: extent.push(&Block { items: block.to_vec() }) });
            items = rest;
        }
        if index {
            let index =
                Index { previous: segment.newest_index, entries: std::mem::take(&mut segment.unindexed) };
            segment.summary.newest_index = Some(extent.push(&index));
            segment.summary.index_count += 1;
        }
        let Extent { mut buffer, start, .. } = extent;
        let used = buffer.len();
        buffer.resize(used.next_multiple_of(PAGE_BYTES));
        buffer[used..].fill(0);

        let name = segment.file.name();
        let file = if start == 0 { folder.disk.create(&name) } else { folder.disk.open(&name) };
        file.and_then(|file| file.write_at(&buffer, start)).during("write", &name)?;
        segment.summary.file_bytes += buffer.len() as u64;
        self.shared.note_written(&segment.file, buffer.len() as u64)?;
        self.shared.buffers.give_back(buffer);
        Ok(())
    }
}

/// How many of `items` it takes to reach `bytes`, or all of them.
fn count_to_fill<'a>(items: impl Iterator<Item = &'a Item>, bytes: u64) -> usize {
    let mut taken_bytes = 0;
    let had_room = |item: &&Item| {
        taken_bytes += item.span.bytes();
        taken_bytes - item.span.bytes() < bytes
    };
    items.take_while(had_room).count()
}

struct Extent {
    buffer: Buffer,
    start: u64,
    salt: u64,
    seal: Seal,
}

impl Extent {
    fn push(&mut self, message: &impl Message) -> Pointer {
        let at = self.buffer.len();
        let sealed_bytes = message.encoded_len() + TAG_BYTES;
        self.buffer.resize(at + sealed_bytes);
        message.encode(&mut &mut self.buffer[at..]).expect("the buffer was sized for the message");
        let position = self.start + at as u64;
        self.seal.seal(position, &[], &mut self.buffer[at..]);
        Pointer { position, sealed_bytes: sealed_bytes as u64, salt: self.salt }
    }
}
