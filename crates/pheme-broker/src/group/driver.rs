//! The calls on consumer groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use pheme_cluster::Term;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use uuid::Uuid;

use super::limits::{COMMITS_IN_FLIGHT_MAX_BYTES, GROUP_OVERHEAD_BYTES, NAME_MAX_BYTES};
use super::machine::{Answer, Group, Ticket, Turn};
use super::other_kind::Arrivals;
use super::records::OffsetRecord;
use super::runner::{Asked, Runner};
use super::store::StoredGroup;
use super::{
    Caller, Committed, Description, GroupCommand, GroupError, GroupState, Identity, JoinRequest, Joined,
    OffsetError, Summary, SyncRequest, Synced, consumer,
};
use crate::shard::Shards;
use crate::{NodeId, Partition, TopicId};

/// A broker's consumer groups.
///
/// A group is coordinated by the node that leads its shard. Every other node refuses calls on it with
/// [`GroupError::NotCoordinator`].
///
/// A call takes effect when it is made, in the order of calls. The future that some return only waits
/// for the outcome, and may be dropped.
pub struct Groups {
    pub(super) runner: Arc<Runner>,
    tasks: Vec<AbortHandle>,
    commit_budget: Arc<Semaphore>,
    pub(super) arrivals: Arrivals,
}

impl Groups {
    pub(crate) fn start(shards: Shards) -> Self {
        let runner = Arc::new(Runner::new(shards));
        let followers =
            (0..runner.shards.count()).map(|shard| tokio::spawn(runner.clone().follow_leadership(shard)));
        let timer = tokio::spawn(runner.clone().keep_time());
        let tasks = followers.chain([timer]).map(|task| task.abort_handle()).collect();
        Self {
            runner,
            tasks,
            arrivals: Arrivals::default(),
            commit_budget: Arc::new(Semaphore::new(COMMITS_IN_FLIGHT_MAX_BYTES)),
        }
    }

    /// Answers whoever is waiting, and every later call, with [`GroupError::NotCoordinator`].
    pub(crate) fn stop(&self) {
        self.tasks.iter().for_each(AbortHandle::abort);
        self.runner.stop();
    }

    /// The node that coordinates a group, as this one last heard. The group need not exist.
    pub fn coordinator(&self, group_id: &str) -> Option<NodeId> {
        self.runner.shards.at(self.shard_of(group_id)).leadership().leader
    }

    /// Succeeds if this node coordinates a group at this instant.
    pub fn check_coordinator(&self, group_id: &str) -> Result<(), GroupError> {
        self.read(group_id, |_| ()).map(drop)
    }

    /// Joins a group, which need not exist. The answer comes once its next generation is formed.
    pub fn join(
        &self,
        group_id: &str,
        request: JoinRequest,
    ) -> impl Future<Output = Result<Joined, GroupError>> + Send + use<> {
        let unique = Uuid::new_v4();
        let asked = self.ask(group_id, |ticket, term, group, turn| {
            if self.is_assigned_by_server(group_id) {
                return turn.refuse_join(ticket, GroupError::AssignedByServer);
            }
            self.runner.shards.read_groups(self.shard_of(group_id), term, |machine| {
                machine.groups.get(group_id).map(|stored| group.resume(&stored.membership, turn))
            });
            group.join(ticket, request, unique, turn);
        });
        async {
            let Answer::Joined(joined) = answer(asked).await? else {
                unreachable!("a join is answered as one")
            };
            Ok(joined)
        }
    }

    /// Asks for a member's assignment. The answer comes once the generation's assignments are durable.
    pub fn sync(
        &self,
        group_id: &str,
        request: &SyncRequest<'_>,
    ) -> impl Future<Output = Result<Synced, GroupError>> + Send + use<> {
        let asked = self.ask(group_id, |ticket, _, group, turn| group.sync(ticket, request, turn));
        async {
            let Answer::Synced(synced) = answer(asked).await? else {
                unreachable!("a sync is answered as one")
            };
            Ok(synced)
        }
    }

    /// Keeps a member's session alive, and tells it if it has to join again.
    pub fn heartbeat(&self, group_id: &str, caller: Caller<'_>) -> Result<(), GroupError> {
        check_id(group_id)?;
        self.runner.step(group_id, |_, group, turn| group.heartbeat(caller, turn))?
    }

