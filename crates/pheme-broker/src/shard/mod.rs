//! A data shard's state machine.

mod command;
mod shards;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::{GroupLogs, HeldLog, Machine, Step};
use pheme_delay::LoadHistory;

pub(crate) use self::command::{Action, Append, Pin, ShardCommand, ShardReply, Target, Trim};
pub(crate) use self::shards::Shards;
use crate::assigned::{AssignedSnapshot, AssignedStore};
use crate::group::{GroupSnapshot, GroupStore};
use crate::layer::{LayerKind, SavedLayer, Slot};
use crate::once::{Replies, SavedReplies};
use crate::partition::{PartitionState, Refusal, SavedPartition, Waiters};
use crate::queue::{QueueSnapshot, QueueStore};
use crate::schedule::{self, Alarms, Held};
use crate::topic::{SavedTopic, TopicChange};
use crate::{Appended, Offset, Once, OnceError, Partition, ReadError, Timestamp, Topic, TopicId};

#[derive(prost::Message)]
pub(crate) struct ShardSnapshot {
    #[prost(uint64, tag = 1)]
    last_topic_change: u64,
    #[prost(message, repeated, tag = 2)]
    topics: Vec<SavedShardTopic>,
    #[prost(message, required, tag = 3)]
    groups: GroupSnapshot,
    #[prost(message, required, tag = 4)]
    replies: SavedReplies,
    #[prost(message, required, tag = 5)]
    assigned: AssignedSnapshot,
    #[prost(message, required, tag = 6)]
    queues: QueueSnapshot,
    #[prost(btree_map = "uint32, message", tag = 7)]
    layers: BTreeMap<u32, SavedLayer>,
}

#[derive(prost::Message)]
struct SavedShardTopic {
    #[prost(message, required, tag = 1)]
    topic: SavedTopic,
    #[prost(btree_map = "int32, message", tag = 2)]
    partitions: BTreeMap<i32, SavedPartition>,
    #[prost(bytes = "vec", optional, tag = 3)]
    load: Option<Vec<u8>>,
}

/// A topic, and those of its partitions that are on this shard and have been written to.
#[derive(Clone)]
pub(crate) struct ShardTopic {
    pub(crate) topic: Arc<Topic>,
    /// Shared with a checkpoint in progress, and copied only if changed meanwhile.
    pub(crate) partitions: BTreeMap<i32, Arc<PartitionState>>,
    /// When messages were held and released, if any ever was.
    pub(crate) load: Option<LoadHistory>,
}

pub(crate) struct Shard {
    pub(crate) logs: GroupLogs,
    /// The sequence number of the last of the catalog's changes taken, so that each acts once.
    last_topic_change: u64,
    pub(crate) topics: BTreeMap<TopicId, ShardTopic>,
    /// The messages that all its partitions hold.
    pub(crate) held_count: usize,
    pub(crate) replies: Replies,
    pub(crate) groups: GroupStore,
    pub(crate) assigned: AssignedStore,
    pub(crate) queues: QueueStore,
    pub(crate) layers: BTreeMap<u16, Slot>,
    pub(crate) waiters: Waiters,
    pub(crate) alarms: Alarms,
}

impl Shard {
    pub(crate) fn new(logs: GroupLogs, layers: &[LayerKind]) -> Self {
        Self {
            logs,
            last_topic_change: 0,
            topics: BTreeMap::new(),
            held_count: 0,
            replies: Replies::default(),
            groups: GroupStore::default(),
            assigned: AssignedStore::default(),
            queues: QueueStore::default(),
            layers: Slot::for_each(layers),
            waiters: Waiters::default(),
            alarms: Alarms::default(),
        }
    }

    /// The reply that a request got, if it has been here.
    pub(crate) fn recall(&self, once: Once, now: Timestamp) -> Option<Result<ShardReply, OnceError>> {
        self.replies.find(once, now)
    }

