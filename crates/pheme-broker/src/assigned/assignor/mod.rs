//! Divides partitions among a group's members. It knows no names, clock or storage.
//!
//! Each of a topic's subscribers gets the same number of its partitions, and some get one *extra*, from
//! the remainder. So a topic is always balanced, and the choice of who gets the extras is what balances
//! the group across topics. Only then are partitions named, and members keep what they can of theirs.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::mem;

/// Evening out settles within a few passes. This bounds the work, whatever the subscriptions are.
const PASSES_MAX: usize = 32;

/// A member's subscription to a topic, and the partitions that it has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// The topic's place among the partition counts.
    pub topic: usize,
    /// The partitions' numbers.
    pub partitions: Vec<i32>,
}

/// Gives each partition of every subscribed topic one owner, in place of what `members` held before.
///
/// `members` are in order of seniority, which settles ties, and the holdings of each are in order of
/// topic. What they held before may overlap or no longer exist. What they hold after is in order.
pub fn assign(partition_counts: &[u32], members: &mut [Vec<Holding>]) {
    let mut plan = Plan::new(partition_counts, members);
    plan.hand_out_extras();
    plan.even_out(Disturb::Nobody);
    plan.even_out(Disturb::Owners);
    for topic in &plan.topics {
        topic.name_partitions(members);
    }
}

/// How many partitions of each topic each member is to have.
struct Plan {
    topics: Vec<TopicPlan>,
    members: Vec<Load>,
}

struct TopicPlan {
    partition_count: usize,
    /// In order of seniority.
    seats: Vec<Seat>,
}

/// One subscriber of one topic.
struct Seat {
    member: usize,
    /// Its place among the member's holdings.
    holding: usize,
    had_extra: bool,
    has_extra: bool,
}

struct Load {
    partitions: usize,
    subscribed: Vec<usize>,
    /// The topics in which it is to have a partition.
    reading: BTreeSet<usize>,
}

/// Whose extras may be moved.
#[derive(Clone, Copy, PartialEq)]
enum Disturb {
    Nobody,
    Owners,
}

impl Plan {
    /// Everyone's even share, and no extras.
    fn new(partition_counts: &[u32], members: &[Vec<Holding>]) -> Self {
        let unseated = |&count| TopicPlan { partition_count: count as usize, seats: Vec::new() };
        let mut topics: Vec<_> = partition_counts.iter().map(unseated).collect();
        for (member, holdings) in members.iter().enumerate() {
            for (holding, &Holding { topic, .. }) in holdings.iter().enumerate() {
                topics[topic].seats.push(Seat { member, holding, had_extra: false, has_extra: false });
            }
        }
        for topic in &mut topics {
            let share = topic.even_share();
            for seat in &mut topic.seats {
                seat.had_extra = members[seat.member][seat.holding].partitions.len() > share;
            }
        }
        let load = |holdings: &Vec<Holding>| {
            let subscribed = Vec::from_iter(holdings.iter().map(|holding| holding.topic));
            Load {
                partitions: subscribed.iter().map(|&topic| topics[topic].even_share()).sum(),
                reading: subscribed.iter().copied().filter(|&topic| topics[topic].even_share() > 0).collect(),
                subscribed,
            }
        };
        Self { members: members.iter().map(load).collect(), topics }
    }

    /// Extras stay where they were, and the rest go to the least loaded.
    fn hand_out_extras(&mut self) {
        // Those that are sure to stay come first, so that the loads are known when there is a choice.
        for topic in 0..self.topics.len() {
            let owners = self.seats_by_load(topic, |seat| seat.had_extra);
            if owners.len() <= self.topics[topic].extras() {
                owners.into_iter().for_each(|seat| self.set_extra(topic, seat, true));
            }
        }
        for topic in 0..self.topics.len() {
            let mut candidates = self.seats_by_load(topic, |seat| !seat.has_extra);
            let plan = &self.topics[topic];
            candidates.sort_by_key(|&seat| !plan.seats[seat].had_extra);
            candidates.truncate(plan.extras() - (plan.seats.len() - candidates.len()));
            candidates.into_iter().for_each(|seat| self.set_extra(topic, seat, true));
        }
    }

