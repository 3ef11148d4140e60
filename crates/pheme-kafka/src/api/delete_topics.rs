//! DeleteTopics.

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use pheme_broker::access::Action;
use pheme_broker::{Broker, DeleteTopicError};

use super::Context;
use super::errors::{REPEATED_TOPIC, Refusal};
use super::lookup::{self, Topics};
use crate::limits::CONCURRENT_CHANGES_MAX;

pub(super) async fn answer(context: Context<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    // Before version 6 there are only names. From then on there is only the other list.
    let mut topics = request.topics;
    topics.extend(
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))),
    );

    let broker = context.broker;
    let known = &Topics::new(&context, Action::Manage, ResponseError::NotController);
    let topics = lookup::distinct(topics, |topic| (topic.name.clone(), topic.topic_id));
    let deletions = topics.into_iter().map(|(topic, is_repeated)| async move {
        let mut result = DeletableTopicResult::default().with_name(topic.name).with_topic_id(topic.topic_id);
        let outcome =
            if is_repeated { Err(REPEATED_TOPIC) } else { delete(broker, known, &mut result).await };
        if let Err(refusal) = outcome {
            result.error_code = refusal.error.code();
            result.error_message = refusal.into_message();
        }
        result
    });
    let results = stream::iter(deletions).buffered(CONCURRENT_CHANGES_MAX).collect().await;
    DeleteTopicsResponse::default().with_responses(results)
}

/// Deletes the topic that `result` gives by name or by id, and fills in the other of the two.
async fn delete(
    broker: &Broker,
    known: &Topics<'_>,
    result: &mut DeletableTopicResult,
) -> Result<(), Refusal> {
    let topic = match (&result.name, result.topic_id.is_nil()) {
        (Some(name), true) => known.by_name(name).await,
        (None, false) => known.by_id(result.topic_id).await,
        _ => {
            return Err(Refusal::fixed(
                ResponseError::InvalidRequest,
                "give either a topic's name or its id",
            ));
        }
    };
    let topic = topic.map_err(Refusal::of_lookup)?;
    result.name = Some(TopicName(topic.name.clone().into()));
    result.topic_id = topic.id.0;
    broker.delete_topic(topic.id).await.map_err(|error| match error {
        DeleteTopicError::UnknownTopic => Refusal::of_lookup(ResponseError::UnknownTopicOrPartition),
        DeleteTopicError::Once(cause) => Refusal::new(ResponseError::UnknownServerError, cause),
        DeleteTopicError::Unavailable(cause) => Refusal::new(ResponseError::NotController, cause),
    })
}
