//! The handle that finds the right shard.

use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::{Group, Term, Unavailable};
use pheme_storage::Log;
use tokio::sync::OwnedSemaphorePermit;

use super::{Action, Shard, ShardReply};
use crate::group::{GroupCommand, GroupReply};
use crate::partition::{Bounds, PartitionState};
use crate::{Partition, ReadError};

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
    pub(crate) fn read_groups<T>(&self, index: u16, term: Term, read: impl FnOnce(&Shard) -> T) -> Option<T> {
        let shard = self.at(index);
        let machine = shard.machine();
        (shard.serving_term() == Some(term)).then(|| read(&machine))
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
