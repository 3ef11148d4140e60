//! OffsetCommit.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;
use pheme_broker::access::{Action, Resource};
use pheme_broker::group::{Committed, OffsetError};
use pheme_broker::{Offset, Partition};

use super::{caller, code};
use crate::api::Context;
use crate::api::lookup::{self, Found, Topics};

const TOPIC_IDS_SINCE: i16 = 10;

/// Queues the commit, and returns a future of the response. Offsets never expire, so the retention
/// time of versions 2 to 4 is ignored.
pub(in crate::api) async fn queue(
    context: Context<'_>,
    request: OffsetCommitRequest,
) -> impl Future<Output = OffsetCommitResponse> + use<> {
    let broker = context.broker;
    let known = Topics::new(&context, Action::Read, ResponseError::CoordinatorLoadInProgress);
    let permission = context.session.authorize(Action::Read, Resource::Group(&request.group_id));
    let mut response = OffsetCommitResponse::default();
    let mut offsets = Vec::new();
    for asked in &request.topics {
        let topic = match permission {
            Err(error) => Err(error),
            Ok(()) if context.version >= TOPIC_IDS_SINCE => known.by_id(asked.topic_id).await,
            Ok(()) => known.by_name(&asked.name).await,
        };
        let partitions = asked.partitions.iter().map(|asked| {
            let refusal = vet(&topic, asked).map(|offset| offsets.push(offset)).err();
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(refusal.map_or(0, |error| error.code()))
        });
        let answer = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        // A copy of the name, so that the frame is not held while the commit is synced.
        let name = StrBytes::from(asked.name.to_string());
        response.topics.push(answer.with_name(name.into()).with_topic_id(asked.topic_id));
    }
    let caller =
        caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch);
    let commit = permission.map(|()| broker.groups().commit(&request.group_id, Some(caller), offsets));

    async move {
        let Ok(commit) = commit else { return response };
        let outcomes = commit.await;
        let answers = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (index, answer) in answers.filter(|answer| answer.error_code == 0).enumerate() {
            answer.error_code = match &outcomes {
                Ok(outcomes) => outcomes[index].err().map_or(0, |error| of_offset(error).code()),
                Err(error) => code(error),
            };
        }
        response
    }
}

fn vet(topic: &Found, asked: &OffsetCommitRequestPartition) -> Result<(Partition, Committed), ResponseError> {
    let partition = lookup::partition(topic, asked.partition_index)?;
    let epoch = Some(asked.committed_leader_epoch).filter(|&epoch| epoch >= 0);
    let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
    Ok((partition, Committed::new(Offset(asked.committed_offset), epoch, metadata).map_err(of_offset)?))
}

fn of_offset(error: OffsetError) -> ResponseError {
    match error {
        OffsetError::MetadataTooLarge => ResponseError::OffsetMetadataTooLarge,
        OffsetError::UnknownTopic => ResponseError::UnknownTopicOrPartition,
        OffsetError::Full => ResponseError::InvalidCommitOffsetSize,
    }
}
