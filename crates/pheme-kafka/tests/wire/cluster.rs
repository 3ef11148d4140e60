//! Partitions and topics on three nodes.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use pheme_broker::{NodeId, Topic};

use crate::admin::{BROKER, create_request, describe_request, new_topic, placed, with_setting};
use crate::produce::{idempotent, sequenced};
use crate::support::*;

fn ids(nodes: &[BrokerId]) -> BTreeSet<i32> {
    nodes.iter().map(|node| node.0).collect()
}

fn ports(metadata: &MetadataResponse) -> Vec<(i32, i32)> {
    metadata.brokers.iter().map(|broker| (broker.node_id.0, broker.port)).collect()
}

fn ports_of(cluster: &TestCluster) -> Vec<(i32, i32)> {
    cluster.nodes.iter().map(|node| (node.id(), node.address.port().into())).collect()
}

/// Sends a batch to the leader, and again if that has moved, as a producer does. Gives its offset.
async fn produce(cluster: &TestCluster, topic: &Topic, batch: Bytes) -> i64 {
    let answer = until(async || {
        let answer = cluster.leader_of(topic).await.client().await.produce(topic, batch.clone()).await;
        (answer.error_code != NotLeaderOrFollower.code()).then_some(answer)
    })
    .await;
    assert_eq!(answer.error_code, 0);
    answer.base_offset
}

/// Waits until every node tells of these replicas being offline, and of the rest as they are.
async fn metadata_comes_true(cluster: &TestCluster, topic: &Topic, offline: &[i32]) {
    let alive: BTreeSet<_> = cluster.nodes.iter().map(TestServer::id).collect();
    for node in &cluster.nodes {
        let mut client = node.client().await;
        eventually(async || {
            let metadata = client.call(12, &metadata_request([&topic.name])).await;
            let told = &metadata.topics[0].partitions;
            let are_partitions_true = told.iter().zip(topic.partitions()).all(|(told, partition)| {
                let leader = cluster.nodes.iter().find(|node| node.id() == told.leader_id.0);
                leader
                    .and_then(|leader| leader.broker.leading_epoch(partition))
                    .is_some_and(|epoch| epoch.0 == told.leader_epoch)
                    && ids(&told.replica_nodes) == [1, 2, 3].into()
                    && ids(&told.isr_nodes) == alive
                    && ids(&told.offline_replicas).iter().eq(offline)
            });
            let described = client.call(1, &DescribeClusterRequest::default()).await;
            let described_ports = described.brokers.iter().map(|broker| (broker.broker_id.0, broker.port));
            told.len() == topic.partitions().count()
                && are_partitions_true
                && ports(&metadata) == ports_of(cluster)
                && described_ports.eq(ports_of(cluster))
                && [metadata.controller_id.0, described.controller_id.0] == [cluster.nodes[0].id(); 2]
        })
        .await;
    }
}

#[tokio::test]
async fn metadata_tells_who_is_up_and_who_leads_before_and_after_a_loss() {
    let mut cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 3).await;
    metadata_comes_true(&cluster, &topic, &[]).await;
    let all_ports = ports_of(&cluster);
    cluster.kill(1).await;
    eventually(async || !cluster.node(2).broker.cluster().is_up(NodeId(1))).await;
    let metadata = cluster.node(2).client().await.call(12, &metadata_request(["events"])).await;
    assert_eq!(ports(&metadata), all_ports, "clients must learn of new leaders before the old one goes");
    metadata_comes_true(&cluster, &topic, &[1]).await;
}

