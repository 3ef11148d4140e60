//! One shard's groups, and the commands that change them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::limits::{GROUP_MAX_BYTES, SHARD_MAX_BYTES};
use super::records::{Badge, Change, Commit, Join, Mark, Outcome, Placed, Resubscribe, SavedGroup};
use super::roster::{Member, Roster, partition_of};
use super::sessions::{Departure, Sessions};
use super::{AssignedCommand, AssignedError, AssignedReply, AssignedSnapshot, Assignment};
use crate::group::limits::MEMBERS_MAX;
use crate::shard::Shard;
use crate::{Offset, Partition, Topic, TopicId};

/// Part of a shard's state machine. It holds only groups that have members.
#[derive(Default)]
pub(crate) struct AssignedStore {
    pub(super) groups: BTreeMap<Arc<str>, Arc<Roster>>,
    weight_bytes: usize,
    /// Not replicated, and no command's outcome depends on it.
    pub(super) sessions: Sessions,
}

type Topics<'a> = BTreeMap<&'a str, Arc<Topic>>;

impl AssignedStore {
    pub(crate) fn has(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(|name| &**name)
    }

    pub(crate) fn assignments(&self, group: &str) -> Option<Vec<Assignment>> {
        Some(self.groups.get(group)?.members().map(|member| member.assignment()).collect())
    }

    pub(super) fn member(&self, group: &str, badge: &Badge) -> Result<&Arc<Member>, AssignedError> {
        self.groups.get(group).ok_or(AssignedError::UnknownMember)?.identify(badge)
    }

    /// A copy to change, so that a refusal leaves nothing behind.
    fn draft(&self, group: &str) -> Roster {
        self.groups.get(group).map(|roster| Roster::clone(roster)).unwrap_or_default()
    }

    /// The weight of all groups if this one had `roster`.
    fn weight_with(&self, group: &str, roster: &Roster) -> usize {
        let old_bytes = self.groups.get(group).map_or(0, |old| old.weight_bytes(group));
        self.weight_bytes - old_bytes + roster.weight_bytes(group)
    }

    fn has_room_for(&self, group: &str, roster: &Roster) -> bool {
        roster.len() <= MEMBERS_MAX
            && roster.weight_bytes(group) <= GROUP_MAX_BYTES
            && self.weight_with(group, roster) <= SHARD_MAX_BYTES
    }

    /// Assigns the partitions among a group's new members, and tells those whom that affects.
    fn install(&mut self, group: &str, mut roster: Roster, departure: Departure) {
        roster.reassign();
        self.weight_bytes = self.weight_with(group, &roster);
        let (name, old) = self.groups.remove_entry(group).unwrap_or_else(|| (group.into(), Arc::default()));
        self.sessions.note_change(&name, &old, &roster, departure);
        if !roster.is_empty() {
            self.groups.insert(name, Arc::new(roster));
        }
    }

    /// Ends every subscription to a deleted topic.
    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
        let changed =
            self.groups.iter().filter_map(|(name, old)| Some((name.clone(), old.without_topic(topic)?)));
        for (name, roster) in changed.collect::<Vec<_>>() {
            self.install(&name, roster, Departure::Left);
        }
    }

    pub(crate) fn freeze(&self) -> impl FnOnce() -> AssignedSnapshot + use<> {
        let groups = self.groups.clone();
        move || {
            let saved = groups
                .iter()
                .map(|(name, roster)| SavedGroup { name: name.to_string(), members: roster.save() });
            AssignedSnapshot { groups: saved.collect() }
        }
    }

    pub(crate) fn restore(snapshot: AssignedSnapshot, topic: impl Fn(TopicId) -> Option<Arc<Topic>>) -> Self {
        let mut store = Self::default();
        for saved in snapshot.groups {
            let roster = Roster::restore(saved.members, &topic);
            store.weight_bytes += roster.weight_bytes(&saved.name);
            store.groups.insert(saved.name.into(), Arc::new(roster));
        }
        store
    }
}

impl Shard {
    pub(crate) fn change_assigned(&mut self, command: AssignedCommand) -> AssignedReply {
        let group = command.group.as_str();
        match command.change.expect("the store's format version covers its commands") {
            Change::Join(_) | Change::Reset(_) | Change::Delete(())
                if command.has_kafka_members || self.groups.has_members(group) =>
            {
                Err(AssignedError::HasKafkaMembers)
            }
            Change::Reset(_) | Change::Delete(()) if self.assigned.has(group) => {
                Err(AssignedError::HasMembers)
            }
            Change::Join(Join { badge, session_timeout_ms, added }) => {
                let mut roster = self.assigned.draft(group);
                if roster.named(&badge.name).is_some() {
                    return Err(AssignedError::NameTaken(badge.name));
                }
                roster.admit(badge.clone(), session_timeout_ms);
                self.resubscribe(group, roster, &Resubscribe { badge, added, dropped: Vec::new() })
            }
            Change::Resubscribe(change) => self.resubscribe(group, self.assigned.draft(group), &change),
            Change::Leave(badge) => self.remove_members(group, &[badge], Departure::Left),
            Change::TimeOut(silent) => self.remove_members(group, &silent.badges, Departure::TimedOut),
            Change::Commit(commit) => self.commit_as_member(group, commit),
            Change::Reset(placed) => {
                let offsets = locate(&self.topics_of(&placed)?, &placed.marks)?;
                self.set_offsets(group, &offsets).map(|()| Outcome::Marked(placed.marks))
            }
            Change::Delete(()) if self.groups.remove(group) => Ok(Outcome::Done),
            Change::Delete(()) => Err(AssignedError::UnknownGroup),
        }
    }

