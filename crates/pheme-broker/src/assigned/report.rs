//! Groups of both kinds as an operator sees them: members, offsets and lag.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::coordinator::{Answer, Call};
use super::limits::REPORT_PAGE_ENTRIES;
use super::{AssignedError, Share};
use crate::group::{GroupState, Groups, MemberDescription, consumer};
use crate::{Bounds, Broker, Offset, Partition, TopicId};

/// A group in full.
#[derive(Clone, Debug)]
pub struct GroupReport {
    /// Its name.
    pub name: String,
    /// Who is in it.
    pub occupancy: Occupancy,
    /// Its members.
    pub members: Vec<MemberReport>,
    /// The partitions that have an owner or an offset, in order of topic and number.
    pub partitions: Vec<Progress>,
}

/// Who is in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Occupancy {
    /// Nobody.
    Empty,
    /// Members whose partitions the server assigns.
    Assigned,
    /// Kafka clients, each with its partitions.
    Kafka,
    /// Kafka clients that are dividing the partitions anew.
    KafkaRebalancing,
}

/// A member of either kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReport {
    /// Its id.
    pub member_id: String,
    /// Its name, or its Kafka client's.
    pub name: String,
    /// What it subscribes to and owns. Empty for a Kafka client that is rebalancing or is no consumer.
    pub topics: Vec<Share>,
}

/// How far a group has read in one partition.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The topic's name.
    pub topic: String,
    /// The partition.
    pub partition: Partition,
    /// The next offset to read, if one was committed.
    pub committed: Option<Offset>,
    /// The offsets that the partition holds, unless it has no leader.
    pub bounds: Option<Bounds>,
    /// Its owner's place among the members.
    pub owner: Option<usize>,
}

impl Progress {
    /// How many offsets are left to read.
    pub fn lag(&self) -> Option<u64> {
        let Bounds { start, end, .. } = self.bounds?;
        Some(end.0.abs_diff(self.committed.unwrap_or(start).clamp(start, end).0))
    }
}

/// What a coordinator knows of a group.
#[derive(Serialize, Deserialize)]
pub(super) struct Found {
    name: String,
    occupancy: Occupancy,
    members: Vec<MemberReport>,
    offsets: Vec<(TopicId, i32, Offset)>,
}

pub(super) fn find(groups: &Groups, name: String) -> Result<Option<Found>, AssignedError> {
    let Some(description) = groups.describe(&name)? else { return Ok(None) };
    let occupancy = match description.summary.state {
        _ if description.is_assigned_by_server => Occupancy::Assigned,
        GroupState::Empty => Occupancy::Empty,
        GroupState::Stable => Occupancy::Kafka,
        GroupState::PreparingRebalance | GroupState::CompletingRebalance => Occupancy::KafkaRebalancing,
    };
    let is_consumer = description.summary.protocol_type == consumer::PROTOCOL_TYPE;
    let member = |member: MemberDescription| MemberReport {
        topics: if is_consumer { consumer::shares_of(&member) } else { Vec::new() },
        member_id: member.member_id,
        name: member.client_id,
    };
    let members = description.members.into_iter().map(member).collect();
    let offsets = groups.all_committed(&name)?.into_iter();
    let offsets = offsets.map(|((topic, index), committed)| (topic, index, committed.offset())).collect();
    Ok(Some(Found { name, occupancy, members, offsets }))
}

pub(super) fn find_page(groups: &Groups, shard: u16, after: Option<String>) -> Result<Answer, AssignedError> {
    let (names, mut found, mut entries) = (groups.list_shard(shard)?, Vec::new(), 0);
    for (name, _) in names.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)) {
        if entries >= REPORT_PAGE_ENTRIES {
            return Ok(Answer::Found { groups: found, has_more: true });
        }
        if let Some(group) = find(groups, name.clone())? {
            let shares = group.members.iter().flat_map(|member| &member.topics);
            entries += 1 + group.members.len() + group.offsets.len();
            entries += shares.map(|share| 1 + share.partitions.len()).sum::<usize>();
            found.push(group);
        }
    }
    Ok(Answer::Found { groups: found, has_more: false })
}

impl Broker {
    /// A group of either kind. It exists while it has members or offsets.
    pub async fn group_report(&self, group: &str) -> Result<GroupReport, AssignedError> {
        let (mut reports, _) =
            self.reports(self.call_coordinator(group, Call::Describe(group.into())).await?).await;
        reports.pop().ok_or(AssignedError::UnknownGroup)
    }

    /// Shows `visit` every group of the cluster, in no particular order.
    pub async fn visit_groups(&self, mut visit: impl FnMut(GroupReport)) -> Result<(), AssignedError> {
        for shard in 0..self.shards() {
            let mut after = None;
            loop {
                let (reports, has_more) =
                    self.reports(self.call_leader(shard, Call::List(after)).await?).await;
                after = reports.last().map(|report| report.name.clone());
                reports.into_iter().for_each(&mut visit);
                if !has_more {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Also says whether the shard has more groups.
    async fn reports(&self, answer: Answer) -> (Vec<GroupReport>, bool) {
        let Answer::Found { groups, has_more } = answer else { unreachable!("groups were asked for") };
        if !groups.is_empty() {
            // If this fails, the worst is that a topic made a moment ago is left out.
            let _ = self.cluster().catch_up().await;
        }
        let mut reports = Vec::from_iter(groups.into_iter().map(|found| self.report(found)));
        let rows = reports.iter().flat_map(|report| &report.partitions);
        let partitions = Vec::from_iter(BTreeSet::from_iter(rows.map(|row| row.partition)));
        let bounds = self.bounds_of(partitions).await;
        for row in reports.iter_mut().flat_map(|report| &mut report.partitions) {
            row.bounds = bounds.get(&row.partition).copied();
        }
        (reports, has_more)
    }

    fn report(&self, found: Found) -> GroupReport {
        let Found { name, occupancy, members, offsets } = found;
        let mut rows = BTreeMap::new();
        let blank = |topic: &str, partition| Progress {
            topic: topic.into(),
            partition,
            committed: None,
            bounds: None,
            owner: None,
        };
        for (id, index, offset) in offsets {
            if let Some(topic) = self.topic_by_id(id)
                && let Some(partition) = topic.partition(index)
            {
                rows.insert(partition, Progress { committed: Some(offset), ..blank(&topic.name, partition) });
            }
        }
        for (owner, member) in members.iter().enumerate() {
            for share in &member.topics {
                let Some(topic) = self.topic(&share.topic) else { continue };
                for partition in share.partitions.iter().filter_map(|&index| topic.partition(index)) {
                    rows.entry(partition).or_insert_with(|| blank(&topic.name, partition)).owner =
                        Some(owner);
                }
            }
        }
        let mut partitions = Vec::from_iter(rows.into_values());
        partitions.sort_by(|one, other| one.topic.cmp(&other.topic));
        GroupReport { name, occupancy, members, partitions }
    }
}
