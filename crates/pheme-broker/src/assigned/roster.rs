//! One group's members, and the partitions that each owns.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::assignor::{self, Holding};
use super::limits::{GROUP_BYTES, MEMBER_BYTES, PARTITION_BYTES, SUBSCRIPTION_BYTES};
use super::records::{Badge, SavedMember, SavedSubscription};
use super::{AssignedError, Assignment, Share};
use crate::{Partition, Topic, TopicId};

/// A clone shares each member until that member changes.
#[derive(Clone, Default)]
pub(super) struct Roster {
    members: BTreeMap<Arc<str>, Arc<Member>>,
}

#[derive(Clone)]
pub(super) struct Member {
    pub(super) badge: Badge,
    pub(super) session_timeout_ms: u32,
    /// Lower for those that joined earlier.
    rank: u64,
    pub(super) version: u64,
    /// In order of the topics' names.
    pub(super) subscriptions: Vec<Subscription>,
}

#[derive(Clone)]
pub(super) struct Subscription {
    pub(super) topic: Arc<Topic>,
    pub(super) partitions: Vec<i32>,
}

impl Roster {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    /// In order of name.
    pub(super) fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.members.values()
    }

    pub(super) fn named(&self, name: &str) -> Option<&Arc<Member>> {
        self.members.get(name)
    }

    pub(super) fn identify(&self, badge: &Badge) -> Result<&Arc<Member>, AssignedError> {
        self.named(&badge.name).filter(|member| member.badge == *badge).ok_or(AssignedError::UnknownMember)
    }

    pub(super) fn admit(&mut self, badge: Badge, session_timeout_ms: u32) {
        let rank = self.members().map(|member| member.rank + 1).max().unwrap_or(0);
        self.insert(Member { badge, session_timeout_ms, rank, version: 1, subscriptions: Vec::new() });
    }

    fn insert(&mut self, member: Member) {
        self.members.insert(member.badge.name.as_str().into(), Arc::new(member));
    }

    pub(super) fn remove(&mut self, badge: &Badge) -> Result<(), AssignedError> {
        self.identify(badge)?;
        self.members.remove(badge.name.as_str());
        Ok(())
    }

    /// A topic that is both added and dropped stays, with its partitions.
    pub(super) fn resubscribe(
        &mut self,
        badge: &Badge,
        added: &BTreeMap<&str, Arc<Topic>>,
        dropped: &[String],
    ) -> Result<(), AssignedError> {
        let old = self.identify(badge)?.clone();
        let mut topics =
            BTreeMap::from_iter(old.subscriptions.iter().map(|old| (&*old.topic.name, old.clone())));
        for name in dropped.iter().filter(|name| !added.contains_key(name.as_str())) {
            topics.remove(name.as_str());
        }
        for (name, topic) in added {
            topics
                .entry(name)
                .or_insert_with(|| Subscription { topic: topic.clone(), partitions: Vec::new() });
        }
        if !topics.keys().copied().eq(old.subscriptions.iter().map(|old| &*old.topic.name)) {
            let (badge, subscriptions) = (badge.clone(), topics.into_values().collect());
            self.insert(Member { badge, subscriptions, version: old.version + 1, ..*old });
        }
        Ok(())
    }

    /// This roster without the topic, if anyone subscribes to that.
    pub(super) fn without_topic(&self, topic: TopicId) -> Option<Self> {
        let has_it = |member: &Member| member.subscriptions.iter().any(|held| held.topic.id == topic);
        let mut roster = self.members().any(|member| has_it(member)).then(|| self.clone())?;
        for member in roster.members.values_mut().filter(|member| has_it(member)) {
            let member = Arc::make_mut(member);
            member.subscriptions.retain(|held| held.topic.id != topic);
            member.version += 1;
        }
        Some(roster)
    }

    pub(super) fn reassign(&mut self) {
        let topics = self.topics();
        let place = |held: &Subscription| topics.partition_point(|topic| topic.name < held.topic.name);
        let mut members = Vec::from_iter(self.members.values_mut());
        members.sort_unstable_by_key(|member| member.rank);
        let holding =
            |held: &Subscription| Holding { topic: place(held), partitions: held.partitions.clone() };
        let mut holdings: Vec<Vec<_>> =
            members.iter().map(|member| member.subscriptions.iter().map(holding).collect()).collect();
        assignor::assign(&Vec::from_iter(topics.iter().map(|topic| topic.partition_count())), &mut holdings);

        for (member, holdings) in members.into_iter().zip(holdings) {
            if member.subscriptions.iter().zip(&holdings).any(|(old, new)| old.partitions != new.partitions) {
                let member = Arc::make_mut(member);
                member.version += 1;
                for (held, new) in member.subscriptions.iter_mut().zip(holdings) {
                    held.partitions = new.partitions;
                }
            }
        }
    }

    /// Those that anyone subscribes to, in order of name.
    fn topics(&self) -> Vec<Arc<Topic>> {
        let mut topics = BTreeMap::new();
        for held in self.members().flat_map(|member| &member.subscriptions) {
            topics.insert(&held.topic.name, &held.topic);
        }
        topics.into_values().cloned().collect()
    }

    /// What it is counted as, whether or not its partitions have been assigned yet.
    pub(super) fn weight_bytes(&self, group: &str) -> usize {
        if self.is_empty() {
            return 0;
        }
        let of_member = |member: &Arc<Member>| {
            MEMBER_BYTES + 2 * member.badge.name.len() + member.subscriptions.len() * SUBSCRIPTION_BYTES
        };
        let partitions: usize = self.topics().iter().map(|topic| topic.partition_count() as usize).sum();
        GROUP_BYTES
            + group.len()
            + self.members().map(of_member).sum::<usize>()
            + partitions * PARTITION_BYTES
    }

    pub(super) fn save(&self) -> Vec<SavedMember> {
        let mut members = Vec::from_iter(self.members());
        members.sort_unstable_by_key(|member| member.rank);
        let subscription = |held: &Subscription| SavedSubscription {
            topic_id: held.topic.id.to_bytes(),
            partitions: held.partitions.clone(),
        };
        let save = |member: &Arc<Member>| SavedMember {
            badge: member.badge.clone(),
            session_timeout_ms: member.session_timeout_ms,
            version: member.version,
            subscriptions: member.subscriptions.iter().map(subscription).collect(),
        };
        members.into_iter().map(save).collect()
    }

    pub(super) fn restore(saved: Vec<SavedMember>, topic: impl Fn(TopicId) -> Option<Arc<Topic>>) -> Self {
        let subscription = |saved: SavedSubscription| {
            Some(Subscription {
                topic: topic(TopicId::from_slice(&saved.topic_id))?,
                partitions: saved.partitions,
            })
        };
        let mut roster = Self::default();
        for (rank, SavedMember { badge, session_timeout_ms, version, subscriptions }) in (0..).zip(saved) {
            let subscriptions = subscriptions.into_iter().filter_map(subscription).collect();
            roster.insert(Member { badge, session_timeout_ms, rank, version, subscriptions });
        }
        roster
    }
}

