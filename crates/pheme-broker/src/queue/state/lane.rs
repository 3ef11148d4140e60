//! One queue's progress in one partition.
//!
//! Everything from `next` on has never been leased. Everything before it is finished, except the runs:
//! neighbouring messages that share a fate. A lease of a hundred messages is one run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use pheme_delay::{DueIndex, Millis, SortedSet};
use serde::{Deserialize, Serialize};

use super::Span;
use crate::TopicId;
use crate::queue::Counts;
use crate::queue::limits::SHARD_MAX_LETTERS;

/// A run's share of the maps and indexes that hold it.
const RUN_BYTES: usize = 2 * size_of::<Run>();

/// A queue's number on its shard, and a partition.
pub(crate) type LaneId = (u64, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Leased {
        token: u64,
        until: i64,
    },
    Waiting {
        until: i64,
    },
    Ready,
    /// Out of attempts, and not yet in a dead-letter topic.
    Dead,
}

#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
pub(crate) struct Failure {
    #[prost(uint32, tag = 1)]
    pub(crate) attempt: u32,
    #[prost(int64, tag = 2)]
    pub(crate) at: i64,
    #[prost(string, tag = 3)]
    pub(crate) reason: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) span: Span,
    pub(crate) stage: Stage,
    /// How often it has been leased.
    pub(crate) attempts: u32,
    /// Oldest first.
    pub(crate) history: Arc<[Failure]>,
    /// The message as a batch of one, if it came back from a dead-letter topic after its own had let it go.
    pub(crate) body: Option<Bytes>,
}

impl Run {
    pub(crate) fn ready(span: Span) -> Self {
        Self { span, stage: Stage::Ready, attempts: 0, history: Arc::default(), body: None }
    }

    fn deadline(&self) -> Option<Millis> {
        match self.stage {
            Stage::Leased { until, .. } | Stage::Waiting { until } => Some(Millis(until)),
            Stage::Ready | Stage::Dead => None,
        }
    }

    fn bytes(&self) -> usize {
        let history = self.history.iter().map(|failure| size_of::<Failure>() + failure.reason.len());
        RUN_BYTES + history.sum::<usize>() + self.body.as_ref().map_or(0, Bytes::len)
    }
}

/// Where a dead message's copy is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Letter {
    /// The message's offset in the queue's own topic.
    pub(crate) origin: i64,
    pub(crate) topic: TopicId,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
}

/// What a shard knows about all its lanes together. It follows from them, so it is not stored.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// Runs by their lane and start.
    pub(crate) deadlines: DueIndex<(LaneId, i64)>,
    /// The lanes that have dead runs.
    pub(crate) dying: BTreeSet<LaneId>,
    pub(crate) bytes: usize,
    pub(crate) letters: usize,
}

#[derive(Clone)]
pub(crate) struct Lane {
    id: LaneId,
    pub(crate) next: i64,
    runs: BTreeMap<i64, Run>,
    /// The starts of the runs at these two stages.
    ready: BTreeSet<i64>,
    dead: BTreeSet<i64>,
    /// The messages in runs.
    pub(crate) counts: Counts,
    letters: SortedSet<Letter>,
}

impl Lane {
    pub(crate) fn new(id: LaneId, next: i64) -> Self {
        let (runs, ready, dead, counts, letters) = Default::default();
        Self { id, next, runs, ready, dead, counts, letters }
    }

    pub(crate) fn first_owed(&self) -> i64 {
        self.runs.keys().next().copied().unwrap_or(self.next)
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values()
    }

    pub(crate) fn ready_runs(&self) -> impl Iterator<Item = &Run> {
        self.ready.iter().map(|start| &self.runs[start])
    }

    /// Each dead message from this offset on that is still in the lane.
    pub(crate) fn dead_from(&self, from: i64) -> impl Iterator<Item = (i64, &Run)> {
        let first = self.run_at(from).map_or(from, |run| run.span.start);
        let runs = self.dead.range(first..).map(|start| &self.runs[start]);
        runs.flat_map(move |run| (run.span.start.max(from)..run.span.end).map(move |offset| (offset, run)))
    }

    pub(crate) fn run_at(&self, offset: i64) -> Option<&Run> {
        self.runs.range(..=offset).next_back().map(|(_, run)| run).filter(|run| offset < run.span.end)
    }

