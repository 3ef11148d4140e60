//! What an account may do, and what it may find out.

mod calls;
mod requests;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeClusterRequest, OffsetFetchRequest};
use pheme_broker::access::Action::{Describe, Manage, Read, Write};
use pheme_broker::access::{Permission, Scope};

use self::requests::*;
use crate::support::*;

const DENIED: ResponseError = ResponseError::TopicAuthorizationFailed;

#[tokio::test]
async fn a_denial_is_the_same_whether_or_not_the_name_exists() {
    let server = TestServer::start_guarded().await;
    let mut client = server.client_of("sensor-1", &[]).await;
    let mut admin = server.client_of("billing", &[on_topic(Read, "*"), on_group(Read, "*")]).await;
    let topic = server.topic(TOPIC, 1).await;
    admin.call(8, &commit(&topic)).await;
    let mut ask = async || {
        let requests = [
            frame(9, 0, &produce_request(&topic, [batch(&["a"])])),
            frame(12, 0, &fetch_request(&topic, 0)),
            frame(7, 0, &list_offsets_request(&topic, LATEST)),
            frame(12, 0, &metadata_request([TOPIC]).with_include_topic_authorized_operations(true)),
            frame(4, 0, &describe_configs(2, TOPIC)),
            frame(7, 0, &create_topic()),
            frame(5, 0, &delete_topic(&topic, 5)),
            frame(8, 0, &commit(&topic)),
            frame(8, 0, &fetch_offsets(&topic, 8)),
            frame(6, 0, &describe_group()),
        ];
        let mut replies = Vec::new();
        for request in requests {
            client.send_bytes(&request).await;
            replies.push(client.receive_frame().await.unwrap());
        }
        replies
    };
    let while_it_exists = ask().await;
    server.broker.delete_topic(topic.id).await.unwrap();
    assert_eq!(ask().await, while_it_exists);
    let denials =
        take_warnings().into_iter().filter(|line| line.contains("lacks the permission Write on Topic"));
    assert!(matches!(&denials.collect::<Vec<_>>()[..], [line] if line.contains("sensor-1")));
}

#[tokio::test]
async fn neither_an_id_nor_a_groups_offsets_give_away_a_topics_name() {
    let server = TestServer::start_guarded().await;
    let topic = server.topic(TOPIC, 1).await;
    let mut client = server.client_of("billing", &[on_topic(Read, TOPIC), on_group(Read, GROUP)]).await;
    client.call(8, &commit(&topic)).await;
    let all_offsets = OffsetFetchRequest::default().with_group_id(group_id()).with_topics(None);
    assert_eq!(client.call(7, &all_offsets).await.topics.len(), 1);

    server.permit("billing", &[on_group(Read, GROUP)]).await;
    assert!(client.call(7, &all_offsets).await.topics.is_empty());
    assert_eq!(client.call(12, &metadata_by_id(&topic, 12)).await.topics[0].name, None);
    assert_eq!(client.call(6, &delete_topic(&topic, 6)).await.responses[0].name, None);
}

#[tokio::test]
async fn asking_for_a_topic_creates_it_only_for_one_who_may_manage_it() {
    let server = TestServer::start_guarded().await;
    let mut client = server.client_of("billing", &[on_topic(Write, "*"), on_topic(Manage, "orders.*")]).await;
    let topics = client.call(12, &metadata_request(["orders.new", "other"])).await.topics;
    assert_eq!((topics[0].error_code, topics[1].error_code), (0, DENIED.code()));
    assert!(server.broker.topic("other").is_none());

    let only_asking = metadata_request(["other"]).with_allow_auto_topic_creation(false);
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    assert_eq!(client.call(12, &only_asking).await.topics[0].error_code, unknown);
}

#[tokio::test]
async fn a_long_poll_gives_no_records_once_its_permission_is_gone() {
    let server = TestServer::start_guarded().await;
    let topic = server.topic(TOPIC, 1).await;
    let mut writer = server.client_of("sensor-1", &[on_topic(Write, TOPIC)]).await;
    let mut reader = server.client_of("billing", &[]).await;
    for (offset, version) in [(0, 12), (1, 16)] {
        server.permit("billing", &[on_topic(Read, TOPIC)]).await;
        let poll = reader.send(version, &fetch_request(&topic, offset).with_max_wait_ms(FOR_EVER_MS)).await;
        server.has_received("Fetch", offset as usize + 1).await;
        server.permit("billing", &[on_topic(Describe, TOPIC)]).await;
        writer.produce(&topic, batch(&["secret"])).await;

        let partition = &reader.receive(poll).await.responses[0].partitions[0];
        assert_eq!((partition.error_code, values_in(partition)), (DENIED.code(), Vec::new()));
    }
}

#[tokio::test]
async fn authorized_operations_are_what_the_account_may_do() {
    let server = TestServer::start_guarded().await;
    server.topic(TOPIC, 1).await;
    let mut client = server.client_of("billing", &[]).await;
    let cluster = Permission { scope: Scope::Cluster, action: Describe };
    // By Kafka's numbers: 3 is read, 4 write, 5 create, 6 delete, 8 describe, 10 describe configs and 12
    // idempotent write.
    let cases: [(&[Permission], [&[i32]; 3]); 4] = [
        (&[], [&[], &[], &[]]),
        (&[on_topic(Read, TOPIC), on_group(Describe, GROUP)], [&[3, 8, 10], &[8], &[]]),
        (
            &[on_topic(Write, TOPIC), on_topic(Manage, TOPIC), on_group(Read, "*")],
            [&[4, 5, 6, 8, 10], &[3, 8], &[12]],
        ),
        (&[on_topic(Manage, "*"), cluster], [&[5, 6, 8, 10], &[], &[5, 8, 10]]),
    ];
    for (permissions, expected) in cases {
        server.permit("billing", permissions).await;
        let of_topic = metadata_request([TOPIC]).with_include_topic_authorized_operations(true);
        let of_group = describe_group().with_include_authorized_operations(true);
        let of_cluster = DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let found = [
            client.call(12, &of_topic).await.topics[0].topic_authorized_operations,
            client.call(5, &of_group).await.groups[0].authorized_operations,
            client.call(1, &of_cluster).await.cluster_authorized_operations,
        ];
        assert_eq!(
            found,
            expected.map(|bits| bits.iter().map(|bit| 1 << bit).sum::<i32>()),
            "{permissions:?}"
        );
    }
}
