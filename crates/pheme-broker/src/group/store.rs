//! The durable side of groups: one shard's committed offsets and settled memberships.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::limits::{ENTRY_OVERHEAD_BYTES, GROUP_OVERHEAD_BYTES, SHARD_OFFSETS_MAX_BYTES};
use super::records::{Membership, OffsetRecord};
use super::{Committed, GroupCommand, GroupSnapshot, OffsetError};
use crate::{Offset, Partition, TopicId};

/// The outcome for each offset of a command, in order.
pub(crate) type GroupReply = Vec<Result<(), OffsetError>>;

/// Part of a shard's state machine. A clone shares every group until that group changes.
#[derive(Clone, Debug, Default)]
pub(crate) struct GroupStore {
    groups: BTreeMap<Arc<str>, Arc<StoredGroup>>,
    offsets_bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct StoredGroup {
    pub(super) membership: Arc<Membership>,
    pub(super) offsets: BTreeMap<(TopicId, i32), Committed>,
}

impl GroupStore {
    pub(crate) fn apply(
        &mut self,
        command: GroupCommand,
        topic_exists: impl Fn(TopicId) -> bool,
    ) -> GroupReply {
        self.apply_within(SHARD_OFFSETS_MAX_BYTES, command, topic_exists)
    }

    fn apply_within(
        &mut self,
        max_bytes: usize,
        command: GroupCommand,
        topic_exists: impl Fn(TopicId) -> bool,
    ) -> GroupReply {
        let id = command.group.as_str();
        let group = Arc::make_mut(match self.groups.get_mut(id) {
            Some(group) => group,
            None => self.groups.entry(id.into()).or_default(),
        });
        if let Some(membership) = command.membership {
            group.membership = Arc::new(membership);
        }
        let commit = |record: OffsetRecord| {
            let key = (TopicId::from_slice(&record.topic_id), record.partition);
            if !topic_exists(key.0) {
                return Err(OffsetError::UnknownTopic);
            }
            let added =
                offset_bytes(&record.committed) + if group.offsets.is_empty() { group_bytes(id) } else { 0 };
            let freed = group.offsets.get(&key).map_or(0, offset_bytes);
            if added > freed && self.offsets_bytes + added - freed > max_bytes {
                return Err(OffsetError::Full);
            }
            self.offsets_bytes = self.offsets_bytes + added - freed;
            group.offsets.insert(key, record.committed);
            Ok(())
        };
        let reply = command.offsets.into_iter().map(commit).collect();
        if group.is_vacant() {
            self.groups.remove(id);
        }
        reply
    }

    /// Commits all of these offsets, whose topics exist, or none.
    pub(crate) fn set_all(&mut self, id: &str, offsets: &[(Partition, Offset)]) -> Result<(), OffsetError> {
        let new_count =
            offsets.iter().filter(|&&(partition, _)| self.offset(id, partition).is_none()).count();
        let most_bytes = self.offsets_bytes + group_bytes(id) + new_count * ENTRY_OVERHEAD_BYTES;
        if new_count > 0 && most_bytes > SHARD_OFFSETS_MAX_BYTES {
            return Err(OffsetError::Full);
        }
        let record =
            |&(partition, offset)| Ok(OffsetRecord::new(partition, Committed::new(offset, None, "")?));
        let offsets = offsets.iter().map(record).collect::<Result<_, _>>()?;
        self.apply(GroupCommand { group: id.into(), membership: None, offsets }, |_| true)
            .into_iter()
            .collect()
    }

    pub(crate) fn offset(&self, id: &str, partition: Partition) -> Option<Offset> {
        self.get(id)?.offsets.get(&(partition.topic_id(), partition.index())).map(Committed::offset)
    }

    /// Whether the last settled generation of Kafka clients has any.
    pub(crate) fn has_members(&self, id: &str) -> bool {
        self.get(id).is_some_and(|group| !group.membership.members.is_empty())
    }

    /// Drops a group, and says whether there was one.
    pub(crate) fn remove(&mut self, id: &str) -> bool {
        let Some(group) = self.groups.remove(id) else { return false };
        if !group.offsets.is_empty() {
            self.offsets_bytes -= group_bytes(id) + group.offsets.values().map(offset_bytes).sum::<usize>();
        }
        true
    }

    /// Drops every offset in a deleted topic, and the groups that this leaves with nothing.
    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
        let partitions = (topic, i32::MIN)..=(topic, i32::MAX);
        self.groups.retain(|id, group| {
            if group.offsets.range(partitions.clone()).next().is_some() {
                let offsets = &mut Arc::make_mut(group).offsets;
                for (_, committed) in offsets.extract_if(partitions.clone(), |_, _| true) {
                    self.offsets_bytes -= offset_bytes(&committed);
                }
                if offsets.is_empty() {
                    self.offsets_bytes -= group_bytes(id);
                }
            }
            !group.is_vacant()
        });
    }

    pub(crate) fn snapshot(&self) -> GroupSnapshot {
        let groups = self.iter().map(|(id, group)| GroupCommand {
            group: id.to_owned(),
            membership: Some(Membership::clone(&group.membership)),
            offsets: (group.offsets.iter())
                .map(|(&(topic, partition), committed)| OffsetRecord {
                    topic_id: topic.to_bytes(),
                    partition,
                    committed: committed.clone(),
                })
                .collect(),
        });
        GroupSnapshot { groups: groups.collect() }
    }

