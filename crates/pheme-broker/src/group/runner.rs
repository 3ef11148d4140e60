//! Runs the group protocol against the real clock, for the shards that this node serves.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pheme_cluster::Term;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::machine::{Answer, Coordinator, Effect, Group, Ticket, Turn};
use super::{GroupCommand, GroupError};
use crate::shard::{Shard, Shards};

pub(super) struct Runner {
    pub(super) shards: Shards,
    /// `None` once stopped. Commands are proposed under this lock, so that they reach a shard in the
    /// order in which they were allowed. It is never taken while a shard's lock is held.
    running: Mutex<Option<Running>>,
    alarm_moved_up: Notify,
}

#[derive(Default)]
struct Running {
    coordinator: Coordinator,
    /// The shards whose groups are loaded.
    tenures: HashMap<u16, Tenure>,
    waiters: HashMap<Ticket, Waiter>,
    tickets_issued: u64,
    tenures_begun: u64,
}

/// An unbroken spell of coordinating one shard's groups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tenure {
    shard: u16,
    pub(super) term: Term,
    /// A lease can lapse and come back within a term, so the term alone does not tell tenures apart.
    number: u64,
}

struct Waiter {
    shard: u16,
    answer: oneshot::Sender<Result<Answer, GroupError>>,
}

/// A join or sync: refused outright, or awaiting its answer.
pub(super) type Asked = Result<oneshot::Receiver<Result<Answer, GroupError>>, GroupError>;

impl Runner {
    pub(super) fn new(shards: Shards) -> Self {
        Self { shards, running: Mutex::new(Some(Running::default())), alarm_moved_up: Notify::new() }
    }

    pub(super) fn stop(&self) {
        *self.running.lock() = None;
    }

    /// Runs one step of a group that this node coordinates.
    pub(super) fn step<T>(
        self: &Arc<Self>,
        group_id: &str,
        action: impl FnOnce(Tenure, &mut Group, &mut Turn<'_>) -> T,
    ) -> Result<T, GroupError> {
        self.serve(self.shards.index_for_name(group_id), |running, tenure| {
            self.advance(running, tenure, group_id, |group, turn| action(tenure, group, turn))
        })
    }

    /// Runs a step that answers through a ticket.
    pub(super) fn ask(
        self: &Arc<Self>,
        group_id: &str,
        action: impl FnOnce(Ticket, Term, &mut Group, &mut Turn<'_>),
    ) -> Asked {
        self.serve(self.shards.index_for_name(group_id), |running, tenure| {
            let (answer, receiver) = oneshot::channel();
            running.tickets_issued += 1;
            let ticket = Ticket(running.tickets_issued);
            running.waiters.insert(ticket, Waiter { shard: tenure.shard, answer });
            self.advance(running, tenure, group_id, |group, turn| action(ticket, tenure.term, group, turn));
            receiver
        })
    }

    /// Reads the running groups, and the stored ones of a shard that this node serves.
    pub(super) fn read<T>(
        &self,
        shard: u16,
        read: impl FnOnce(&Coordinator, &Shard) -> T,
    ) -> Result<T, GroupError> {
        self.serve(shard, |running, tenure| {
            self.shards.read_groups(shard, tenure.term, |machine| read(&running.coordinator, machine))
        })?
        .ok_or(GroupError::NotCoordinator)
    }

    fn serve<T>(&self, shard: u16, work: impl FnOnce(&mut Running, Tenure) -> T) -> Result<T, GroupError> {
        let mut running = self.running.lock();
        let running = running.as_mut().ok_or(GroupError::NotCoordinator)?;
        let tenure = self.reconcile(running, shard).ok_or(GroupError::NotCoordinator)?;
        Ok(work(running, tenure))
    }

    /// Loads or unloads a shard's groups, to match whether this node serves it at this instant.
    fn reconcile(&self, running: &mut Running, shard: u16) -> Option<Tenure> {
        let term = self.shards.at(shard).serving_term();
        match running.tenures.get(&shard) {
            Some(&tenure) if Some(tenure.term) == term => return Some(tenure),
            Some(_) => self.unload(running, shard),
            None => {}
        }
        self.load(running, shard, term?)
    }

    fn load(&self, running: &mut Running, shard: u16, term: Term) -> Option<Tenure> {
        let now = Instant::now().into_std();
        self.shards.read_groups(shard, term, |machine| {
            for (id, stored) in machine.groups.iter() {
                running.coordinator.step(id, now, |group, turn| group.resume(&stored.membership, turn));
            }
        })?;
        self.alarm_moved_up.notify_one();
        running.tenures_begun += 1;
        let tenure = Tenure { shard, term, number: running.tenures_begun };
        running.tenures.insert(shard, tenure);
        Some(tenure)
    }

    fn unload(&self, running: &mut Running, shard: u16) {
        running.tenures.remove(&shard);
        running.coordinator.forget(|id| self.shards.index_for_name(id) == shard);
        running.waiters.retain(|_, waiter| waiter.shard != shard);
    }

    fn advance<T>(
        self: &Arc<Self>,
        running: &mut Running,
        tenure: Tenure,
        group_id: &str,
        action: impl FnOnce(&mut Group, &mut Turn<'_>) -> T,
    ) -> T {
        let old_alarm = running.coordinator.next_alarm();
        let (outcome, effects) = running.coordinator.step(group_id, Instant::now().into_std(), action);
        if running.coordinator.next_alarm().is_some_and(|new| old_alarm.is_none_or(|old| new < old)) {
            self.alarm_moved_up.notify_one();
        }
        self.perform(running, tenure, group_id, effects);
        outcome
    }

    fn perform(
        self: &Arc<Self>,
        running: &mut Running,
        tenure: Tenure,
        group_id: &str,
        effects: Vec<Effect>,
    ) {
        for effect in effects {
            match effect {
                Effect::Answer(ticket, answer) => {
                    // A caller that has gone keeps its place until it times out, as if the answer were lost.
                    if let Some(waiter) = running.waiters.remove(&ticket) {
                        let _ = waiter.answer.send(answer);
                    }
                }
                Effect::Store(membership) => {
                    let (runner, id) = (self.clone(), group_id.to_owned());
                    let command =
                        GroupCommand { group: id.clone(), membership: Some(membership), offsets: Vec::new() };
                    let reply = self.shards.propose_for_group(command, None, tenure.term);
                    tokio::spawn(async move {
                        let outcome = reply.await.map(drop).map_err(GroupError::from);
                        // A group that was loaded again since is not waiting for this.
                        runner.step(&id, |now, group, turn| {
                            (now == tenure).then(|| group.stored(outcome, turn))
                        })
                    });
                }
            }
        }
    }

    /// Starts sessions and answers waiters as a shard's leadership moves, without waiting for a call.
    pub(super) async fn follow_leadership(self: Arc<Self>, shard: u16) {
        let mut leadership = self.shards.at(shard).watch_leadership();
        leadership.mark_changed();
        while leadership.changed().await.is_ok() {
            if let Some(running) = &mut *self.running.lock() {
                self.reconcile(running, shard);
            }
        }
    }

    /// Sleeps from one alarm to the next, and indefinitely while there is none.
    pub(super) async fn keep_time(self: Arc<Self>) {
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
            let tenure = running.tenures[&self.shards.index_for_name(&group_id)];
            // If the tenure has ended unnoticed, what the alarm decided goes with the group.
            if self.reconcile(running, tenure.shard) == Some(tenure) {
                self.perform(running, tenure, &group_id, effects);
            }
        }
        running.coordinator.next_alarm().map(Instant::from_std)
    }
}
