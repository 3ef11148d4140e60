//! Committing a group's offsets, setting them from outside, and deleting them.

use std::collections::BTreeMap;

use super::records::{Change, Commit, Mark, Outcome, Placed};
use super::roster::partition_of;
use super::{AssignedError, Caller};
use crate::{Broker, Offset, Once, Timestamp, Unavailable};

/// A place in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The next offset to read.
    pub offset: Offset,
}

/// A new offset for one partition, or for all of a topic's.
#[derive(Clone, Debug)]
pub struct Move {
    /// The topic.
    pub topic: String,
    /// Only this partition.
    pub partition: Option<i32>,
    /// Where to.
    pub to: Destination,
}

/// Where an offset is moved to.
#[derive(Clone, Copy, Debug)]
pub enum Destination {
    /// The partition's start.
    Earliest,
    /// Its end.
    Latest,
    /// This offset, which must be within those.
    Offset(Offset),
    /// The first message of this time or later, or else the end.
    Time(Timestamp),
}

impl Broker {
    /// Commits all of these, or none if the member does not own one of their partitions.
    pub async fn commit_as_member(
        &self,
        caller: Caller<'_>,
        positions: Vec<Position>,
        once: Option<Once>,
    ) -> Result<(), AssignedError> {
        self.commit_marks(caller, marks_of(positions)?, false, once).await.map(drop)
    }

    /// Returns those of the marks that took messages.
    pub(super) async fn commit_marks(
        &self,
        caller: Caller<'_>,
        marks: Vec<Mark>,
        skips_unowned: bool,
        once: Option<Once>,
    ) -> Result<Vec<Mark>, AssignedError> {
        let commit = Commit { badge: caller.badge()?, marks, skips_unowned };
        self.change_group(caller.group, Change::Commit(commit), once).await.map(Outcome::into_marks)
    }

    /// Sets offsets of a group that has no members of either kind, and returns them. It need not exist.
    pub async fn reset_group(
        &self,
        group: &str,
        moves: &[Move],
        once: Option<Once>,
    ) -> Result<Vec<Position>, AssignedError> {
        let marks =
            self.change_group(group, Change::Reset(self.place(moves).await?), once).await?.into_marks();
        let position =
            |Mark { topic, partition, offset, .. }| Position { topic, partition, offset: Offset(offset) };
        Ok(marks.into_iter().map(position).collect())
    }

    /// Deletes the offsets of a group that has no members of either kind.
    pub async fn delete_group(&self, group: &str, once: Option<Once>) -> Result<(), AssignedError> {
        self.change_group(group, Change::Delete(()), once).await.map(drop)
    }

    /// Works out the offsets that moves stand for.
    pub(super) async fn place(&self, moves: &[Move]) -> Result<Placed, AssignedError> {
        let (mut placed, mut wanted) = (Placed::default(), BTreeMap::new());
        for Move { topic: name, partition, to } in moves {
            let topic = self.existing_topic(name).await?;
            placed.topics.insert(name.clone(), topic.id.to_bytes());
            for index in partition.map_or(0..=topic.partition_count() as i32 - 1, |only| only..=only) {
                if wanted.insert((name, index), (partition_of(&topic, index)?, *to)).is_some() {
                    return Err(AssignedError::NamedTwice { topic: name.clone(), partition: index });
                }
            }
        }
        let partitions = Vec::from_iter(wanted.values().map(|&(partition, _)| partition));
        let all_bounds = self.bounds_of(partitions).await;
        for ((topic, index), (partition, to)) in wanted {
            let (topic, bounds) = (topic.clone(), *all_bounds.get(&partition).ok_or(Unavailable)?);
            let Offset(offset) = match to {
                Destination::Earliest => bounds.start,
                Destination::Latest => bounds.end,
                Destination::Offset(offset) if (bounds.start..=bounds.end).contains(&offset) => offset,
                Destination::Offset(offset) => {
                    return Err(AssignedError::OutOfRange { topic, partition: index, offset, bounds });
                }
                Destination::Time(time) => {
                    self.offset_for_time(partition, time).await?.map_or(bounds.end, |found| found.offset)
                }
            };
            placed.marks.push(Mark { topic, partition: index, offset, taken_from: None });
        }
        Ok(placed)
    }
}

impl Outcome {
    pub(super) fn into_marks(self) -> Vec<Mark> {
        let Self::Marked(marks) = self else { unreachable!("a change of offsets gives marks") };
        marks
    }
}

pub(super) fn marks_of(positions: Vec<Position>) -> Result<Vec<Mark>, AssignedError> {
    let mark = |Position { topic, partition, offset: Offset(offset) }| match offset {
        0.. => Ok(Mark { topic, partition, offset, taken_from: None }),
        _ => Err(AssignedError::NegativeOffset),
    };
    positions.into_iter().map(mark).collect()
}
