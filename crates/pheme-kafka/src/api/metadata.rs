//! Metadata: topics and their leaders. Asking for a topic is also how clients create one.

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use pheme_broker::{Broker, CreateTopicError, Partition, Topic, check_topic_name};

use super::cluster::{CLUSTER_OPERATIONS, TOPIC_OPERATIONS};
use super::lookup::{self, Found};
use super::{Context, errors};
use crate::limits::AUTO_CREATED_MAX_TOPICS;

pub(super) async fn answer(context: Context<'_>, request: MetadataRequest) -> MetadataResponse {
    let broker = context.broker;
    // Version 0 has no null list, and means all topics by an empty one.
    let mut topics = match request.topics.filter(|topics| context.version > 0 || !topics.is_empty()) {
        Some(asked) => describe_asked(&context, asked, request.allow_auto_topic_creation).await,
        None => broker.topics().iter().map(|topic| describe(broker, topic)).collect(),
    };
    if request.include_topic_authorized_operations {
        topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
    }

    let node_id = BrokerId(broker.node_id().0);
    let node = MetadataResponseBroker::default()
        .with_node_id(node_id)
        .with_host(context.advertised.host.clone())
        .with_port(context.advertised.port);
    let mut response = MetadataResponse::default()
        .with_brokers(vec![node])
        .with_cluster_id(Some(broker.cluster_id().to_owned().into()))
        .with_controller_id(node_id)
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

async fn describe_asked(
    context: &Context<'_>,
    mut asked: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let broker = context.broker;
    for topic in &mut asked {
        // An id counts for more than a name. A reply's name may be null only from version 12.
        topic.name = match topic.name.take() {
            Some(name) if topic.topic_id.is_nil() => Some(name),
            _ => (context.version < 12).then(TopicName::default),
        };
    }
    let asked = lookup::distinct(asked, |topic| (topic.name.clone(), topic.topic_id));
    let mut found: Vec<Found> = asked.iter().map(|(topic, _)| find(broker, topic)).collect();

    if may_create && broker.options().auto_create_topics {
        let mut creations = Vec::new();
        for ((topic, _), found) in asked.iter().zip(&mut found) {
            if let (Some(name), Err(ResponseError::UnknownTopicOrPartition)) = (&topic.name, &found) {
                *found = Err(ResponseError::LeaderNotAvailable);
                if creations.len() < AUTO_CREATED_MAX_TOPICS {
                    creations.push(async move { *found = create(broker, name).await });
                }
            }
        }
        join_all(creations).await;
    }

    let described = asked.into_iter().zip(found).map(|((asked, _), found)| match found {
        Ok(topic) => describe(broker, &topic),
        Err(error) => MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(asked.name)
            .with_topic_id(asked.topic_id),
    });
    described.collect()
}

fn find(broker: &Broker, asked: &MetadataRequestTopic) -> Found {
    match &asked.name {
        Some(name) if asked.topic_id.is_nil() => {
            check_topic_name(name).map_err(|error| errors::of_creation(&error))?;
            lookup::by_name(broker, name)
        }
        _ => lookup::by_id(broker, asked.topic_id),
    }
}

async fn create(broker: &Broker, name: &str) -> Found {
    match broker.topic_or_create(name).await {
        Ok(topic) => topic.ok_or(ResponseError::UnknownTopicOrPartition),
        // The one code on which every client asks again.
        Err(CreateTopicError::Unavailable(_)) => Err(ResponseError::LeaderNotAvailable),
        Err(error) => Err(errors::of_creation(&error)),
    }
}

fn describe(broker: &Broker, topic: &Topic) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.clone().into())))
        .with_topic_id(topic.id.0)
        .with_partitions(topic.partitions().map(|partition| describe_partition(broker, partition)).collect())
}

fn describe_partition(broker: &Broker, partition: Partition) -> MetadataResponsePartition {
    let leadership = broker.leadership(partition);
    let replicas: Vec<_> = leadership.replicas.iter().map(|node| BrokerId(node.0)).collect();
    MetadataResponsePartition::default()
        .with_error_code(leadership.leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
        .with_partition_index(partition.index())
        .with_leader_id(BrokerId(leadership.leader.map_or(-1, |node| node.0)))
        .with_leader_epoch(leadership.epoch.0)
        .with_isr_nodes(replicas.clone())
        .with_replica_nodes(replicas)
}
