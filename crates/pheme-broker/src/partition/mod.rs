//! One partition's replicated state: its offsets, its producers and its leader epochs.

mod producers;
mod waiters;

use bytes::Bytes;
use pheme_cluster::{Step, Term};
use pheme_storage::{Item, Log};

use self::producers::{Admission, Producers};
pub(crate) use self::waiters::{Ticket, Waiters};
use crate::batch::Header;
use crate::limits::REMEMBERED_EPOCHS;
use crate::{Appended, Offset};

/// The offsets that a partition holds: from `start`, up to but not including `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Bounds {
    /// The first offset that retention has not removed.
    pub start: Offset,
    /// The offset that the next record will get.
    pub end: Offset,
}

/// A count that rises whenever a partition's leader may have changed: its shard's Raft term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct LeaderEpoch(pub i32);

impl From<Term> for LeaderEpoch {
    fn from(term: Term) -> Self {
        Self(i32::try_from(term.0).unwrap_or(i32::MAX))
    }
}

/// Why a shard did not append a batch.
#[derive(Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Refusal {
    UnknownTopic,
    OutOfOrderSequence { sequence: i32, expected: i32 },
    StaleProducerEpoch { epoch: i16, current: i16 },
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
struct EpochStart {
    #[prost(int32, tag = 1)]
    epoch: i32,
    #[prost(int64, tag = 2)]
    offset: i64,
}

#[derive(PartialEq, prost::Message)]
pub(crate) struct SavedPartition {
    #[prost(int64, tag = 1)]
    start: i64,
    #[prost(int64, tag = 2)]
    end: i64,
    #[prost(message, repeated, tag = 3)]
    epochs: Vec<EpochStart>,
    #[prost(message, required, tag = 4)]
    producers: Producers,
}

impl SavedPartition {
    pub(crate) fn offsets(&self) -> std::ops::Range<Offset> {
        Offset(self.start)..Offset(self.end)
    }
}

#[derive(Clone)]
pub(crate) struct PartitionState {
    pub(crate) log: Log,
    pub(crate) bounds: Bounds,
    pub(crate) producers: Producers,
    /// The first offset of each of the latest epochs in which anything was appended.
    epochs: Vec<EpochStart>,
}

impl PartitionState {
    pub(crate) fn new(log: Log) -> Self {
        Self::restore(log, SavedPartition::default())
    }

    pub(crate) fn restore(log: Log, saved: SavedPartition) -> Self {
        let bounds = Bounds { start: Offset(saved.start), end: Offset(saved.end) };
        log.trim(bounds.start);
        Self { log, bounds, producers: saved.producers, epochs: saved.epochs }
    }

    pub(crate) fn save(&self) -> SavedPartition {
        let Self { bounds, producers, epochs, .. } = self;
        SavedPartition {
            start: bounds.start.0,
            end: bounds.end.0,
            epochs: epochs.clone(),
            producers: producers.clone(),
        }
    }

    /// Gives a checked batch its offsets, unless it is a repeat, which gets the ones it had.
    pub(crate) fn append(
        &mut self,
        step: Step,
        batch: Bytes,
        must_start_at_zero: bool,
    ) -> Result<Appended, Refusal> {
        let header = Header::read(&batch).expect("the batch was checked");
        if must_start_at_zero && let Some(producer) = header.producer {
            self.producers.require_start(producer)?;
        }
        let Bounds { start: log_start, end: base_offset } = self.bounds;
        if let Some(producer) = header.producer
            && let Admission::Repeat(base_offset) =
                self.producers.admit(producer, header.record_count, base_offset, step.now)?
        {
            return Ok(Appended { base_offset, log_start });
        }
        let LeaderEpoch(epoch) = step.term.into();
        if self.epochs.last().is_none_or(|last| last.epoch < epoch) {
            self.epochs.drain(..(self.epochs.len() + 1).saturating_sub(REMEMBERED_EPOCHS));
            self.epochs.push(EpochStart { epoch, offset: base_offset.0 });
        }
        let last = Offset(base_offset.0 + i64::from(header.last_offset_delta));
        self.log.append(Item::new(base_offset..=last, header.max_timestamp, step.now, step.term.0, batch));
        self.bounds.end = last.next();
        Ok(Appended { base_offset, log_start })
    }

    pub(crate) fn trim(&mut self, start: Offset) {
        self.bounds.start = start.clamp(self.bounds.start, self.bounds.end);
        self.log.trim(self.bounds.start);
    }

    /// The latest epoch up to `wanted` in which anything was appended, and the offset at which it ended.
    pub(crate) fn end_of_epoch(&self, wanted: LeaderEpoch) -> (LeaderEpoch, Offset) {
        let (until, after) =
            self.epochs.split_at(self.epochs.partition_point(|start| start.epoch <= wanted.0));
        let end = after.first().map_or(self.bounds.end, |next| Offset(next.offset));
        (until.last().map_or(wanted, |start| LeaderEpoch(start.epoch)), end.max(self.bounds.start))
    }
}
