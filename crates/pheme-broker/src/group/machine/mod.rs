//! Kafka's classic group protocol, with no clock and no I/O: time is an argument, and what has to be
//! sent or stored is returned as [`Effect`]s.
//!
//! ```text
//!          a member joins                  all have joined,                 the leader's assignments
//!                                          or time is up                    are stored
//! Empty ------------------> Preparing ------------------------> Completing ------------------------> Stable
//!   ^                        |   ^                                  |                                  |
//!   +--- nobody is left -----+   +---- a member joins, leaves, changes its terms or times out ---------+
//! ```

mod group;
mod join;
mod persist;
mod roster;
mod sync;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use self::group::Group;
use super::limits::{ALL_GROUPS_MAX_BYTES, GROUP_OVERHEAD_BYTES};
use super::records::Membership;
use super::{GroupError, Joined, Synced};

/// Stands for a join or sync until it is answered, which happens exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ticket(pub(super) u64);

/// Something that the machine needs done, in the order given.
#[derive(Debug)]
pub(super) enum Effect {
    Answer(Ticket, Result<Answer, GroupError>),
    /// Make the membership durable, then call [`Group::stored`].
    Store(Membership),
}

#[derive(Debug)]
pub(super) enum Answer {
    Joined(Joined),
    Synced(Synced),
}

/// One step of one group: what it may know of the world, and what it asks of it.
pub(super) struct Turn<'a> {
    group_id: &'a str,
    now: Instant,
    /// How much more all groups together may hold.
    spare_bytes: usize,
    wake_at: Option<Instant>,
    effects: Vec<Effect>,
}

impl Turn<'_> {
    /// The time `timeout_ms` from now, by which the group will be woken.
    fn deadline(&mut self, timeout_ms: u32) -> Instant {
        let deadline = self.now + Duration::from_millis(timeout_ms.into());
        self.wake_by(deadline);
        deadline
    }

    /// Whether `deadline` has come. If not, the group will be woken by then.
    fn has_passed(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.wake_by(deadline);
        }
        deadline <= self.now
    }

    fn wake_by(&mut self, deadline: Instant) {
        self.wake_at = Some(self.wake_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    fn answer(&mut self, ticket: Ticket, answer: Result<Answer, GroupError>) {
        self.effects.push(Effect::Answer(ticket, answer));
    }
}

/// Every group that has members, and when each next needs attention.
///
/// A group has one alarm, set no later than its earliest deadline. Heartbeats only push deadlines back,
/// so they leave it alone: it rings early, about once a session, and is then set afresh.
#[derive(Debug, Default)]
pub(super) struct Coordinator {
    groups: BTreeMap<Arc<str>, Slot>,
    alarms: BTreeSet<(Instant, Arc<str>)>,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Slot {
    group: Group,
    alarm: Option<Instant>,
}

impl Coordinator {
    /// Runs `action` on a group. An unknown group starts out empty, and an empty one is forgotten.
    pub(super) fn step<T>(
        &mut self,
        group_id: &str,
        now: Instant,
        action: impl FnOnce(&mut Group, &mut Turn<'_>) -> T,
    ) -> (T, Vec<Effect>) {
        let (id, mut slot) =
            self.groups.remove_entry(group_id).unwrap_or_else(|| (group_id.into(), Slot::default()));
        let spare_bytes = ALL_GROUPS_MAX_BYTES.saturating_sub(self.bytes);
        let mut turn = Turn { group_id, now, spare_bytes, wake_at: slot.alarm, effects: Vec::new() };
        self.bytes -= charge(group_id, &slot.group);
        let outcome = action(&mut slot.group, &mut turn);
        self.bytes += charge(group_id, &slot.group);

        let alarm = turn.wake_at.filter(|_| !slot.group.is_vacant());
        if alarm != slot.alarm {
            if let Some(old) = slot.alarm {
                self.alarms.remove(&(old, id.clone()));
            }
            self.alarms.extend(alarm.map(|new| (new, id.clone())));
            slot.alarm = alarm;
        }
        if !slot.group.is_vacant() {
            self.groups.insert(id, slot);
        }
        (outcome, turn.effects)
    }

    /// Drops groups as they are, with no effects.
    pub(super) fn forget(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        for (id, slot) in self.groups.extract_if(.., |id, _| is_unwanted(id)) {
            self.bytes -= charge(&id, &slot.group);
            if let Some(alarm) = slot.alarm {
                self.alarms.remove(&(alarm, id));
            }
        }
    }

    /// When [`ring`](Self::ring) next has something to do.
    pub(super) fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|&(at, _)| at)
    }

    /// Enforces the deadlines of one group whose alarm is due, if there is one.
    pub(super) fn ring(&mut self, now: Instant) -> Option<(Arc<str>, Vec<Effect>)> {
        let (_, id) = self.alarms.first().filter(|&&(at, _)| at <= now)?.clone();
        let ((), effects) = self.step(&id, now, |group, turn| {
            turn.wake_at = None;
            group.enforce_deadlines(turn);
        });
        Some((id, effects))
    }

    pub(super) fn get(&self, group_id: &str) -> Option<&Group> {
        self.groups.get(group_id).map(|slot| &slot.group)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.groups.iter().map(|(id, slot)| (id.as_ref(), &slot.group))
    }
}

fn charge(group_id: &str, group: &Group) -> usize {
    if group.is_vacant() { 0 } else { GROUP_OVERHEAD_BYTES + group_id.len() + group.bytes() }
}
