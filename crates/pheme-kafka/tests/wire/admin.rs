//! CreateTopics, DeleteTopics and DescribeConfigs.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    ApiKey, BrokerId, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
};
use pheme_broker::{BrokerOptions, TopicConfig};
use pheme_kafka::KafkaOptions;
use uuid::Uuid;

use crate::support::*;

const TOPIC: i8 = 2;
pub(crate) const BROKER: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

pub(crate) fn new_topic(topic: &str) -> CreatableTopic {
    CreatableTopic::default().with_name(name(topic)).with_num_partitions(-1).with_replication_factor(-1)
}

pub(crate) fn with_setting(topic: CreatableTopic, key: &str, value: Option<&'static str>) -> CreatableTopic {
    let setting =
        CreatableTopicConfig::default().with_name(key.to_owned().into()).with_value(value.map(Into::into));
    topic.with_configs(vec![setting])
}

pub(crate) fn placed(topic: CreatableTopic, indexes: &[i32], node: i32) -> CreatableTopic {
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(vec![BrokerId(node)]);
    topic.with_assignments(
        indexes.iter().map(|index| assignment.clone().with_partition_index(*index)).collect(),
    )
}

pub(crate) fn create_request(topics: impl IntoIterator<Item = CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics.into_iter().collect())
}

pub(crate) fn describe_request(resources: &[(i8, &str)]) -> DescribeConfigsRequest {
    let resources = resources.iter().map(|(kind, resource)| {
        DescribeConfigsResource::default()
            .with_resource_type(*kind)
            .with_resource_name(resource.to_string().into())
            .with_configuration_keys(None)
    });
    DescribeConfigsRequest::default().with_resources(resources.collect())
}

#[tokio::test]
async fn every_version_creates_a_topic() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    for version in client.versions(ApiKey::CreateTopics).await {
        let topic_name = format!("topic-{version}");
        let asked =
            with_setting(new_topic(&topic_name).with_num_partitions(3), "cleanup.policy", Some("compact"));
        let result = client.call(version, &create_request([asked])).await.topics.remove(0);
        assert_eq!((result.error_code, result.error_message), (0, None));

        let topic = server.broker.topic(&topic_name).unwrap();
        assert!(topic.partition_count() == 3 && topic.config.compacts());
        assert_eq!(result.topic_id == topic.id.0, version >= 7);
        if version >= 5 {
            assert_eq!((result.num_partitions, result.replication_factor), (3, 1));
            let policy = result.configs.unwrap().into_iter().find(|s| &s.name == "cleanup.policy").unwrap();
            assert_eq!((policy.value.as_deref(), policy.config_source), (Some("compact"), SET_ON_TOPIC));
        }
    }
}

#[tokio::test]
async fn a_trial_and_a_creation_refuse_the_same_topics_with_reasons() {
    let server = TestServer::start().await;
    server.topic("taken", 1).await;
    let mut client = server.client().await;
    let node = server.broker.node_id().0;
    let refused = [
        (new_topic("taken"), ResponseError::TopicAlreadyExists),
        (new_topic("no spaces"), ResponseError::InvalidTopicException),
        (new_topic("a").with_num_partitions(0), ResponseError::InvalidPartitions),
        (new_topic("b").with_num_partitions(-2), ResponseError::InvalidPartitions),
        (new_topic("c").with_replication_factor(0), ResponseError::InvalidReplicationFactor),
        (new_topic("d").with_replication_factor(3), ResponseError::InvalidReplicationFactor),
        (with_setting(new_topic("e"), &"k".repeat(32_767), Some("1")), ResponseError::InvalidConfig),
        (with_setting(new_topic("f"), "retention.ms", None), ResponseError::InvalidConfig),
        (placed(new_topic("g"), &[0, 2], node), ResponseError::InvalidReplicaAssignment),
        (placed(new_topic("h"), &[0], node + 1), ResponseError::InvalidReplicaAssignment),
        (placed(new_topic("i").with_num_partitions(1), &[0], node), ResponseError::InvalidRequest),
        (new_topic("twice"), ResponseError::InvalidRequest),
    ];
    let others = [new_topic("twice"), placed(new_topic("good"), &[1, 0], node)];
    let request = create_request(refused.iter().map(|(topic, _)| topic.clone()).chain(others));

    for is_trial in [true, false] {
        let mut results = client.call(4, &request.clone().with_validate_only(is_trial)).await.topics;
        assert_eq!(results.pop().unwrap().error_code, 0);
        assert_eq!(results.len(), refused.len());
        for (result, (topic, error)) in results.iter().zip(&refused) {
            assert_eq!((&result.name, result.error_code), (&topic.name, error.code()));
            assert!(result.error_message.as_ref().is_some_and(|message| !message.is_empty()));
        }
        assert_eq!(server.broker.topics().len(), if is_trial { 1 } else { 2 });
    }
    assert_eq!(server.broker.topic("good").unwrap().partition_count(), 2);
}

#[tokio::test]
async fn a_request_for_too_many_topics_creates_none() {
    let server = TestServer::start().await;
    let request = create_request((0..2001).map(|number| new_topic(&format!("topic-{number}"))));
    let results = server.client().await.call(7, &request).await.topics;
    assert!(results.iter().all(|result| result.error_code == ResponseError::PolicyViolation.code()));
    assert!(server.broker.topics().is_empty());
}

