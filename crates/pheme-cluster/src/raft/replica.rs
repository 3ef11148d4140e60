//! This node's copy of one group: its Raft log, its machine, and how far the one is applied to the other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use openraft::{EntryPayload, LogIdOptionExt};
use parking_lot::Mutex;
use pheme_storage::{Location, Record};
use tokio::sync::Notify;

use super::change::{self, Change, Decoded, Encoder, StoredLogId, StoredMembership, Unreadable};
use super::raft_log::RaftLog;
use super::{Entry, LogId, Membership, Snapshot, SnapshotMeta};
use crate::Term;
use crate::identity::CopyId;
use crate::machine::{AnyMachine, GroupLogs};

/// A replica as a checkpoint records it.
#[derive(prost::Message)]
pub(crate) struct SavedReplica {
    #[prost(message, optional, tag = 1)]
    applied: Option<StoredLogId>,
    #[prost(message, optional, tag = 2)]
    membership_id: Option<StoredLogId>,
    #[prost(message, optional, tag = 3)]
    membership: Option<StoredMembership>,
    #[prost(bytes = "bytes", tag = 4)]
    machine: Bytes,
    /// Where format version 1 has the records that a checkpoint carries.
    #[prost(bytes = "vec", repeated, tag = 5)]
    carried: Vec<Vec<u8>>,
    #[prost(uint64, optional, tag = 6)]
    pub(crate) copy: Option<CopyId>,
    #[prost(bool, tag = 7)]
    has_commands: bool,
}

#[derive(Default)]
pub(crate) struct Applied {
    /// `None` while this node holds no copy of the group.
    pub(crate) copy: Option<CopyId>,
    pub(crate) meta: SnapshotMeta,
    /// Whether the machine has ever been changed.
    pub(crate) has_commands: bool,
}

/// Locks are taken in the order of the fields.
pub(crate) struct Replica {
    pub(crate) group: usize,
    /// Held while the machine changes, so the two always agree.
    pub(crate) applied: Mutex<Applied>,
    pub(crate) machine: Arc<dyn AnyMachine>,
    pub(crate) log: Mutex<RaftLog>,
    /// What the last checkpoint holds.
    pub(crate) snapshot: Mutex<Option<Snapshot>>,
    pub(crate) logs: GroupLogs,
    pub(crate) advanced: Notify,
    /// The term of the last entry applied in this run, readable while the machine is held.
    pub(crate) applied_term: AtomicU64,
}

impl Replica {
    pub(crate) fn restore(
        group: usize,
        machine: Arc<dyn AnyMachine>,
        logs: GroupLogs,
        saved: SavedReplica,
    ) -> Result<Self, Unreadable> {
        let mut applied =
            Applied { copy: saved.copy, has_commands: saved.has_commands, ..Applied::default() };
        let (mut log, mut snapshot) = (RaftLog::default(), None);
        if let Some(last) = saved.applied.map(Into::into) {
            let membership = saved.membership.map(TryInto::try_into).transpose()?.unwrap_or_default();
            let last_membership =
                openraft::StoredMembership::new(saved.membership_id.map(Into::into), membership);
            applied.meta = SnapshotMeta { last_log_id: Some(last), last_membership };
            machine.restore(&saved.machine)?;
            log.purge(last);
            snapshot = Some(Snapshot { meta: applied.meta.clone(), snapshot: saved.machine });
        }
        let (applied, log, snapshot) = (applied.into(), log.into(), snapshot.into());
        let replica = Self {
            group,
            applied,
            machine,
            log,
            snapshot,
            logs,
            advanced: Notify::new(),
            applied_term: AtomicU64::new(0),
        };
        saved.carried.iter().try_for_each(|record| replica.replay(change::decode(record)?, None))?;
        Ok(replica)
    }

    pub(crate) fn copy(&self) -> Option<CopyId> {
        self.applied.lock().copy
    }

    pub(crate) fn last_applied(&self) -> Option<LogId> {
        self.applied.lock().meta.last_log_id
    }

    /// The latest membership in the log, committed or not, which is the one in force.
    pub(crate) fn membership(&self) -> Membership {
        let applied = self.applied.lock();
        let log = self.log.lock();
        let logged = log.unapplied(applied.meta.last_log_id).filter_map(|entry| match &entry.payload {
            EntryPayload::Membership(membership) => Some(membership),
            _ => None,
        });
        logged.last().unwrap_or(applied.meta.last_membership.membership()).clone()
    }

    /// Waits until `count` entries are applied.
    pub(crate) async fn reach(&self, count: u64) {
        loop {
            let advanced = self.advanced.notified();
            if self.last_applied().next_index() >= count {
                return;
            }
            advanced.await;
        }
    }

