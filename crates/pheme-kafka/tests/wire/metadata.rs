//! Metadata and DescribeCluster.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, BrokerId, DescribeClusterRequest, MetadataRequest};
use pheme_broker::BrokerOptions;
use pheme_kafka::KafkaOptions;
use uuid::Uuid;

use crate::support::*;

#[tokio::test]
async fn every_version_describes_the_node_and_creates_a_topic_when_asked() {
    let options = BrokerOptions { default_partitions: 2, ..Default::default() };
    let server = TestServer::start_with(options, KafkaOptions::default()).await;
    let mut client = server.client().await;
    let node = BrokerId(server.broker.node_id().0);
    for version in client.versions(ApiKey::Metadata).await {
        let topic_name = format!("topic-{version}");
        let request = metadata_request([&topic_name])
            .with_include_topic_authorized_operations(version >= 8)
            .with_include_cluster_authorized_operations((8..=10).contains(&version));
        let response = client.call(version, &request).await;

        let broker = &response.brokers[0];
        assert_eq!(
            (broker.node_id, &*broker.host, broker.port),
            (node, "127.0.0.1", server.address.port().into())
        );
        assert_eq!(response.cluster_id.as_deref(), (version >= 2).then(|| server.broker.cluster_id()));
        assert_eq!(response.controller_id, if version >= 1 { node } else { BrokerId(-1) });
        let topic = &response.topics[0];
        assert_eq!((topic.error_code, topic.partitions.len()), (0, 2));
        assert_eq!(topic.topic_id == server.broker.topic(&topic_name).unwrap().id.0, version >= 10);
        assert_eq!(topic.topic_authorized_operations > 0, version >= 8);
        for (index, partition) in (0..).zip(&topic.partitions) {
            assert_eq!(
                (partition.error_code, partition.partition_index, partition.leader_id),
                (0, index, node)
            );
            assert_eq!((&partition.replica_nodes, &partition.isr_nodes), (&vec![node], &vec![node]));
            assert_eq!(partition.leader_epoch >= 0, version >= 7);
        }
    }
}

#[tokio::test]
async fn all_topics_are_meant_by_null_and_in_version_0_by_an_empty_list() {
    let server = TestServer::start().await;
    server.topic("events", 1).await;
    let mut client = server.client().await;
    let (empty, null) = (MetadataRequest::default(), MetadataRequest::default().with_topics(None));
    for (version, request, topics) in
        [(0, &empty, 1), (1, &empty, 0), (1, &null, 1), (12, &empty, 0), (12, &null, 1)]
    {
        assert_eq!(client.call(version, request).await.topics.len(), topics);
    }
}

#[tokio::test]
async fn a_topic_is_not_created_if_the_client_or_the_server_says_no() {
    for (client_allows, server_allows) in [(false, true), (true, false)] {
        let options = BrokerOptions { auto_create_topics: server_allows, ..Default::default() };
        let server = TestServer::start_with(options, KafkaOptions::default()).await;
        let request = metadata_request(["absent", "no spaces"]).with_allow_auto_topic_creation(client_allows);
        let topics = server.client().await.call(9, &request).await.topics;
        assert_eq!(topics[0].error_code, ResponseError::UnknownTopicOrPartition.code());
        assert_eq!(topics[1].error_code, ResponseError::InvalidTopicException.code());
        assert!(server.broker.topics().is_empty());
    }
}

#[tokio::test]
async fn topics_are_found_by_id() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    // Java sends an empty name beside the id, and other clients send null.
    for (version, sent_name) in [(10, Some(name(""))), (11, None), (12, Some(name(""))), (12, None)] {
        let by_id = |id| MetadataRequestTopic::default().with_name(sent_name.clone()).with_topic_id(id);
        let request =
            MetadataRequest::default().with_topics(Some(vec![by_id(topic.id.0), by_id(Uuid::max())]));
        let topics = client.call(version, &request).await.topics;
        assert_eq!(topics[0].name, Some(name("events")));
        assert_eq!(
            (topics[1].error_code, topics[1].topic_id),
            (ResponseError::UnknownTopicId.code(), Uuid::max())
        );
        assert_eq!(topics[1].name.is_none(), version >= 12);
    }
}

#[tokio::test]
async fn a_repeated_name_is_answered_once() {
    let server = TestServer::start().await;
    server.topic("events", 50).await;
    let response =
        server.client().await.call(9, &metadata_request(std::iter::repeat_n("events", 5000))).await;
    assert_eq!(response.topics.len(), 1);
}

#[tokio::test]
async fn one_request_creates_a_bounded_number_of_topics_and_the_next_goes_on() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let request = metadata_request((0..150).map(|number| format!("topic-{number}")));

    let topics = client.call(9, &request).await.topics;
    assert_eq!(server.broker.topics().len(), 100);
    assert!(topics[100..].iter().all(|topic| topic.error_code == ResponseError::LeaderNotAvailable.code()));
    assert!(client.call(9, &request).await.topics.iter().all(|topic| topic.error_code == 0));
}

#[tokio::test]
async fn the_configured_address_is_advertised_unless_it_is_a_wildcard() {
    for (configured, told) in
        [("kafka.example", "kafka.example"), ("0.0.0.0", "127.0.0.1"), ("::", "127.0.0.1")]
    {
        let options = KafkaOptions { advertised: Some((configured.to_owned(), 19092)) };
        let server = TestServer::start_with(BrokerOptions::default(), options).await;
        let brokers = server.client().await.call(9, &MetadataRequest::default()).await.brokers;
        assert_eq!((&*brokers[0].host, brokers[0].port), (told, 19092));
    }
}

#[tokio::test]
async fn every_version_describes_the_cluster() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    for version in client.versions(ApiKey::DescribeCluster).await {
        let response = client.call(version, &DescribeClusterRequest::default()).await;
        assert_eq!((response.error_code, &*response.cluster_id), (0, server.broker.cluster_id()));
        let broker = &response.brokers[0];
        assert_eq!(broker.broker_id, response.controller_id);
        assert_eq!((&*broker.host, broker.port), ("127.0.0.1", server.address.port().into()));
    }
    let controllers = client.call(1, &DescribeClusterRequest::default().with_endpoint_type(2)).await;
    assert_eq!(controllers.error_code, ResponseError::MismatchedEndpointType.code());
}
