//! Metadata: topics and their leaders. Asking for a topic is also how clients create one.

use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Broker, CreateTopicError, NodeId, Partition, Topic, check_topic_name};

use super::lookup::{self, Found, Topics};
use super::nodes::Nodes;
use super::reply::Verdict;
use super::{Context, errors};
use crate::connection::Address;
use crate::fault::Fault;
use crate::limits::AUTO_CREATED_MAX_TOPICS;

pub(super) async fn answer(context: Context<'_>, mut request: MetadataRequest) -> Verdict<MetadataResponse> {
    // Version 0 has no null list, and means all topics by an empty one.
    request.topics.take_if(|topics| context.version == 0 && topics.is_empty());
    match (context.session.is_let_in(), request.topics.take()) {
        (Ok(true), topics) => Verdict::GoOn(describe_all(&context, request.with_topics(topics)).await),
        (Ok(false), Some(asked)) => Verdict::GoOn(turn_away(&context, asked)),
        // A list of all topics has no room for an error, and an empty one would pass for the truth.
        (Ok(false), None) => Verdict::Close(None, Fault::LoginRequired),
        (Err(fault), _) => Verdict::Close(None, fault),
    }
}

/// Clients ignore an answer without brokers, so a stranger is told of the one that it has reached.
fn turn_away(context: &Context<'_>, asked: Vec<MetadataRequestTopic>) -> MetadataResponse {
    let this_node = listed(BrokerId(context.broker.node_id().0), &context.session.advertised);
    let topics = asked.into_iter().map(|mut asked| {
        choose_name_or_id(&mut asked, context.version);
        refused(asked, ResponseError::TopicAuthorizationFailed)
    });
    MetadataResponse::default().with_brokers(vec![this_node]).with_topics(topics.collect())
}

async fn describe_all(context: &Context<'_>, request: MetadataRequest) -> MetadataResponse {
    let Context { broker, session, .. } = *context;
    let found = match request.topics {
        Some(asked) => find_asked(context, asked, request.allow_auto_topic_creation).await,
        None => {
            lookup::catch_up(broker).await;
            let is_visible = |topic: &Arc<Topic>| session.may(Action::Describe, Resource::Topic(&topic.name));
            broker.topics().into_iter().filter(is_visible).map(Ok).collect()
        }
    };
    let nodes = Nodes::seen_from(session);
    let described = found.into_iter().map(|found| match found {
        Ok(topic) => describe(broker, &nodes, &topic),
        Err(refused) => refused,
    });
    let mut topics: Vec<_> = described.collect();
    if request.include_topic_authorized_operations {
        for topic in &mut topics {
            topic.topic_authorized_operations =
                topic.name.as_ref().map_or(0, |name| session.topic_operations(name));
        }
    }

    let brokers = nodes.listed().map(|(id, address)| listed(id, address));
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(broker.cluster_id().to_owned().into()))
        .with_controller_id(nodes.controller())
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = session.cluster_operations();
    }
    response
}

fn listed(id: BrokerId, address: &Address) -> MetadataResponseBroker {
    MetadataResponseBroker::default().with_node_id(id).with_host(address.host.clone()).with_port(address.port)
}

fn refused(asked: MetadataRequestTopic, error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_name(asked.name)
        .with_topic_id(asked.topic_id)
}

/// An id counts for more than a name. A reply's name may be null only from version 12.
fn choose_name_or_id(topic: &mut MetadataRequestTopic, version: i16) {
    topic.name = match topic.name.take() {
        Some(name) if topic.topic_id.is_nil() => Some(name),
        _ => (version < 12).then(TopicName::default),
    };
}

/// Each topic, or the answer that refuses it.
async fn find_asked(
    context: &Context<'_>,
    mut asked: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<Result<Arc<Topic>, MetadataResponseTopic>> {
    let broker = context.broker;
    asked.iter_mut().for_each(|topic| choose_name_or_id(topic, context.version));
    let asked = lookup::distinct(asked, |topic| (topic.name.clone(), topic.topic_id));
    let topics = Topics::new(context, Action::Describe, ResponseError::LeaderNotAvailable);
    let mut found = Vec::with_capacity(asked.len());
    for (topic, _) in &asked {
        found.push(find(&topics, topic).await);
    }

    if may_create && broker.options().auto_create_topics {
        let mut creations = Vec::new();
        for ((topic, _), found) in asked.iter().zip(&mut found) {
            if let (Some(name), Err(ResponseError::UnknownTopicOrPartition)) = (&topic.name, &found) {
                let permission = context.session.authorize(Action::Manage, Resource::Topic(name));
                *found = permission.and(Err(ResponseError::LeaderNotAvailable));
                if permission.is_ok() && creations.len() < AUTO_CREATED_MAX_TOPICS {
                    creations.push(async move { *found = create(broker, name).await });
                }
            }
        }
        join_all(creations).await;
    }

    asked
        .into_iter()
        .zip(found)
        .map(|((asked, _), found)| found.map_err(|error| refused(asked, error)))
        .collect()
}

async fn find(topics: &Topics<'_>, asked: &MetadataRequestTopic) -> Found {
    match &asked.name {
        Some(name) if asked.topic_id.is_nil() => {
            check_topic_name(name).map_err(|error| errors::of_creation(&error))?;
            topics.by_name(name).await
        }
        _ => topics.by_id(asked.topic_id).await,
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

fn describe(broker: &Broker, nodes: &Nodes, topic: &Topic) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.clone().into())))
        .with_topic_id(topic.id.0)
        .with_partitions(
            topic.partitions().map(|partition| describe_partition(broker, nodes, partition)).collect(),
        )
}

fn describe_partition(broker: &Broker, nodes: &Nodes, partition: Partition) -> MetadataResponsePartition {
    let leadership = broker.leadership(partition);
    let leader = nodes.endpoint(leadership.leader).map(|leader| leader.id);
    let id = |node: &NodeId| BrokerId(node.0);
    MetadataResponsePartition::default()
        .with_error_code(leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
        .with_partition_index(partition.index())
        .with_leader_id(leader.unwrap_or(BrokerId(-1)))
        .with_leader_epoch(leadership.epoch.0)
        .with_replica_nodes(leadership.replicas.iter().map(id).collect())
        .with_isr_nodes(leadership.in_step.iter().filter(|&&node| nodes.is_up(node)).map(id).collect())
        .with_offline_replicas(
            leadership.replicas.iter().filter(|&&node| !nodes.is_up(node)).map(id).collect(),
        )
}
