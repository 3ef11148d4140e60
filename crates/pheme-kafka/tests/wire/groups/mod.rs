//! Consumer groups. The protocol's corners are tested in virtual time, beside the state machine.

mod cluster;
mod inspect;
mod membership;
mod offsets;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use pheme_broker::Topic;

use crate::support::*;

const GROUP: &str = "readers";
const SESSION_MS: i32 = 60_000;

fn group_id(id: &str) -> GroupId {
    GroupId(id.to_owned().into())
}

/// A consumer with a connection of its own. It is assigned its own name.
struct Member {
    client: Client,
    version: i16,
    request: JoinGroupRequest,
    generation: i32,
}

impl Member {
    async fn new(server: &TestServer, name: &str) -> Self {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name("range".into())
            .with_metadata(name.to_owned().into());
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(GROUP))
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(FOR_EVER_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        Self { client: server.client().await, version: 9, request, generation: -1 }
    }

    async fn new_static(server: &TestServer, name: &str) -> Self {
        let mut member = Self::new(server, name).await;
        member.request.group_instance_id = Some(name.to_owned().into());
        member
    }

    /// The only member of a stable group.
    async fn alone(server: &TestServer, group: &str) -> Self {
        let mut member = Self::new(server, "alone").await;
        member.request.group_id = group_id(group);
        member.settle().await;
        member
    }

    fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    async fn join(&mut self) -> JoinGroupResponse {
        loop {
            let response = self.client.call(self.version, &self.request).await;
            self.request.member_id = response.member_id.clone();
            self.generation = response.generation_id;
            if response.error_code != ResponseError::MemberIdRequired.code() {
                return response;
            }
        }
    }

    fn sync_request(&self, joined: &JoinGroupResponse) -> SyncGroupRequest {
        let assignments = joined.members.iter().map(|member| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(member.metadata.clone())
        });
        SyncGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_assignments(assignments.collect())
    }

    /// Joins and syncs until it has an assignment.
    async fn settle(&mut self) -> JoinGroupResponse {
        loop {
            let joined = self.join().await;
            assert_eq!(joined.error_code, 0);
            let synced = self.client.call(5, &self.sync_request(&joined)).await;
            if synced.error_code != ResponseError::RebalanceInProgress.code() {
                assert_eq!((synced.error_code, &synced.assignment), (0, &self.request.protocols[0].metadata));
                return joined;
            }
        }
    }

    /// Sends heartbeats until it is told of a rebalance, and takes part in it.
    async fn follow(&mut self) -> JoinGroupResponse {
        eventually(async || self.heartbeat().await == Some(ResponseError::RebalanceInProgress)).await;
        self.settle().await
    }

    fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
    }

    async fn heartbeat(&mut self) -> Option<ResponseError> {
        ResponseError::try_from_code(self.client.call(4, &self.heartbeat_request()).await.error_code)
    }

    fn leave_request(&self, version: i16) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(self.request.group_id.clone());
        match version {
            ..3 => request.with_member_id(self.id()),
            _ => request.with_members(vec![MemberIdentity::default().with_member_id(self.id())]),
        }
    }

    fn commit_request(&self, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        commit_request(&self.request.group_id, topic, offset)
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id())
    }
}

/// A commit to a topic's first partition, from a reader that is not a member.
pub(crate) fn commit_request(group: &str, topic: &Topic, offset: i64) -> OffsetCommitRequest {
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(&topic.name))
        .with_topic_id(topic.id.0)
        .with_partitions(vec![OffsetCommitRequestPartition::default().with_committed_offset(offset)]);
    OffsetCommitRequest::default().with_group_id(group_id(group)).with_topics(vec![topic])
}

async fn commit(client: &mut Client, request: &OffsetCommitRequest) -> Option<ResponseError> {
    ResponseError::try_from_code(client.call(8, request).await.topics[0].partitions[0].error_code)
}

async fn describe(server: &TestServer, group: &str) -> DescribedGroup {
    let request = DescribeGroupsRequest::default().with_groups(vec![group_id(group)]);
    server.client().await.call(5, &request).await.groups.remove(0)
}

async fn reaches_state(server: &TestServer, state: &str) {
    eventually(async || describe(server, GROUP).await.group_state.as_str() == state).await;
}
