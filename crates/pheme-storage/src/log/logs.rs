//! The set of logs, and which segment files belong to them.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::{Registry, Unit};
use tokio::sync::Semaphore;

use super::flush::{Backlog, TailCache};
use super::read_ahead::ReadsAhead;
use super::segment::{self, FILE_PREFIX, FileClaim, Segment, Summary};
use super::segment_reader::IndexCache;
use super::{Cell, Log, LogId, State};
use crate::Offset;
use crate::disk::{BufferPool, FOLDER};
use crate::error::{During, Result, StorageError};
use crate::store::Folder;

/// Reads of the disk at one time. Each has a thread and a buffer.
const DISK_READERS: usize = 8;

/// The logs as a checkpoint records them.
#[derive(prost::Message)]
pub(crate) struct Manifest {
    #[prost(uint64, tag = 1)]
    next_segment: u64,
    #[prost(message, repeated, tag = 2)]
    logs: Vec<SavedLog>,
}

#[derive(prost::Message)]
struct SavedLog {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(int64, tag = 2)]
    start: i64,
    #[prost(message, repeated, tag = 3)]
    segments: Vec<Summary>,
    #[prost(bytes = "vec", tag = 4)]
    note: Vec<u8>,
}

/// Segment files that the checkpoint being saved does not name.
pub(crate) struct UnusedFiles(Vec<FileClaim>);

/// All the logs of a store. Clones share them.
#[derive(Clone)]
pub struct Logs {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub(super) folder: Arc<Folder>,
    pub(super) backlog: Backlog,
    pub(super) tail_cache: Mutex<TailCache>,
    pub(super) index_cache: Mutex<IndexCache>,
    pub(super) buffers: BufferPool,
    pub(super) reads_ahead: ReadsAhead,
    pub(super) disk_readers: Arc<Semaphore>,
    cells: Mutex<BTreeMap<LogId, Arc<Cell>>>,
    next_segment: AtomicU64,
    unsynced: Mutex<BTreeMap<String, FileClaim>>,
    /// Files no log uses, though the last checkpoint may still name them.
    retired: Mutex<Vec<FileClaim>>,
    has_garbage: AtomicBool,
    written_bytes: Counter,
}