#[tokio::test]
async fn a_node_that_is_left_alone_names_no_leader_and_gives_only_answers_that_are_retried() {
    let mut cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 1).await;
    let all_ports = ports_of(&cluster);
    cluster.kill(2).await;
    cluster.kill(3).await;
    eventually(async || !cluster.node(1).broker.cluster().hears_majority()).await;
    let mut client = cluster.node(1).client().await;
    let metadata = client.call(12, &metadata_request(["events", "maybe"])).await;
    assert!(client.is_closed().await, "a client must ask another node next");
    let partition = &metadata.topics[0].partitions[0];
    assert_eq!((partition.error_code, partition.leader_id.0), (LeaderNotAvailable.code(), -1));
    assert_eq!(partition.offline_replicas.len(), 2);
    assert_eq!(metadata.topics[1].error_code, LeaderNotAvailable.code());
    assert_eq!(ports(&metadata), all_ports, "a client must not forget the nodes that it may still reach");

    let mut client = cluster.node(1).client().await;
    assert_eq!(client.produce(&topic, batch(&["a"])).await.error_code, NotLeaderOrFollower.code());
    assert_eq!(client.call(4, &idempotent()).await.error_code, CoordinatorLoadInProgress.code());
    let found = client.call(3, &FindCoordinatorRequest::default().with_key("readers".into())).await;
    assert_eq!((found.error_code, found.node_id.0), (CoordinatorNotAvailable.code(), -1));
    assert!(client.is_closed().await);
}

#[tokio::test]
async fn a_deposed_leader_ends_its_long_polls_and_refuses_reads_and_writes() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 1).await;
    let deposed = cluster.leader_of(&topic).await;
    let mut client = deposed.client().await;
    let poll = client.send(12, &fetch_request(&topic, 0).with_max_wait_ms(FOR_EVER_MS)).await;
    deposed.has_received("Fetch", 1).await;
    deposed.step_down().await;

    let epochs = OffsetForLeaderTopic::default().with_topic(name("events"));
    let epochs = vec![epochs.with_partitions(vec![OffsetForLeaderPartition::default()])];
    let epochs = OffsetForLeaderEpochRequest::default().with_topics(epochs);
    let codes = [
        client.receive(poll).await.responses[0].partitions[0].error_code,
        client.produce(&topic, batch(&["refused"])).await.error_code,
        client.fetch(&topic, 0).await.error_code,
        client.list_offset(&topic, LATEST).await.error_code,
        client.list_offset(&topic, 1000).await.error_code,
        client.call(4, &epochs).await.topics[0].partitions[0].error_code,
    ];
    assert_eq!(codes, [NotLeaderOrFollower.code(); 6]);
    assert_eq!(produce(&cluster, &topic, batch(&["taken"])).await, 0);
}

#[tokio::test]
async fn a_follower_names_the_leader_in_the_versions_that_have_room() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 1).await;
    cluster.node(1).step_down().await;
    let mut client = cluster.node(1).client().await;
    let truth = async || {
        let leader = cluster.leader_of(&topic).await;
        let epoch = leader.broker.leading_epoch(topic.partition(0).unwrap()).map_or(-1, |epoch| epoch.0);
        ((leader.id(), epoch), vec![(leader.id(), i32::from(leader.address.port()))])
    };
    for version in client.versions(ApiKey::Produce).await.skip(3) {
        eventually(async || {
            let response = client.call(version, &produce_request(&topic, [batch(&["a"])])).await;
            let told = &response.responses[0].partition_responses[0].current_leader;
            let endpoints = response.node_endpoints.iter().map(|node| (node.node_id.0, node.port));
            version < 10 || ((told.leader_id.0, told.leader_epoch), endpoints.collect()) == truth().await
        })
        .await;
    }
    for version in client.versions(ApiKey::Fetch).await {
        eventually(async || {
            let response = client.call(version, &fetch_request(&topic, 0)).await;
            let told = &response.responses[0].partitions[0].current_leader;
            let endpoints = response.node_endpoints.iter().map(|node| (node.node_id.0, node.port));
            let (leader, ports) = truth().await;
            (version < 12 || (told.leader_id.0, told.leader_epoch) == leader)
                && (version < 16 || endpoints.eq(ports))
        })
        .await;
    }
}

