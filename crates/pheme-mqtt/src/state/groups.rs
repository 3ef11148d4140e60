//! The groups of shared subscriptions. One exists for as long as a session subscribes to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Flight, Group, Lease, Mark, State, session_name, split_session_name};

#[derive(Clone, Default)]
pub(crate) struct Groups {
    /// Each with the number of its members, which is worked out from the sessions.
    by_name: BTreeMap<String, (Arc<Group>, usize)>,
    /// The leases of QoS 2 flights that have ended, until the keeper has acknowledged them.
    pub(crate) finished: BTreeMap<u64, Lease>,
    /// Numbers both.
    last_number: u64,
    /// Changes whenever a group comes or goes. It is this node's own.
    pub(crate) version: u64,
}

#[derive(prost::Message)]
pub(super) struct SavedGroups {
    #[prost(message, repeated, tag = 1)]
    groups: Vec<Group>,
    #[prost(btree_map = "uint64, message", tag = 2)]
    finished: BTreeMap<u64, Lease>,
    #[prost(uint64, tag = 3)]
    last_number: u64,
}

/// Each account has its own groups, so that none can take another's messages.
fn group_name(session: &str, filter: &str) -> String {
    session_name(split_session_name(session).0, filter)
}

impl Groups {
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Group>> {
        self.by_name.values().map(|(group, _)| group)
    }

    /// The group that this shared filter stands for in this session.
    pub(crate) fn of(&self, session: &str, filter: &str) -> Option<&Group> {
        self.by_name.get(&group_name(session, filter)).map(|(group, _)| &**group)
    }

    pub(super) fn save(self) -> SavedGroups {
        let groups = self.iter().map(|group| Group::clone(group)).collect();
        SavedGroups { groups, finished: self.finished, last_number: self.last_number }
    }

    /// The members join as their sessions are restored.
    pub(super) fn restore(SavedGroups { groups, finished, last_number }: SavedGroups) -> Self {
        let by_name = groups.into_iter().map(|group| (group.name.clone(), (Arc::new(group), 0))).collect();
        Self { by_name, finished, last_number, version: 0 }
    }
}

impl State {
    /// Adds a member, and makes the group with these starts if it is the first.
    pub(super) fn join_group(&mut self, session: &str, filter: &str, starts: Vec<Mark>) {
        let Groups { by_name, last_number, version, .. } = &mut self.groups;
        let make = |name: &String| {
            (*last_number, *version) = (*last_number + 1, *version + 1);
            self.changes.send_replace(());
            (Arc::new(Group { number: *last_number, name: name.clone(), starts }), 0)
        };
        by_name.entry(group_name(session, filter)).or_insert_with_key(make).1 += 1;
    }

    pub(super) fn leave_group(&mut self, session: &str, filter: &str) {
        let name = group_name(session, filter);
        let Some((_, members)) = self.groups.by_name.get_mut(&name) else { return };
        *members -= 1;
        if *members == 0 {
            self.groups.by_name.remove(&name);
            self.groups.version += 1;
            self.changes.send_replace(());
        }
    }

    /// Has the keeper acknowledge the leases of a session's flights, but for those that go on.
    pub(super) fn finish_leases(&mut self, number: u64, going_on: &[Flight]) {
        let lease = |flight: &Flight| flight.lease.as_deref().copied();
        let flights = self.sessions.get(&number).into_iter().flat_map(|it| &it.record.progress.flights);
        let going_on = BTreeSet::from_iter(going_on.iter().filter_map(lease));
        for lease in flights.filter_map(lease).filter(|lease| !going_on.contains(lease)) {
            self.groups.last_number += 1;
            self.groups.finished.insert(self.groups.last_number, lease);
            self.changes.send_replace(());
        }
    }
}
