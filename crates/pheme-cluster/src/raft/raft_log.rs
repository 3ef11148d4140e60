//! One group's Raft log, as kept in memory: whole entries until they are applied and followers have
//! had their chance, then only where the journal has them.

use std::collections::VecDeque;
use std::ops::{Bound, RangeBounds};

use openraft::LogIdOptionExt;
use pheme_storage::{JournalMark, Location};

use super::change::Change;
use super::{Entry, LogId, Vote, entry_bytes};

#[derive(Default)]
pub(crate) struct RaftLog {
    pub(crate) vote: Option<Vote>,
    pub(crate) committed: Option<LogId>,
    pub(crate) purged: Option<LogId>,
    /// How much of `recent` stays in memory.
    pub(crate) recent_max_bytes: usize,
    slots: VecDeque<Slot>,
    /// Applied entries that may still be in memory, oldest first, with their sizes.
    recent: VecDeque<(LogId, usize)>,
    recent_bytes: usize,
}

struct Slot {
    id: LogId,
    held: Held,
}

#[derive(Clone)]
pub(crate) enum Held {
    Memory(Box<Entry>, Option<Location>),
    Journal(Location),
}

impl RaftLog {
    pub(crate) fn last_id(&self) -> Option<LogId> {
        self.slots.back().map(|slot| slot.id).or(self.purged)
    }

    /// How many slots come before `index`.
    fn count_before(&self, index: u64) -> usize {
        let first = self.slots.front().map_or(0, |slot| slot.id.index);
        index.saturating_sub(first).min(self.slots.len() as u64) as usize
    }

    fn slot_mut(&mut self, id: LogId) -> Option<&mut Slot> {
        let position = self.count_before(id.index);
        self.slots.get_mut(position).filter(|slot| slot.id == id)
    }

    pub(crate) fn contains(&mut self, id: LogId) -> bool {
        self.slot_mut(id).is_some()
    }

    pub(crate) fn change(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Truncate(index) => self.slots.truncate(self.count_before(index)),
            Change::Append(entry) => {
                self.slots.truncate(self.count_before(entry.log_id.index));
                self.slots.push_back(Slot { id: entry.log_id, held: Held::Memory(Box::new(entry), None) });
            }
        }
    }

    pub(crate) fn purge(&mut self, through: LogId) {
        self.slots.drain(..self.count_before(through.index + 1));
        self.slots.shrink_to(2 * self.slots.len());
        self.purged = self.purged.max(Some(through));
    }

    pub(crate) fn range(&self, indexes: impl RangeBounds<u64>) -> impl Iterator<Item = &Held> {
        let start = match indexes.start_bound() {
            Bound::Included(&index) => self.count_before(index),
            Bound::Excluded(&index) => self.count_before(index.saturating_add(1)),
            Bound::Unbounded => 0,
        };
        self.slots
            .range(start..)
            .take_while(move |slot| indexes.contains(&slot.id.index))
            .map(|slot| &slot.held)
    }

    /// The entries after `applied`, all of which are in memory.
    pub(crate) fn unapplied(&self, applied: Option<LogId>) -> impl Iterator<Item = &Entry> {
        self.range(applied.next_index()..).filter_map(|held| match held {
            Held::Memory(entry, _) => Some(&**entry),
            Held::Journal(_) => None,
        })
    }

    pub(crate) fn note_durable(&mut self, id: LogId, at: Location) {
        // A majority can commit an entry, and this node apply it, before this node has synced it.
        let has_left_recent = self.recent.front().is_some_and(|(oldest, _)| id < *oldest);
        if let Some(slot) = self.slot_mut(id)
            && let Held::Memory(_, location) = &mut slot.held
        {
            *location = Some(at);
            if has_left_recent {
                slot.held = Held::Journal(at);
            }
        }
    }

    pub(crate) fn note_applied(&mut self, entry: &Entry) {
        let bytes = entry_bytes(entry);
        self.recent.push_back((entry.log_id, bytes));
        self.recent_bytes += bytes;
        while self.recent_bytes > self.recent_max_bytes
            && self.recent.len() > 1
            && let Some((id, bytes)) = self.recent.pop_front()
        {
            self.recent_bytes -= bytes;
            if let Some(slot) = self.slot_mut(id)
                && let Held::Memory(_, Some(location)) = slot.held
            {
                slot.held = Held::Journal(location);
            }
        }
    }

    /// Stops relying on the journal before `mark` where it can, and returns how far back it still does.
    /// A checkpoint has carried forward the entries that are in memory.
    pub(crate) fn let_go_before(&mut self, mark: JournalMark) -> JournalMark {
        let mut needed = mark;
        for slot in &mut self.slots {
            match &mut slot.held {
                Held::Memory(_, location) => *location = location.filter(|location| location.mark() >= mark),
                Held::Journal(location) => needed = needed.min(location.mark()),
            }
        }
        needed
    }
}
