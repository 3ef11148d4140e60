//! Joining and leaving a group, subscribing, and hearing of assignments.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::coordinator::{Answer, Call};
use super::limits::{MEMBER_NAME_MAX_BYTES, SESSION_TIMEOUT_DEFAULT_MS, SESSION_TIMEOUT_MS};
use super::records::{Badge, Change, Join, Outcome, Placed, Resubscribe};
use super::{AssignedError, Destination, Move};
use crate::{Broker, Once, Topic};

/// A request to be a member.
#[derive(Clone, Debug, Default)]
pub struct Joining {
    /// A name that no member of the group has. Without one, one is made up.
    pub name: Option<String>,
    /// The topics to subscribe to.
    pub topics: Vec<String>,
    /// Where to begin in them.
    pub start: Start,
    /// How long it may be silent before it is removed.
    pub session_timeout_ms: Option<u32>,
}

/// Where a group begins in a partition in which it has no offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the oldest message.
    #[default]
    Earliest,
    /// At the present end, which is committed in the same step as the subscription.
    Latest,
}

/// Who claims to be a member.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    /// The group.
    pub group: &'a str,
    /// The id that it was given.
    pub member_id: &'a str,
    /// The account that it is logged in as, which must be the one that joined.
    pub account: &'a str,
}

impl Caller<'_> {
    pub(super) fn badge(self) -> Result<Badge, AssignedError> {
        Badge::parse(self.member_id, self.account).ok_or(AssignedError::UnknownMember)
    }
}

/// A member's place in its group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Its id. One that joins again gets another.
    pub member_id: String,
    /// Its name.
    pub name: String,
    /// Grows whenever `topics` changes.
    pub version: u64,
    /// How long it may be silent.
    pub session_timeout_ms: u32,
    /// What it subscribes to, in order of name.
    pub topics: Vec<Share>,
}

/// A member's part of one topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// The topic.
    pub topic: String,
    /// The partitions that it owns, in order. With none, it is waiting for another member to leave.
    pub partitions: Vec<i32>,
}

impl Broker {
    /// Makes a member, which belongs to `account`. The group need not exist.
    pub async fn join_group(
        &self,
        group: &str,
        account: &str,
        joining: Joining,
        once: Option<Once>,
    ) -> Result<Assignment, AssignedError> {
        let name = joining.name.unwrap_or_else(|| format!("member-{:012x}", fastrand::u64(..1 << 48)));
        if !(1..=MEMBER_NAME_MAX_BYTES).contains(&name.len()) {
            return Err(AssignedError::InvalidName);
        }
        let session_timeout_ms = joining.session_timeout_ms.unwrap_or(SESSION_TIMEOUT_DEFAULT_MS);
        if !SESSION_TIMEOUT_MS.contains(&session_timeout_ms) {
            return Err(AssignedError::InvalidSessionTimeout);
        }
        // The account is what keeps others out, so the nonce need be no secret.
        let badge = Badge { name, nonce: fastrand::u64(..), account: account.into() };
        let added = self.starts_in(&joining.topics, joining.start).await?;
        let join = Change::Join(Join { badge, session_timeout_ms, added });
        self.change_group(group, join, once).await.map(assignment_of)
    }

    /// Changes the topics that a member subscribes to. It need not have those that it drops.
    pub async fn resubscribe(
        &self,
        caller: Caller<'_>,
        added: &[String],
        dropped: Vec<String>,
        start: Start,
        once: Option<Once>,
    ) -> Result<Assignment, AssignedError> {
        let change =
            Resubscribe { badge: caller.badge()?, added: self.starts_in(added, start).await?, dropped };
        self.change_group(caller.group, Change::Resubscribe(change), once).await.map(assignment_of)
    }

    /// Removes a member, whose partitions pass to the others.
    pub async fn leave_group(&self, caller: Caller<'_>, once: Option<Once>) -> Result<(), AssignedError> {
        self.change_group(caller.group, Change::Leave(caller.badge()?), once).await.map(drop)
    }

    /// A member's assignment, as soon as it is not of `version` or `wait` has passed. The member counts
    /// as alive for as long as this is awaited.
    pub async fn watch_assignment(
        &self,
        caller: Caller<'_>,
        version: Option<u64>,
        wait: Duration,
    ) -> Result<Assignment, AssignedError> {
        let deadline = Instant::now() + wait;
        loop {
            let wait = deadline.duration_since(Instant::now());
            let call = Call::Watch { group: caller.group.into(), badge: caller.badge()?, version, wait };
            let Answer::Watched(assignment) = self.call_coordinator(caller.group, call).await? else {
                unreachable!("a watch is answered as one")
            };
            if wait.is_zero() || version != Some(assignment.version) {
                return Ok(assignment);
            }
        }
    }

    async fn starts_in(&self, topics: &[String], start: Start) -> Result<Placed, AssignedError> {
        let names = BTreeSet::from_iter(topics);
        if start == Start::Latest {
            let to_end =
                |topic: &String| Move { topic: topic.clone(), partition: None, to: Destination::Latest };
            return self.place(&Vec::from_iter(names.into_iter().map(to_end))).await;
        }
        let mut placed = Placed::default();
        for name in names {
            placed.topics.insert(name.clone(), self.existing_topic(name).await?.id.to_bytes());
        }
        Ok(placed)
    }

    /// A topic may have been made through another node a moment ago.
    pub(super) async fn existing_topic(&self, name: &str) -> Result<Arc<Topic>, AssignedError> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        self.cluster().catch_up().await?;
        self.topic(name).ok_or_else(|| AssignedError::UnknownTopic(name.into()))
    }
}

fn assignment_of(outcome: Outcome) -> Assignment {
    let Outcome::Assigned(assignment) = outcome else { unreachable!("a subscription gives an assignment") };
    assignment
}
