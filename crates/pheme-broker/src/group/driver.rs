//! Runs the group protocol against the real clock and the shards.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::limits::{COMMITS_IN_FLIGHT_MAX_BYTES, GROUP_OVERHEAD_BYTES, NAME_MAX_BYTES};
use super::machine::{Answer, Coordinator, Effect, Group, Ticket, Turn};
use super::records::OffsetRecord;
use super::store::StoredGroup;
use super::{
    Caller, Committed, Description, GroupCommand, GroupError, GroupState, Identity, JoinRequest, Joined,
    OffsetError, Summary, SyncRequest, Synced,
};
use crate::shard::Shards;
use crate::{Partition, TopicId};

/// A broker's consumer groups.
///
/// A call takes effect when it is made, in the order of calls. The future that some return only waits
/// for the outcome, and may be dropped.
pub struct Groups {
    shared: Arc<Shared>,
    timer: AbortHandle,
    commit_budget: Arc<Semaphore>,
}

struct Shared {
    shards: Shards,
    /// `None` once stopped. Commands are proposed under this lock, so that they reach a shard in the
    /// order in which they were allowed. It is never taken while a shard's lock is held.
    running: Mutex<Option<Running>>,
    alarm_moved_up: Notify,
}

#[derive(Default)]
struct Running {
    coordinator: Coordinator,
    waiters: HashMap<Ticket, oneshot::Sender<Result<Answer, GroupError>>>,
    tickets_issued: u64,
}

/// A join or sync: refused outright, or awaiting its answer.
type Asked = Result<oneshot::Receiver<Result<Answer, GroupError>>, GroupError>;

impl Groups {
    /// Resumes the stored groups of recovered shards.
    pub(crate) fn start(shards: Shards) -> Self {
        let mut running = Running::default();
        let now = Instant::now().into_std();
        shards.each_group_store(|store| {
            for (id, stored) in store.iter() {
                running.coordinator.step(id, now, |group, turn| group.resume(&stored.membership, turn));
            }
        });
        let shared =
            Arc::new(Shared { shards, running: Mutex::new(Some(running)), alarm_moved_up: Notify::new() });
        let timer = tokio::spawn(shared.clone().keep_time()).abort_handle();
        Self { shared, timer, commit_budget: Arc::new(Semaphore::new(COMMITS_IN_FLIGHT_MAX_BYTES)) }
    }

    /// Answers whoever is waiting, and every later call, with [`GroupError::Unavailable`].
    pub(crate) fn stop(&self) {
        self.timer.abort();
        *self.shared.running.lock() = None;
    }

