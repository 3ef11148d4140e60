//! ListOffsets and OffsetForLeaderEpoch: finding a place in a partition.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};
use pheme_broker::access::Action;
use pheme_broker::{Broker, LeaderEpoch, TimedOffset, Timestamp};

use super::lookup::{self, Found, Topics};
use super::{Context, errors};

// Timestamps with a meaning of their own.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

const EPOCHS_SINCE: i16 = 4;
const MAX_TIMESTAMP_SINCE: i16 = 7;

pub(super) async fn list(context: Context<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut mentions = HashMap::<_, usize>::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *mentions.entry((&topic.name, partition.partition_index)).or_default() += 1;
        }
    }
    let known = Topics::new(&context, Action::Describe, ResponseError::NotLeaderOrFollower);
    let mut response = ListOffsetsResponse::default();
    for asked_topic in &request.topics {
        let topic = known.by_name(&asked_topic.name).await;
        let mut answers = ListOffsetsTopicResponse::default().with_name(asked_topic.name.clone());
        for asked in &asked_topic.partitions {
            // As in Kafka. It also keeps a small request from searching one log thousands of times.
            let found = if mentions[&(&asked_topic.name, asked.partition_index)] > 1 {
                Err(ResponseError::InvalidRequest)
            } else {
                find_offset(&context, &topic, asked).await
            };
            let mut answer =
                ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match found {
                Ok(Some(found)) => {
                    answer.offset = found.offset.0;
                    answer.timestamp = found.timestamp.0;
                    if context.version >= EPOCHS_SINCE {
                        answer.leader_epoch = found.epoch.0;
                    }
                }
                Ok(None) => {}
                Err(error) => answer.error_code = error.code(),
            }
            answers.partitions.push(answer);
        }
        response.topics.push(answers);
    }
    response
}

async fn find_offset(
    context: &Context<'_>,
    topic: &Found,
    asked: &ListOffsetsPartition,
) -> Result<Option<TimedOffset>, ResponseError> {
    let broker = context.broker;
    let (partition, epoch) =
        lookup::led_partition(broker, topic, asked.partition_index, asked.current_leader_epoch)?;
    let untimed = |offset, epoch| Some(TimedOffset { offset, timestamp: Timestamp(-1), epoch });
    let found = match asked.timestamp {
        LATEST => broker.bounds(partition).map(|bounds| untimed(bounds.end, epoch)),
        // The first record's epoch would cost a read, and a client learns it from that record anyway.
        EARLIEST => broker.bounds(partition).map(|bounds| untimed(bounds.start, LeaderEpoch(-1))),
        MAX_TIMESTAMP if context.version >= MAX_TIMESTAMP_SINCE => {
            broker.offset_of_max_timestamp(partition).await
        }
        time @ 0.. => broker.offset_for_time(partition, Timestamp(time)).await,
        _ => return Err(ResponseError::UnsupportedVersion),
    };
    found.map_err(errors::of_read)
}

pub(super) async fn for_leader_epoch(
    context: Context<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let known = Topics::new(&context, Action::Describe, ResponseError::NotLeaderOrFollower);
    let mut response = OffsetForLeaderEpochResponse::default();
    for asked in request.topics {
        let topic = known.by_name(&asked.topic).await;
        let partitions = asked.partitions.iter().map(|asked| end_of_epoch(context.broker, &topic, asked));
        let answer = OffsetForLeaderTopicResult::default().with_partitions(partitions.collect());
        response.topics.push(answer.with_topic(asked.topic));
    }
    response
}

fn end_of_epoch(broker: &Broker, topic: &Found, asked: &OffsetForLeaderPartition) -> EpochEndOffset {
    let found = lookup::led_partition(broker, topic, asked.partition, asked.current_leader_epoch).and_then(
        |(partition, _)| {
            broker.end_of_epoch(partition, LeaderEpoch(asked.leader_epoch)).map_err(errors::of_read)
        },
    );
    let answer = EpochEndOffset::default().with_partition(asked.partition);
    match found {
        Ok(Some((epoch, end))) => answer.with_leader_epoch(epoch.0).with_end_offset(end.0),
        Ok(None) => answer,
        Err(error) => answer.with_error_code(error.code()),
    }
}
