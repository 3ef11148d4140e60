//! Reading ahead for those who stream a log from disk, which the page cache would do if it were used.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{Cell, Item, Log, ReadLimit};
use crate::Offset;
use crate::error::Result;

/// A smaller read does not look like streaming.
const STREAMING_MIN_BYTES: u64 = 256 << 10;
/// One read ahead takes no more than this, and a larger batch is left for its reader to ask for.
const READ_MAX_BYTES: usize = 2 << 20;
const TOTAL_MAX_BYTES: usize = 16 << 20;
/// What is not claimed in this time is dropped. It may have been compacted since.
const KEPT_FOR: Duration = Duration::from_secs(2);

/// Reads that nobody has asked for yet, oldest first.
#[derive(Default)]
pub(super) struct ReadsAhead(Mutex<VecDeque<Guess>>);

struct Guess {
    cell: Weak<Cell>,
    from: Offset,
    max_bytes: usize,
    started: Instant,
    items: JoinHandle<Result<Vec<Item>>>,
}

impl Log {
    /// Starts the read that should follow one that returned `items`, if there is room for it.
    pub(super) fn read_ahead(&self, items: &[Item], limit: ReadLimit) {
        let is_streaming = items.iter().map(|item| item.span.bytes()).sum::<u64>() >= STREAMING_MIN_BYTES;
        let Some(from) = items.last().filter(|_| is_streaming).map(|last| last.span.last().next()) else {
            return;
        };
        let limit = ReadLimit { max_bytes: limit.max_bytes.min(READ_MAX_BYTES), at_least_one: false };
        let mut guesses = self.shared.reads_ahead.0.lock();
        guesses.retain(|guess| guess.started.elapsed() < KEPT_FOR);
        if guesses.iter().map(|guess| guess.max_bytes).sum::<usize>() + limit.max_bytes > TOTAL_MAX_BYTES {
            return;
        }
        let log = self.clone();
        let items = tokio::spawn(async move { log.on_disk(move |log| log.read_blocking(from, limit)).await });
        let cell = Arc::downgrade(&self.cell);
        guesses.push_back(Guess { cell, from, max_bytes: limit.max_bytes, started: Instant::now(), items });
    }

    /// The items from `from` on, if any were read ahead.
    pub(super) async fn claim_read_ahead(&self, from: Offset) -> Option<Vec<Item>> {
        let guess = {
            let mut guesses = self.shared.reads_ahead.0.lock();
            let is_this =
                |guess: &Guess| guess.cell.as_ptr() == Arc::as_ptr(&self.cell) && guess.from == from;
            let position = guesses.iter().position(is_this)?;
            guesses.remove(position).filter(|guess| guess.started.elapsed() < KEPT_FOR)?
        };
        guess.items.await.ok()?.ok().filter(|items| !items.is_empty())
    }
}