    /// Every shard knows every topic.
    pub(crate) fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id).map(|known| &known.topic)
    }

    /// A partition's state, or `None` if nothing was ever written to it.
    pub(crate) fn partition(&self, partition: Partition) -> Result<Option<&PartitionState>, ReadError> {
        let topic = self.topics.get(&partition.topic_id()).ok_or(ReadError::UnknownTopic)?;
        Ok(topic.partitions.get(&partition.index()).map(|state| &**state))
    }

    /// Whether any partition remembers a producer that has been silent since `time`.
    pub(crate) fn has_producer_silent_since(&self, time: Timestamp) -> bool {
        self.topics
            .values()
            .flat_map(|topic| topic.partitions.values())
            .any(|state| state.producers.any_silent_since(time))
    }

    /// Changes a partition, if it exists, and tells those who wait for it. With `to_hold`, it can hold messages.
    pub(crate) fn change_partition<T>(
        &mut self,
        step: Step,
        target: &Target,
        to_hold: bool,
        change: impl FnOnce(&mut PartitionState) -> T,
    ) -> Option<T> {
        let ShardTopic { topic, partitions, .. } = self.topics.get_mut(&target.topic_id())?;
        let partition = topic.partition(target.index)?;
        let open = || Arc::new(PartitionState::new(topic.open_log(&self.logs, target.index)));
        let state = Arc::make_mut(partitions.entry(target.index).or_insert_with(open));
        if to_hold && state.held.is_none() {
            state.held =
                Some(Held::restore(&self.logs, topic.held_log_number(target.index), Default::default()));
        }
        let (end, held_before) = (state.bounds.end, Held::outlook(state));
        let outcome = change(state);
        if state.bounds.end > end {
            self.waiters.wake(partition);
        }
        let held = Held::outlook(state);
        self.note_held(step, partition, held_before, held);
        Some(outcome)
    }

    pub(crate) fn append(&mut self, step: Step, append: &Append, batch: Bytes) -> Result<Appended, Refusal> {
        let room = schedule::limits::SHARD_MAX_HELD.saturating_sub(self.held_count);
        let change = |state: &mut PartitionState| state.append(step, append, batch, room);
        self.change_partition(step, &append.target, append.holding.is_some(), change)
            .ok_or(Refusal::UnknownTopic)?
    }

    fn change_topic(&mut self, change: TopicChange) {
        if change.sequence <= self.last_topic_change {
            return;
        }
        self.last_topic_change = change.sequence;
        let topic = Arc::new(Topic::from(change.topic));
        if !change.is_deletion {
            self.topics.insert(topic.id, ShardTopic { topic, partitions: BTreeMap::new(), load: None });
        } else if let Some(deleted) = self.topics.remove(&topic.id) {
            for state in deleted.partitions.values() {
                state.log.delete();
                state.held.iter().for_each(|held| held.log.delete());
                self.held_count -= Held::outlook(state).count;
            }
            self.groups.forget_topic(topic.id);
            self.assigned.forget_topic(topic.id);
            self.queues.forget_topic(topic.id);
            self.waiters.wake_topic(topic.id);
        }
    }

    /// The first offset that a work queue or a pin keeps from retention and compaction.
    pub(crate) fn first_owed(&self, target: &Target) -> Option<Offset> {
        let state = self.topics.get(&target.topic_id()).and_then(|known| known.partitions.get(&target.index));
        let pinned = state.and_then(|state| state.pinned);
        self.queues.first_owed(target.topic_id(), target.index).into_iter().chain(pinned).min()
    }

    fn trim(&mut self, step: Step, trim: &Trim) {
        let owed = self.first_owed(&trim.target);
        let start = owed.map_or(Offset(trim.start), |owed| owed.min(Offset(trim.start)));
        self.change_partition(step, &trim.target, false, |state| state.trim(start, Offset(trim.expired_end)));
    }

    fn forget_producers(&mut self, silent_since: Timestamp) {
        let states = self.topics.values_mut().flat_map(|topic| topic.partitions.values_mut());
        for state in states.filter(|state| state.producers.any_silent_since(silent_since)) {
            Arc::make_mut(state).producers.forget_silent_since(silent_since);
        }
    }

    fn act(&mut self, step: Step, action: Action, body: Bytes) -> ShardReply {
        match action {
            Action::Append(append) => return ShardReply::Appended(self.append(step, &append, body)),
            Action::ChangeLayer(command) => return self.change_layer(step, command, body),
            Action::Pin(pin) => {
                self.change_partition(step, &pin.target, false, |state| {
                    state.pinned = pin.offset.map(Offset)
                });
            }
            Action::Trim(trim) => self.trim(step, &trim),
            Action::ChangeTopic(change) if change.sequence > self.last_topic_change + 1 => {
                return ShardReply::OutOfTurn;
            }
            Action::ChangeTopic(change) => self.change_topic(change),
            Action::ForgetProducers(silent_since) => self.forget_producers(Timestamp(silent_since)),
            Action::ChangeGroup(command) => {
                return ShardReply::GroupChanged(
                    self.groups.apply(command, |id| self.topics.contains_key(&id)),
                );
            }
            Action::ChangeHeld(command) => {
                return ShardReply::HeldChanged(self.change_held(step, command, body));
            }
            Action::ChangeAssigned(command) => {
                return ShardReply::AssignedChanged(self.change_assigned(command));
            }
            Action::ChangeQueue(command) => {
                return ShardReply::QueueChanged(self.change_queue(step, command, body));
            }
        }
        ShardReply::Done
    }
}

