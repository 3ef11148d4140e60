//! A request of each kind about one topic and one group. Where a version can, it names the topic by id.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use pheme_broker::Topic;

use crate::groups::commit_request;
use crate::support::*;

pub(super) const TOPIC: &str = "orders";
pub(super) const GROUP: &str = "invoices";

pub(super) fn group_id() -> GroupId {
    GroupId(GROUP.into())
}

pub(super) fn end_of_epoch() -> OffsetForLeaderEpochRequest {
    let partitions = vec![OffsetForLeaderPartition::default()];
    let topic = OffsetForLeaderTopic::default().with_topic(name(TOPIC)).with_partitions(partitions);
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic])
}

pub(super) fn metadata_by_id(topic: &Topic, version: i16) -> MetadataRequest {
    if version < 10 {
        return metadata_request([TOPIC]);
    }
    let asked = MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id.0);
    MetadataRequest::default().with_topics(Some(vec![asked]))
}

pub(super) fn all_metadata(version: i16) -> MetadataRequest {
    MetadataRequest::default().with_topics((version == 0).then(Vec::new))
}

pub(super) fn describe_configs(kind: i8, name: &'static str) -> DescribeConfigsRequest {
    let resource =
        DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub(super) fn producer_id() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

pub(super) fn create_topic() -> CreateTopicsRequest {
    let topic =
        CreatableTopic::default().with_name(name(TOPIC)).with_num_partitions(1).with_replication_factor(1);
    CreateTopicsRequest::default().with_topics(vec![topic])
}

pub(super) fn delete_topic(topic: &Topic, version: i16) -> DeleteTopicsRequest {
    if version < 6 {
        return DeleteTopicsRequest::default().with_topic_names(vec![name(TOPIC)]);
    }
    DeleteTopicsRequest::default().with_topics(vec![DeleteTopicState::default().with_topic_id(topic.id.0)])
}

pub(super) fn find_coordinator(version: i16) -> FindCoordinatorRequest {
    let request = FindCoordinatorRequest::default();
    if version < 4 {
        request.with_key(GROUP.into())
    } else {
        request.with_coordinator_keys(vec![GROUP.into()])
    }
}

pub(super) fn commit(topic: &Topic) -> OffsetCommitRequest {
    commit_request(GROUP, topic, 0)
}

pub(super) fn fetch_offsets(topic: &Topic, version: i16) -> OffsetFetchRequest {
    if version < 8 {
        let asked = OffsetFetchRequestTopic::default().with_name(name(TOPIC)).with_partition_indexes(vec![0]);
        return OffsetFetchRequest::default().with_group_id(group_id()).with_topics(Some(vec![asked]));
    }
    let asked = OffsetFetchRequestTopics::default().with_name(name(TOPIC)).with_topic_id(topic.id.0);
    let topics = Some(vec![asked.with_partition_indexes(vec![0])]);
    let group = OffsetFetchRequestGroup::default().with_group_id(group_id()).with_topics(topics);
    OffsetFetchRequest::default().with_groups(vec![group])
}

pub(super) fn code_of_offset(response: OffsetFetchResponse) -> i16 {
    match response.groups.first() {
        Some(group) => group.topics[0].partitions[0].error_code,
        None => response.topics[0].partitions[0].error_code,
    }
}

pub(super) fn describe_group() -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![group_id()])
}

/// From a member that the group does not know, so that it is answered at once.
pub(super) fn join() -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id("unknown".into())
        .with_session_timeout_ms(60_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())])
}
