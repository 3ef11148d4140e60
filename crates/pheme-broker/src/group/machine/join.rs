//! The first half of a rebalance: members join, and a generation is formed from them.

use std::mem;

use tracing::{debug, info, warn};
use uuid::Uuid;

use super::group::PENDING_BYTES;
use super::persist::Sequel;
use super::roster::{Member, profile_bytes};
use super::{Answer, Group, Ticket, Turn};
use crate::group::limits::{
    CLIENT_ID_MAX_BYTES, FIRST_GENERATION_DELAY_MS, MEMBERS_MAX, NAME_MAX_BYTES, PROTOCOLS_MAX,
    SESSION_TIMEOUT_MS,
};
use crate::group::records::MemberRecord;
use crate::group::{Generation, GroupError, GroupState, Identity, JoinRequest, Joined, Profile};

impl Group {
    /// Takes a join, to be answered now or later. If the member needs an id, it is made from `unique`.
    pub(in crate::group) fn join(
        &mut self,
        ticket: Ticket,
        request: JoinRequest,
        unique: Uuid,
        turn: &mut Turn<'_>,
    ) {
        if let Err(error) = self.try_join(ticket, request, unique, turn) {
            turn.refuse_join(ticket, error);
        }
    }

    fn try_join(
        &mut self,
        ticket: Ticket,
        mut request: JoinRequest,
        unique: Uuid,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        vet(&mut request)?;
        let is_compatible = (self.members.is_empty() || request.protocol_type == self.protocol_type)
            && request.profile.protocols.iter().any(|protocol| self.members.all_offer(&protocol.name));
        if !is_compatible || request.protocol_type.is_empty() {
            return Err(GroupError::InconsistentProtocol);
        }
        let instance_id = request.profile.instance_id.as_deref();
        let Some(id) = request.member_id.take() else {
            let id = format!("{}-{unique}", instance_id.unwrap_or(&request.profile.client_id));
            return match instance_id.map(|instance_id| self.members.holder_of(instance_id)) {
                Some(Some(old_id)) => self.take_over(ticket, old_id.to_owned(), id, request, turn),
                None if request.can_confirm_id => self.reserve(id, &request.profile, turn),
                _ => self.admit(ticket, id, request, turn),
            };
        };
        if instance_id.is_none() && self.pending.contains_key(&id) {
            self.admit(ticket, id, request, turn)
        } else {
            self.rejoin(ticket, id, request.profile, turn)
        }
    }

    /// Hands out an id for the client to come back with.
    fn reserve(&mut self, id: String, profile: &Profile, turn: &mut Turn<'_>) -> Result<(), GroupError> {
        self.check_room_for(&id, PENDING_BYTES, turn)?;
        self.pending.insert(id.clone(), turn.deadline(profile.session_timeout_ms));
        Err(GroupError::MemberIdRequired(id))
    }

    fn admit(
        &mut self,
        ticket: Ticket,
        id: String,
        request: JoinRequest,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        self.check_room_for(&id, profile_bytes(&id, &request.profile), turn)?;
        self.pending.remove(&id);
        if self.members.is_empty() {
            self.protocol_type = request.protocol_type;
            self.leader_id.clone_from(&id);
            self.gathering_until = Some(turn.deadline(FIRST_GENERATION_DELAY_MS));
        }
        self.members
            .insert(MemberRecord { id: id.clone(), profile: request.profile, assignment: Vec::new() }, turn);
        self.await_generation(ticket, &id, "a member joined", turn);
        Ok(())
    }

    fn check_room_for(&self, id: &str, bytes: usize, turn: &Turn<'_>) -> Result<(), GroupError> {
        let has_place =
            self.members.len() + self.pending.len() < MEMBERS_MAX || self.pending.contains_key(id);
        if has_place && bytes <= self.room_bytes(turn) { Ok(()) } else { Err(GroupError::Full) }
    }

