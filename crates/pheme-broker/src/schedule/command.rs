//! The commands that release, cancel and move held messages. The tags are part of the storage format.

use bytes::Bytes;
use pheme_cluster::Step;
use pheme_delay::{LoadHistory, Millis, is_due};

use super::held::Outlook;
use super::limits::LOAD_HORIZON;
use super::{Expiry, Held, Id, Key, millis};
use crate::partition::PartitionState;
use crate::shard::{Action, Shard, Target};
use crate::{Offset, Partition, Timestamp, TopicId};

/// A held message, as a command names it.
#[derive(Clone, Copy, prost::Message)]
pub(super) struct Entry {
    #[prost(int64, tag = 1)]
    due: i64,
    #[prost(int64, tag = 2)]
    offset: i64,
    /// Both halves are 0 if it has no id.
    #[prost(fixed64, tag = 3)]
    id_high: u64,
    #[prost(fixed64, tag = 4)]
    id_low: u64,
}

impl Entry {
    pub(super) fn new((due, offset): Key, id: Option<Id>) -> Self {
        let [id_high, id_low] = id.unwrap_or_default();
        Self { due: due.0, offset: offset.0, id_high, id_low }
    }

    pub(super) fn key(&self) -> Key {
        (Millis(self.due), Offset(self.offset))
    }

    pub(super) fn id(&self) -> Option<Id> {
        Some([self.id_high, self.id_low]).filter(|&id| id != [0, 0])
    }
}

#[derive(prost::Message)]
pub(crate) struct HeldCommand {
    #[prost(oneof = "Change", tags = "1, 2")]
    change: Option<Change>,
}

#[derive(prost::Oneof)]
pub(super) enum Change {
    #[prost(message, tag = 1)]
    Release(Release),
    #[prost(message, tag = 2)]
    Amend(Amend),
}

impl From<Change> for Action {
    fn from(change: Change) -> Self {
        Self::ChangeHeld(HeldCommand { change: Some(change) })
    }
}

/// Appends the command's body, a batch of these messages, if all of them are still held and due.
#[derive(prost::Message)]
pub(super) struct Release {
    #[prost(message, required, tag = 1)]
    pub(super) target: Target,
    /// How many the partition must have released. If one command of several fails, so do those after it.
    #[prost(uint64, tag = 2)]
    pub(super) after: u64,
    #[prost(message, repeated, tag = 3)]
    pub(super) entries: Vec<Entry>,
    #[prost(message, optional, tag = 4)]
    pub(super) expiry: Option<Expiry>,
}

/// Cancels or moves the message with this id, in each of the topic's partitions that has one.
#[derive(prost::Message)]
pub(super) struct Amend {
    #[prost(bytes = "bytes", tag = 1)]
    pub(super) topic: Bytes,
    #[prost(fixed64, repeated, tag = 2)]
    pub(super) id: Vec<u64>,
    #[prost(int64, optional, tag = 3)]
    pub(super) new_due: Option<i64>,
}

#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum HeldReply {
    Released,
    /// Something changed since the leader looked, and nothing was released.
    Stale,
    /// The partition of each message found, and its due time: the new one, or the one it had when cancelled.
    Amended(Vec<(i32, Timestamp)>),
}

impl Shard {
    pub(crate) fn change_held(&mut self, step: Step, command: HeldCommand, body: Bytes) -> HeldReply {
        match command.change.expect("the store's format version covers its commands") {
            Change::Release(release) => {
                let released = self
                    .change_partition(step, &release.target, false, |state| release.apply(step, state, body));
                released.flatten().map_or(HeldReply::Stale, |()| HeldReply::Released)
            }
            Change::Amend(amend) => HeldReply::Amended(self.amend(step, &amend)),
        }
    }

    fn amend(&mut self, step: Step, amend: &Amend) -> Vec<(i32, Timestamp)> {
        let id = Id::try_from(&amend.id[..]).unwrap_or_default();
        let found = |(partition, held): (Partition, &Held)| Some((partition, held.find(id)?));
        let found: Vec<_> = self.held_in(TopicId::from_slice(&amend.topic)).filter_map(found).collect();
        for &(partition, key) in &found {
            self.change_partition(step, &partition.into(), false, |state| {
                let held = state.held.as_mut()?;
                held.remove(&Entry::new(key, Some(id)));
                amend.new_due.inspect(|&due| held.insert((Millis(due), key.1), Some(id)));
                held.trim_if_empty();
                Some(())
            });
        }
        let describe = |(partition, (due, _)): (Partition, Key)| {
            (partition.index(), Timestamp(amend.new_due.unwrap_or(due.0)))
        };
        found.into_iter().map(describe).collect()
    }

    pub(super) fn held(&self, partition: Partition) -> Option<&Held> {
        self.partition(partition).ok()??.held.as_deref()
    }

    /// This shard's partitions of a topic that have ever held a message.
    pub(super) fn held_in(&self, topic: TopicId) -> impl Iterator<Item = (Partition, &Held)> {
        self.topics.get(&topic).into_iter().flat_map(|known| {
            (known.partitions.iter()).filter_map(|(&index, state)| {
                let held = state.held.as_deref()?;
                Some((known.topic.partition(index)?, held))
            })
        })
    }

    pub(super) fn all_held(&self) -> impl Iterator<Item = (Partition, &Held)> {
        self.topics.keys().flat_map(|&topic| self.held_in(topic))
    }

    /// After a snapshot is restored.
    pub(crate) fn recount_held(&mut self) {
        self.held_count = self.all_held().map(|(_, held)| held.due.len()).sum();
        self.alarms.ring(None);
    }

    /// Keeps the shard's counts and timer in step with a change to one partition.
    pub(crate) fn note_held(&mut self, step: Step, partition: Partition, before: Outlook, after: Outlook) {
        self.held_count = self.held_count + after.count - before.count;
        if after.next_due.is_some_and(|next| before.next_due.is_none_or(|before| next < before)) {
            self.alarms.ring(Some(partition));
        }
        if after.operations > before.operations
            && let Some(known) = self.topics.get_mut(&partition.topic_id())
        {
            let load = known.load.get_or_insert_with(|| LoadHistory::with_horizon(LOAD_HORIZON));
            load.record(millis(step.now), after.operations - before.operations);
        }
    }
}

impl Release {
    fn apply(&self, step: Step, state: &mut PartitionState, batch: Bytes) -> Option<()> {
        let held = state.held.as_mut().filter(|held| held.counts.released == self.after)?;
        let keys = self.entries.iter().map(Entry::key);
        // Nearly always they are the first, which takes no search to see.
        let are_held = keys.clone().eq(held.due.iter().take(self.entries.len()))
            || keys.clone().all(|(due, offset)| held.due.contains(due, offset));
        if !are_held || !is_due(self.entries.last()?.key().0, millis(step.now)) {
            return None;
        }
        self.entries.iter().for_each(|entry| held.remove(entry));
        held.counts.released += self.entries.len() as u64;
        held.counts.released_bytes += batch.len() as u64;
        held.trim_if_empty();
        state.push(step, batch, self.expiry);
        Some(())
    }
}