impl Member {
    pub(super) fn assignment(&self) -> Assignment {
        let share = |held: &Subscription| Share {
            topic: held.topic.name.clone(),
            partitions: held.partitions.clone(),
        };
        Assignment {
            member_id: self.badge.member_id(),
            name: self.badge.name.clone(),
            version: self.version,
            session_timeout_ms: self.session_timeout_ms,
            topics: self.subscriptions.iter().map(share).collect(),
        }
    }

    pub(super) fn subscription(&self, topic: &str) -> Option<&Subscription> {
        let found = self.subscriptions.binary_search_by(|held| held.topic.name.as_str().cmp(topic));
        found.ok().map(|index| &self.subscriptions[index])
    }

    pub(super) fn owned(&self, topic: &str, index: i32) -> Option<Partition> {
        let held = self.subscription(topic).filter(|held| held.partitions.binary_search(&index).is_ok())?;
        held.topic.partition(index)
    }

    /// The same, or else what the member could have named.
    pub(super) fn check_owned(&self, topic: &str, partition: i32) -> Result<Partition, AssignedError> {
        if let Some(owned) = self.owned(topic, partition) {
            return Ok(owned);
        }
        let held = self.subscription(topic).ok_or_else(|| AssignedError::NotSubscribed(topic.into()))?;
        partition_of(&held.topic, partition)?;
        Err(AssignedError::NotOwner { topic: topic.into(), partition, owned: held.partitions.clone() })
    }
}

pub(super) fn partition_of(topic: &Topic, partition: i32) -> Result<Partition, AssignedError> {
    let count = topic.partition_count();
    let unknown = || AssignedError::UnknownPartition { topic: topic.name.clone(), partition, count };
    topic.partition(partition).ok_or_else(unknown)
}
