//! One group's state, and how members stay in it or drop out of it.

use std::collections::BTreeMap;
use std::time::Instant;

use tracing::info;

use super::Turn;
use super::persist::Storing;
use super::roster::{Member, Roster};
use crate::group::limits::{CLIENT_ID_MAX_BYTES, GROUP_MAX_BYTES, MEMBER_OVERHEAD_BYTES};
use crate::group::records::Membership;
use crate::group::{
    Caller, Description, Generation, GroupError, GroupState, Identity, MemberDescription, Summary,
};

/// What an id that has been handed out but not yet used is counted as.
pub(super) const PENDING_BYTES: usize = MEMBER_OVERHEAD_BYTES + CLIENT_ID_MAX_BYTES;

#[derive(Debug, Default)]
pub(in crate::group) struct Group {
    pub(super) state: GroupState,
    pub(super) generation: Generation,
    pub(super) protocol_type: String,
    pub(super) protocol: String,
    pub(super) leader_id: String,
    pub(super) members: Roster,
    /// Ids that have been handed out and not yet used, with when each lapses.
    pub(super) pending: BTreeMap<String, Instant>,
    /// While preparing, when latecomers are given up on. After that, when those that never sync are.
    pub(super) deadline: Option<Instant>,
    /// While the group's first members are gathering, when that ends.
    pub(super) gathering_until: Option<Instant>,
    /// The leader has handed in this generation's assignments.
    pub(super) is_assigned: bool,
    /// The group is kept while a store is under way, so that it is never resumed from a stale one.
    pub(super) storing: Option<Storing>,
}

impl Group {
    /// Picks up where a stored membership left off, unless this group is already running. Its members
    /// get a full session in which to show up.
    pub(in crate::group) fn resume(&mut self, stored: &Membership, turn: &mut Turn<'_>) {
        if !self.is_vacant() {
            return;
        }
        self.state = if stored.members.is_empty() { GroupState::Empty } else { GroupState::Stable };
        self.generation = Generation(stored.generation);
        self.protocol_type.clone_from(&stored.protocol_type);
        self.protocol.clone_from(&stored.protocol);
        self.leader_id.clone_from(&stored.leader_id);
        for record in &stored.members {
            self.members.insert(record.clone(), turn);
        }
    }

    pub(in crate::group) fn heartbeat(
        &mut self,
        caller: Caller<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        self.authenticate(caller)?.renew(turn);
        self.refuse_while(GroupState::PreparingRebalance)
    }

    /// Decides whether offsets may be committed, by a member or by a reader that is not one.
    pub(in crate::group) fn allow_commit(
        &mut self,
        caller: Option<Caller<'_>>,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        if self.state == GroupState::Empty && caller.is_none_or(|caller| caller.generation.0 < 0) {
            return Ok(());
        }
        self.authenticate(caller.ok_or(GroupError::UnknownMember)?)?.renew(turn);
        // While preparing, members commit what they are about to give up. While completing, none of
        // them knows what it owns.
        self.refuse_while(GroupState::CompletingRebalance)
    }

    /// Removes members, with one rebalance for all of them. A static member may be named by its
    /// instance id alone.
    pub(in crate::group) fn leave(
        &mut self,
        leavers: &[Identity<'_>],
        turn: &mut Turn<'_>,
    ) -> Vec<Result<(), GroupError>> {
        let member_count = self.members.len();
        let outcomes = leavers.iter().map(|&leaver| self.remove_leaver(leaver, turn)).collect();
        if self.members.len() < member_count {
            self.prepare_rebalance("a member left", turn);
        }
        self.finish_joining_if_all_are_in(turn);
        outcomes
    }

    fn remove_leaver(&mut self, leaver: Identity<'_>, turn: &mut Turn<'_>) -> Result<(), GroupError> {
        if self.pending.remove(leaver.member_id).is_some() {
            return Ok(());
        }
        let id = match leaver {
            Identity { member_id: "", instance_id: Some(instance_id) } => {
                self.members.holder_of(instance_id).ok_or(GroupError::UnknownMember)?.to_owned()
            }
            _ => self.members.identify(leaver)?.record().id.clone(),
        };
        self.members.remove(&id, GroupError::UnknownMember, turn);
        Ok(())
    }

    /// Acts on every deadline that has passed, and asks to be woken for the rest.
    pub(super) fn enforce_deadlines(&mut self, turn: &mut Turn<'_>) {
        self.pending.retain(|_, &mut lapses_at| !turn.has_passed(lapses_at));
        let is_overdue = self.deadline.take_if(|&mut deadline| turn.has_passed(deadline)).is_some();
        let was_preparing = self.state == GroupState::PreparingRebalance;

        let mut evicted = Vec::new();
        for member in self.members.iter().filter(|member| member.waiting.is_none()) {
            let reason = match (is_overdue, was_preparing) {
                // A static member keeps its place for as long as its session lasts.
                (true, true) if !member.is_static() => "it did not join the rebalance in time",
                (true, false) if member.owes_sync => "it did not collect its assignment in time",
                _ if turn.has_passed(member.expires_at) => "its session timed out",
                _ => continue,
            };
            info!(group = ?turn.group_id, member = ?member.record().id, reason, "removing a group member");
            evicted.push(member.record().id.clone());
        }
        for id in &evicted {
            self.members.remove(id, GroupError::UnknownMember, turn);
        }
        if !evicted.is_empty() {
            self.prepare_rebalance("a member timed out", turn);
        }
        if is_overdue && was_preparing {
            self.finish_joining(turn);
        } else {
            self.finish_joining_if_all_are_in(turn);
        }
    }

    /// Counts those that hold an id and have yet to use it.
    pub(in crate::group) fn has_members(&self) -> bool {
        !self.members.is_empty() || !self.pending.is_empty()
    }

    pub(in crate::group) fn summary(&self) -> Summary {
        Summary { state: self.state, protocol_type: self.protocol_type.clone() }
    }

    pub(in crate::group) fn describe(&self) -> Description {
        let protocol = (self.state == GroupState::Stable).then_some(self.protocol.as_str());
        let members = self.members.iter().map(|member| MemberDescription {
            assignment: protocol.map(|_| member.record().assignment.clone()).unwrap_or_default(),
            ..member.describe(protocol)
        });
        Description {
            summary: self.summary(),
            protocol: protocol.unwrap_or_default().to_owned(),
            members: members.collect(),
            is_assigned_by_server: false,
        }
    }

    /// Finds a caller among the members of the current generation.
    pub(super) fn authenticate(&mut self, caller: Caller<'_>) -> Result<&mut Member, GroupError> {
        let member = self.members.identify(caller.identity)?;
        if caller.generation == self.generation { Ok(member) } else { Err(GroupError::IllegalGeneration) }
    }

    pub(super) fn refuse_while(&self, state: GroupState) -> Result<(), GroupError> {
        if self.state == state { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// How much more this group may hold.
    pub(super) fn room_bytes(&self, turn: &Turn<'_>) -> usize {
        GROUP_MAX_BYTES.saturating_sub(self.bytes()).min(turn.spare_bytes)
    }

    pub(super) fn bytes(&self) -> usize {
        self.members.bytes() + self.pending.len() * PENDING_BYTES + self.protocol_type.len()
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.state == GroupState::Empty && self.pending.is_empty() && self.storing.is_none()
    }
}
