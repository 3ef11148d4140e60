//! The journal's one writer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::frame::{self, Header, Kind};
use super::{Location, Position, Record, Shared, file_name};
use crate::disk::{self, Buffer, DiskFile, FOLDER, PAGE_BYTES};
use crate::error::{During, Result};
use crate::keys::{Purpose, Seal, fresh_salt};

/// A frame takes no more records past this size, so that it is sealed while still in the cache.
const FRAME_BYTES: usize = 256 << 10;
/// A commit takes no more frames past this size, which bounds the writer's buffer.
const COMMIT_BYTES: usize = 8 << 20;
/// Small commits extend a new file with zeros in steps of this size, so that most of their syncs
/// have no change of size to record.
const EXTEND_BYTES: u64 = 1 << 20;

pub(super) struct Writer {
    shared: Arc<Shared>,
    end: Position,
    name: String,
    file: Box<dyn DiskFile>,
    file_size: u64,
    seal: Seal,
    commit: Buffer,
    locations: Vec<Location>,
    /// A moving average.
    usual_sync_time: Duration,
    pub(super) needs_witness: bool,
    was_busy: bool,
}

impl Writer {
    pub(super) fn resume(shared: Arc<Shared>, end: Position) -> Result<Self> {
        let end = Position { salt: fresh_salt(), ..end };
        let name = file_name(end.file);
        let file = disk::open_expected(&*shared.folder.disk, &name)?;
        let file_size = file.size().during("measure", &name)?;
        let seal = shared.folder.secret.derive(Purpose::Journal, end.file, end.salt);
        let mut writer = Self {
            shared,
            end,
            name,
            file,
            file_size,
            seal,
            commit: Buffer::default(),
            locations: Vec::new(),
            usual_sync_time: Duration::ZERO,
            needs_witness: false,
            was_busy: false,
        };
        writer.commit_empty(Kind::Opening)?;
        Ok(writer)
    }

    /// Commits what is queued. After a failure nothing more is written, and every record fails.
    pub(super) fn commit_queued(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let mut records = shared.queue.lock().take_records();
        shared.is_committing.store(true, Ordering::SeqCst);
        let mut outcome = shared.folder.status.check();
        while outcome.is_ok() && !records.is_empty() {
            outcome = self.commit_records(&mut records);
        }
        shared.is_committing.store(false, Ordering::SeqCst);
        shared.committed.notify_waiters();
        outcome.inspect_err(|error| {
            shared.folder.status.stop(error.clone());
            records.extend(shared.queue.lock().close());
            records.into_iter().for_each(|record| record.finish(Err(error.clone())));
        })
    }

    /// Whether the disk has lately synced so fast that handing a commit to another thread and back
    /// would cost about as much as the commit.
    pub(super) fn is_disk_quick(&self) -> bool {
        self.usual_sync_time < self.shared.folder.options.inline_sync_time
    }

    /// Follows the last commit with an empty one, unless there was another since the previous call.
    /// Recovery takes a broken last commit for a torn one; with another behind it, damage is noticed.
    pub(super) fn witness_if_idle(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.was_busy) && std::mem::take(&mut self.needs_witness) {
            self.shared.folder.status.check()?;
            self.commit_empty(Kind::Records)
                .inspect_err(|error| self.shared.folder.status.stop(error.clone()))?;
        }
        Ok(())
    }

    /// Commits records from the front of `records`, and removes and finishes them.
    fn commit_records(&mut self, records: &mut Vec<Box<dyn Record>>) -> Result<()> {
        if u64::from(self.end.offset) >= self.shared.folder.options.journal_file_bytes {
            self.continue_in_next_file()?;
        }
        self.commit.resize(0);
        self.locations.clear();
        let mut rest = &records[..];
        while !rest.is_empty() && self.commit.len() < COMMIT_BYTES {
            let (mut count, mut bytes) = (0, 0);
            while count < rest.len() && bytes < FRAME_BYTES {
                bytes += frame::stored_bytes(&*rest[count]);
                count += 1;
            }
            let (file, frame) = (self.end.file, self.end.offset + self.commit.len() as u32);
            self.locations.extend((0..count as u32).map(|record| Location { file, frame, record }));
            let header = self.header(Kind::Records, bytes);
            frame::push(&mut self.commit, &self.seal, header, &rest[..count]);
            rest = &rest[count..];
        }
        self.write_and_sync()?;
        self.publish_end();
        (self.needs_witness, self.was_busy) = (true, true);
        for (record, &location) in records.drain(..self.locations.len()).zip(&self.locations) {
            record.finish(Ok(location));
        }
        Ok(())
    }

    fn commit_empty(&mut self, kind: Kind) -> Result<()> {
        self.commit.resize(0);
        let header = self.header(kind, 0);
        frame::push(&mut self.commit, &self.seal, header, &[]);
        self.write_and_sync()
    }

    fn header(&self, kind: Kind, records_bytes: usize) -> Header {
        let Position { file, salt, offset, .. } = self.end;
        let file_size = self.file_size as u32 / PAGE_BYTES as u32 * PAGE_BYTES as u32;
        Header { file, salt, commit_start: offset, file_size, kind, records_bytes: records_bytes as u32 }
    }

    fn write_and_sync(&mut self) -> Result<()> {
        let started = Instant::now();
        let (start, len) = (u64::from(self.end.offset), self.commit.len());
        let step = EXTEND_BYTES.min(self.shared.folder.options.journal_file_bytes);
        if start + len as u64 > self.file_size && (len as u64) < step / 8 {
            self.commit.resize(((start + len as u64).next_multiple_of(step) - start) as usize);
            self.commit[len..].fill(0);
        }
        self.file.write_at(&self.commit, start).during("write", &self.name)?;
        self.file.sync().during("sync", &self.name)?;
        self.file_size = self.file_size.max(start + self.commit.len() as u64);
        self.end.offset += len as u32;
        self.end.total_bytes += len as u64;
        let sync_time = started.elapsed();
        self.usual_sync_time = (self.usual_sync_time * 15 + sync_time) / 16;
        self.shared.sync_seconds.observe(sync_time.as_secs_f64());
        self.shared.written_bytes.inc_by(len as u64);
        Ok(())
    }

    /// Offers the end as a place for replay to begin. Only the end of records will do: the end of
    /// a `Continued` frame is in a file that takes nothing more.
    fn publish_end(&self) {
        *self.shared.durable_end.lock() = self.end;
        if self.end.total_bytes >= self.shared.alarm_bytes.load(Ordering::SeqCst) {
            self.shared.grown.notify_one();
        }
    }

    /// The next file is made durable before this one points to it, so a missing one is damage.
    fn continue_in_next_file(&mut self) -> Result<()> {
        let folder = self.shared.folder.clone();
        let name = file_name(self.end.file + 1);
        let spare = self.shared.files.lock().spares.pop_front();
        let file = match spare {
            Some(spare) => {
                folder.disk.rename(&file_name(spare), &name).and_then(|()| folder.disk.open(&name))
            }
            None => folder.disk.create(&name),
        };
        let file = file.during("create", &name)?;
        folder.disk.sync_folder().during("sync", FOLDER)?;
        self.commit_empty(Kind::Continued)?;
        (self.end.file, self.end.offset) = (self.end.file + 1, 0);
        self.seal = folder.secret.derive(Purpose::Journal, self.end.file, self.end.salt);
        self.file_size = file.size().during("measure", &name)?;
        (self.file, self.name) = (file, name);
        Ok(())
    }
}