    /// Takes a snapshot whose logs are already here. A checkpoint must follow before anything is applied.
    pub(crate) fn install(&self, meta: &SnapshotMeta, state: &[u8]) -> Result<(), Unreadable> {
        let mut applied = self.applied.lock();
        self.logs.delete_all_but(&self.machine.logs_of(state)?);
        self.machine.restore(state)?;
        (applied.meta, applied.has_commands) = (meta.clone(), meta.last_log_id.is_some());
        self.advanced.notify_waiters();
        Ok(())
    }

    /// Forgets everything, to become another copy or none. A checkpoint must follow.
    pub(crate) fn reset(&self, copy: Option<CopyId>) {
        self.install(&SnapshotMeta::default(), &[]).expect("no bytes are the default snapshot");
        self.applied.lock().copy = copy;
        *self.log.lock() = RaftLog::default();
        *self.snapshot.lock() = None;
    }

    /// Adds the vote and the entries not yet applied to `carried`, so that the journal can let them go.
    pub(crate) fn capture(&self, carried: &mut Vec<Box<dyn Record>>) -> (Snapshot, SavedReplica) {
        let applied = self.applied.lock();
        let Applied { copy, has_commands, .. } = *applied;
        let (meta, frozen) = (applied.meta.clone(), self.machine.freeze());
        let log = self.log.lock();
        let entries = log.unapplied(meta.last_log_id).cloned().map(Change::Append);
        for change in log.vote.map(Change::Vote).into_iter().chain(entries) {
            carried.push(Box::new(Encoder::new(self.group, None, &change)));
        }
        drop((log, applied));
        let membership_id = *meta.last_membership.log_id();
        let saved = SavedReplica {
            applied: meta.last_log_id.map(Into::into),
            membership_id: membership_id.map(Into::into),
            membership: membership_id.map(|_| meta.last_membership.membership().into()),
            machine: frozen(),
            carried: Vec::new(),
            copy,
            has_commands,
        };
        (Snapshot { meta, snapshot: saved.machine.clone() }, saved)
    }

    /// Applies a committed entry and answers its callers.
    pub(crate) fn apply(&self, entry: &Entry) -> Result<(), Unreadable> {
        let mut applied = self.applied.lock();
        let mut answers = None;
        match &entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                applied.meta.last_membership =
                    openraft::StoredMembership::new(Some(entry.log_id), membership.clone());
            }
            EntryPayload::Normal(payload) => {
                let replies = self.machine.apply(Term(entry.log_id.leader_id.term), payload.proposal())?;
                answers = payload.take_callers().zip(Some(replies));
                applied.has_commands = true;
            }
        }
        applied.meta.last_log_id = Some(entry.log_id);
        self.applied_term.store(entry.log_id.leader_id.term, Ordering::Release);
        self.log.lock().note_applied(entry);
        drop(applied);
        if let Some((callers, replies)) = answers {
            // A caller that has gone away needs no answer.
            callers.each.into_iter().zip(replies).for_each(|(caller, reply)| drop(caller.reply.send(reply)));
        }
        self.advanced.notify_waiters();
        Ok(())
    }

    /// Redoes a stored change. The checkpoint may reflect it already, and then it changes nothing
    /// that the changes after it do not change back.
    pub(crate) fn replay(&self, record: Decoded, location: Option<Location>) -> Result<(), Unreadable> {
        let applied = self.last_applied();
        let mut log = self.log.lock();
        match record.change {
            Change::Vote(vote) if log.vote.is_some_and(|later| later > vote) => {}
            Change::Vote(vote) => log.change(Change::Vote(vote)),
            Change::Truncate(index) => log.change(Change::Truncate(index.max(applied.next_index()))),
            Change::Append(entry) if entry.log_id.index < applied.next_index() => {}
            // The checkpoint reflects a truncation that is still to come, and that removes this one too.
            Change::Append(entry) if entry.log_id.index > log.last_id().next_index() => {}
            Change::Append(entry) => {
                let id = entry.log_id;
                log.change(Change::Append(entry));
                location.inspect(|&location| log.note_durable(id, location));
            }
        }
        let Some(committed) = record.committed.filter(|&id| log.contains(id)) else { return Ok(()) };
        let due: Vec<_> =
            log.unapplied(applied).take_while(|entry| entry.log_id <= committed).cloned().collect();
        drop(log);
        due.iter().try_for_each(|entry| self.apply(entry))
    }

    /// Tells the callers of entries that may never be applied here that their outcome is unknown.
    pub(crate) fn abandon_callers(&self) {
        let applied = self.last_applied();
        for entry in self.log.lock().unapplied(applied) {
            if let EntryPayload::Normal(payload) = &entry.payload {
                drop(payload.take_callers());
            }
        }
    }
}
