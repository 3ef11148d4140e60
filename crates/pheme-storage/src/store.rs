//! Opening a store, and the checkpoints that tie its parts together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Registry, Unit};
use tokio::sync::oneshot;

use crate::background::Status;
use crate::checkpoint::Checkpoint;
use crate::disk::{Disk, FOLDER, PAGE_BYTES};
use crate::error::{During, Result, StorageError};
use crate::journal::{self, Journal, JournalMark, Location, Position, Record};
use crate::keys::{Keyring, Secret, StoreId};
use crate::log::Logs;
use crate::{IoMode, StoreOptions, StoreSetup};

/// A checkpoint is not due before the journal has grown by this many times the last one's size,
/// which bounds the share of all writing that checkpoints take.
const JOURNAL_BYTES_PER_CHECKPOINT_BYTE: u64 = 8;

/// What the journal and the logs share.
pub(crate) struct Folder {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) secret: Secret,
    pub(crate) options: StoreOptions,
    pub(crate) status: Arc<Status>,
    /// How many logs have items that no segment holds yet.
    pub(crate) unwritten_logs: AtomicU64,
    /// Shared by whoever changes files from a thread that closing the store does not wait for.
    changing: RwLock<()>,
    has_room: AtomicBool,
    has_reserve: AtomicBool,
    free_bytes: Gauge,
}

impl Folder {
    /// Leave to change files, unless the store has stopped: by then the folder may hold another.
    pub(crate) fn begin_change(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let changing = self.changing.try_read();
        self.status.check().and(changing.ok_or(StorageError::Closed))
    }

    /// The free space beyond the reserve, and beyond the page that each log in memory will be padded to.
    pub(crate) fn measure_room(&self) -> Result<u64> {
        let free_bytes = self.disk.free_bytes().during("measure", FOLDER)?;
        self.free_bytes.set(i64::try_from(free_bytes).unwrap_or(i64::MAX));
        let padding_bytes = self.unwritten_logs.load(Ordering::Relaxed) * PAGE_BYTES as u64;
        let room_bytes = free_bytes.saturating_sub(self.options.reserve_bytes + padding_bytes);
        let has_room = room_bytes > 0;
        self.has_reserve
            .store(free_bytes > self.options.reserve_bytes / 2 + padding_bytes, Ordering::Relaxed);
        match (self.has_room.swap(has_room, Ordering::Relaxed), has_room) {
            (true, false) => tracing::warn!(free_bytes, "the disk is nearly full: refusing new records"),
            (false, true) => tracing::info!(free_bytes, "the disk has room again"),
            _ => {}
        }
        Ok(room_bytes)
    }
}

/// What a checkpoint saves for its caller.
#[derive(Default)]
pub struct Captured {
    /// The caller's state.
    pub state: Bytes,
    /// Records that the state does not reflect yet, copied so that the journal can let them go.
    /// They are not finished.
    pub carried: Vec<Box<dyn Record>>,
}

/// A store as of its last checkpoint. [`Recovery::replay`] brings it up to date.
pub struct Recovery {
    folder: Arc<Folder>,
    logs: Logs,
    checkpoint: Checkpoint,
    checkpoint_bytes: u64,
    carried: Vec<Bytes>,
}

impl Recovery {
    /// Opens the store, making it if the folder holds none. Blocks.
    pub fn begin(setup: StoreSetup) -> Result<Self> {
        if StoreId::read(&*setup.disk)?.is_none() {
            setup.create()?;
        }
        let StoreSetup { disk, key, options, .. } = setup;
        let keyring = Keyring::read(&*disk, &key)?;
        let secret = keyring.secret();
        let (mut checkpoint, carried) = Checkpoint::load(&*disk, &secret)?;
        let checkpoint_bytes = checkpoint.bytes();
        keyring.upgrade(&*disk, &key)?;
        // A killed process may have renamed the checkpoint or the keyring into place and not yet synced that.
        disk.sync_folder().during("sync", FOLDER)?;
        let (status, has_room, free_bytes) = (Arc::default(), AtomicBool::new(true), Gauge::default());
        let folder = Arc::new(Folder {
            disk,
            secret,
            options,
            status,
            unwritten_logs: AtomicU64::new(0),
            changing: RwLock::new(()),
            has_room,
            has_reserve: AtomicBool::new(true),
            free_bytes,
        });
        let logs = Logs::restore(folder.clone(), std::mem::take(&mut checkpoint.logs))?;
        Ok(Self { folder, logs, checkpoint, checkpoint_bytes, carried })
    }

    /// The state given to the last [`Store::checkpoint`], or nothing if there was none.
    pub fn state(&self) -> &Bytes {
        &self.checkpoint.state
    }

    /// The records that were saved with that state. They come before those of [`Recovery::replay`].
    pub fn carried(&self) -> &[Bytes] {
        &self.carried
    }

    /// The logs, holding at least what they held when that state was captured.
    pub fn logs(&self) -> &Logs {
        &self.logs
    }

