//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use pheme_broker::group::{GroupError, JoinRequest, Joined, Profile, Protocol, SyncRequest};

use super::{admit, caller, code, identity, outcome_code};
use crate::api::Context;

const CONFIRMED_IDS_SINCE: i16 = 4;
const NULL_PROTOCOL_SINCE: i16 = 7;
const SKIP_ASSIGNMENT_SINCE: i16 = 9;
const BATCH_LEAVE_SINCE: i16 = 3;

pub(in crate::api) async fn join(context: Context<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group_id, mut member_id) = (&request.group_id, request.member_id.clone());
    let joining = async {
        context.broker.groups().join(group_id, join_request(&context, &request)).await.map_err(|error| {
            if let GroupError::MemberIdRequired(id) = &error {
                member_id = id.clone().into();
            }
            code(&error)
        })
    };
    match while_admitted(&context, group_id, joining).await {
        Ok(joined) => join_response(joined),
        Err(code) => JoinGroupResponse::default()
            .with_error_code(code)
            .with_protocol_name((context.version < NULL_PROTOCOL_SINCE).then(StrBytes::new))
            .with_member_id(member_id),
    }
}

/// Checks the permission before `waiting` starts, and again before its outcome is shown.
async fn while_admitted<T>(
    context: &Context<'_>,
    group_id: &str,
    waiting: impl Future<Output = Result<T, i16>>,
) -> Result<T, i16> {
    admit(context, group_id)?;
    let outcome = waiting.await?;
    admit(context, group_id).map(|()| outcome)
}

fn join_request(context: &Context<'_>, request: &JoinGroupRequest) -> JoinRequest {
    let protocols = request.protocols.iter();
    let session_timeout_ms = u32::try_from(request.session_timeout_ms).unwrap_or(0);
    JoinRequest {
        member_id: (!request.member_id.is_empty()).then(|| request.member_id.to_string()),
        protocol_type: request.protocol_type.to_string(),
        profile: Profile {
            instance_id: request.group_instance_id.as_deref().map(str::to_owned),
            client_id: context.client_id.to_string(),
            // The slash is how Java prints an address, and tools expect it.
            client_host: format!("/{}", context.peer.ip().to_canonical()),
            session_timeout_ms,
            // Version 0 has one time-out for both, and this one then reads as -1.
            rebalance_timeout_ms: u32::try_from(request.rebalance_timeout_ms).unwrap_or(session_timeout_ms),
            protocols: protocols
                .map(|protocol| Protocol {
                    name: protocol.name.to_string(),
                    metadata: protocol.metadata.to_vec(),
                })
                .collect(),
        },
        can_confirm_id: context.version >= CONFIRMED_IDS_SINCE,
        can_skip_assignment: context.version >= SKIP_ASSIGNMENT_SINCE,
    }
}

fn join_response(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.member_id.into())
            .with_group_instance_id(member.instance_id.map(StrBytes::from))
            .with_metadata(member.metadata.into())
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation.0)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader_id.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}

pub(in crate::api) async fn sync(context: Context<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let assignments = request.assignments.iter();
    let sync = SyncRequest {
        caller: caller(&request.member_id, &request.group_instance_id, request.generation_id),
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: assignments.map(|share| (share.member_id.as_str(), &share.assignment[..])).collect(),
    };
    let response = SyncGroupResponse::default();
    let syncing =
        async { context.broker.groups().sync(&request.group_id, &sync).await.map_err(|error| code(&error)) };
    match while_admitted(&context, &request.group_id, syncing).await {
        Ok(synced) => response
            .with_protocol_type(Some(synced.protocol_type.into()))
            .with_protocol_name(Some(synced.protocol.into()))
            .with_assignment(synced.assignment.into()),
        Err(code) => response.with_error_code(code),
    }
}

pub(in crate::api) async fn heartbeat(context: Context<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
    let beat = || outcome_code(&context.broker.groups().heartbeat(&request.group_id, caller));
    HeartbeatResponse::default()
        .with_error_code(admit(&context, &request.group_id).err().unwrap_or_else(beat))
}

pub(in crate::api) async fn leave(context: Context<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let response = LeaveGroupResponse::default();
    if let Err(code) = admit(&context, &request.group_id) {
        return response.with_error_code(code);
    }
    let is_batch = context.version >= BATCH_LEAVE_SINCE;
    let members = if is_batch {
        request.members
    } else {
        vec![MemberIdentity::default().with_member_id(request.member_id)]
    };
    let leavers: Vec<_> =
        members.iter().map(|member| identity(&member.member_id, &member.group_instance_id)).collect();
    match context.broker.groups().leave(&request.group_id, &leavers) {
        Ok(outcomes) if is_batch => {
            let answers = members.into_iter().zip(&outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(outcome_code(outcome))
            });
            response.with_members(answers.collect())
        }
        Ok(outcomes) => response.with_error_code(outcome_code(&outcomes[0])),
        Err(error) => response.with_error_code(code(&error)),
    }
}
