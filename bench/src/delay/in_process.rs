//! The `TimeDelayQueue` library, against the queue that the standard library's parts would make.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::panic::resume_unwind;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use pheme_delay::{Clock, Item, Millis, SystemClock, TimeDelayQueue};

use crate::measure::{Figures, Meter};

static BODY: [u8; 100] = [0; 100];

#[derive(Args, Clone, Copy)]
pub(crate) struct InProcess {
    /// How many items stay queued.
    #[arg(long, default_value_t = 100)]
    pub(super) queued: u32,
    /// How many times an item is added and one taken.
    #[arg(long, default_value_t = 3_000_000, value_parser = value_parser!(u32).range(1..))]
    pub(super) count: u32,
    /// How many threads share the work.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    pub(super) threads: u32,
    /// Give items timestamps that put them anywhere in the queue, and not at its end.
    #[arg(long)]
    pub(super) random: bool,
    /// Measure a `BinaryHeap`, a `HashSet` of ids and a clock read under one `Mutex` instead.
    #[arg(long)]
    pub(super) yardstick: bool,
}

impl InProcess {
    pub(crate) fn run(self) -> Result<Figures> {
        if self.yardstick {
            self.measure(&Heap::default())
        } else {
            self.measure(&TimeDelayQueue::new(Duration::ZERO))
        }
    }

    fn measure(self, queue: &impl Queue) -> Result<Figures> {
        let (queued, count) = (u64::from(self.queued), u64::from(self.count));
        let (warmed, end) = (queued + count.div_ceil(3), queued + count.div_ceil(3) + count);
        let mut random = fastrand::Rng::with_seed(0);
        ensure!((0..queued).all(|id| queue.add(self.entry(id, &mut random))), "a new id was refused");
        let mut taken = self.exchange(queue, queued, warmed)?;

        let meter = Meter::start(None)?;
        taken ^= self.exchange(queue, warmed, end)?;
        let figures = meter.finish(count, 0)?;

        let rest: Vec<_> = std::iter::from_fn(|| queue.get_next()).collect();
        ensure!(rest.is_sorted_by_key(|entry| entry.timestamp), "items came out of order");
        let unmatched = rest.iter().map(|entry| entry.id).chain(0..end).fold(taken, |all, id| all ^ mark(id));
        ensure!(unmatched == 0 && rest.len() as u64 == queued, "items were lost or repeated");
        Ok(figures)
    }

    /// Adds the ids from `first` to `end`, taking an item after each. Returns the marks of those taken.
    fn exchange(self, queue: &impl Queue, first: u64, end: u64) -> Result<u64> {
        let work = move |start| {
            let (mut random, mut taken) = (fastrand::Rng::with_seed(start), 0);
            for id in (start..end).step_by(self.threads as usize) {
                ensure!(queue.add(self.entry(id, &mut random)), "a new id was refused");
                taken ^= mark(queue.get_next().context("an item was due, and none came")?.id);
            }
            Ok(taken)
        };
        std::thread::scope(|scope| {
            let starts = first..first + u64::from(self.threads);
            let threads: Vec<_> = starts.map(|start| scope.spawn(move || work(start))).collect();
            let mut outcomes =
                threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            outcomes.try_fold(0, |all, taken| Ok(all ^ taken?))
        })
    }

    /// Timestamps are long past, so every item is due. They rise with the ids, since from a fixed range the
    /// queue would soon hold only the latest, and each new item would go to the front.
    fn entry(self, id: u64, random: &mut fastrand::Rng) -> Entry {
        let ahead = if self.random { random.u64(..=2 * u64::from(self.queued)) } else { 0 };
        Entry { timestamp: Millis((id + ahead).cast_signed()), id, body: &BODY }
    }
}

/// Combined by exclusive or, marks tell one set of ids from another.
fn mark(id: u64) -> u64 {
    fastrand::Rng::with_seed(id).u64(..)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    timestamp: Millis,
    id: u64,
    body: &'static [u8],
}

impl Item for Entry {
    type Id = u64;

    fn id(&self) -> &u64 {
        &self.id
    }

    fn timestamp(&self) -> Millis {
        self.timestamp
    }
}

trait Queue: Sync {
    fn add(&self, entry: Entry) -> bool;
    fn get_next(&self) -> Option<Entry>;
}

impl Queue for TimeDelayQueue<Entry> {
    fn add(&self, entry: Entry) -> bool {
        Self::add(self, entry)
    }

    fn get_next(&self) -> Option<Entry> {
        Self::get_next(self)
    }
}

#[derive(Default)]
struct Heap(Mutex<HeapState>);

#[derive(Default)]
struct HeapState {
    entries: BinaryHeap<Reverse<Entry>>,
    ids: HashSet<u64>,
    /// Stands in for a history of calls.
    last_call: Millis,
}

impl Queue for Heap {
    fn add(&self, entry: Entry) -> bool {
        let mut state = self.0.lock().expect("no thread panics");
        state.last_call = SystemClock.now();
        let is_new = state.ids.insert(entry.id);
        if is_new {
            state.entries.push(Reverse(entry));
        }
        is_new
    }

    fn get_next(&self) -> Option<Entry> {
        let mut state = self.0.lock().expect("no thread panics");
        state.last_call = SystemClock.now();
        state.entries.peek().filter(|first| first.0.timestamp <= state.last_call)?;
        let Reverse(entry) = state.entries.pop()?;
        state.ids.remove(&entry.id);
        Some(entry)
    }
}