#[tokio::test]
async fn a_batch_sent_again_to_a_new_leader_keeps_its_offset_and_is_stored_once() {
    let mut cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 1).await;
    let mut client = cluster.node(3).client().await;
    let id =
        until(async || Some(client.call(4, &idempotent()).await).filter(|answer| answer.error_code == 0))
            .await
            .producer_id
            .0;
    assert_eq!(produce(&cluster, &topic, sequenced(id, 0, 0, "a")).await, 0);
    assert_eq!(produce(&cluster, &topic, sequenced(id, 0, 1, "b")).await, 1);

    cluster.kill(cluster.leader_of(&topic).await.id()).await;
    assert_eq!(produce(&cluster, &topic, sequenced(id, 0, 1, "b")).await, 1);
    assert_eq!(produce(&cluster, &topic, sequenced(id, 0, 2, "c")).await, 2);
    let fetch = async || cluster.leader_of(&topic).await.client().await.fetch(&topic, 0).await;
    let fetched = until(async || Some(fetch().await).filter(|fetched| fetched.error_code == 0)).await;
    assert_eq!(values_in(&fetched), ["a", "b", "c"]);
}

#[tokio::test]
async fn elections_take_no_offsets() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 1).await;
    for _ in 0..2 {
        cluster.leader_of(&topic).await.step_down().await;
    }
    for place in [EARLIEST, LATEST] {
        let ask = async || cluster.leader_of(&topic).await.client().await.list_offset(&topic, place).await;
        assert_eq!(until(async || Some(ask().await).filter(|found| found.error_code == 0)).await.offset, 0);
    }
}

#[tokio::test]
async fn a_topic_may_ask_for_fewer_copies_than_are_kept_but_not_for_more() {
    let cluster = TestCluster::start().await;
    let mut client = cluster.node(2).client().await;
    let request = create_request([
        new_topic("four").with_replication_factor(4),
        with_setting(new_topic("all-in-sync"), "min.insync.replicas", Some("3")),
        placed(new_topic("placed"), &[0], 2),
        with_setting(new_topic("one").with_replication_factor(1), "min.insync.replicas", Some("2")),
    ]);
    let results = client.call(7, &request).await.topics;
    let errors: Vec<_> =
        results.iter().map(|result| ResponseError::try_from_code(result.error_code)).collect();
    assert_eq!(
        errors,
        [Some(InvalidReplicationFactor), Some(InvalidConfig), Some(InvalidReplicaAssignment), None]
    );
    assert!(results[0].error_message.as_ref().unwrap().contains("replication factor must be from 1 to 3"));
    assert_eq!(results[3].replication_factor, 3);

    let topic = cluster.node(2).broker.topic("one").unwrap();
    metadata_comes_true(&cluster, &topic, &[]).await;
    assert_eq!(produce(&cluster, &topic, batch(&["a"])).await, 0);
    let settings = client.call(4, &describe_request(&[(BROKER, "2")])).await.results.remove(0).configs;
    let copies = settings.iter().find(|setting| setting.name.as_str() == "default.replication.factor");
    assert_eq!(copies.unwrap().value.as_deref(), Some("3"));
}

#[tokio::test]
async fn a_node_that_lags_never_says_that_a_new_topic_does_not_exist() {
    let cluster = TestCluster::start().await;
    let lagging = cluster.node(3);
    lagging.step_down().await;
    let mut client = lagging.client().await;
    let held = cluster.deafen(3).await;
    let topic = cluster.topic("events", 1).await;

    let request = metadata_request(["events"]).with_allow_auto_topic_creation(false);
    assert_eq!(client.call(12, &request).await.topics[0].error_code, LeaderNotAvailable.code());
    assert_eq!(client.produce(&topic, batch(&["a"])).await.error_code, NotLeaderOrFollower.code());
    drop(held);
    eventually(async || client.call(12, &request).await.topics[0].error_code == 0).await;

    let absent = metadata_request(["absent"]).with_allow_auto_topic_creation(false);
    eventually(async || {
        client.call(12, &absent).await.topics[0].error_code == UnknownTopicOrPartition.code()
    })
    .await;
}
