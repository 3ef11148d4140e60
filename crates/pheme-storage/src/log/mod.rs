//! Logs: append-only sequences of items, one per partition.
//!
//! An append only goes to memory, since the journal already holds the item. A background thread
//! moves items into the log's segment files, and a checkpoint syncs those. An idle log holds no
//! open file, no item and no index: just a summary of each segment.

mod flush;
mod item;
mod logs;
mod read;
mod read_ahead;
mod rewrite;
mod segment;
mod segment_reader;
mod segment_writer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

pub use self::item::{Item, Span};
pub use self::logs::Logs;
pub(crate) use self::logs::Manifest;
use self::logs::Shared;
pub use self::read::ReadLimit;
pub(crate) use self::segment::FILE_PREFIX;
use self::segment::Segment;
use crate::{Offset, Timestamp};

/// A log's name within its store, chosen by the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct LogId(pub u64);

/// When a log starts a new segment. Disk is given back a whole segment at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rolling {
    /// A segment takes no more once it holds this much.
    pub segment_bytes: u64,
    /// A segment takes nothing appended this long after its first item.
    pub segment_age: Duration,
}

impl Default for Rolling {
    fn default() -> Self {
        Self { segment_bytes: 128 << 20, segment_age: Duration::MAX }
    }
}

impl Rolling {
    /// Whether a segment begun at `first_appended` that holds `bytes` takes nothing more at `now`.
    fn is_due(&self, first_appended: Timestamp, bytes: u64, now: Timestamp) -> bool {
        bytes >= self.segment_bytes || now.minus(self.segment_age) > first_appended
    }
}

/// A handle to one log. Clones share it.
#[derive(Clone)]
pub struct Log {
    shared: Arc<Shared>,
    cell: Arc<Cell>,
}

struct Cell {
    id: LogId,
    /// Never held across I/O.
    state: Mutex<State>,
    /// Held, across I/O, by whoever changes `State::segments`.
    writing: Mutex<()>,
}

#[derive(Default)]
struct State {
    start: Offset,
    end: Offset,
    rolling: Rolling,
    note: Bytes,
    segments: Vec<Arc<Segment>>,
    /// The newest items. The first `cached` are in a segment too; the rest are the log's backlog.
    tail: VecDeque<Item>,
    cached: usize,
    backlog_bytes: u64,
    appended_bytes: u64,
    is_queued_as_waiting: bool,
    is_queued_as_full: bool,
    is_deleted: bool,
    skips_cache: bool,
}

impl State {
    fn backlog(&self) -> impl Iterator<Item = &Item> {
        self.tail.range(self.cached..)
    }

    /// Drops from memory the items before `end` that a segment holds.
    fn evict(&mut self, end: Offset) {
        let count = self.tail.partition_point(|item| item.span.last() < end).min(self.cached);
        self.tail.drain(..count);
        self.cached -= count;
        if self.tail.len() <= self.tail.capacity() / 8 {
            self.tail.shrink_to(2 * self.tail.len());
        }
    }

    fn has_unused_segment(&self) -> bool {
        self.segments.first().is_some_and(|segment| self.is_deleted || segment.span.last() < self.start)
    }
}

impl Log {
    /// Adds an item. One below the log's end is ignored: replay repeats items that a checkpoint
    /// already saved.
    pub fn append(&self, item: Item) {
        let mut state = self.cell.state.lock();
        if item.span.first() < state.end || state.is_deleted {
            return;
        }
        let bytes = item.memory_bytes();
        state.end = item.span.last().next();
        state.backlog_bytes += bytes;
        state.appended_bytes += item.span.bytes();
        state.tail.push_back(item);
        self.shared.note_backlog(&self.cell, &mut state, bytes);
    }

    /// The offset after the last item.
    pub fn end(&self) -> Offset {
        self.cell.state.lock().end
    }

    /// Gives up the items before `start`. A later checkpoint removes the segments left unused.
    pub fn trim(&self, start: Offset) {
        let mut state = self.cell.state.lock();
        state.start = state.start.max(start);
        if state.has_unused_segment() {
            self.shared.note_garbage();
        }
    }

    /// Gives up the whole log. A later checkpoint removes its files.
    pub fn delete(&self) {
        self.cell.state.lock().is_deleted = true;
        self.shared.note_garbage();
    }

    /// Sets when the log starts a new segment.
    pub fn set_rolling(&self, rolling: Rolling) {
        self.cell.state.lock().rolling = rolling;
    }

    /// Has items leave memory as soon as a segment holds them, for a log whose newest are no likelier to be read.
    pub fn skip_cache(&self) {
        self.cell.state.lock().skips_cache = true;
    }

    /// What the caller last noted about this copy of the log, such as how far it is compacted.
    pub fn note(&self) -> Bytes {
        self.cell.state.lock().note.clone()
    }

    /// Sets the note. It becomes durable together with the segments as they are now, or later.
    pub fn set_note(&self, note: Bytes) {
        self.cell.state.lock().note = note;
    }

    /// The size of the items appended since the store was opened.
    pub fn appended_bytes(&self) -> u64 {
        self.cell.state.lock().appended_bytes
    }
}
