//! The journal: one sequence of sealed records for the whole node.
//!
//! One writer takes whatever queued during its previous sync and commits it with one write and one
//! sync. There is no batching timer: the slower the disk, the more each sync carries.

mod driver;
mod frame;
mod queue;
mod replay;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tokio::sync::Notify;

pub(crate) use self::driver::Driver;
use self::frame::FrameReader;
use self::queue::{Pushed, Queue};
pub(crate) use self::replay::replay;
use self::writer::Writer;
use crate::disk::FOLDER;
use crate::error::{During, Result, StorageError};
use crate::store::Folder;

pub(crate) const FILE_PREFIX: &str = "journal-";

pub(crate) fn file_name(file: u64) -> String {
    format!("{FILE_PREFIX}{file:010}")
}

/// Something to be made durable.
pub trait Record: Send + 'static {
    /// The length of the record's encoding.
    fn encoded_len(&self) -> usize;
    /// Writes the encoding over all of `out`, which has that length.
    fn encode(&self, out: &mut [u8]);
    /// Called in the order of appending, once the record is durable or
    /// has failed. A record that failed may still be there after a restart.
    fn finish(self: Box<Self>, outcome: Result<Location>);
}

/// Where a durable record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    file: u64,
    frame: u32,
    record: u32,
}

impl Location {
    /// The mark that keeps this record.
    pub fn mark(self) -> JournalMark {
        JournalMark(self.file)
    }

    /// The name of the file that holds the record.
    pub fn file_name(self) -> String {
        file_name(self.file)
    }
}

/// A point from which on the journal is still needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JournalMark(pub(crate) u64);

/// A boundary between commits.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Position {
    #[prost(uint64, tag = 1)]
    pub(crate) file: u64,
    #[prost(uint32, tag = 2)]
    offset: u32,
    /// The salt of the run that wrote up to here.
    #[prost(fixed64, tag = 3)]
    salt: u64,
    /// How many bytes the journal has taken, up to here, since the store was made.
    #[prost(uint64, tag = 4)]
    total_bytes: u64,
}

/// A handle to the journal. Clones share it.
#[derive(Clone)]
pub struct Journal(Arc<Shared>);

struct Shared {
    folder: Arc<Folder>,
    queue: Mutex<Queue>,
    /// Tells the starter that the queue is no longer empty.
    queued: Notify,
    is_committing: AtomicBool,
    committed: Notify,
    durable_end: Mutex<Position>,
    files: Mutex<Files>,
    /// The [`Position::total_bytes`] that the writer reports through `grown`.
    alarm_bytes: AtomicU64,
    grown: Notify,
    sync_seconds: Histogram,
    written_bytes: Counter,
}

struct Files {
    oldest_needed: u64,
    /// Freed files to write over, since a sync costs less in a file that need not grow.
    spares: VecDeque<u64>,
}

impl Journal {
    /// Takes over the journal that [`replay`] found to end at `end`.
    pub(crate) fn resume(
        folder: Arc<Folder>,
        oldest_needed: u64,
        end: Position,
    ) -> Result<(Self, Arc<Driver>)> {
        let listed = folder.disk.list().during("list", FOLDER)?;
        let numbers = listed.iter().filter_map(|(name, _)| name.strip_prefix(FILE_PREFIX)?.parse().ok());
        let spares = numbers.filter(|&file| file < oldest_needed).collect();
        let shared = Arc::new(Shared {
            folder,
            queue: Mutex::default(),
            queued: Notify::new(),
            is_committing: AtomicBool::new(false),
            committed: Notify::new(),
            durable_end: Mutex::new(end),
            files: Mutex::new(Files { oldest_needed, spares }),
            alarm_bytes: AtomicU64::new(u64::MAX),
            grown: Notify::new(),
            sync_seconds: Histogram::new(exponential_buckets(0.000_062_5, 2.0, 16)),
            written_bytes: Counter::default(),
        });
        Ok((Self(shared.clone()), Driver::new(shared.clone(), Writer::resume(shared, end)?)))
    }

    /// Queues a record. The caller bounds how much it has queued.
    pub fn append(&self, record: Box<dyn Record>) {
        let pushed = self.0.queue.lock().push(record);
        match pushed {
            Ok(Pushed::First) => self.0.queued.notify_one(),
            Ok(Pushed::Later) => {}
            Err(record) => {
                record.finish(Err(self.0.folder.status.check().err().unwrap_or(StorageError::Closed)))
            }
        }
    }

    /// Waits for the commit under way, if there is one. A record appended meanwhile would wait as
    /// long, so a caller loses nothing by gathering more into its next record.
    pub async fn between_commits(&self) {
        let committed = self.0.committed.notified();
        if self.0.is_committing.load(Ordering::SeqCst) {
            committed.await;
        }
    }

    /// Reads a record back. Blocks.
    pub fn read(&self, location: Location) -> Result<Bytes> {
        let mut reader = FrameReader::open(&self.0.folder, location.file, 0)?;
        let frame = reader.frame_at(location.frame)?;
        let record = frame.and_then(|frame| frame.records().nth(location.record as usize));
        let broken =
            || StorageError::damaged(location.file_name(), format!("no record at byte {}", location.frame));
        record.map(Bytes::copy_from_slice).ok_or_else(broken)
    }

    /// Frees the files before `mark`, which must be no later than the last checkpoint's. Blocks.
    pub fn release(&self, mark: JournalMark) -> Result<()> {
        let _changing = self.0.folder.begin_change()?;
        let options = &self.0.folder.options;
        let spares_max = (options.checkpoint_after_bytes / options.journal_file_bytes) as usize + 3;
        let surplus: Vec<u64> = {
            let mut files = self.0.files.lock();
            let freed = files.oldest_needed..mark.0;
            files.oldest_needed = files.oldest_needed.max(mark.0);
            files.spares.extend(freed);
            let surplus = files.spares.len().saturating_sub(spares_max);
            files.spares.drain(..surplus).collect()
        };
        surplus
            .into_iter()
            .map(file_name)
            .try_for_each(|name| self.0.folder.disk.remove(&name).during("remove", &name))
    }

    pub(crate) fn durable_end(&self) -> Position {
        *self.0.durable_end.lock()
    }

    /// Whether `bytes` have been written since `since`. If not, [`Journal::grown`] will say when.
    pub(crate) fn has_grown(&self, since: Position, bytes: u64) -> bool {
        self.0.alarm_bytes.store(since.total_bytes + bytes, Ordering::SeqCst);
        self.durable_end().total_bytes >= since.total_bytes + bytes
    }

    pub(crate) fn grown(&self) -> &Notify {
        &self.0.grown
    }

    pub(crate) fn register_metrics(&self, registry: &mut Registry) {
        let Shared { sync_seconds, written_bytes, .. } = &*self.0;
        let help = "Time to write and sync one commit";
        registry.register_with_unit("journal_sync", help, Unit::Seconds, sync_seconds.clone());
        registry.register_with_unit("journal_written", "Bytes committed", Unit::Bytes, written_bytes.clone());
    }
}