    /// Hands `visit` every record that the state might not reflect, in order, and starts the store.
    /// The first few may be reflected already. Blocks; call it within a Tokio runtime.
    pub fn replay(self, mut visit: impl FnMut(Location, &[u8]) -> Result<()>) -> Result<Store> {
        let Self { folder, logs, checkpoint, checkpoint_bytes, .. } = self;
        let end = journal::replay(
            &folder,
            checkpoint.replay_from,
            checkpoint.journal_reached,
            |location, record| {
                visit(location, record)?;
                logs.flush_due()
            },
        )?;
        folder.measure_room()?;
        let (journal, driver) = Journal::resume(folder.clone(), checkpoint.replay_from.file, end)?;
        let (io, status) = (folder.options.io, &folder.status);
        let workers = vec![
            io.spawn("journal", status.clone(), driver.clone().keep_writing())?,
            IoMode::Inline.spawn("journal", status.clone(), driver.keep_starting())?,
            io.spawn("segments", status.clone(), logs.clone().keep_flushing())?,
        ];
        Ok(Store {
            folder,
            journal,
            logs,
            workers: Mutex::new(workers),
            checkpointing: Mutex::new(()),
            last_checkpoint: Mutex::new((checkpoint.replay_from, checkpoint_bytes)),
            checkpoints: Counter::default(),
        })
    }
}

/// An open store. Dropping it stops its threads.
pub struct Store {
    folder: Arc<Folder>,
    journal: Journal,
    logs: Logs,
    workers: Mutex<Vec<oneshot::Receiver<()>>>,
    checkpointing: Mutex<()>,
    /// Where the last checkpoint's replay begins, and the checkpoint's size.
    last_checkpoint: Mutex<(Position, u64)>,
    checkpoints: Counter,
}

impl Store {
    /// The journal.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// The logs.
    pub fn logs(&self) -> &Logs {
        &self.logs
    }

    /// Where this store's blocking work runs.
    pub fn io(&self) -> IoMode {
        self.folder.options.io
    }

    /// Whether the disk had more than its reserve free when last measured.
    pub fn has_room(&self) -> bool {
        self.folder.has_room.load(Ordering::Relaxed)
    }

    /// Whether it had twice its reserve free. What will have to be written again is taken only until then.
    pub fn has_room_to_spare(&self) -> bool {
        self.folder.free_bytes.get() as u64 / 2 > self.folder.options.reserve_bytes
    }

    /// Whether it had more than half of its reserve free. Until then it can take what others accepted.
    pub fn has_reserve(&self) -> bool {
        self.folder.has_reserve.load(Ordering::Relaxed)
    }

    /// Measures the disk's free space again. Blocks.
    pub fn measure_room(&self) -> Result<()> {
        if self.folder.measure_room()? == 0 {
            self.journal.grown().notify_one();
        }
        Ok(())
    }

    /// Waits until the journal has grown enough for a checkpoint. For one caller at a time.
    pub async fn checkpoint_due(&self) {
        let options = &self.folder.options;
        loop {
            let (since, size_bytes) = *self.last_checkpoint.lock();
            let growth_bytes = match self.has_room() {
                true => options.checkpoint_after_bytes.max(size_bytes * JOURNAL_BYTES_PER_CHECKPOINT_BYTE),
                false => options.journal_file_bytes,
            };
            if self.journal.has_grown(since, growth_bytes) {
                return;
            }
            self.journal.grown().notified().await;
        }
    }

    /// Saves what `capture` returns, with every item the logs hold, and removes segment
    /// files that are no longer used. It must reflect or carry every record appended to the journal
    /// before the call. Returns how much of the journal may now be released. Blocks, while writers go on.
    pub fn checkpoint(&self, capture: impl FnOnce() -> Captured) -> Result<JournalMark> {
        let _only_one = self.checkpointing.lock();
        let _changing = self.folder.begin_change()?;
        self.save_checkpoint(capture).inspect_err(|error| self.folder.status.stop(error.clone()))
    }

    fn save_checkpoint(&self, capture: impl FnOnce() -> Captured) -> Result<JournalMark> {
        let replay_from = self.journal.durable_end();
        let Captured { state, carried } = capture();
        let (logs, unused) = self.logs.sync()?;
        let carried_bytes = carried.iter().map(|record| record.encoded_len() as u64).collect();
        let journal_reached = self.journal.durable_end();
        let checkpoint = Checkpoint { replay_from, journal_reached, logs, state, carried_bytes };
        checkpoint.save(&*self.folder.disk, &self.folder.secret, &carried)?;
        *self.last_checkpoint.lock() = (replay_from, checkpoint.bytes());
        self.checkpoints.inc();
        self.logs.remove_files(unused)?;
        self.folder.measure_room()?;
        Ok(JournalMark(replay_from.file))
    }

    /// Stops the store for good, unless it has stopped already.
    pub fn stop(&self, cause: StorageError) {
        self.folder.status.stop(cause);
    }

    /// Waits until the store stops, by failing or being closed, and says why it did.
    pub async fn stopped(&self) -> StorageError {
        self.folder.status.stopped().await
    }

    /// Stops the store and waits for its threads. Records still queued fail.
    pub async fn close(&self) {
        self.stop(StorageError::Closed);
        let workers = std::mem::take(&mut *self.workers.lock());
        for ended in workers {
            // The worker ends by dropping its sender.
            let _ = ended.await;
        }
        let folder = self.folder.clone();
        let wait_for_changes = move || {
            drop(folder.changing.write());
            Ok(())
        };
        // It fails only if the runtime is ending.
        let _ = self.io().run(wait_for_changes).await;
    }

    /// Adds the store's metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.journal.register_metrics(registry);
        self.logs.register_metrics(registry);
        registry.register("checkpoints", "Checkpoints saved", self.checkpoints.clone());
        let help = "Space left on the data folder's disk";
        registry.register_with_unit("disk_free", help, Unit::Bytes, self.folder.free_bytes.clone());
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.stop(StorageError::Closed);
    }
}
