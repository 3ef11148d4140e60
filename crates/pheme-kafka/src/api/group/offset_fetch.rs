//! OffsetFetch. Answers are worked out in the layout of version 8, which can hold several groups.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use pheme_broker::access::{Action, Resource};
use pheme_broker::group::Committed;

use super::of_group;
use crate::api::Context;
use crate::api::lookup::{self, Topics};

const GROUP_ERRORS_SINCE: i16 = 2;
const BATCHES_SINCE: i16 = 8;
const TOPIC_IDS_SINCE: i16 = 10;

/// For a topic that may exist. To say that it has no offset would have its consumers start afresh.
const IN_DOUBT: ResponseError = ResponseError::CoordinatorLoadInProgress;

/// Without transactions every offset is stable, so `require_stable` changes nothing.
pub(in crate::api) async fn answer(context: Context<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let known = Topics::new(&context, Action::Describe, IN_DOUBT);
    let mut response = OffsetFetchResponse::default();
    if context.version >= BATCHES_SINCE {
        for (group, _) in lookup::distinct(request.groups, |group| group.group_id.clone()) {
            let answer = answer_group(&context, &known, &group.group_id, group.topics).await;
            response.groups.push(answer.with_group_id(group.group_id));
        }
        return response;
    }
    let asked = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    let answer = answer_group(&context, &known, &request.group_id, asked).await;
    if context.version >= GROUP_ERRORS_SINCE {
        response.error_code = answer.error_code;
    }
    response.with_topics(answer.topics.into_iter().map(in_old_layout).collect())
}

/// The offsets that are asked for, or all of the group's if no list is given.
async fn answer_group(
    context: &Context<'_>,
    known: &Topics<'_>,
    group_id: &str,
    asked: Option<Vec<OffsetFetchRequestTopics>>,
) -> OffsetFetchResponseGroup {
    let found = match (context.session.authorize(Action::Describe, Resource::Group(group_id)), &asked) {
        (Err(error), _) => Err(error),
        (Ok(()), Some(asked)) => offsets_of(context, known, group_id, asked).await,
        (Ok(()), None) => all_offsets_of(context, known, group_id).await,
    };
    let answer = OffsetFetchResponseGroup::default();
    let code = match found {
        Ok(topics) => return answer.with_topics(topics),
        Err(error) => error.code(),
    };
    // Version 1 has no error for the whole group, and some clients look for none in later versions.
    let topics = asked.iter().flatten().map(|asked| {
        let partitions =
            asked.partition_indexes.iter().map(|&index| entry(index, None).with_error_code(code));
        answer_topic(asked, partitions.collect())
    });
    answer.with_error_code(code).with_topics(topics.collect())
}

async fn offsets_of(
    context: &Context<'_>,
    known: &Topics<'_>,
    group_id: &str,
    asked: &[OffsetFetchRequestTopics],
) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
    let groups = context.broker.groups();
    groups.check_coordinator(group_id).map_err(|error| of_group(&error))?;
    // Four bytes ask for kilobytes of metadata, so a partition is answered only once.
    let mut answered = HashSet::new();
    let mut topics = Vec::with_capacity(asked.len());
    for asked in asked {
        let topic = if context.version >= TOPIC_IDS_SINCE {
            known.by_id(asked.topic_id).await
        } else {
            known.by_name(&asked.name).await
        };
        let mut partitions = Vec::new();
        for &index in &asked.partition_indexes {
            partitions.push(match lookup::partition(&topic, index) {
                Ok(partition) if !answered.insert(partition) => continue,
                Ok(partition) => {
                    entry(index, groups.committed(group_id, partition).map_err(|error| of_group(&error))?)
                }
                Err(IN_DOUBT) => return Err(IN_DOUBT),
                Err(error @ (ResponseError::UnknownTopicId | ResponseError::TopicAuthorizationFailed)) => {
                    entry(index, None).with_error_code(error.code())
                }
                // As in Kafka, a partition that does not exist just has no offset.
                Err(_) => entry(index, None),
            });
        }
        topics.push(answer_topic(asked, partitions));
    }
    Ok(topics)
}

async fn all_offsets_of(
    context: &Context<'_>,
    known: &Topics<'_>,
    group_id: &str,
) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
    let mut topics = Vec::<OffsetFetchResponseTopics>::new();
    for ((topic_id, index), committed) in
        context.broker.groups().all_committed(group_id).map_err(|error| of_group(&error))?
    {
        let entry = entry(index, Some(committed));
        if let Some(last) = topics.last_mut().filter(|last| last.topic_id == topic_id.0) {
            last.partitions.push(entry);
            continue;
        }
        match known.by_id_unchecked(topic_id.0).await {
            Ok(topic) if !context.session.may(Action::Describe, Resource::Topic(&topic.name)) => {}
            Ok(topic) => {
                let answer =
                    OffsetFetchResponseTopics::default().with_name(TopicName(topic.name.clone().into()));
                topics.push(answer.with_topic_id(topic_id.0).with_partitions(vec![entry]));
            }
            Err(IN_DOUBT) => return Err(IN_DOUBT),
            // It is being deleted.
            Err(_) => {}
        }
    }
    Ok(topics)
}

fn answer_topic(
    asked: &OffsetFetchRequestTopics,
    partitions: Vec<OffsetFetchResponsePartitions>,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(asked.name.clone())
        .with_topic_id(asked.topic_id)
        .with_partitions(partitions)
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
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