    pub(crate) fn restore(snapshot: GroupSnapshot) -> Self {
        let mut store = Self::default();
        for command in snapshot.groups {
            store.apply_within(usize::MAX, command, |_| true);
        }
        store
    }

    pub(super) fn get(&self, id: &str) -> Option<&StoredGroup> {
        self.groups.get(id).map(Arc::as_ref)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &StoredGroup)> {
        self.groups.iter().map(|(id, group)| (id.as_ref(), group.as_ref()))
    }
}

impl StoredGroup {
    fn is_vacant(&self) -> bool {
        self.offsets.is_empty() && self.membership.members.is_empty()
    }
}

fn group_bytes(id: &str) -> usize {
    GROUP_OVERHEAD_BYTES + id.len()
}

fn offset_bytes(committed: &Committed) -> usize {
    ENTRY_OVERHEAD_BYTES + committed.metadata().len()
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::group::records::MemberRecord;

    fn topic(number: u8) -> TopicId {
        TopicId::from_slice(&[number; 16])
    }

    /// Each entry is a topic, a partition and an offset.
    fn commit(group: &str, offsets: &[(u8, i32, i64)]) -> GroupCommand {
        let offsets = offsets.iter().map(|&(number, partition, offset)| OffsetRecord {
            topic_id: topic(number).to_bytes(),
            partition,
            committed: Committed::new(Offset(offset), Some(1), "note").unwrap(),
        });
        GroupCommand { group: group.into(), membership: None, offsets: offsets.collect() }
    }

    fn settle(group: &str, member_count: usize) -> GroupCommand {
        let members = vec![MemberRecord::default(); member_count];
        let membership = Some(Membership { generation: 3, members, ..Membership::default() });
        GroupCommand { group: group.into(), membership, offsets: Vec::new() }
    }

    fn store_after(commands: impl IntoIterator<Item = GroupCommand>) -> GroupStore {
        let mut store = GroupStore::default();
        commands.into_iter().for_each(|command| drop(store.apply(command, |_| true)));
        store
    }

    fn offsets(store: &GroupStore, group: &str) -> Vec<i64> {
        store.get(group).unwrap().offsets.values().map(|committed| committed.offset().0).collect()
    }

    #[test]
    fn the_last_commit_wins_and_leaves_an_earlier_clone_alone() {
        let mut store = store_after([commit("g", &[(1, 0, 10), (1, 1, 20)])]);
        let checkpoint = store.clone();
        store.apply(commit("g", &[(1, 0, 5)]), |_| true);
        assert_eq!(offsets(&store, "g"), [5, 20]);
        assert_eq!(offsets(&checkpoint, "g"), [10, 20]);
    }

    #[test]
    fn an_offset_in_a_deleted_topic_is_refused_alone() {
        let mut store = GroupStore::default();
        let reply = store.apply(commit("g", &[(1, 0, 10), (2, 0, 20)]), |id| id == topic(2));
        assert_eq!(reply, [Err(OffsetError::UnknownTopic), Ok(())]);
        assert_eq!(offsets(&store, "g"), [20]);
    }

    #[test]
    fn a_group_vanishes_with_its_last_member_and_offset() {
        let mut store = store_after([
            commit("two topics", &[(1, 0, 10), (1, 7, 10), (2, 0, 20)]),
            commit("one topic", &[(1, 0, 10)]),
            commit("members", &[(1, 0, 10)]),
            settle("members", 1),
        ]);
        store.forget_topic(topic(1));
        assert_eq!(store.iter().map(|(id, _)| id).collect::<Vec<_>>(), ["members", "two topics"]);
        assert_eq!(offsets(&store, "two topics"), [20]);
        store.forget_topic(topic(2));
        store.apply(settle("members", 0), |_| true);
        assert_eq!((store.groups.len(), store.offsets_bytes), (0, 0));
    }

    #[test]
    fn a_deleted_group_gives_its_room_back() {
        let mut store = store_after([commit("g", &[(1, 0, 10), (2, 0, 20)])]);
        assert_eq!([store.remove("g"), store.remove("g")], [true, false]);
        assert_eq!(store.offsets_bytes, 0);
    }

    #[test]
    fn a_full_store_refuses_new_offsets_and_still_moves_old_ones() {
        let mut store = store_after([commit("g", &[(1, 0, 10)])]);
        let full = store.offsets_bytes;
        let reply = store.apply_within(full, commit("g", &[(1, 1, 5), (1, 0, 11)]), |_| true);
        assert_eq!(reply, [Err(OffsetError::Full), Ok(())]);
        assert_eq!(store.apply_within(full, commit("new", &[(1, 0, 1)]), |_| true), [Err(OffsetError::Full)]);
        assert!(store.get("new").is_none());
    }

    #[test]
    fn a_snapshot_restores_everything() {
        let store = store_after([commit("a", &[(1, 0, 10), (2, 3, 0)]), settle("a", 0), settle("b", 2)]);
        let restored =
            GroupStore::restore(GroupSnapshot::decode(&*store.snapshot().encode_to_vec()).unwrap());
        assert_eq!(format!("{restored:?}"), format!("{store:?}"));
    }
}
