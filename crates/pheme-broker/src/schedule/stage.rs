//! The bodies that a partition's leader has read ahead of their due times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Key;
use super::limits::{STAGED_MAX_BYTES, STAGED_MIN_BYTES};
use super::load::Loaded;

/// What all of a node's stages hold.
#[derive(Default)]
pub(crate) struct StageBudget {
    stages: AtomicUsize,
    bytes: AtomicUsize,
}

/// What a read has taken, until its stage counts it.
pub(super) struct Charge(Arc<StageBudget>, usize);

impl StageBudget {
    /// Reads unless `max_bytes` are held already. A message can be larger than any allowance, so this is what
    /// bounds memory when many partitions have one. Few reads run at a time.
    pub(super) fn read<E>(
        self: Arc<Self>,
        max_bytes: usize,
        read: impl FnOnce() -> Result<(Vec<Loaded>, usize), E>,
    ) -> Result<Option<(Vec<Loaded>, usize, Charge)>, E> {
        if self.bytes.load(Relaxed) >= max_bytes {
            return Ok(None);
        }
        let (run, count) = read()?;
        let bytes = run.iter().map(Loaded::bytes).sum();
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(Some((run, count, Charge(self, bytes))))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.bytes.fetch_sub(self.1, Relaxed);
    }
}

/// Each read gives a run in due order, and the runs are merged as messages are taken.
pub(super) struct Stage {
    budget: Arc<StageBudget>,
    runs: BTreeMap<u64, std::vec::IntoIter<Loaded>>,
    /// The next key of each run.
    heads: BinaryHeap<Reverse<(Key, u64)>>,
    runs_added: u64,
    bytes: usize,
    /// This stage's part of the budget's count.
    charged_bytes: usize,
}

impl Stage {
    pub(super) fn new(budget: Arc<StageBudget>) -> Self {
        budget.stages.fetch_add(1, Relaxed);
        Self {
            budget,
            runs: BTreeMap::new(),
            heads: BinaryHeap::new(),
            runs_added: 0,
            bytes: 0,
            charged_bytes: 0,
        }
    }

    /// How much a read may add.
    fn room(&self) -> usize {
        let share_bytes = STAGED_MAX_BYTES / self.budget.stages.load(Relaxed);
        share_bytes
            .saturating_sub(self.bytes)
            .min(STAGED_MAX_BYTES.saturating_sub(self.budget.bytes.load(Relaxed)))
    }

    /// How much a read further ahead may add. A stage waits until it has much room, so that such reads are few,
    /// and they leave some for messages that have yet to arrive.
    pub(super) fn room_ahead(&self) -> Option<usize> {
        let bytes = (self.room() * 3 / 4).max(STAGED_MIN_BYTES);
        (self.budget.bytes.load(Relaxed) < STAGED_MAX_BYTES && self.bytes <= bytes / 3).then_some(bytes)
    }

    /// How much a read of new arrivals may add.
    pub(super) fn room_for_news(&self) -> usize {
        self.room().max(STAGED_MIN_BYTES)
    }

    /// Tells the budget what this stage holds, and how much more it is reading.
    pub(super) fn charge(&mut self, reading_bytes: usize) {
        let before = std::mem::replace(&mut self.charged_bytes, self.bytes + reading_bytes);
        self.budget.bytes.fetch_add(self.charged_bytes.wrapping_sub(before), Relaxed);
    }

    pub(super) fn add(&mut self, mut run: Vec<Loaded>) {
        let Some(first) = run.first() else { return };
        self.runs_added += 1;
        self.heads.push(Reverse((first.entry.key(), self.runs_added)));
        self.bytes += run.iter().map(Loaded::bytes).sum::<usize>();
        run.shrink_to_fit();
        self.runs.insert(self.runs_added, run.into_iter());
    }

    /// Drops what comes before `key`: it was cancelled, moved or read twice.
    pub(super) fn discard_before(&mut self, key: Key) {
        while self.pop_if(|head| head < key).is_some() {}
    }

    /// Drops what comes after `key`, to make room for what is due sooner.
    pub(super) fn discard_after(&mut self, key: Key) {
        self.runs.retain(|_, run| {
            let count = run.as_slice().partition_point(|loaded| loaded.entry.key() <= key);
            if count < run.len() {
                // Into a buffer of its own size, since the budget takes the rest as freed.
                let mut kept = Vec::with_capacity(count);
                kept.extend(run.by_ref().take(count));
                self.bytes -= run.map(|loaded| loaded.bytes()).sum::<usize>();
                *run = kept.into_iter();
            }
            run.len() > 0
        });
        self.heads.retain(|head| head.0.0 <= key);
    }

    pub(super) fn take(&mut self, key: Key) -> Option<Loaded> {
        self.discard_before(key);
        self.pop_if(|head| head == key)
    }

    fn pop_if(&mut self, is_wanted: impl Fn(Key) -> bool) -> Option<Loaded> {
        let mut head = self.heads.peek_mut().filter(|head| is_wanted(head.0.0))?;
        let number = head.0.1;
        let run = self.runs.get_mut(&number)?;
        let loaded = run.next()?;
        match run.as_slice().first() {
            Some(next) => head.0.0 = next.entry.key(),
            None => {
                std::collections::binary_heap::PeekMut::pop(head);
                self.runs.remove(&number);
            }
        }
        self.bytes -= loaded.bytes();
        Some(loaded)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.budget.stages.fetch_sub(1, Relaxed);
        self.budget.bytes.fetch_sub(self.charged_bytes, Relaxed);
    }
}