    /// Joins a group, which need not exist. The answer comes once its next generation is formed.
    pub fn join(
        &self,
        group_id: &str,
        request: JoinRequest,
    ) -> impl Future<Output = Result<Joined, GroupError>> + Send + use<> {
        let unique = Uuid::new_v4();
        let asked = self.ask(group_id, |ticket, group, turn| {
            if let Some(membership) = self.read(group_id, |stored| stored.membership.clone()) {
                group.resume(&membership, turn);
            }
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
        let asked = self.ask(group_id, |ticket, group, turn| group.sync(ticket, request, turn));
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
        self.shared.step(group_id, |group, turn| group.heartbeat(caller, turn))?
    }

    /// Removes members, and gives the outcome for each. An instance id alone names a static member.
    pub fn leave(
        &self,
        group_id: &str,
        leavers: &[Identity<'_>],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_id(group_id)?;
        self.shared.step(group_id, |group, turn| group.leave(leavers, turn))
    }

    /// Commits offsets, and gives the outcome for each once they are durable. A reader that is not a
    /// member, and so has no `caller`, may commit only while the group has no members.
    pub fn commit(
        &self,
        group_id: &str,
        caller: Option<Caller<'_>>,
        offsets: Vec<(Partition, Committed)>,
    ) -> impl Future<Output = Result<Vec<Result<(), OffsetError>>, GroupError>> + Send + use<> {
        let records = offsets.into_iter().map(|(partition, committed)| OffsetRecord {
            topic_id: partition.topic_id().to_bytes(),
            partition: partition.index(),
            committed,
        });
        let command =
            GroupCommand { group: group_id.to_owned(), membership: None, offsets: records.collect() };
        let weight_bytes = (GROUP_OVERHEAD_BYTES + command.encoded_len()).min(COMMITS_IN_FLIGHT_MAX_BYTES);
        let proposal = self.shared.step(group_id, |group, turn| {
            // Kafka lets old readers keep offsets under the empty id, though nobody can join it.
            if !group_id.is_empty() {
                check_id(group_id)?;
            }
            group.allow_commit(caller, turn)?;
            if command.offsets.is_empty() {
                return Ok(None);
            }
            // Waiting for room would let a later commit overtake this one, so the caller has to retry.
            let budget = self.commit_budget.clone().try_acquire_many_owned(weight_bytes as u32);
            let budget = budget.map_err(|_| GroupError::Unavailable)?;
            Ok(Some(self.shared.shards.propose_for_group(group_id, command, Some(budget))))
        });
        async {
            match proposal.flatten()? {
                Some(reply) => Ok(reply.await?),
                None => Ok(Vec::new()),
            }
        }
    }

    /// How far a group has read in one partition.
    pub fn committed(&self, group_id: &str, partition: Partition) -> Option<Committed> {
        self.read(group_id, |stored| stored.offsets.get(&(partition.topic_id(), partition.index())).cloned())?
    }

    /// All of a group's committed offsets, by topic and partition index.
    pub fn all_committed(&self, group_id: &str) -> BTreeMap<(TopicId, i32), Committed> {
        self.read(group_id, |stored| stored.offsets.clone()).unwrap_or_default()
    }

    /// Every group that has members or offsets, by id.
    pub fn list(&self) -> BTreeMap<String, Summary> {
        let mut groups = BTreeMap::new();
        self.shared.shards.each_group_store(|store| {
            groups.extend(store.iter().map(|(id, stored)| (id.to_owned(), dormant(stored))));
        });
        if let Some(running) = &*self.shared.running.lock() {
            groups.extend(running.coordinator.iter().map(|(id, group)| (id.to_owned(), group.summary())));
        }
        groups
    }

    /// A group and its members, unless it has neither members nor offsets.
    pub fn describe(&self, group_id: &str) -> Option<Description> {
        let running = self.shared.running.lock();
        let live = running.as_ref().and_then(|running| running.coordinator.get(group_id));
        live.map(Group::describe).or_else(|| {
            self.read(group_id, |stored| Description { summary: dormant(stored), ..Description::default() })
        })
    }

    fn read<T>(&self, group_id: &str, read: impl FnOnce(&StoredGroup) -> T) -> Option<T> {
        self.shared.shards.read_group(group_id, |store| store.get(group_id).map(read))
    }

    /// Runs a step that answers through a ticket.
    fn ask(&self, group_id: &str, action: impl FnOnce(Ticket, &mut Group, &mut Turn<'_>)) -> Asked {
        check_id(group_id)?;
        let (sender, receiver) = oneshot::channel();
        let ticket = {
            let mut running = self.shared.running.lock();
            let running = running.as_mut().ok_or(GroupError::Unavailable)?;
            running.tickets_issued += 1;
            running.waiters.insert(Ticket(running.tickets_issued), sender);
            Ticket(running.tickets_issued)
        };
        self.shared.step(group_id, |group, turn| action(ticket, group, turn))?;
        Ok(receiver)
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn step<T>(
        self: &Arc<Self>,
        group_id: &str,
        action: impl FnOnce(&mut Group, &mut Turn<'_>) -> T,
    ) -> Result<T, GroupError> {
        let mut running = self.running.lock();
        let running = running.as_mut().ok_or(GroupError::Unavailable)?;
        let old_alarm = running.coordinator.next_alarm();
        let (outcome, effects) = running.coordinator.step(group_id, Instant::now().into_std(), action);
        if running.coordinator.next_alarm().is_some_and(|new| old_alarm.is_none_or(|old| new < old)) {
            self.alarm_moved_up.notify_one();
        }
        self.perform(running, group_id, effects);
        Ok(outcome)
    }

    fn perform(self: &Arc<Self>, running: &mut Running, group_id: &str, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Answer(ticket, answer) => {
                    // A caller that has gone keeps its place until it times out, as if the answer were lost.
                    if let Some(waiter) = running.waiters.remove(&ticket) {
                        let _ = waiter.send(answer);
                    }
                }
                Effect::Store(membership) => {
                    let (shared, id) = (self.clone(), group_id.to_owned());
                    let command =
                        GroupCommand { group: id.clone(), membership: Some(membership), offsets: Vec::new() };
                    let reply = self.shards.propose_for_group(group_id, command, None);
                    tokio::spawn(async move {
                        let outcome = reply.await.map(drop).map_err(GroupError::from);
                        shared.step(&id, |group, turn| group.stored(outcome, turn))
                    });
                }
            }
        }
    }

    /// Sleeps from one alarm to the next, and indefinitely while there is none.
    async fn keep_time(self: Arc<Self>) {
        loop {
            let moved_up = self.alarm_moved_up.notified();
            match self.ring_due_alarms() {
                Some(next) => drop(timeout_at(next, moved_up).await),
                None => moved_up.await,
            }
        }
    }

    /// Returns when the next one is due.
    fn ring_due_alarms(self: &Arc<Self>) -> Option<Instant> {
        let mut running = self.running.lock();
        let running = running.as_mut()?;
        let now = Instant::now().into_std();
        while let Some((group_id, effects)) = running.coordinator.ring(now) {
            self.perform(running, &group_id, effects);
        }
        running.coordinator.next_alarm().map(Instant::from_std)
    }
}

/// Waits for the answer to a ticket. Its sender is dropped only when the groups are stopped.
async fn answer(asked: Asked) -> Result<Answer, GroupError> {
    asked?.await.unwrap_or(Err(GroupError::Unavailable))
}

fn check_id(group_id: &str) -> Result<(), GroupError> {
    if (1..=NAME_MAX_BYTES).contains(&group_id.len()) { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}

/// A group that is stored but not running has no members.
fn dormant(stored: &StoredGroup) -> Summary {
    Summary { state: GroupState::Empty, protocol_type: stored.membership.protocol_type.clone() }
}
