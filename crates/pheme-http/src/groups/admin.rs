//! Listing, showing, resetting and deleting groups of both kinds.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use pheme_broker::access::{Action, Resource};
use pheme_broker::assigned::{self, GroupReport, Occupancy};
use pheme_broker::{Offset, Timestamp};
use pheme_client::api::groups::{
    Destination, GroupDetail, GroupList, GroupMember, GroupState, GroupSummary, Move, Offsets, Progress,
    Reset,
};

use super::{check_reading, shown_positions, shown_share};
use crate::extract::{Change, Path};
use crate::login::Caller;
use crate::problem::Problem;
use crate::reply::Json;

/// List the groups that the caller has any permission on, with their lag
#[utoipa::path(get, path = "/v1/groups", responses((status = OK, description = "The groups", body = GroupList)))]
pub(super) async fn list(caller: Caller) -> Result<Json<GroupList>, Problem> {
    let mut groups = Vec::new();
    let visit = |report: GroupReport| {
        if caller.principal.check(Action::Describe, Resource::Group(&report.name)).is_ok() {
            groups.push(summary(detail(&caller, report)));
        }
    };
    caller.broker.visit_groups(visit).await?;
    groups.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(Json(GroupList { groups }))
}

/// Show a group's members, offsets and lag
#[utoipa::path(get, path = "/v1/groups/{group}", responses((status = OK, description = "The group", body = GroupDetail)))]
pub(super) async fn show(caller: Caller, Path(group): Path<String>) -> Result<Json<GroupDetail>, Problem> {
    caller.check(Action::Describe, Resource::Group(&group))?;
    Ok(Json(detail(&caller, caller.broker.group_report(&group).await?)))
}

/// Delete the offsets of a group that has no members
#[utoipa::path(delete, path = "/v1/groups/{group}", responses((status = NO_CONTENT, description = "It is gone")))]
pub(super) async fn delete(
    Path(group): Path<String>,
    Change { caller, once, .. }: Change,
) -> Result<StatusCode, Problem> {
    caller.check(Action::Manage, Resource::Group(&group))?;
    caller.broker.delete_group(&group, once).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Set offsets of a group that has no members
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/reset",
    request_body = Reset,
    responses((status = OK, description = "The offsets that were set", body = Offsets))
)]
pub(super) async fn reset(
    Path(group): Path<String>,
    Change { caller, body, once, .. }: Change<Reset>,
) -> Result<Json<Offsets>, Problem> {
    check_reading(&caller, &group, body.moves.iter().map(|wanted| &wanted.topic))?;
    let moves = body.moves.into_iter().map(|Move { topic, partition, to }| {
        let to = match to {
            Destination::Earliest => assigned::Destination::Earliest,
            Destination::Latest => assigned::Destination::Latest,
            Destination::Offset(offset) => assigned::Destination::Offset(Offset(offset)),
            Destination::Time(time) => assigned::Destination::Time(Timestamp(time)),
        };
        assigned::Move { topic, partition, to }
    });
    let moves = Vec::from_iter(moves);
    Ok(Json(Offsets { offsets: shown_positions(caller.broker.reset_group(&group, &moves, once).await?) }))
}

/// Without the topics that the caller has no permission on.
fn detail(caller: &Caller, report: GroupReport) -> GroupDetail {
    let is_visible = |topic: &str| caller.principal.check(Action::Describe, Resource::Topic(topic)).is_ok();
    let members = Vec::from_iter(report.members.into_iter().map(|member| GroupMember {
        member_id: member.member_id,
        name: member.name,
        topics: member.topics.into_iter().filter(|share| is_visible(&share.topic)).map(shown_share).collect(),
    }));
    let rows = report.partitions.into_iter().filter(|row| is_visible(&row.topic));
    let partitions = Vec::from_iter(rows.map(|row| Progress {
        lag: row.lag(),
        partition: row.partition.index(),
        committed: row.committed.map(|committed| committed.0),
        end: row.bounds.map(|bounds| bounds.end.0),
        owner: row.owner.map(|owner| members[owner].member_id.clone()),
        topic: row.topic,
    }));
    let state = match report.occupancy {
        Occupancy::Empty => GroupState::Empty,
        Occupancy::Assigned => GroupState::Assigned,
        Occupancy::Kafka => GroupState::Kafka,
        Occupancy::KafkaRebalancing => GroupState::KafkaRebalancing,
    };
    GroupDetail {
        name: report.name,
        state,
        members,
        lag: partitions.iter().map(|row| row.lag).sum(),
        partitions,
    }
}

fn summary(group: GroupDetail) -> GroupSummary {
    let GroupDetail { name, state, members, partitions, lag } = group;
    let topics = Vec::from_iter(BTreeSet::from_iter(partitions.into_iter().map(|row| row.topic)));
    GroupSummary { name, state, members: members.len() as u32, topics, lag }
}