    fn resubscribe(&mut self, group: &str, mut roster: Roster, change: &Resubscribe) -> AssignedReply {
        let added = self.topics_of(&change.added)?;
        roster.resubscribe(&change.badge, &added, &change.dropped)?;
        if !self.assigned.has_room_for(group, &roster) {
            return Err(AssignedError::Full);
        }
        let mut starts = locate(&added, &change.added.marks)?;
        starts.retain(|&(partition, _)| self.groups.offset(group, partition).is_none());
        self.set_offsets(group, &starts)?;
        self.assigned.install(group, roster, Departure::Left);
        Ok(Outcome::Assigned(self.assigned.member(group, &change.badge)?.assignment()))
    }

    fn remove_members(&mut self, group: &str, badges: &[Badge], departure: Departure) -> AssignedReply {
        let mut roster = self.assigned.draft(group);
        if badges.iter().filter(|badge| roster.remove(badge).is_ok()).count() == 0 {
            return Err(AssignedError::UnknownMember);
        }
        self.assigned.install(group, roster, departure);
        Ok(Outcome::Done)
    }

    fn commit_as_member(&mut self, group: &str, mut commit: Commit) -> AssignedReply {
        let member = self.assigned.member(group, &commit.badge)?;
        if commit.skips_unowned {
            commit.marks.retain(|mark| member.owned(&mark.topic, mark.partition).is_some());
        }
        let check = |mark: &Mark| {
            let partition = member.check_owned(&mark.topic, mark.partition)?;
            match mark.taken_from {
                Some(from) if self.groups.offset(group, partition) > Some(Offset(from)) => {
                    Err(AssignedError::Overtaken)
                }
                _ => Ok((partition, Offset(mark.offset))),
            }
        };
        let offsets = commit.marks.iter().map(check).collect::<Result<Vec<_>, _>>()?;
        self.set_offsets(group, &offsets)?;
        // A repeat of the request needs to know which messages it took.
        commit.marks.retain(|mark| mark.taken_from.is_some());
        Ok(Outcome::Marked(commit.marks))
    }

    fn set_offsets(&mut self, group: &str, offsets: &[(Partition, Offset)]) -> Result<(), AssignedError> {
        self.groups.set_all(group, offsets).map_err(|_| AssignedError::Full)
    }

    fn topics_of<'a>(&self, placed: &'a Placed) -> Result<Topics<'a>, AssignedError> {
        let found = placed.topics.iter().map(|(name, id)| match self.topic(TopicId::from_slice(id)) {
            Some(topic) => Ok((name.as_str(), topic.clone())),
            None => Err(AssignedError::UnknownTopic(name.clone())),
        });
        found.collect()
    }
}

fn locate(topics: &Topics<'_>, marks: &[Mark]) -> Result<Vec<(Partition, Offset)>, AssignedError> {
    let locate = |mark: &Mark| {
        let topic =
            topics.get(&*mark.topic).ok_or_else(|| AssignedError::UnknownTopic(mark.topic.clone()))?;
        Ok((partition_of(topic, mark.partition)?, Offset(mark.offset)))
    };
    marks.iter().map(locate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assigned::records::SavedMember;

    fn roster(member_count: usize) -> Roster {
        let member = |number: usize| SavedMember {
            badge: Badge { name: number.to_string(), ..Badge::default() },
            ..SavedMember::default()
        };
        Roster::restore((0..member_count).map(member).collect(), |_| None)
    }

    #[test]
    fn a_group_and_a_shard_fill_up_and_have_room_again_when_members_go() {
        let (mut store, largest) = (AssignedStore::default(), roster(MEMBERS_MAX));
        assert!(!store.has_room_for("0", &roster(MEMBERS_MAX + 1)));
        let fitting = SHARD_MAX_BYTES / largest.weight_bytes("00");
        for group in (0..fitting).map(|number| format!("{number:02}")) {
            assert!(store.has_room_for(&group, &largest));
            store.install(&group, largest.clone(), Departure::Left);
        }
        let mut store = AssignedStore::restore(store.freeze()(), |_| None);
        assert!(store.has_room_for("00", &largest) && !store.has_room_for("xx", &largest));

        store.install("00", Roster::default(), Departure::Left);
        assert!(store.has_room_for("xx", &largest));
    }
}
