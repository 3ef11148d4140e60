//! Moving items from memory to segments, which is what bounds the logs' memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::logs::{Logs, Shared};
use super::segment_writer::SegmentWriter;
use super::{Cell, Item, State};
use crate::Offset;
use crate::error::Result;

/// The items of all logs that no segment holds yet, and the order in which to write them.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) bytes: AtomicU64,
    queues: Mutex<Queues>,
    due: Notify,
    shrunk: Notify,
}

#[derive(Default)]
struct Queues {
    /// Logs with enough for an efficient write.
    full: VecDeque<Arc<Cell>>,
    /// Logs with anything, longest waiting first.
    waiting: VecDeque<Arc<Cell>>,
}

/// Written items that are still in memory, oldest first.
#[derive(Default)]
pub(super) struct TailCache {
    runs: VecDeque<(Arc<Cell>, Offset, u64)>,
    bytes: u64,
}

impl Shared {
    /// Accounts for `bytes` just appended to `cell`.
    pub(super) fn note_backlog(&self, cell: &Arc<Cell>, state: &mut State, bytes: u64) {
        let (backlog, options) = (&self.backlog, &self.folder.options);
        let mut is_due = backlog.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > options.backlog_bytes;
        if state.backlog_bytes == bytes {
            self.folder.unwritten_logs.fetch_add(1, Ordering::Relaxed);
        }
        if !std::mem::replace(&mut state.is_queued_as_waiting, true) {
            backlog.queues.lock().waiting.push_back(cell.clone());
        }
        if state.backlog_bytes >= options.flush_log_bytes
            && !std::mem::replace(&mut state.is_queued_as_full, true)
        {
            backlog.queues.lock().full.push_back(cell.clone());
            is_due = true;
        }
        if is_due {
            backlog.due.notify_one();
        }
    }

    fn next_to_flush(&self) -> Option<Arc<Cell>> {
        let full = self.backlog.queues.lock().full.pop_front();
        if let Some(cell) = full {
            cell.state.lock().is_queued_as_full = false;
            return Some(cell);
        }
        if self.backlog.bytes.load(Ordering::Relaxed) <= self.folder.options.backlog_bytes {
            return None;
        }
        let cell = self.backlog.queues.lock().waiting.pop_front()?;
        cell.state.lock().is_queued_as_waiting = false;
        Some(cell)
    }

    /// Drops the queues' hold on deleted logs.
    pub(super) fn forget_deleted(&self, is_deleted: impl Fn(&Cell) -> bool) {
        self.backlog.queues.lock().waiting.retain(|cell| !is_deleted(cell));
    }

    /// Writes a log's backlog, or drops it if it is no longer wanted. With `index`, the log's
    /// summaries then describe all of it. Returns the log's write lock.
    pub(super) fn flush<'a>(&self, cell: &'a Arc<Cell>, index: bool) -> Result<MutexGuard<'a, ()>> {
        let writing = cell.writing.lock();
        let (items, wanted_from, mut writer) = {
            let state = cell.state.lock();
            let items: Vec<Item> = state.backlog().cloned().collect();
            let wanted_from = if state.is_deleted { state.end } else { state.start };
            (items, wanted_from, SegmentWriter::new(self, state.rolling, state.segments.last().cloned()))
        };
        let unwanted = items.partition_point(|item| item.span.last() < wanted_from);
        // Writers that wait for room must hear of a failure, whoever met it.
        writer
            .write(&items[unwanted..], index)
            .inspect_err(|error| self.folder.status.stop(error.clone()))?;

        let bytes = items.iter().map(Item::memory_bytes).sum();
        {
            let mut state = cell.state.lock();
            state.segments.pop();
            state.segments.append(&mut writer.segments);
            state.cached += items.len();
            state.backlog_bytes -= bytes;
            if bytes > 0 && state.backlog_bytes == 0 {
                self.folder.unwritten_logs.fetch_sub(1, Ordering::Relaxed);
            }
        }
        if let Some(last) = items.last() {
            self.cache(cell.clone(), last.span.last().next(), bytes);
            self.backlog.bytes.fetch_sub(bytes, Ordering::Relaxed);
            self.backlog.shrunk.notify_waiters();
        }
        Ok(writing)
    }

    fn cache(&self, cell: Arc<Cell>, end: Offset, bytes: u64) {
        if let Some(mut state) = Some(cell.state.lock()).filter(|state| state.skips_cache) {
            return state.evict(end);
        }
        let mut cache = self.tail_cache.lock();
        cache.runs.push_back((cell, end, bytes));
        cache.bytes += bytes;
        while cache.bytes > self.folder.options.tail_cache_bytes
            && let Some((cell, end, bytes)) = cache.runs.pop_front()
        {
            cell.state.lock().evict(end);
            cache.bytes -= bytes;
        }
    }
}

impl Logs {
    /// Waits while the disk is too far behind. Writers call this before they add to the backlog.
    pub async fn wait_for_room(&self) -> Result<()> {
        let Shared { backlog, folder, .. } = &*self.shared;
        let has_room = || backlog.bytes.load(Ordering::Relaxed) <= folder.options.backlog_bytes * 3 / 2;
        while !has_room() {
            let shrunk = backlog.shrunk.notified();
            if !has_room() {
                tokio::select! {
                    biased;
                    cause = folder.status.stopped() => return Err(cause),
                    () = shrunk => {}
                }
            }
        }
        Ok(())
    }

    /// Writes logs until none is due. Blocks.
    pub(crate) fn flush_due(&self) -> Result<()> {
        while let Some(cell) = self.shared.next_to_flush() {
            self.shared.folder.status.check()?;
            drop(self.shared.flush(&cell, false)?);
        }
        Ok(())
    }

    pub(crate) async fn keep_flushing(self) -> Result<()> {
        let mut stopped = std::pin::pin!(self.shared.folder.status.stopped());
        loop {
            self.flush_due()?;
            tokio::select! {
                biased;
                () = self.shared.backlog.due.notified() => {}
                _ = &mut stopped => return Ok(()),
            }
        }
    }
}