impl Shared {
    pub(super) fn new_segment_id(&self) -> u64 {
        self.next_segment.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn note_written(&self, file: &FileClaim, bytes: u64) -> Result<()> {
        self.unsynced.lock().insert(file.name(), file.clone());
        // Measuring this often keeps a fast writer from eating much of the reserve unnoticed.
        let step_bytes = (self.folder.options.reserve_bytes / 32).max(1);
        let before = self.written_bytes.inc_by(bytes);
        if before / step_bytes != (before + bytes) / step_bytes {
            self.folder.measure_room()?;
        }
        Ok(())
    }

    pub(super) fn note_garbage(&self) {
        self.has_garbage.store(true, Ordering::Relaxed);
    }

    pub(super) fn retire(&self, files: impl IntoIterator<Item = FileClaim>) {
        let mut retired = self.retired.lock();
        retired.extend(files);
        if !retired.is_empty() {
            self.note_garbage();
        }
    }
}

impl Logs {
    /// Brings the segment files back to what `manifest` says. The journal has the rest.
    pub(crate) fn restore(folder: Arc<Folder>, manifest: Manifest) -> Result<Self> {
        let disk = &folder.disk;
        let mut found: BTreeMap<String, u64> = disk.list().during("list", FOLDER)?.into_iter().collect();
        let mut overlong = Vec::new();
        for summary in manifest.logs.iter().flat_map(|log| &log.segments) {
            let name = segment::file_name(summary.id);
            match found.remove(&name) {
                None => return Err(StorageError::damaged(name, "it is missing")),
                Some(size) if size < summary.file_bytes => {
                    return Err(StorageError::damaged(name, "it is cut short"));
                }
                Some(size) if size > summary.file_bytes => overlong.push((name, summary.file_bytes)),
                Some(_) => {}
            }
        }
        for (name, size) in overlong {
            disk.open(&name).and_then(|file| file.truncate(size)).during("truncate", &name)?;
        }
        for name in found.keys().filter(|name| name.starts_with(FILE_PREFIX)) {
            disk.remove(name).during("remove", name)?;
        }

        let cells = manifest.logs.into_iter().map(|log| {
            let start = Offset(log.start);
            let end = log.segments.last().map_or(start, |summary| summary.span.last().next());
            let segments = log.segments.into_iter().map(|summary| Arc::new(Segment::new(summary))).collect();
            (
                LogId(log.id),
                new_cell(
                    LogId(log.id),
                    State { start, end, segments, note: log.note.into(), ..State::default() },
                ),
            )
        });
        let shared = Shared {
            backlog: Backlog::default(),
            tail_cache: Mutex::default(),
            index_cache: Mutex::new(IndexCache::new(folder.options.index_cache_bytes)),
            buffers: BufferPool::default(),
            reads_ahead: ReadsAhead::default(),
            disk_readers: Arc::new(Semaphore::new(DISK_READERS)),
            cells: Mutex::new(cells.collect()),
            next_segment: AtomicU64::new(manifest.next_segment),
            unsynced: Mutex::default(),
            retired: Mutex::default(),
            has_garbage: AtomicBool::new(false),
            written_bytes: Counter::default(),
            folder,
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// The log with this id, made empty if there is none. A deleted log's id is free again only
    /// after a checkpoint.
    pub fn open(&self, id: LogId) -> Log {
        let cell =
            self.shared.cells.lock().entry(id).or_insert_with(|| new_cell(id, State::default())).clone();
        Log { shared: self.shared.clone(), cell }
    }

    /// The logs that exist among these ids.
    pub fn range(&self, ids: impl RangeBounds<LogId>) -> Vec<(LogId, Log)> {
        let log = |cell: &Arc<Cell>| Log { shared: self.shared.clone(), cell: cell.clone() };
        self.shared.cells.lock().range(ids).map(|(&id, cell)| (id, log(cell))).collect()
    }

    /// Whether a checkpoint would give disk back.
    pub fn has_garbage(&self) -> bool {
        self.shared.has_garbage.load(Ordering::Relaxed)
    }

    /// The memory taken by items that no segment holds yet.
    pub fn backlog_bytes(&self) -> u64 {
        self.shared.backlog.bytes.load(Ordering::Relaxed)
    }

    /// Makes every item appended so far durable in a segment, and describes the segments.
    pub(crate) fn sync(&self) -> Result<(Manifest, UnusedFiles)> {
        let shared = &*self.shared;
        shared.has_garbage.store(false, Ordering::Relaxed);
        // Taken first: a file retired from here on may be one that this manifest names.
        let mut unused = std::mem::take(&mut *shared.retired.lock());
        let cells: Vec<_> = shared.cells.lock().values().cloned().collect();
        let (mut logs, mut deleted) = (Vec::with_capacity(cells.len()), Vec::new());
        for cell in &cells {
            let _writing = shared.flush(cell, true)?;
            let mut state = cell.state.lock();
            let dropped = state
                .segments
                .partition_point(|segment| state.is_deleted || segment.span.last() < state.start);
            unused.extend(state.segments.drain(..dropped).map(|segment| segment.file.clone()));
            if !state.is_deleted {
                let segments = state.segments.iter().map(|segment| segment.summary).collect();
                logs.push(SavedLog {
                    id: cell.id.0,
                    start: state.start.0,
                    segments,
                    note: state.note.to_vec(),
                });
            } else if state.backlog_bytes == 0 {
                deleted.push(cell.id);
            }
        }
        shared.cells.lock().retain(|id, _| deleted.binary_search(id).is_err());
        shared.forget_deleted(|cell| deleted.binary_search(&cell.id).is_ok());

        let unsynced: Vec<String> = std::mem::take(&mut *shared.unsynced.lock()).into_keys().collect();
        shared.folder.disk.sync_files(&unsynced).during("sync", "the segment files")?;
        shared.folder.disk.sync_folder().during("sync", FOLDER)?;
        Ok((
            Manifest { next_segment: shared.next_segment.load(Ordering::Relaxed), logs },
            UnusedFiles(unused),
        ))
    }

    /// Removes files once the checkpoint without them is durable. One that is being read waits for the next.
    pub(crate) fn remove_files(&self, unused: UnusedFiles) -> Result<()> {
        let (free, claimed): (Vec<_>, Vec<_>) = unused.0.into_iter().partition(FileClaim::is_last);
        self.shared.retire(claimed);
        free.iter().map(FileClaim::name).try_for_each(|name| match self.shared.folder.disk.remove(&name) {
            // A rewrite that failed may have retired a file that it never got to create.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => removed.during("remove", &name),
        })
    }

    pub(crate) fn register_metrics(&self, registry: &mut Registry) {
        let written = self.shared.written_bytes.clone();
        registry.register_with_unit(
            "segments_written",
            "Bytes written to segment files",
            Unit::Bytes,
            written,
        );
    }
}

fn new_cell(id: LogId, state: State) -> Arc<Cell> {
    Arc::new(Cell { id, state: Mutex::new(state), writing: Mutex::new(()) })
}
