//! This node's copy of one group: its Raft log, its machine, and how far the one is applied to the other.

use std::sync::Arc;

use bytes::Bytes;
use openraft::{EntryPayload, LogIdOptionExt};
use parking_lot::Mutex;
use pheme_storage::Location;

use crate::Term;
use crate::change::{self, Change, Decoded, Encoder, StoredLogId, StoredMembership, Unreadable};
use crate::machine::AnyMachine;
use crate::raft_log::RaftLog;
use crate::types::{Entry, Snapshot, SnapshotMeta};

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
    /// The vote and the entries not yet applied, as journal records, so that the journal can let them go.
    #[prost(bytes = "vec", repeated, tag = 5)]
    carried: Vec<Vec<u8>>,
}

/// Locks are taken in the order of the fields.
pub(crate) struct Replica {
    pub(crate) group: usize,
    /// Held while the machine changes, so the two always agree.
    pub(crate) applied: Mutex<SnapshotMeta>,
    machine: Arc<dyn AnyMachine>,
    pub(crate) log: Mutex<RaftLog>,
    /// What the last checkpoint holds.
    pub(crate) snapshot: Mutex<Option<Snapshot>>,
}

impl Replica {
    pub(crate) fn restore(
        group: usize,
        machine: Arc<dyn AnyMachine>,
        saved: SavedReplica,
    ) -> Result<Self, Unreadable> {
        let replica = Self {
            group,
            applied: Mutex::default(),
            machine,
            log: Mutex::default(),
            snapshot: Mutex::default(),
        };
        if let Some(applied) = saved.applied.map(Into::into) {
            let membership = saved.membership.map(TryInto::try_into).transpose()?.unwrap_or_default();
            let last_membership =
                openraft::StoredMembership::new(saved.membership_id.map(Into::into), membership);
            let meta = SnapshotMeta { last_log_id: Some(applied), last_membership };
            let snapshot = Snapshot { meta, snapshot: saved.machine };
            replica.install(&snapshot)?;
            replica.log.lock().purge(applied);
            *replica.snapshot.lock() = Some(snapshot);
        }
        saved.carried.iter().try_for_each(|record| replica.replay(change::decode(record)?, None))?;
        Ok(replica)
    }

    pub(crate) fn install(&self, snapshot: &Snapshot) -> Result<(), Unreadable> {
        let mut applied = self.applied.lock();
        self.machine.restore(snapshot.snapshot.clone())?;
        *applied = snapshot.meta.clone();
        Ok(())
    }

    pub(crate) fn capture(&self) -> (Snapshot, SavedReplica) {
        let (meta, frozen, carried) = {
            let applied = self.applied.lock();
            let frozen = self.machine.freeze();
            let log = self.log.lock();
            let entries = log.unapplied(applied.last_log_id).cloned().map(Change::Append);
            (
                applied.clone(),
                frozen,
                log.vote.map(Change::Vote).into_iter().chain(entries).collect::<Vec<_>>(),
            )
        };
        let membership_id = *meta.last_membership.log_id();
        let saved = SavedReplica {
            applied: meta.last_log_id.map(Into::into),
            membership_id: membership_id.map(Into::into),
            membership: membership_id.map(|_| meta.last_membership.membership().into()),
            machine: frozen(),
            carried: carried.iter().map(|change| Encoder::new(self.group, None, change).to_vec()).collect(),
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
                applied.last_membership =
                    openraft::StoredMembership::new(Some(entry.log_id), membership.clone());
            }
            EntryPayload::Normal(payload) => {
                let replies = self.machine.apply(Term(entry.log_id.leader_id.term), payload.proposal())?;
                answers = payload.take_callers().zip(Some(replies));
            }
        }
        applied.last_log_id = Some(entry.log_id);
        self.log.lock().note_applied(entry.log_id);
        drop(applied);
        if let Some((callers, replies)) = answers {
            // A caller that has gone away needs no answer.
            callers.each.into_iter().zip(replies).for_each(|(caller, reply)| drop(caller.reply.send(reply)));
        }
        Ok(())
    }

    /// Redoes a stored change. The checkpoint may reflect it already, and then it changes nothing
    /// that the changes after it do not change back.
    pub(crate) fn replay(&self, record: Decoded, location: Option<Location>) -> Result<(), Unreadable> {
        let applied = self.applied.lock().last_log_id;
        let mut log = self.log.lock();
        match record.change {
            Change::Vote(vote) if log.vote.is_some_and(|later| later > vote) => {}
            Change::Vote(vote) => log.change(Change::Vote(vote)),
            Change::Truncate(index) => log.change(Change::Truncate(index.max(applied.next_index()))),
            Change::Append(entry) if entry.log_id.index < applied.next_index() => {}
            Change::Append(entry) if entry.log_id.index > log.last_id().next_index() => {
                return Err(Unreadable::Meaning("an entry is missing"));
            }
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

    /// Tells the callers of entries that will not be applied here that their outcome is unknown.
    pub(crate) fn abandon_callers(&self) {
        for entry in self.log.lock().unapplied(None) {
            if let EntryPayload::Normal(payload) = &entry.payload {
                drop(payload.take_callers());
            }
        }
    }
}