#[tokio::test]
async fn every_version_deletes_a_topic_by_name() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    for version in client.versions(ApiKey::DeleteTopics).await {
        server.topic("events", 1).await;
        let request = if version >= 6 {
            DeleteTopicsRequest::default()
                .with_topics(vec![DeleteTopicState::default().with_name(Some(name("events")))])
        } else {
            DeleteTopicsRequest::default().with_topic_names(vec![name("events")])
        };
        for error in [0, ResponseError::UnknownTopicOrPartition.code()] {
            let result = client.call(version, &request).await.responses.remove(0);
            assert_eq!((result.name, result.error_code), (Some(name("events")), error));
            assert!(server.broker.topics().is_empty());
        }
    }
}

#[tokio::test]
async fn a_topic_is_deleted_by_id_unless_the_request_is_ambiguous() {
    let server = TestServer::start().await;
    let (deleted, kept) = (server.topic("deleted", 1).await, server.topic("kept", 1).await);
    let by_id = |id| DeleteTopicState::default().with_topic_id(id);
    let topics = vec![
        by_id(deleted.id.0),
        by_id(Uuid::max()),
        by_id(kept.id.0).with_name(Some(name("kept"))),
        by_id(kept.id.0),
        by_id(kept.id.0),
    ];
    let results =
        server.client().await.call(6, &DeleteTopicsRequest::default().with_topics(topics)).await.responses;
    let invalid = ResponseError::InvalidRequest.code();
    let errors: Vec<_> = results.iter().map(|result| result.error_code).collect();
    assert_eq!(errors, [0, ResponseError::UnknownTopicId.code(), invalid, invalid]);
    assert_eq!(results[0].name, Some(name("deleted")));
    assert!(server.broker.topic("deleted").is_none() && server.broker.topic("kept").is_some());
}

#[tokio::test]
async fn every_version_gives_each_topic_setting_with_its_source_after_a_restart() {
    let server = TestServer::start().await;
    server.topic_with("events", 1, &[("retention.ms", "86400000")]).await;
    let server = server.restart().await;
    let mut client = server.client().await;
    for version in 1..=*client.versions(ApiKey::DescribeConfigs).await.end() {
        let request = describe_request(&[(TOPIC, "events")])
            .with_include_synonyms(true)
            .with_include_documentation(version >= 3);
        let settings = client.call(version, &request).await.results.remove(0).configs;
        assert_eq!(settings.len(), TopicConfig::default().describe().len());
        let values_of = |key: &str| {
            let setting = settings.iter().find(|setting| &setting.name == key).unwrap();
            assert_eq!(
                (&setting.value, setting.config_source),
                (&setting.synonyms[0].value, setting.synonyms[0].source)
            );
            assert_eq!(setting.documentation.as_ref().is_some_and(|text| !text.is_empty()), version >= 3);
            setting.synonyms.iter().map(|s| (s.value.as_deref().unwrap(), s.source)).collect::<Vec<_>>()
        };
        assert_eq!(values_of("cleanup.policy"), [("delete", DEFAULT)]);
        assert_eq!(values_of("retention.ms"), [("86400000", SET_ON_TOPIC), ("-1", DEFAULT)]);
    }
}

#[tokio::test]
async fn the_broker_describes_the_settings_that_are_asked_for() {
    let options = BrokerOptions { default_partitions: 4, ..Default::default() };
    let server = TestServer::start_with(options, KafkaOptions::default()).await;
    let mut request = describe_request(&[(BROKER, &server.broker.node_id().0.to_string())]);
    let keys = ["num.partitions", "log.retention.ms", "no.such.setting"];
    request.resources[0].configuration_keys = Some(keys.map(Into::into).to_vec());
    let settings = server.client().await.call(4, &request).await.results.remove(0).configs;
    let settings: Vec<_> = settings.iter().map(|s| (&*s.name, s.value.as_deref(), s.config_source)).collect();
    assert_eq!(
        settings,
        [("num.partitions", Some("4"), SET_AT_START), ("log.retention.ms", Some("-1"), DEFAULT)]
    );
}

#[tokio::test]
async fn resources_without_settings_are_refused_and_repeats_are_answered_once() {
    let server = TestServer::start().await;
    let request = describe_request(&[
        (TOPIC, "absent"),
        (BROKER, "999"),
        (8, "loggers"),
        (BROKER, ""),
        (TOPIC, "absent"),
    ]);
    let results = server.client().await.call(4, &request).await.results;
    let invalid = ResponseError::InvalidRequest.code();
    let errors: Vec<_> = results.iter().map(|result| result.error_code).collect();
    assert_eq!(errors, [ResponseError::UnknownTopicOrPartition.code(), invalid, invalid, 0]);
}

#[test]
fn the_documentation_lists_every_topic_setting_with_its_default() {
    for setting in TopicConfig::default().describe() {
        let row = format!("| `{}` | `{}` |", setting.name, setting.default);
        assert!(include_str!("../../../../docs/kafka.md").contains(&row), "{row} is missing");
    }
}
