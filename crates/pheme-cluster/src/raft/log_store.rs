//! openraft's log storage, on the shared journal.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use pheme_storage::{Journal, Location, Record, StorageError, Store};
use tokio::sync::oneshot;

use super::change::{self, Change, Decoded, Encoder};
use super::raft_log::Held;
use super::replica::Replica;
use super::{Entry, LogId, Types, Vote, entry_bytes};
use crate::host::Tenant;
use crate::limits::APPEND_BYTES;
use crate::node::Node;

pub(crate) struct LogStore(pub(crate) Tenant);

impl LogStore {
    /// Changes memory first: a checkpoint must reflect every record that the journal has taken.
    fn record(&self, change: Change, flushed: IOFlushed<Types>) {
        let Tenant { node, replica, .. } = &self.0;
        let entry = if let Change::Append(entry) = &change { Some(entry.log_id) } else { None };
        let encoder = {
            let mut log = replica.log.lock();
            let encoder = Encoder::new(replica.group, log.committed, &change);
            log.change(change);
            encoder
        };
        node.store.journal().append(Box::new(Write { encoder, replica: replica.clone(), entry, flushed }));
    }

    async fn record_and_wait(&self, change: Change) -> io::Result<()> {
        let (signal, flushed) = Types::oneshot();
        self.record(change, IOFlushed::signal(signal));
        flushed.await.map_err(io::Error::other)?
    }
}

struct Write {
    encoder: Encoder,
    replica: Arc<Replica>,
    entry: Option<LogId>,
    flushed: IOFlushed<Types>,
}

impl Record for Write {
    fn encoded_len(&self) -> usize {
        self.encoder.encoded_len()
    }

    fn encode(&self, out: &mut [u8]) {
        self.encoder.encode(out);
    }

    fn finish(self: Box<Self>, outcome: Result<Location, StorageError>) {
        if let (Some(id), Ok(location)) = (self.entry, &outcome) {
            self.replica.log.lock().note_durable(id, *location);
        }
        self.flushed.io_completed(outcome.map(drop).map_err(io::Error::other));
    }
}

/// Waits until every record appended so far is durable.
pub(crate) async fn flush(store: &Store) -> Result<(), StorageError> {
    let (sender, flushed) = oneshot::channel();
    store.journal().append(Box::new(Barrier(sender)));
    flushed.await.unwrap_or(Err(StorageError::Closed)).map(drop)
}

struct Barrier(oneshot::Sender<Result<Location, StorageError>>);

impl Record for Barrier {
    fn encoded_len(&self) -> usize {
        0
    }

    fn encode(&self, _: &mut [u8]) {}

    fn finish(self: Box<Self>, outcome: Result<Location, StorageError>) {
        // A caller that has gone away needs no answer.
        let _ = self.0.send(outcome);
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.0.replica.log.lock();
        Ok(LogState { last_purged_log_id: log.purged, last_log_id: log.last_id() })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        LogReader { node: self.0.node.clone(), replica: self.0.replica.clone() }
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.record_and_wait(Change::Vote(*vote)).await
    }

    /// Costs no write: the group's next record carries it.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.0.replica.log.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.0.replica.log.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let mut entries = entries.into_iter().peekable();
        while let Some(entry) = entries.next() {
            if entries.peek().is_none() {
                self.record(Change::Append(entry), flushed);
                return Ok(());
            }
            self.record(Change::Append(entry), IOFlushed::noop());
        }
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        self.record_and_wait(Change::Truncate(last_kept.next_index())).await
    }

    /// Costs no write: only what a checkpoint covers is purged, and recovery starts from that.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.0.replica.log.lock().purge(through);
        Ok(())
    }
}

pub(crate) struct LogReader {
    node: Arc<Node>,
    replica: Arc<Replica>,
}

impl LogReader {
    /// Reads no more entries once it has `max_bytes`.
    async fn read(&self, indexes: impl RangeBounds<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let held: Vec<Held> = self.replica.log.lock().range(indexes).cloned().collect();
        let is_in_memory = held.iter().all(|held| matches!(held, Held::Memory(..)));
        let journal = self.node.store.journal().clone();
        let read = move || {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            let mut held = held.into_iter();
            while bytes < max_bytes
                && let Some(held) = held.next()
            {
                let entry = match held {
                    Held::Memory(entry, _) => *entry,
                    Held::Journal(location) => read_entry(&journal, location)?,
                };
                bytes += entry_bytes(&entry);
                entries.push(entry);
            }
            Ok(entries)
        };
        let entries = if is_in_memory { read() } else { self.node.store.io().run(read).await };
        entries.inspect_err(|error| self.node.note_read_failure(error)).map_err(io::Error::other)
    }
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(indexes, usize::MAX).await
    }

    /// openraft bounds a request to a follower only by its number of entries.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, APPEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.replica.log.lock().vote)
    }
}

fn read_entry(journal: &Journal, location: Location) -> Result<Entry, StorageError> {
    match change::decode(&journal.read(location)?) {
        Ok(Decoded { change: Change::Append(entry), .. }) => Ok(entry),
        _ => Err(StorageError::damaged(location.file_name(), "an entry is not where it was written")),
    }
}
