//! The index of what one client is owed. The messages themselves are in the layer's log.

use std::collections::BTreeMap;

use pheme_broker::Offset;
use pheme_delay::SortedSet;

use super::{Progress, Source, marked};

/// A message's offset in its source, its place in the layer's log, and its size.
pub(crate) type Owed = (Offset, Offset, u32);

#[derive(Clone, Default)]
pub(crate) struct Backlog {
    by_source: BTreeMap<Source, SortedSet<Owed>>,
    pub(crate) count: usize,
    pub(crate) bytes: u64,
}

/// One source's entries. The two offsets are each a step from the entry before.
#[derive(prost::Message)]
pub(super) struct SavedBacklog {
    #[prost(message, required, tag = 1)]
    source: Source,
    #[prost(sint64, repeated, tag = 2)]
    offsets: Vec<i64>,
    #[prost(sint64, repeated, tag = 3)]
    stored: Vec<i64>,
    #[prost(uint32, repeated, tag = 4)]
    bytes: Vec<u32>,
}

impl Backlog {
    pub(super) fn add(&mut self, source: Source, owed: Owed) {
        self.by_source.entry(source).or_default().insert(owed);
        self.count += 1;
        self.bytes += u64::from(owed.2);
    }

    /// Drops what the client is done with.
    pub(super) fn settle(&mut self, progress: &Progress) {
        self.by_source.retain(|&source, entries| {
            let sent = marked(&progress.sent, source).unwrap_or_default();
            let mut flying = Vec::new();
            while let Some(owed) = entries.first().filter(|owed| owed.0 < sent) {
                entries.pop_first();
                if progress.needs(source, owed.0) {
                    flying.push(owed);
                } else {
                    self.count -= 1;
                    self.bytes -= u64::from(owed.2);
                }
            }
            entries.extend(flying);
            !entries.is_empty()
        });
    }

    pub(crate) fn from(&self, source: Source, offset: Offset) -> impl Iterator<Item = Owed> {
        self.by_source
            .get(&source)
            .into_iter()
            .flat_map(move |entries| entries.iter_from(&(offset, Offset(i64::MIN), 0)))
    }

    pub(super) fn sources(&self) -> Vec<Source> {
        self.by_source.keys().copied().collect()
    }

    pub(super) fn stored(&self) -> impl Iterator<Item = Offset> {
        self.by_source.values().flat_map(SortedSet::iter).map(|owed| owed.1)
    }

    pub(super) fn save(&self) -> Vec<SavedBacklog> {
        let save = |(&source, entries): (&Source, &SortedSet<Owed>)| {
            let (mut saved, mut before) = (SavedBacklog { source, ..SavedBacklog::default() }, (0, 0));
            for (Offset(offset), Offset(stored), bytes) in entries.iter() {
                saved.offsets.push(offset - before.0);
                saved.stored.push(stored - before.1);
                saved.bytes.push(bytes);
                before = (offset, stored);
            }
            saved
        };
        self.by_source.iter().map(save).collect()
    }

    pub(super) fn restore(saved: Vec<SavedBacklog>) -> Self {
        let mut backlog = Self::default();
        for SavedBacklog { source, offsets, stored, bytes } in saved {
            let mut at = (0, 0);
            for (steps, bytes) in offsets.into_iter().zip(stored).zip(bytes) {
                at = (at.0 + steps.0, at.1 + steps.1);
                backlog.add(source, (Offset(at.0), Offset(at.1), bytes));
            }
        }
        backlog
    }
}
