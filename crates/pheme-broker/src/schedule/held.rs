//! One partition's held messages, as its shard's state has them: 16 bytes each, and 32 more with an id.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use pheme_cluster::{GroupLogs, HeldLog, Step};
use pheme_delay::{DueIndex, Millis, SortedSet};
use pheme_storage::{Item, Log, Rolling};
use prost::encoding::{decode_varint, encode_varint};

use super::command::Entry;
use super::limits::SEGMENT_BYTES;
use super::{Holding, Id, Key};
use crate::Offset;
use crate::batch::Header;
use crate::partition::{PartitionState, Refusal};

/// For the logs that no client reads.
pub(crate) const INNER_ROLLING: Rolling =
    Rolling { segment_bytes: SEGMENT_BYTES, segment_age: Duration::MAX };

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Counts {
    /// No held message has an offset before this.
    #[prost(int64, tag = 1)]
    start: i64,
    #[prost(int64, tag = 2)]
    pub(super) end: i64,
    #[prost(uint64, tag = 3)]
    pub(super) ever_held: u64,
    #[prost(uint64, tag = 4)]
    pub(super) released: u64,
    #[prost(uint64, tag = 5)]
    pub(super) released_bytes: u64,
}

#[derive(PartialEq, prost::Message)]
pub(crate) struct SavedHeld {
    #[prost(message, required, tag = 1)]
    counts: Counts,
    /// For each message in due order, two varints: the step in due time from the one before, and its offset.
    #[prost(bytes = "vec", tag = 2)]
    keys: Vec<u8>,
    /// For each id in order, its 16 bytes, and its message's due time and offset as varints.
    #[prost(bytes = "vec", tag = 3)]
    ids: Vec<u8>,
}

impl SavedHeld {
    pub(crate) fn log(&self, number: u64) -> HeldLog {
        HeldLog {
            number,
            offsets: Offset(self.counts.start)..Offset(self.counts.end),
            rolling: INNER_ROLLING,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Held {
    pub(crate) log: Log,
    pub(super) due: DueIndex<Offset>,
    ids: SortedSet<(Id, Key)>,
    pub(super) counts: Counts,
}

/// What a shard watches of a partition's held messages.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outlook {
    pub(crate) count: usize,
    pub(super) next_due: Option<Millis>,
    /// How many messages were ever held, and how many released, together.
    pub(super) operations: u64,
}

impl Held {
    pub(crate) fn restore(logs: &GroupLogs, number: u64, saved: SavedHeld) -> Box<Self> {
        let number_from = |bytes: &mut &[u8]| decode_varint(bytes).ok().map(u64::cast_signed);
        let (mut keys, mut ids, mut due) = (&saved.keys[..], &saved.ids[..], 0_i64);
        let next_key = || {
            due = due.wrapping_add(number_from(&mut keys)?);
            Some((Millis(due), Offset(number_from(&mut keys)?)))
        };
        let next_id = || {
            let id = [ids.try_get_u64_le().ok()?, ids.try_get_u64_le().ok()?];
            Some((id, (Millis(number_from(&mut ids)?), Offset(number_from(&mut ids)?))))
        };
        let log = logs.open(number, INNER_ROLLING);
        log.trim(Offset(saved.counts.start));
        log.skip_cache();
        let (due, ids) = (std::iter::from_fn(next_key).collect(), std::iter::from_fn(next_id).collect());
        Box::new(Self { log, due, ids, counts: saved.counts })
    }

    pub(crate) fn save(&self) -> SavedHeld {
        let put = |numbers: [i64; 2], bytes: &mut Vec<u8>| {
            numbers.into_iter().for_each(|number| encode_varint(number.cast_unsigned(), bytes));
        };
        let (mut keys, mut ids, mut before) = (Vec::new(), Vec::new(), 0);
        for (Millis(due), offset) in self.due.iter() {
            put([due.wrapping_sub(std::mem::replace(&mut before, due)), offset.0], &mut keys);
        }
        for (id, (due, offset)) in self.ids.iter() {
            id.into_iter().for_each(|half| ids.put_u64_le(half));
            put([due.0, offset.0], &mut ids);
        }
        SavedHeld { counts: self.counts, keys, ids }
    }

    pub(crate) fn outlook(state: &PartitionState) -> Outlook {
        state.held.as_ref().map_or_else(Outlook::default, |held| Outlook {
            count: held.due.len(),
            next_due: held.due.next_due(),
            operations: held.counts.ever_held + held.counts.released,
        })
    }

    pub(crate) fn check(&self, holding: &Holding, room: usize) -> Result<(), Refusal> {
        match holding.held.iter().find(|entry| entry.id().is_some_and(|id| self.find(id).is_some())) {
            Some(entry) => Err(Refusal::DuplicateId { index: entry.key().1.0 as i32 }),
            None if holding.held.len() > room => Err(Refusal::TooManyHeld),
            None => Ok(()),
        }
    }

    /// Keeps the whole batch, so that it is not copied or compressed again. Records that are not held go with the next sweep.
    pub(crate) fn add(&mut self, step: Step, holding: &Holding, header: &Header, batch: Bytes) {
        let first = self.counts.end;
        let last = Offset(first + i64::from(header.last_offset_delta));
        self.log.append(Item::new(Offset(first)..=last, header.max_timestamp, step.now, step.term.0, batch));
        self.counts.end = last.next().0;
        self.counts.ever_held += holding.held.len() as u64;
        for entry in &holding.held {
            let (due, delta) = entry.key();
            self.insert((due, Offset(first + delta.0)), entry.id());
        }
    }

    pub(super) fn find(&self, id: Id) -> Option<Key> {
        let (found, key) = self.ids.iter_from(&(id, (Millis::MIN, Offset(i64::MIN)))).next()?;
        (found == id).then_some(key)
    }

    pub(super) fn insert(&mut self, key: Key, id: Option<Id>) {
        self.due.insert(key.0, key.1);
        self.ids.extend(id.map(|id| (id, key)));
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        let (due, offset) = entry.key();
        self.due.remove(due, offset);
        entry.id().map(|id| self.ids.remove(&(id, entry.key())));
    }

    /// The usual way that disk is given back, and it reads nothing.
    pub(super) fn trim_if_empty(&mut self) {
        if self.due.is_empty() {
            self.counts.start = self.counts.end;
            self.log.trim(Offset(self.counts.end));
        }
    }
}
