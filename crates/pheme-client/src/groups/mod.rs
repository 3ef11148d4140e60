//! The client's calls for consumer groups. A [`Member`] is the convenient way to read as part of one.

mod member;

use std::time::Duration;

use reqwest::Method;

pub use self::member::Member;
use crate::api::groups::{
    Assignment, AssignmentQuery, GroupDetail, GroupList, GroupSummary, Joining, Move, Offsets, Poll, Polled,
    Position, Reset, SubscriptionChange,
};
use crate::{Client, Error};

impl Client {
    /// The groups that this account has any permission on, Kafka's included, in order of name.
    pub async fn groups(&self) -> Result<Vec<GroupSummary>, Error> {
        Ok(self.request(Method::GET, &["groups"]).fetch::<GroupList>().await?.groups)
    }

    /// A group's members, offsets and lag.
    pub async fn group(&self, name: &str) -> Result<GroupDetail, Error> {
        self.request(Method::GET, &["groups", name]).fetch().await
    }

    /// Sets offsets of a group that has no members, and returns them. The group need not exist.
    pub async fn reset_group(&self, name: &str, moves: Vec<Move>) -> Result<Vec<Position>, Error> {
        let request = self.request(Method::POST, &["groups", name, "reset"]).json(&Reset { moves });
        Ok(request.fetch::<Offsets>().await?.offsets)
    }

    /// Deletes the offsets of a group that has no members.
    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        self.request(Method::DELETE, &["groups", name]).fetch().await
    }

    /// Joins a group. Unlike with [`Client::member`], it is for the caller to keep the place alive.
    pub async fn join_group(&self, group: &str, joining: &Joining) -> Result<Assignment, Error> {
        self.request(Method::POST, &["groups", group, "members"]).json(joining).fetch().await
    }

    /// A member's assignment, at once or when it changes. The member counts as alive meanwhile.
    pub async fn assignment(
        &self,
        group: &str,
        member_id: &str,
        query: AssignmentQuery,
    ) -> Result<Assignment, Error> {
        let request = self.request(Method::GET, &["groups", group, "members", member_id]);
        request.query(&query).waiting(duration_of(query.wait_ms)).fetch().await
    }

    /// Changes the topics that a member subscribes to.
    pub async fn change_subscription(
        &self,
        group: &str,
        member_id: &str,
        change: &SubscriptionChange,
    ) -> Result<Assignment, Error> {
        self.request(Method::PATCH, &["groups", group, "members", member_id]).json(change).fetch().await
    }

    /// Reads from the partitions that a member owns.
    pub async fn poll_group(&self, group: &str, member_id: &str, poll: &Poll) -> Result<Polled, Error> {
        let request = self.request(Method::POST, &["groups", group, "members", member_id, "poll"]);
        request.json(poll).waiting(duration_of(poll.wait_ms)).fetch().await
    }

    /// Commits all of these offsets, or none if the member does not own one of their partitions.
    pub async fn commit_offsets(&self, group: &str, member_id: &str, offsets: &Offsets) -> Result<(), Error> {
        let request = self.request(Method::POST, &["groups", group, "members", member_id, "commit"]);
        request.json(offsets).fetch().await
    }

    /// Removes a member, whose partitions pass to the others.
    pub async fn leave_group(&self, group: &str, member_id: &str) -> Result<(), Error> {
        self.request(Method::DELETE, &["groups", group, "members", member_id]).fetch().await
    }
}

fn duration_of(wait_ms: Option<u32>) -> Duration {
    Duration::from_millis(wait_ms.unwrap_or(0).into())
}
