//! A data shard's state machine, and the handle that finds the right shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::{Group, GroupLogs, HeldLog, Machine, Step, Term, Unavailable};
use pheme_storage::Log;
use tokio::sync::OwnedSemaphorePermit;

use crate::group::{GroupCommand, GroupReply, GroupSnapshot, GroupStore};
use crate::partition::{Bounds, PartitionState, Refusal, SavedPartition, Waiters};
use crate::topic::{SavedTopic, TopicChange};
use crate::{Appended, Offset, Partition, ReadError, Timestamp, Topic, TopicId};

#[derive(prost::Message)]
pub(crate) struct ShardCommand {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5")]
    action: Option<Action>,
}

#[derive(prost::Oneof)]
pub(crate) enum Action {
    #[prost(message, tag = 1)]
    Append(Append),
    #[prost(message, tag = 2)]
    Trim(Trim),
    #[prost(message, tag = 3)]
    ChangeTopic(TopicChange),
    /// Forgets the producers that have been silent since this time.
    #[prost(int64, tag = 4)]
    ForgetProducers(i64),
    #[prost(message, tag = 5)]
    ChangeGroup(GroupCommand),
}

impl From<Action> for ShardCommand {
    fn from(action: Action) -> Self {
        Self { action: Some(action) }
    }
}

/// A partition, as a command names it.
#[derive(prost::Message)]
pub(crate) struct Target {
    #[prost(fixed64, tag = 1)]
    topic_high: u64,
    #[prost(fixed64, tag = 2)]
    topic_low: u64,
    #[prost(int32, tag = 3)]
    index: i32,
}

impl From<Partition> for Target {
    fn from(partition: Partition) -> Self {
        let (topic_high, topic_low) = partition.topic_id().0.as_u64_pair();
        Self { topic_high, topic_low, index: partition.index() }
    }
}

/// Appends the command's body, a checked batch.
#[derive(prost::Message)]
pub(crate) struct Append {
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    /// Whether a producer that the partition does not know must begin at sequence number 0.
    #[prost(bool, tag = 2)]
    pub(crate) must_start_at_zero: bool,
}

/// Moves a partition's start forward.
#[derive(prost::Message)]
pub(crate) struct Trim {
    #[prost(message, required, tag = 1)]
    pub(crate) target: Target,
    #[prost(int64, tag = 2)]
    pub(crate) start: i64,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum ShardReply {
    Done,
    /// An earlier change to topics has yet to arrive.
    OutOfTurn,
    Appended(Result<Appended, Refusal>),
    GroupChanged(GroupReply),
}

#[derive(prost::Message)]
pub(crate) struct ShardSnapshot {
    #[prost(uint64, tag = 1)]
    last_topic_change: u64,
    #[prost(message, repeated, tag = 2)]
    topics: Vec<SavedShardTopic>,
    #[prost(message, required, tag = 3)]
    groups: GroupSnapshot,
}

#[derive(prost::Message)]
struct SavedShardTopic {
    #[prost(message, required, tag = 1)]
    topic: SavedTopic,
    #[prost(btree_map = "int32, message", tag = 2)]
    partitions: BTreeMap<i32, SavedPartition>,
}

/// A topic, and those of its partitions that are on this shard and have been written to.
#[derive(Clone)]
struct ShardTopic {
    topic: Arc<Topic>,
    /// Shared with a checkpoint in progress, and copied only if changed meanwhile.
    partitions: BTreeMap<i32, Arc<PartitionState>>,
}

pub(crate) struct Shard {
    logs: GroupLogs,
    /// The sequence number of the last of the catalog's changes taken, so that each acts once.
    last_topic_change: u64,
    topics: BTreeMap<TopicId, ShardTopic>,
    groups: GroupStore,
    pub(crate) waiters: Waiters,
}

impl Shard {
    pub(crate) fn new(logs: GroupLogs) -> Self {
        Self {
            logs,
            last_topic_change: 0,
            topics: BTreeMap::new(),
            groups: GroupStore::default(),
            waiters: Waiters::default(),
        }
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

    fn partition_mut(&mut self, target: &Target) -> Option<(Partition, &mut PartitionState)> {
        let id = TopicId(uuid::Uuid::from_u64_pair(target.topic_high, target.topic_low));
        let ShardTopic { topic, partitions } = self.topics.get_mut(&id)?;
        let partition = topic.partition(target.index)?;
        let open = || Arc::new(PartitionState::new(topic.open_log(&self.logs, target.index)));
        Some((partition, Arc::make_mut(partitions.entry(target.index).or_insert_with(open))))
    }

    fn append(&mut self, step: Step, append: &Append, batch: Bytes) -> Result<Appended, Refusal> {
        let (partition, state) = self.partition_mut(&append.target).ok_or(Refusal::UnknownTopic)?;
        let appended = state.append(step, batch, append.must_start_at_zero)?;
        self.waiters.wake(partition);
        Ok(appended)
    }

    fn change_topic(&mut self, change: TopicChange) {
        if change.sequence <= self.last_topic_change {
            return;
        }
        self.last_topic_change = change.sequence;
        let topic = Arc::new(Topic::from(change.topic));
        if !change.is_deletion {
            self.topics.insert(topic.id, ShardTopic { topic, partitions: BTreeMap::new() });
        } else if let Some(deleted) = self.topics.remove(&topic.id) {
            deleted.partitions.values().for_each(|state| state.log.delete());
            self.groups.forget_topic(topic.id);
            self.waiters.wake_topic(topic.id);
        }
    }

    fn forget_producers(&mut self, silent_since: Timestamp) {
        let states = self.topics.values_mut().flat_map(|topic| topic.partitions.values_mut());
        for state in states.filter(|state| state.producers.any_silent_since(silent_since)) {
            Arc::make_mut(state).producers.forget_silent_since(silent_since);
        }
    }
}

impl Machine for Shard {
    type Command = ShardCommand;
    type Reply = ShardReply;
    type Snapshot = ShardSnapshot;

