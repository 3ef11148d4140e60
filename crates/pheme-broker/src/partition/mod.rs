//! One partition's replicated state: its offsets, its producers and its leader epochs.

mod producers;
mod waiters;

use bytes::Bytes;
use pheme_cluster::{Step, Term};
use pheme_storage::{Item, Log};

use self::producers::Producers;
pub(crate) use self::waiters::{Ticket, Waiters};
use crate::batch::Header;
use crate::limits::REMEMBERED_EPOCHS;
use crate::schedule::{Expiry, Held, SavedHeld};
use crate::shard::Append;
use crate::{Appended, Offset, Timestamp};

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
    DuplicateId { index: i32 },
    TooManyHeld,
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
    #[prost(message, optional, tag = 5)]
    pub(crate) held: Option<SavedHeld>,
    #[prost(int64, tag = 6)]
    expired_end: i64,
    #[prost(int64, tag = 7)]
    expiring_end: i64,
    #[prost(int64, optional, tag = 8)]
    pinned: Option<i64>,
}

impl SavedPartition {
    pub(crate) fn offsets(&self) -> std::ops::Range<Offset> {
        Offset(self.start.max(self.expired_end))..Offset(self.end)
    }
}

#[derive(Clone)]
pub(crate) struct PartitionState {
    pub(crate) log: Log,
    pub(crate) bounds: Bounds,
    pub(crate) producers: Producers,
    /// Absent until a message is first held.
    pub(crate) held: Option<Box<Held>>,
    /// Every record before this has expired.
    pub(crate) expired_end: Offset,
    /// The end of the last batch in which every record has a lifetime.
    pub(crate) expiring_end: Offset,
    /// Retention and compaction stop here.
    pub(crate) pinned: Option<Offset>,
    /// The first offset of each of the latest epochs in which anything was appended.
    epochs: Vec<EpochStart>,
}

impl PartitionState {
    pub(crate) fn new(log: Log) -> Self {
        Self::restore(log, SavedPartition::default(), None)
    }

    pub(crate) fn restore(log: Log, saved: SavedPartition, held: Option<Box<Held>>) -> Self {
        log.trim(saved.offsets().start);
        Self {
            log,
            bounds: Bounds { start: Offset(saved.start), end: Offset(saved.end) },
            producers: saved.producers,
            held,
            expired_end: Offset(saved.expired_end),
            expiring_end: Offset(saved.expiring_end),
            pinned: saved.pinned.map(Offset),
            epochs: saved.epochs,
        }
    }

    pub(crate) fn save(&self) -> SavedPartition {
        SavedPartition {
            start: self.bounds.start.0,
            end: self.bounds.end.0,
            epochs: self.epochs.clone(),
            producers: self.producers.clone(),
            held: self.held.as_deref().map(Held::save),
            expired_end: self.expired_end.0,
            expiring_end: self.expiring_end.0,
            pinned: self.pinned.map(|offset| offset.0),
        }
    }

    /// Takes a checked batch, unless it is a repeat, which gets the offsets it had. `held` must exist if
    /// any of it is to be held, and have `room` for that many more.
    pub(crate) fn append(
        &mut self,
        step: Step,
        append: &Append,
        batch: Bytes,
        room: usize,
    ) -> Result<Appended, Refusal> {
        let header = Header::read(&batch).expect("the batch was checked");
        let holding = append.holding.as_deref().zip(self.held.as_deref_mut());
        let Bounds { start: log_start, end: base_offset } = self.bounds;
        let appended = Appended {
            base_offset,
            log_start,
            held_since: append.holding.as_ref().map(|it| Timestamp(it.arrived)),
        };
        if let Some(base_offset) =
            header.producer.and_then(|it| self.producers.first_offset(it, header.record_count))
        {
            return Ok(Appended { base_offset, ..appended });
        }
        if let Some((holding, held)) = &holding {
            held.check(holding, room)?;
        }
        if let Some(producer) = header.producer {
            if append.must_start_at_zero {
                self.producers.require_start(producer)?;
            }
            self.producers.admit(producer, header.record_count, base_offset, step.now)?;
        }
        let plain = match holding {
            None => batch,
            Some((holding, held)) => {
                held.add(step, holding, &header, batch);
                holding.plain.clone()
            }
        };
        if !plain.is_empty() {
            self.push(step, plain, append.expiry);
        }
        Ok(appended)
    }

    /// Gives a batch the next offsets.
    pub(crate) fn push(&mut self, step: Step, batch: Bytes, expiry: Option<Expiry>) {
        let header = Header::read(&batch).expect("the batch was checked");
        let (first, LeaderEpoch(epoch)) = (self.bounds.end, step.term.into());
        if self.epochs.last().is_none_or(|last| last.epoch < epoch) {
            self.epochs.drain(..(self.epochs.len() + 1).saturating_sub(REMEMBERED_EPOCHS));
            self.epochs.push(EpochStart { epoch, offset: first.0 });
        }
        let last = Offset(first.0 + i64::from(header.last_offset_delta));
        let mut item = Item::new(first..=last, header.max_timestamp, step.now, step.term.0, batch);
        self.bounds.end = last.next();
        if let Some(expiry) = expiry {
            item = item.expiring(Some(Timestamp(expiry.first)), expiry.last.map(Timestamp));
            self.expiring_end = expiry.last.map_or(self.expiring_end, |_| self.bounds.end);
        }
        self.log.append(item);
    }

    pub(crate) fn trim(&mut self, start: Offset, expired_end: Offset) {
        self.bounds.start = start.clamp(self.bounds.start, self.bounds.end);
        self.expired_end = expired_end.clamp(self.expired_end, self.bounds.end);
        self.log.trim(self.first_stored());
    }

    /// The offset before which there is nothing to read.
    pub(crate) fn first_stored(&self) -> Offset {
        self.bounds.start.max(self.expired_end)
    }

    /// The latest epoch up to `wanted` in which anything was appended, and the offset at which it ended.
    pub(crate) fn end_of_epoch(&self, wanted: LeaderEpoch) -> (LeaderEpoch, Offset) {
        let (until, after) =
            self.epochs.split_at(self.epochs.partition_point(|start| start.epoch <= wanted.0));
        let end = after.first().map_or(self.bounds.end, |next| Offset(next.offset));
        (until.last().map_or(wanted, |start| LeaderEpoch(start.epoch)), end.max(self.bounds.start))
    }
}