    fn rejoin(
        &mut self,
        ticket: Ticket,
        id: String,
        mut profile: Profile,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        let member = self
            .members
            .identify(Identity { member_id: &id, instance_id: profile.instance_id.as_deref() })?;
        let known = &member.record().profile;
        profile.instance_id.clone_from(&known.instance_id);
        let is_unchanged = known.protocols == profile.protocols;
        // A member that asks again with nothing new has only missed its answer. But the leader of a
        // stable group rejoins to reassign, as when a topic has gained partitions.
        let is_repeat = match self.state {
            GroupState::CompletingRebalance => is_unchanged,
            GroupState::Stable => is_unchanged && id != self.leader_id,
            GroupState::Empty | GroupState::PreparingRebalance => false,
        };
        if is_repeat {
            member.renew(turn);
            turn.answer(ticket, Ok(Answer::Joined(self.joined(&id))));
        } else {
            self.replace(&id, &id, profile, GroupError::RebalanceInProgress, turn)?;
            self.await_generation(ticket, &id, "a member rejoined", turn);
        }
        Ok(())
    }

    /// A static member has restarted: it gets its old place under a new id, which fences the old process.
    fn take_over(
        &mut self,
        ticket: Ticket,
        old_id: String,
        id: String,
        request: JoinRequest,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        self.replace(&old_id, &id, request.profile, GroupError::FencedInstance, turn)?;
        let old_leader_id = self.leader_id.clone();
        if old_leader_id == old_id {
            self.leader_id.clone_from(&id);
        }
        // While completing, the leader is assigning work to the old id, so it has to start again.
        if self.state != GroupState::Stable
            || self.members.elect_protocol(&self.leader_id) != Some(&self.protocol)
        {
            self.await_generation(ticket, &id, "a static member restarted", turn);
            return Ok(());
        }
        let joined = if request.can_skip_assignment {
            Joined { skip_assignment: id == self.leader_id, ..self.joined(&id) }
        } else {
            // The only way to keep an older client from assigning is not to tell it that it leads.
            Joined { leader_id: old_leader_id, members: Vec::new(), ..self.joined(&id) }
        };
        self.store(Sequel::Takeover(ticket, Box::new(joined)), turn);
        Ok(())
    }

    /// Gives a member's assignment to a new id and profile. What it was waiting for is refused with `error`.
    fn replace(
        &mut self,
        old_id: &str,
        id: &str,
        profile: Profile,
        error: GroupError,
        turn: &mut Turn<'_>,
    ) -> Result<(), GroupError> {
        let old_bytes =
            self.members.get(old_id).map_or(0, |old| profile_bytes(old_id, &old.record().profile));
        if profile_bytes(id, &profile) > old_bytes + self.room_bytes(turn) {
            return Err(GroupError::Full);
        }
        let old = self.members.remove(old_id, error, turn).ok_or(GroupError::UnknownMember)?;
        self.members.insert(MemberRecord { id: id.to_owned(), profile, ..old }, turn);
        Ok(())
    }

    fn await_generation(&mut self, ticket: Ticket, id: &str, reason: &'static str, turn: &mut Turn<'_>) {
        self.prepare_rebalance(reason, turn);
        self.members.get_mut(id).expect("the member was just added").waiting = Some(ticket);
        // The clock is stopped if the last deadline found only absent static members.
        if self.deadline.is_none() {
            self.deadline = Some(turn.deadline(self.members.rebalance_timeout_ms()));
        }
        self.finish_joining_if_all_are_in(turn);
    }

    /// Starts a rebalance, unless one is being prepared already.
    pub(super) fn prepare_rebalance(&mut self, reason: &'static str, turn: &mut Turn<'_>) {
        if mem::replace(&mut self.state, GroupState::PreparingRebalance) == GroupState::PreparingRebalance {
            return;
        }
        debug!(group = ?turn.group_id, generation = self.generation.0, reason, "rebalancing a group");
        self.members.iter_mut().for_each(|member| member.refuse(GroupError::RebalanceInProgress, turn));
        self.deadline = Some(turn.deadline(self.members.rebalance_timeout_ms()));
    }