    fn count_at(&mut self, stage: Stage) -> (&mut u64, Option<&mut BTreeSet<i64>>) {
        match stage {
            Stage::Leased { .. } => (&mut self.counts.leased, None),
            Stage::Waiting { .. } => (&mut self.counts.waiting, None),
            Stage::Ready => (&mut self.counts.ready, Some(&mut self.ready)),
            Stage::Dead => (&mut self.counts.dead, Some(&mut self.dead)),
        }
    }

    /// Adds a run that overlaps no other.
    pub(crate) fn put(&mut self, run: Run, tally: &mut Tally) {
        let start = run.span.start;
        let (count, starts) = self.count_at(run.stage);
        *count += run.span.count();
        if let Some(starts) = starts {
            starts.insert(start);
        }
        if let Some(deadline) = run.deadline() {
            tally.deadlines.insert(deadline, (self.id, start));
        }
        if run.stage == Stage::Dead {
            tally.dying.insert(self.id);
        }
        tally.bytes += run.bytes();
        self.runs.insert(start, run);
    }

    /// Removes the run that starts here.
    pub(crate) fn take(&mut self, start: i64, tally: &mut Tally) -> Run {
        let run = self.runs.remove(&start).expect("indexes name only runs that exist");
        let (count, starts) = self.count_at(run.stage);
        *count -= run.span.count();
        if let Some(starts) = starts {
            starts.remove(&start);
        }
        if let Some(deadline) = run.deadline() {
            tally.deadlines.remove(deadline, (self.id, start));
        }
        if run.stage == Stage::Dead && self.dead.is_empty() {
            tally.dying.remove(&self.id);
        }
        tally.bytes -= run.bytes();
        run
    }

    /// Removes what lies in `span` of the runs at a `wanted` stage, and returns it in order.
    pub(crate) fn cut(&mut self, span: Span, wanted: impl Fn(Stage) -> bool, tally: &mut Tally) -> Vec<Run> {
        let first = self.run_at(span.start).map_or(span.start, |run| run.span.start);
        let found = self.runs.range(first..span.end).filter(|(_, run)| wanted(run.stage));
        let starts: Vec<_> = found.map(|(&start, _)| start).collect();
        let cut = |start| {
            let run = self.take(start, tally);
            let inside = Span { start: start.max(span.start), end: run.span.end.min(span.end) };
            let outside = [Span { start, end: inside.start }, Span { start: inside.end, end: run.span.end }];
            for span in outside.into_iter().filter(|span| span.count() > 0) {
                self.put(Run { span, ..run.clone() }, tally);
            }
            Run { span: inside, ..run }
        };
        starts.into_iter().map(cut).collect()
    }

    pub(crate) fn letter_count(&self) -> u64 {
        self.letters.len() as u64
    }

    pub(crate) fn letters_from(&self, origin: i64) -> impl Iterator<Item = Letter> {
        self.letters.iter_from(&Letter { origin, topic: TopicId(uuid::Uuid::nil()), partition: 0, offset: 0 })
    }

    pub(crate) fn put_letter(&mut self, letter: Letter, tally: &mut Tally) {
        if tally.letters >= SHARD_MAX_LETTERS && self.letters.pop_first().is_some() {
            tally.letters -= 1;
        }
        self.restore_letter(letter, tally);
    }

    /// As [`Lane::put_letter`], for one that has passed the limit before.
    pub(crate) fn restore_letter(&mut self, letter: Letter, tally: &mut Tally) {
        tally.letters += usize::from(self.letters.insert(letter));
    }

    /// Whether the message had a letter.
    pub(crate) fn take_letter(&mut self, origin: i64, tally: &mut Tally) -> bool {
        let letter = self.letters_from(origin).next().filter(|letter| letter.origin == origin);
        let is_taken = letter.is_some_and(|letter| self.letters.remove(&letter));
        tally.letters -= usize::from(is_taken);
        is_taken
    }

    /// Takes the whole lane out of the tally.
    pub(crate) fn withdraw(&self, tally: &mut Tally) {
        for run in self.runs() {
            tally.bytes -= run.bytes();
            if let Some(deadline) = run.deadline() {
                tally.deadlines.remove(deadline, (self.id, run.span.start));
            }
        }
        tally.dying.remove(&self.id);
        tally.letters -= self.letters.len();
    }
}
