//! ListGroups and DescribeGroups.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse, GroupId, ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use pheme_broker::access::{Action, Resource};
use pheme_broker::group::{Description, GroupState};

use super::of_group;
use crate::api::{Context, lookup};

/// As opposed to the groups of Kafka 4's `consumer` protocol, where the broker makes the assignments.
const GROUP_TYPE: &str = "classic";
/// The state of a group that does not exist.
const DEAD: &str = "Dead";

const NOT_FOUND_SINCE: i16 = 6;

/// Only this node's groups, as in Kafka: clients ask every node.
pub(in crate::api) async fn list(context: Context<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let mut response = ListGroupsResponse::default();
    if !passes(&request.types_filter, GROUP_TYPE) {
        return response;
    }
    // A filter may be long, so it is searched once for each state and not for each group.
    let mut verdicts = HashMap::new();
    for (id, summary) in context.broker.groups().list() {
        let state = state_name(summary.state);
        if *verdicts.entry(state).or_insert_with(|| passes(&request.states_filter, state))
            && context.session.may(Action::Describe, Resource::Group(&id))
        {
            let group = ListedGroup::default()
                .with_group_id(GroupId(id.into()))
                .with_protocol_type(summary.protocol_type.into())
                .with_group_state(state.into())
                .with_group_type(GROUP_TYPE.into());
            response.groups.push(group);
        }
    }
    response
}

fn passes(filter: &[StrBytes], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(name))
}

pub(in crate::api) async fn describe(
    context: Context<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let groups = lookup::distinct(request.groups, GroupId::clone).into_iter().map(|(id, _)| {
        let permission = context.session.authorize(Action::Describe, Resource::Group(&id));
        let found =
            permission.and_then(|()| context.broker.groups().describe(&id).map_err(|error| of_group(&error)));
        let mut group = match found {
            Ok(Some(description)) => described(description),
            Ok(None) => absent(context.version),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations {
            group.authorized_operations = context.session.group_operations(&id);
        }
        group.with_group_id(id)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

fn described(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.member_id.into())
            .with_group_instance_id(member.instance_id.map(StrBytes::from))
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_member_metadata(member.metadata.into())
            .with_member_assignment(member.assignment.into())
    });
    DescribedGroup::default()
        .with_group_state(state_name(group.summary.state).into())
        .with_protocol_type(group.summary.protocol_type.into())
        .with_protocol_data(group.protocol.into())
        .with_members(members.collect())
}

fn absent(version: i16) -> DescribedGroup {
    let group = DescribedGroup::default().with_group_state(DEAD.into());
    if version < NOT_FOUND_SINCE {
        return group;
    }
    group
        .with_error_code(ResponseError::GroupIdNotFound.code())
        .with_error_message(Some("there is no such group".into()))
}

fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::PreparingRebalance => "PreparingRebalance",
        GroupState::CompletingRebalance => "CompletingRebalance",
        GroupState::Stable => "Stable",
    }
}
