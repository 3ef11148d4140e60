//! A group's members, with the tallies that keep a join from having to visit all of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Ticket, Turn};
use crate::group::limits::{ENTRY_OVERHEAD_BYTES, MEMBER_OVERHEAD_BYTES};
use crate::group::records::MemberRecord;
use crate::group::{GroupError, Identity, MemberDescription, Profile};

#[derive(Debug)]
pub(super) struct Member {
    record: MemberRecord,
    /// Its unanswered join while the group prepares, or sync while it completes. A member cannot send
    /// heartbeats while it waits, so its session does not run out.
    pub(super) waiting: Option<Ticket>,
    /// It has yet to ask for its assignment in this generation.
    pub(super) owes_sync: bool,
    pub(super) expires_at: Instant,
}

impl Member {
    pub(super) fn record(&self) -> &MemberRecord {
        &self.record
    }

    pub(super) fn is_static(&self) -> bool {
        self.record.profile.instance_id.is_some()
    }

    pub(super) fn renew(&mut self, turn: &mut Turn<'_>) {
        self.expires_at = turn.deadline(self.record.profile.session_timeout_ms);
    }

    /// Ends its wait, if it is waiting, so that its session runs again.
    pub(super) fn release(&mut self, turn: &mut Turn<'_>) -> Option<Ticket> {
        self.waiting.take().inspect(|_| self.renew(turn))
    }

    pub(super) fn refuse(&mut self, error: GroupError, turn: &mut Turn<'_>) {
        if let Some(ticket) = self.release(turn) {
            turn.answer(ticket, Err(error));
        }
    }

    /// Describes it with its metadata for `protocol`, if one is given, and without its assignment.
    pub(super) fn describe(&self, protocol: Option<&str>) -> MemberDescription {
        let profile = &self.record.profile;
        let offered = profile.protocols.iter().find(|offered| Some(offered.name.as_str()) == protocol);
        MemberDescription {
            member_id: self.record.id.clone(),
            instance_id: profile.instance_id.clone(),
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            metadata: offered.map(|offered| offered.metadata.clone()).unwrap_or_default(),
            assignment: Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    members: BTreeMap<String, Member>,
    /// Member ids by instance id.
    instances: BTreeMap<String, String>,
    /// How many members offer each protocol.
    support: BTreeMap<String, usize>,
    bytes: usize,
}

impl Roster {
    /// Adds a member, whose session starts now.
    pub(super) fn insert(&mut self, record: MemberRecord, turn: &mut Turn<'_>) -> &mut Member {
        self.bytes += profile_bytes(&record.id, &record.profile) + record.assignment.len();
        for name in protocol_names(&record.profile) {
            *self.support.entry(name.to_owned()).or_default() += 1;
        }
        if let Some(instance_id) = &record.profile.instance_id {
            self.instances.insert(instance_id.clone(), record.id.clone());
        }
        let expires_at = turn.deadline(record.profile.session_timeout_ms);
        let entry = self.members.entry(record.id.clone());
        entry.insert_entry(Member { record, waiting: None, owes_sync: false, expires_at }).into_mut()
    }

    /// Removes a member. If it was waiting for an answer, it gets `error`.
    pub(super) fn remove(
        &mut self,
        id: &str,
        error: GroupError,
        turn: &mut Turn<'_>,
    ) -> Option<MemberRecord> {
        let mut member = self.members.remove(id)?;
        member.refuse(error, turn);
        let record = member.record;
        self.bytes -= profile_bytes(id, &record.profile) + record.assignment.len();
        for name in protocol_names(&record.profile) {
            match self.support.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.support.remove(name)),
            }
        }
        if let Some(instance_id) = &record.profile.instance_id {
            self.instances.remove(instance_id);
        }
        Some(record)
    }

    /// Finds the member that a caller claims to be.
    pub(super) fn identify(&mut self, identity: Identity<'_>) -> Result<&mut Member, GroupError> {
        if let Some(instance_id) = identity.instance_id
            && self.holder_of(instance_id).ok_or(GroupError::UnknownMember)? != identity.member_id
        {
            return Err(GroupError::FencedInstance);
        }
        self.get_mut(identity.member_id).ok_or(GroupError::UnknownMember)
    }

    /// The id of the member that now stands for a static instance.
    pub(super) fn holder_of(&self, instance_id: &str) -> Option<&str> {
        self.instances.get(instance_id).map(String::as_str)
    }

    pub(super) fn all_offer(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.members.len()
    }

    /// Each member votes for its favourite among the protocols that all offer. The leader breaks ties.
    pub(super) fn elect_protocol(&self, leader_id: &str) -> Option<&str> {
        let mut votes = BTreeMap::<&str, usize>::new();
        for favourite in self.iter().filter_map(|member| self.candidates(member).next()) {
            *votes.entry(favourite).or_default() += 1;
        }
        self.candidates(self.get(leader_id)?).min_by_key(|name| Reverse(votes.get(name)))
    }

    fn candidates<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a str> {
        let names = member.record.profile.protocols.iter().map(|protocol| protocol.name.as_str());
        names.filter(|name| self.all_offer(name))
    }

    /// Replaces every assignment, unless they would grow by more than `room_bytes`.
    pub(super) fn assign(
        &mut self,
        assignments: &[(&str, &[u8])],
        room_bytes: usize,
    ) -> Result<(), GroupError> {
        let assignments: BTreeMap<_, _> = assignments.iter().copied().collect();
        let share = |member: &Member| assignments.get(member.record.id.as_str()).copied().unwrap_or_default();
        let old_bytes: usize = self.iter().map(|member| member.record.assignment.len()).sum();
        let new_bytes: usize = self.iter().map(|member| share(member).len()).sum();
        if new_bytes > old_bytes + room_bytes {
            return Err(GroupError::AssignmentsTooLarge);
        }
        self.bytes = self.bytes - old_bytes + new_bytes;
        self.iter_mut().for_each(|member| member.record.assignment = share(member).to_vec());
        Ok(())
    }

    /// How long the slowest member may take over one phase of a rebalance.
    pub(super) fn rebalance_timeout_ms(&self) -> u32 {
        self.iter().map(|member| member.record.profile.rebalance_timeout_ms).max().unwrap_or(0)
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.members.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.members.get_mut(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.members.values_mut()
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

/// What a member is counted as, apart from its assignment.
pub(super) fn profile_bytes(id: &str, profile: &Profile) -> usize {
    let protocols = profile.protocols.iter();
    MEMBER_OVERHEAD_BYTES
        + id.len()
        + profile.instance_id.as_ref().map_or(0, String::len)
        + profile.client_id.len()
        + profile.client_host.len()
        + protocols.map(|offer| ENTRY_OVERHEAD_BYTES + offer.name.len() + offer.metadata.len()).sum::<usize>()
}

/// A set, since a client may list a protocol twice.
fn protocol_names(profile: &Profile) -> BTreeSet<&str> {
    profile.protocols.iter().map(|protocol| protocol.name.as_str()).collect()
}