impl Machine for Shard {
    type Command = ShardCommand;
    type Reply = ShardReply;
    type Snapshot = ShardSnapshot;

    fn apply(&mut self, step: Step, command: ShardCommand, body: Bytes) -> ShardReply {
        let action = command.action.expect("the store's format version covers its commands");
        let act = |shard: &mut Self| shard.act(step, action, body);
        Replies::guard(self, |shard| &mut shard.replies, command.once, step.now, act)
            .unwrap_or_else(ShardReply::Repeated)
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> ShardSnapshot> {
        let (last_topic_change, topics, replies) =
            (self.last_topic_change, self.topics.clone(), self.replies.freeze());
        let (groups, assigned, queues) = (self.groups.clone(), self.assigned.freeze(), self.queues.clone());
        let layers = self.freeze_layers();
        let save = |ShardTopic { topic, partitions, load }| SavedShardTopic {
            load: load.map(|load| load.to_bytes()),
            topic: SavedTopic::from(&*topic),
            partitions: partitions.into_iter().map(|(index, state)| (index, state.save())).collect(),
        };
        Box::new(move || ShardSnapshot {
            last_topic_change,
            topics: topics.into_values().map(save).collect(),
            replies: replies(),
            groups: groups.snapshot(),
            assigned: assigned(),
            queues: queues.snapshot(),
            layers: layers(),
        })
    }

    fn restore(&mut self, snapshot: ShardSnapshot) {
        let restore = |saved: SavedShardTopic| {
            let topic = Arc::new(Topic::from(saved.topic));
            let partitions = saved.partitions.into_iter().map(|(index, mut saved)| {
                let held = saved
                    .held
                    .take()
                    .map(|held| Held::restore(&self.logs, topic.held_log_number(index), held));
                (index, Arc::new(PartitionState::restore(topic.open_log(&self.logs, index), saved, held)))
            });
            let load = saved.load.and_then(|load| LoadHistory::from_bytes(&load).ok());
            (topic.id, ShardTopic { partitions: partitions.collect(), topic, load })
        };
        self.topics = snapshot.topics.into_iter().map(restore).collect();
        self.recount_held();
        self.replies = Replies::restore(snapshot.replies);
        self.groups = GroupStore::restore(snapshot.groups);
        self.assigned = AssignedStore::restore(snapshot.assigned, |id| self.topic(id).cloned());
        self.queues.restore(snapshot.queues);
        self.restore_layers(snapshot.layers);
        self.last_topic_change = snapshot.last_topic_change;
    }

    fn logs_of(snapshot: ShardSnapshot) -> Vec<HeldLog> {
        let logs_of_topic = |saved: SavedShardTopic| {
            let topic = Topic::from(saved.topic);
            saved.partitions.into_iter().flat_map(move |(index, partition)| {
                let (number, rolling) = (topic.log_number(index), topic.config.rolling);
                let held = partition.held.as_ref().map(|held| held.log(topic.held_log_number(index)));
                std::iter::once(HeldLog { number, offsets: partition.offsets(), rolling }).chain(held)
            })
        };
        let of_layers = snapshot.layers.iter().filter_map(|(&number, layer)| layer.log(number));
        snapshot.topics.into_iter().flat_map(logs_of_topic).chain(of_layers).collect()
    }
}
