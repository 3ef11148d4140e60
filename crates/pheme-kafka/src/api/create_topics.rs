//! CreateTopics.

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, CreateTopicsResponse};
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Broker, NewTopic, TopicConfig};

use super::describe_configs::topic_source;
use super::errors::{REPEATED_TOPIC, Refusal};
use super::{Context, lookup};
use crate::limits::{CONCURRENT_CHANGES_MAX, CREATED_MAX_TOPICS};

pub(super) async fn answer(context: Context<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let Context { broker, session, .. } = context;
    // A name may have just been freed through another node.
    lookup::catch_up(broker).await;
    let topics = lookup::distinct(request.topics, |topic| topic.name.clone());
    let is_too_many = topics.len() > CREATED_MAX_TOPICS;
    let creations = topics.into_iter().map(|(topic, is_repeated)| async move {
        let outcome = match (is_too_many, is_repeated) {
            (true, _) => {
                Err(Refusal::fixed(ResponseError::PolicyViolation, "the request has too many topics"))
            }
            (_, true) => Err(REPEATED_TOPIC),
            _ => match session.authorize(Action::Manage, Resource::Topic(&topic.name)) {
                Ok(()) => create(broker, &topic, request.validate_only).await,
                Err(error) => Err(Refusal::of_lookup(error)),
            },
        };
        let result = outcome.unwrap_or_else(|refusal| {
            CreatableTopicResult::default()
                .with_error_code(refusal.error.code())
                .with_error_message(refusal.into_message())
        });
        result.with_name(topic.name)
    });
    let results = stream::iter(creations).buffered(CONCURRENT_CHANGES_MAX).collect().await;
    CreateTopicsResponse::default().with_topics(results)
}

async fn create(
    broker: &Broker,
    asked: &CreatableTopic,
    is_trial: bool,
) -> Result<CreatableTopicResult, Refusal> {
    let topic = interpret(broker, asked)?;
    let settings = topic.config.describe().into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into())
            .with_config_source(topic_source(&setting))
            .with_read_only(true)
            .with_value(Some(setting.value.into()))
    });
    let mut result = CreatableTopicResult::default()
        .with_error_message(None)
        .with_num_partitions(topic.partitions.unwrap_or(broker.options().default_partitions) as i32)
        .with_replication_factor(broker.copies_kept() as i16)
        .with_configs(Some(settings.collect()));
    if is_trial {
        broker.check_new_topic(&topic)?;
    } else {
        result.topic_id = broker.create_topic(topic).await?.id.0;
    }
    Ok(result)
}

fn interpret(broker: &Broker, asked: &CreatableTopic) -> Result<NewTopic, Refusal> {
    let mut partitions = count(asked.num_partitions, ResponseError::InvalidPartitions)?;
    let replication_factor = count(asked.replication_factor.into(), ResponseError::InvalidReplicationFactor)?;
    if !asked.assignments.is_empty() {
        if partitions.is_some() || replication_factor.is_some() {
            let message = "give either replica assignments or counts, not both";
            return Err(Refusal::fixed(ResponseError::InvalidRequest, message));
        }
        check_assignments(broker, &asked.assignments)?;
        partitions = Some(asked.assignments.len() as u32);
    }

    let invalid = |cause: String| Refusal::new(ResponseError::InvalidConfig, cause);
    let settings = asked.configs.iter().map(|setting| match &setting.value {
        Some(value) => Ok((setting.name.as_str(), value.as_str())),
        None => Err(invalid(format!("the setting {:?} has no value", setting.name))),
    });
    let settings = settings.collect::<Result<Vec<_>, _>>()?;
    let config = TopicConfig::parse(settings).map_err(|error| invalid(error.to_string()))?;
    Ok(NewTopic { name: asked.name.to_string(), partitions, replication_factor, config, once: None })
}

/// A count of partitions or replicas, where -1 asks for the default.
fn count<Count: TryFrom<i32>>(asked: i32, error: ResponseError) -> Result<Option<Count>, Refusal> {
    match Count::try_from(asked) {
        Ok(count) => Ok(Some(count)),
        Err(_) if asked == -1 => Ok(None),
        Err(_) => Err(Refusal::fixed(error, "a count must be positive, or -1 for the default")),
    }
}

/// The broker places partitions itself, so it can accept only the placement that it would choose.
fn check_assignments(broker: &Broker, assignments: &[CreatableReplicaAssignment]) -> Result<(), Refusal> {
    if broker.cluster().members().len() > 1 {
        let message = "a cluster places partitions itself; give counts instead of assignments";
        return Err(Refusal::fixed(ResponseError::InvalidReplicaAssignment, message));
    }
    let mut indexes: Vec<_> = assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    let is_here =
        |assignment: &CreatableReplicaAssignment| assignment.broker_ids == [BrokerId(broker.node_id().0)];
    if indexes.into_iter().eq(0..assignments.len() as i32) && assignments.iter().all(is_here) {
        return Ok(());
    }
    let message = "assignments must number the partitions from 0 and place each on this node alone";
    Err(Refusal::fixed(ResponseError::InvalidReplicaAssignment, message))
}