    pub(super) fn finish_joining_if_all_are_in(&mut self, turn: &mut Turn<'_>) {
        self.gathering_until.take_if(|&mut until| self.members.is_empty() || turn.has_passed(until));
        if self.state == GroupState::PreparingRebalance
            && self.gathering_until.is_none()
            && self.pending.is_empty()
            && self.members.iter().all(|member| member.waiting.is_some())
        {
            self.finish_joining(turn);
        }
    }

    /// Forms the next generation from the members there are.
    pub(super) fn finish_joining(&mut self, turn: &mut Turn<'_>) {
        // The leader stays if it has joined. With only absent static members there is nobody to lead.
        let has_joined = |member: &&Member| member.waiting.is_some();
        let incumbent = self.members.get(&self.leader_id).filter(has_joined);
        self.leader_id = match incumbent.or_else(|| self.members.iter().find(has_joined)) {
            Some(leader) => leader.record().id.clone(),
            None if self.members.is_empty() => String::new(),
            None => return,
        };
        // Negative generations mean "none" to clients.
        self.generation = Generation(self.generation.0.checked_add(1).unwrap_or(1));
        self.protocol = self.members.elect_protocol(&self.leader_id).unwrap_or_default().to_owned();
        let (generation, members) = (self.generation.0, self.members.len());
        info!(group = ?turn.group_id, generation, members, protocol = ?self.protocol, "a group has a new generation");
        if self.members.is_empty() {
            self.state = GroupState::Empty;
            self.deadline = None;
            return self.store(Sequel::Nothing, turn);
        }
        self.state = GroupState::CompletingRebalance;
        self.is_assigned = false;
        self.deadline = Some(turn.deadline(self.members.rebalance_timeout_ms()));
        let mut joiners = Vec::new();
        for member in self.members.iter_mut() {
            member.owes_sync = true;
            joiners.extend(member.release(turn).map(|ticket| (ticket, member.record().id.clone())));
        }
        for (ticket, id) in joiners {
            turn.answer(ticket, Ok(Answer::Joined(self.joined(&id))));
        }
    }

    fn joined(&self, id: &str) -> Joined {
        let members = self.members.iter().map(|member| member.describe(Some(&self.protocol)));
        Joined {
            generation: self.generation,
            member_id: id.to_owned(),
            leader_id: self.leader_id.clone(),
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            members: if id == self.leader_id { members.collect() } else { Vec::new() },
            skip_assignment: false,
        }
    }
}

impl Turn<'_> {
    /// The protocol carries only a code, so a reason that the code does not tell is logged.
    pub(in crate::group) fn refuse_join(&mut self, ticket: Ticket, error: GroupError) {
        if matches!(error, GroupError::Full | GroupError::InvalidProfile | GroupError::AssignedByServer) {
            warn!(group = ?self.group_id, %error, "refused a group member");
        }
        self.answer(ticket, Err(error));
    }
}

/// Holds a request to the limits that do not depend on its group.
fn vet(request: &mut JoinRequest) -> Result<(), GroupError> {
    let profile = &mut request.profile;
    if !SESSION_TIMEOUT_MS.contains(&profile.session_timeout_ms) {
        return Err(GroupError::InvalidSessionTimeout);
    }
    let protocols = profile.protocols.iter().map(|protocol| &protocol.name);
    let mut names = protocols.chain(&profile.instance_id).chain([&request.protocol_type]);
    if profile.protocols.len() > PROTOCOLS_MAX || names.any(|name| name.len() > NAME_MAX_BYTES) {
        return Err(GroupError::InvalidProfile);
    }
    profile.client_id.truncate(profile.client_id.floor_char_boundary(CLIENT_ID_MAX_BYTES));
    profile.client_id.shrink_to_fit();
    Ok(())
}
