//! OffsetFetch. Answers are worked out in the layout of version 8, which can hold several groups.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use pheme_broker::Broker;
use pheme_broker::group::Committed;

use crate::api::{Context, lookup};

const BATCHES_SINCE: i16 = 8;
const TOPIC_IDS_SINCE: i16 = 10;

/// Without transactions every offset is stable, so `require_stable` changes nothing.
pub(in crate::api) async fn answer(context: Context<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let response = OffsetFetchResponse::default();
    if context.version >= BATCHES_SINCE {
        let groups = lookup::distinct(request.groups, |group| group.group_id.clone());
        let answers = groups.into_iter().map(|(group, _)| {
            let topics = offsets_of(&context, &group.group_id, group.topics);
            OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_topics(topics)
        });
        return response.with_groups(answers.collect());
    }
    let asked = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    response
        .with_topics(offsets_of(&context, &request.group_id, asked).into_iter().map(in_old_layout).collect())
}

/// The offsets that are asked for, or all of the group's if no list is given.
fn offsets_of(
    context: &Context<'_>,
    group_id: &str,
    asked: Option<Vec<OffsetFetchRequestTopics>>,
) -> Vec<OffsetFetchResponseTopics> {
    let broker = context.broker;
    let Some(asked) = asked else { return all_offsets_of(broker, group_id) };
    // Four bytes ask for kilobytes of metadata, so a partition is answered only once.
    let mut answered = HashSet::new();
    let topics = asked.into_iter().map(|asked| {
        let topic = if context.version >= TOPIC_IDS_SINCE {
            lookup::by_id(broker, asked.topic_id)
        } else {
            lookup::by_name(broker, &asked.name)
        };
        let partitions =
            asked.partition_indexes.iter().filter_map(|&index| match lookup::partition(&topic, index) {
                Ok(partition) => answered
                    .insert(partition)
                    .then(|| entry(index, broker.groups().committed(group_id, partition))),
                Err(error @ ResponseError::UnknownTopicId) => {
                    Some(entry(index, None).with_error_code(error.code()))
                }
                // As in Kafka, a partition that does not exist just has no offset.
                Err(_) => Some(entry(index, None)),
            });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.collect())
            .with_name(asked.name)
            .with_topic_id(asked.topic_id)
    });
    topics.collect()
}

fn all_offsets_of(broker: &Broker, group_id: &str) -> Vec<OffsetFetchResponseTopics> {
    let mut topics = Vec::<OffsetFetchResponseTopics>::new();
    for ((topic_id, index), committed) in broker.groups().all_committed(group_id) {
        let entry = entry(index, Some(committed));
        if let Some(last) = topics.last_mut().filter(|last| last.topic_id == topic_id.0) {
            last.partitions.push(entry);
        } else if let Some(topic) = broker.topic_by_id(topic_id) {
            let answer = OffsetFetchResponseTopics::default().with_name(TopicName(topic.name.clone().into()));
            topics.push(answer.with_topic_id(topic_id.0).with_partitions(vec![entry]));
        }
    }
    topics
}

fn entry(index: i32, committed: Option<Committed>) -> OffsetFetchResponsePartitions {
    let committed = committed.as_ref();
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |committed| committed.offset().0))
        .with_committed_leader_epoch(committed.and_then(Committed::epoch).unwrap_or(-1))
        .with_metadata(Some(committed.map_or("", Committed::metadata).to_owned().into()))
}

fn in_old_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