    /// Removes members, and gives the outcome for each. An instance id alone names a static member.
    pub fn leave(
        &self,
        group_id: &str,
        leavers: &[Identity<'_>],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_id(group_id)?;
        self.runner.step(group_id, |_, group, turn| group.leave(leavers, turn))
    }

    /// Commits offsets, and gives the outcome for each once they are durable. A reader that is not a
    /// member, and so has no `caller`, may commit only while the group has no members.
    pub fn commit(
        &self,
        group_id: &str,
        caller: Option<Caller<'_>>,
        offsets: Vec<(Partition, Committed)>,
    ) -> impl Future<Output = Result<Vec<Result<(), OffsetError>>, GroupError>> + Send + use<> {
        let records =
            offsets.into_iter().map(|(partition, committed)| OffsetRecord::new(partition, committed));
        let command =
            GroupCommand { group: group_id.to_owned(), membership: None, offsets: records.collect() };
        let proposal = self.runner.step(group_id, |tenure, group, turn| {
            // Kafka lets old readers keep offsets under the empty id, though nobody can join it.
            if !group_id.is_empty() {
                check_id(group_id)?;
            }
            if !group.has_members() && self.is_assigned_by_server(group_id) {
                return Err(GroupError::UnknownMember);
            }
            group.allow_commit(caller, turn)?;
            if command.offsets.is_empty() {
                return Ok(None);
            }
            let budget = self.budget_for(&command)?;
            Ok(Some(self.runner.shards.propose_for_group(command, Some(budget), tenure.term)))
        });
        async {
            match proposal.flatten()? {
                Some(reply) => Ok(reply.await?),
                None => Ok(Vec::new()),
            }
        }
    }

    /// How far a group has read in one partition.
    pub fn committed(&self, group_id: &str, partition: Partition) -> Result<Option<Committed>, GroupError> {
        let key = (partition.topic_id(), partition.index());
        self.read(group_id, |stored| stored.offsets.get(&key).cloned()).map(Option::flatten)
    }

    /// All of a group's committed offsets, by topic and partition index.
    pub fn all_committed(&self, group_id: &str) -> Result<BTreeMap<(TopicId, i32), Committed>, GroupError> {
        self.read(group_id, |stored| stored.offsets.clone()).map(Option::unwrap_or_default)
    }

    /// Every group that this node coordinates and that has members or offsets, by id.
    pub fn list(&self) -> BTreeMap<String, Summary> {
        (0..self.runner.shards.count()).flat_map(|shard| self.list_shard(shard)).flatten().collect()
    }

    pub(crate) fn list_shard(&self, shard: u16) -> Result<BTreeMap<String, Summary>, GroupError> {
        self.runner.read(shard, |coordinator, machine| {
            let stored = machine.groups.iter().map(|(id, stored)| (id, dormant(stored)));
            let live = coordinator.iter().filter(|(id, _)| self.shard_of(id) == shard);
            let live = live.map(|(id, group)| (id, group.summary()));
            let assigned = machine.assigned.names().map(|id| (id, consumer::summary()));
            let mut groups = BTreeMap::new();
            groups.extend(stored.chain(live).chain(assigned).map(|(id, summary)| (id.to_owned(), summary)));
            groups
        })
    }

    /// A group and its members, of either kind, unless it has neither members nor offsets.
    pub fn describe(&self, group_id: &str) -> Result<Option<Description>, GroupError> {
        self.runner.read(self.shard_of(group_id), |coordinator, machine| {
            if let Some(members) = machine.assigned.assignments(group_id) {
                return Some(consumer::describe(members));
            }
            coordinator.get(group_id).map(Group::describe).or_else(|| {
                Some(Description {
                    summary: dormant(machine.groups.get(group_id)?),
                    ..Description::default()
                })
            })
        })
    }

    /// Waiting for room would let a later commit overtake this one, so the caller has to retry.
    pub(super) fn budget_for(&self, command: &impl Message) -> Result<OwnedSemaphorePermit, GroupError> {
        let weight_bytes = (GROUP_OVERHEAD_BYTES + command.encoded_len()).min(COMMITS_IN_FLIGHT_MAX_BYTES);
        let budget = self.commit_budget.clone().try_acquire_many_owned(weight_bytes as u32);
        budget.map_err(|_| GroupError::Unavailable)
    }

    pub(super) fn shard_of(&self, group_id: &str) -> u16 {
        self.runner.shards.index_for_name(group_id)
    }

    fn read<T>(&self, group_id: &str, read: impl FnOnce(&StoredGroup) -> T) -> Result<Option<T>, GroupError> {
        self.runner.read(self.shard_of(group_id), |_, machine| machine.groups.get(group_id).map(read))
    }

    fn ask(&self, group_id: &str, action: impl FnOnce(Ticket, Term, &mut Group, &mut Turn<'_>)) -> Asked {
        check_id(group_id)?;
        self.runner.ask(group_id, action)
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Waits for the answer to a ticket. Its sender is dropped only when its group is unloaded.
async fn answer(asked: Asked) -> Result<Answer, GroupError> {
    asked?.await.unwrap_or(Err(GroupError::NotCoordinator))
}

pub(super) fn check_id(group_id: &str) -> Result<(), GroupError> {
    if (1..=NAME_MAX_BYTES).contains(&group_id.len()) { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}

/// A group that is stored but not running has no members.
fn dormant(stored: &StoredGroup) -> Summary {
    Summary { state: GroupState::Empty, protocol_type: stored.membership.protocol_type.clone() }
}
