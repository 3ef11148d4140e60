use std::time::Duration;

use crate::IoMode;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The sizes that bound a store's memory, disk and recovery time.
#[derive(Clone, Debug)]
pub struct StoreOptions {
    /// Where blocking work runs.
    pub io: IoMode,
    /// While syncs usually take less than this, small commits may skip the journal's thread.
    pub inline_sync_time: Duration,
    /// Commits on the journal's thread wait this long first. It plays a slow disk in virtual time.
    pub commit_delay: Duration,
    /// The journal moves to its next file past this size.
    pub journal_file_bytes: u64,
    /// A checkpoint is due once the journal has grown this much, which bounds replay at start-up.
    pub checkpoint_after_bytes: u64,
    /// Items are sealed together in blocks of about this size, the least that a read decrypts.
    pub block_bytes: u64,
    /// A log is written to its segment once this much of it is waiting.
    pub flush_log_bytes: u64,
    /// Logs are written, longest waiting first, while more than this is waiting in all. Writers
    /// wait above one and a half times this.
    pub backlog_bytes: u64,
    /// Items stay in memory after they are written, for readers near the end, up to this in all.
    pub tail_cache_bytes: u64,
    /// Memory for segment indexes.
    pub index_cache_bytes: u64,
    /// With less free disk than this, [`Store::has_room`](crate::Store::has_room) says no, so that
    /// what was accepted can still be written, and deletes and checkpoints still work.
    pub reserve_bytes: u64,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            io: IoMode::Threads,
            inline_sync_time: Duration::from_micros(500),
            commit_delay: Duration::ZERO,
            journal_file_bytes: 32 * MIB,
            checkpoint_after_bytes: 256 * MIB,
            block_bytes: 64 * KIB,
            flush_log_bytes: 768 * KIB,
            backlog_bytes: 32 * MIB,
            tail_cache_bytes: 24 * MIB,
            index_cache_bytes: 8 * MIB,
            reserve_bytes: 256 * MIB,
        }
    }
}

impl StoreOptions {
    /// Sizes so small that a few kilobytes roll files, evict caches and bring on checkpoints, with
    /// all work inline. For tests.
    pub fn tiny() -> Self {
        Self {
            io: IoMode::Inline,
            inline_sync_time: Duration::ZERO,
            commit_delay: Duration::ZERO,
            journal_file_bytes: 32 * KIB,
            checkpoint_after_bytes: 96 * KIB,
            block_bytes: KIB,
            flush_log_bytes: 4 * KIB,
            backlog_bytes: 16 * KIB,
            tail_cache_bytes: 4 * KIB,
            index_cache_bytes: 2 * KIB,
            reserve_bytes: 256 * KIB,
        }
    }
}