    fn apply(&mut self, step: Step, command: ShardCommand, body: Bytes) -> ShardReply {
        match command.action.expect("the store's format version covers its commands") {
            Action::Append(append) => return ShardReply::Appended(self.append(step, &append, body)),
            Action::Trim(Trim { target, start }) => {
                if let Some((_, state)) = self.partition_mut(&target) {
                    state.trim(Offset(start));
                }
            }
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
        }
        ShardReply::Done
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> ShardSnapshot> {
        let (last_topic_change, topics, groups) =
            (self.last_topic_change, self.topics.clone(), self.groups.clone());
        let save = |ShardTopic { topic, partitions }| SavedShardTopic {
            topic: SavedTopic::from(&*topic),
            partitions: partitions.into_iter().map(|(index, state)| (index, state.save())).collect(),
        };
        Box::new(move || ShardSnapshot {
            last_topic_change,
            topics: topics.into_values().map(save).collect(),
            groups: groups.snapshot(),
        })
    }

    fn restore(&mut self, snapshot: ShardSnapshot) {
        let restore = |saved: SavedShardTopic| {
            let topic = Arc::new(Topic::from(saved.topic));
            let partitions = saved.partitions.into_iter().map(|(index, saved)| {
                (index, Arc::new(PartitionState::restore(topic.open_log(&self.logs, index), saved)))
            });
            (topic.id, ShardTopic { partitions: partitions.collect(), topic })
        };
        self.topics = snapshot.topics.into_iter().map(restore).collect();
        self.groups = GroupStore::restore(snapshot.groups);
        self.last_topic_change = snapshot.last_topic_change;
    }

    fn logs_of(snapshot: ShardSnapshot) -> Vec<HeldLog> {
        let logs_of_topic = |saved: SavedShardTopic| {
            let topic = Topic::from(saved.topic);
            saved.partitions.into_iter().map(move |(index, partition)| HeldLog {
                number: topic.log_number(index),
                offsets: partition.offsets(),
                rolling: topic.config.rolling,
            })
        };
        snapshot.topics.into_iter().flat_map(logs_of_topic).collect()
    }
}

/// All the data shards. Clones share them.
#[derive(Clone)]
pub(crate) struct Shards(Arc<[Group<Shard>]>);

impl Shards {
    pub(crate) fn new(groups: Vec<Group<Shard>>) -> Self {
        Self(groups.into())
    }

    pub(crate) fn count(&self) -> u16 {
        self.0.len() as u16
    }

    pub(crate) fn all(&self) -> &[Group<Shard>] {
        &self.0
    }

    /// The shard that a name hashes to. Stored data depends on this, so it can never change.
    pub(crate) fn index_for_name(&self, name: &str) -> u16 {
        (crc_fast::crc32_iscsi(name.as_bytes()) % u32::from(self.count())) as u16
    }

    pub(crate) fn at(&self, index: u16) -> &Group<Shard> {
        &self.0[usize::from(index)]
    }

    pub(crate) fn of(&self, partition: Partition) -> &Group<Shard> {
        self.at(partition.shard())
    }

    /// Queues a change to a consumer group, which fails unless this node still leads in `term`.
    /// `budget` is held until it is applied.
    pub(crate) fn propose_for_group(
        &self,
        command: GroupCommand,
        budget: Option<OwnedSemaphorePermit>,
        term: Term,
    ) -> impl Future<Output = Result<GroupReply, Unavailable>> + Send + use<> {
        let shard = self.at(self.index_for_name(&command.group));
        let reply =
            shard.propose_with(&Action::ChangeGroup(command).into(), Bytes::new(), budget, Some(term));
        async {
            match reply.await? {
                ShardReply::GroupChanged(reply) => Ok(reply),
                _ => unreachable!("a change to a group is answered as one"),
            }
        }
    }

    /// Reads a shard's consumer groups, if this node serves it in `term`.
    pub(crate) fn read_groups<T>(
        &self,
        index: u16,
        term: Term,
        read: impl FnOnce(&GroupStore) -> T,
    ) -> Option<T> {
        let shard = self.at(index);
        let machine = shard.machine();
        (shard.serving_term() == Some(term)).then(|| read(&machine.groups))
    }

    /// Reads a partition's state, which is `None` if nothing was ever written to it, if this node leads it.
    pub(crate) fn read<T>(
        &self,
        partition: Partition,
        read: impl FnOnce(Option<&PartitionState>) -> T,
    ) -> Result<T, ReadError> {
        let shard = self.of(partition);
        // Asked with the machine held, so that the copy cannot be dropped between the two.
        let machine = shard.machine();
        shard.serving_term().ok_or(Unavailable)?;
        machine.partition(partition).map(read)
    }

    /// A partition's bounds, and its log if anything was ever written to it, if this node leads it.
    pub(crate) fn view(&self, partition: Partition) -> Result<(Bounds, Option<Log>), ReadError> {
        self.read(partition, |state| {
            state.map_or_else(Default::default, |state| (state.bounds, Some(state.log.clone())))
        })
    }
}