    fn even_out(&mut self, disturb: Disturb) {
        for _ in 0..PASSES_MAX {
            let moves: usize = (0..self.topics.len()).map(|topic| self.move_extras(topic, disturb)).sum();
            if moves == 0 {
                return;
            }
        }
    }

    /// Moves a topic's extras from the most loaded to the least, and returns how many.
    fn move_extras(&mut self, topic: usize, disturb: Disturb) -> usize {
        let may_give = |seat: &Seat| seat.has_extra && (disturb == Disturb::Owners || !seat.had_extra);
        let mut givers = self.seats_by_load(topic, may_give);
        if givers.is_empty() {
            return 0;
        }
        let mut moves = 0;
        for taker in self.seats_by_load(topic, |seat| !seat.has_extra) {
            let Some(&giver) = givers.last() else { break };
            let plan = &self.topics[topic];
            let [from, to] = [giver, taker].map(|seat| &self.members[plan.seats[seat].member]);
            if from.partitions < to.partitions + 2 {
                break;
            }
            let would_evict = plan.even_share() == 0 && plan.seats[giver].had_extra;
            if !would_evict || from.reads_another_topic_of(to, topic) {
                givers.pop();
                self.set_extra(topic, giver, false);
                self.set_extra(topic, taker, true);
                moves += 1;
            }
        }
        moves
    }

    /// The least loaded first, and among equals the most senior.
    fn seats_by_load(&self, topic: usize, is_wanted: impl Fn(&Seat) -> bool) -> Vec<usize> {
        let seats = &self.topics[topic].seats;
        let mut wanted = Vec::from_iter((0..seats.len()).filter(|&seat| is_wanted(&seats[seat])));
        wanted.sort_by_key(|&seat| self.members[seats[seat].member].partitions);
        wanted
    }

    fn set_extra(&mut self, topic: usize, seat: usize, has_extra: bool) {
        let plan = &mut self.topics[topic];
        plan.seats[seat].has_extra = has_extra;
        let load = &mut self.members[plan.seats[seat].member];
        if has_extra {
            load.partitions += 1;
            load.reading.insert(topic);
        } else {
            load.partitions -= 1;
            if plan.even_share() == 0 {
                load.reading.remove(&topic);
            }
        }
    }
}

impl Load {
    /// A member is turned out of a topic only if it has more work that the other could do. Otherwise
    /// the two would merely change places, and it is the newcomer who should wait.
    fn reads_another_topic_of(&self, other: &Self, topic: usize) -> bool {
        if self.reading.len() <= other.subscribed.len() {
            self.reading.iter().any(|read| *read != topic && other.subscribed.binary_search(read).is_ok())
        } else {
            other.subscribed.iter().any(|wanted| *wanted != topic && self.reading.contains(wanted))
        }
    }
}

impl TopicPlan {
    fn even_share(&self) -> usize {
        self.partition_count.checked_div(self.seats.len()).unwrap_or(0)
    }

    fn extras(&self) -> usize {
        self.partition_count.checked_rem(self.seats.len()).unwrap_or(0)
    }

    /// Members keep their lowest partitions, and the senior ones get the lowest of those left.
    fn name_partitions(&self, members: &mut [Vec<Holding>]) {
        let quota = |seat: &Seat| self.even_share() + usize::from(seat.has_extra);
        let mut is_free = vec![true; self.partition_count];
        for seat in &self.seats {
            let partitions = &mut members[seat.member][seat.holding].partitions;
            partitions.sort_unstable();
            let mut claim = |&index: &i32| is_free.get_mut(index as usize).is_some_and(mem::take);
            *partitions = partitions.iter().copied().filter(&mut claim).take(quota(seat)).collect();
        }
        let mut free = (0..).zip(is_free).filter_map(|(index, is_free)| is_free.then_some(index));
        for seat in &self.seats {
            let partitions = &mut members[seat.member][seat.holding].partitions;
            partitions.extend(free.by_ref().take(quota(seat) - partitions.len()));
            partitions.sort_unstable();
        }
    }
}
