//! ListOffsets, OffsetForLeaderEpoch, and the leader epochs that they share with Fetch.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest};
use pheme_broker::batch::{Builder, Compression};
use pheme_broker::{Timestamp, Topic};

use crate::support::*;

const MAX_TIMESTAMP: i64 = -3;

fn timed(compression: Compression, times: &[i64]) -> Bytes {
    let mut builder = Builder::new(compression);
    times.iter().for_each(|time| builder.push(Timestamp(*time), None, Some(b"value"), &[]));
    builder.finish()
}

fn epoch_request(topic: &Topic, epoch: i32) -> OffsetForLeaderEpochRequest {
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic =
        OffsetForLeaderTopic::default().with_topic(name(&topic.name)).with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic])
}

async fn leader_epoch(client: &mut Client, topic: &Topic) -> i32 {
    client.call(9, &metadata_request([&topic.name])).await.topics[0].partitions[0].leader_epoch
}

#[tokio::test]
async fn every_version_finds_both_ends_and_times() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    client.produce(&topic, timed(Compression::None, &[10, 30, 20])).await;
    for version in 1..=*client.versions(ApiKey::ListOffsets).await.end() {
        let unsupported = (ResponseError::UnsupportedVersion.code(), -1, -1);
        for (asked, expected) in [
            (EARLIEST, (0, 0, -1)),
            (LATEST, (0, 3, -1)),
            (15, (0, 1, 30)),
            (31, (0, -1, -1)),
            (MAX_TIMESTAMP, if version >= 7 { (0, 1, 30) } else { unsupported }),
            (-4, unsupported),
        ] {
            let response = client.call(version, &list_offsets_request(&topic, asked)).await;
            let found = &response.topics[0].partitions[0];
            assert_eq!(
                (found.error_code, found.offset, found.timestamp),
                expected,
                "{asked} in version {version}"
            );
        }
    }
}

#[tokio::test]
async fn a_new_topic_begins_and_ends_at_0_even_after_elections() {
    let mut server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    for _ in 0..3 {
        let mut client = server.client().await;
        for (asked, offset) in [(EARLIEST, 0), (LATEST, 0), (MAX_TIMESTAMP, -1), (0, -1)] {
            let found = client.list_offset(&topic, asked).await;
            assert_eq!((found.error_code, found.offset), (0, offset));
        }
        server = server.restart().await;
    }
}

#[tokio::test]
async fn a_time_finds_the_first_record_not_before_it_however_times_are_shuffled() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let mut random = fastrand::Rng::with_seed(7);
    let times: Vec<_> = (0..100).map(|index| index + random.i64(0..40)).collect();
    let codecs =
        [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd, Compression::None];
    for (times, codec) in times.chunks(5).zip(codecs.iter().cycle()) {
        client.produce(&topic, timed(*codec, times)).await;
    }
    for asked in 0..=140 {
        let expected = (0..).zip(times.iter().copied()).find(|(_, time)| *time >= asked).unwrap_or((-1, -1));
        let found = client.list_offset(&topic, asked).await;
        assert_eq!((found.offset, found.timestamp), expected, "time {asked}");
    }
}

#[tokio::test]
async fn a_time_never_finds_an_offset_below_the_start() {
    let server = TestServer::start_tidy().await;
    let topic = server.topic_with("events", 1, &[("retention.ms", "1")]).await;
    let mut client = server.client().await;
    client.produce(&topic, timed(Compression::Lz4, &[10, 20])).await;
    eventually(async || client.list_offset(&topic, EARLIEST).await.offset == 2).await;
    assert_eq!(client.list_offset(&topic, 0).await.offset, -1);
}

#[tokio::test]
async fn unknown_and_repeated_partitions_are_refused() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut request = list_offsets_request(&topic, LATEST);
    let partition = request.topics[0].partitions[0].clone();
    request.topics[0].partitions.extend([partition.clone(), partition.with_partition_index(1)]);
    let response = server.client().await.call(7, &request).await;
    let errors: Vec<_> = response.topics[0].partitions.iter().map(|partition| partition.error_code).collect();
    let (repeated, unknown) = (ResponseError::InvalidRequest, ResponseError::UnknownTopicOrPartition);
    assert_eq!(errors, [repeated.code(), repeated.code(), unknown.code()]);
}

#[tokio::test]
async fn every_version_finds_where_an_epoch_ended() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    client.produce(&topic, batch(&["a", "b"])).await;
    let first = leader_epoch(&mut client, &topic).await;

    let server = server.restart().await;
    let mut client = server.client().await;
    client.produce(&topic, batch(&["c"])).await;
    let second = leader_epoch(&mut client, &topic).await;
    assert_eq!(client.list_offset(&topic, LATEST).await.leader_epoch, second);
    assert!(second > first);
    for version in client.versions(ApiKey::OffsetForLeaderEpoch).await {
        for (asked, expected) in [(first, (first, 2)), (second, (second, 3)), (second + 1, (-1, -1))] {
            let response = client.call(version, &epoch_request(&topic, asked)).await;
            let found = &response.topics[0].partitions[0];
            assert_eq!((found.error_code, (found.leader_epoch, found.end_offset)), (0, expected));
        }
    }
}

#[tokio::test]
async fn every_reading_call_checks_the_clients_leader_epoch() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let server = server.restart().await;
    let mut client = server.client().await;
    let current = leader_epoch(&mut client, &topic).await;
    let (fenced, unknown) =
        (ResponseError::FencedLeaderEpoch.code(), ResponseError::UnknownLeaderEpoch.code());
    for (epoch, error) in [(-1, 0), (current - 1, fenced), (current, 0), (current + 1, unknown)] {
        let mut fetch = fetch_request(&topic, 0);
        fetch.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(client.call(12, &fetch).await.responses[0].partitions[0].error_code, error);
        let mut list = list_offsets_request(&topic, LATEST);
        list.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(client.call(7, &list).await.topics[0].partitions[0].error_code, error);
        let mut end = epoch_request(&topic, current);
        end.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(client.call(4, &end).await.topics[0].partitions[0].error_code, error);
    }
}
