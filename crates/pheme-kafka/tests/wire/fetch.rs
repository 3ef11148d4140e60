//! Fetch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use pheme_broker::batch::{Builder, Compression, Header, RecordHeader};
use pheme_broker::{Timestamp, Topic};
use uuid::Uuid;

use crate::support::*;

#[tokio::test]
async fn every_version_returns_small_and_large_batches_in_order() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 3).await;
    let mut client = server.client().await;
    let large = "x".repeat(50_000);
    let values = ["a", &large, &large, "b"];
    for value in values {
        client.call(9, &produce_request(&topic, [batch(&[value]), batch(&[value])])).await;
    }
    let written: Vec<_> = (0..).zip(values.map(str::to_owned)).collect();

    for version in client.versions(ApiKey::Fetch).await {
        let response = client.call(version, &fetch_request(&topic, 0)).await;
        assert_eq!((response.error_code, response.session_id), (0, 0));
        let answered = &response.responses[0];
        assert!(if version >= 13 {
            answered.topic_id == topic.id.0
        } else {
            answered.topic == name("events")
        });
        assert_eq!(answered.partitions.len(), 3);
        for ((index, partition), end) in (0..).zip(&answered.partitions).zip([4, 4, 0]) {
            assert_eq!((partition.partition_index, partition.error_code), (index, 0));
            assert_eq!((partition.high_watermark, partition.last_stable_offset), (end, end));
            assert_eq!(partition.log_start_offset, if version >= 5 { 0 } else { -1 });
            assert_eq!(partition.preferred_read_replica.0, -1);
            assert!(records_in(partition) == written[..end as usize], "version {version}");
        }
    }
}

#[tokio::test]
async fn every_version_reports_errors_at_once_and_with_no_null_records() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 3).await;
    let mut client = server.client().await;
    let mut request = fetch_request(&topic, 0).with_max_wait_ms(FOR_EVER_MS);
    request.topics.push(request.topics[0].clone().with_topic(name("absent")).with_topic_id(Uuid::max()));
    request.topics[0].partitions[0].fetch_offset = 1;
    request.topics[0].partitions[1].fetch_offset = -1;
    request.topics[0].partitions[2].partition = 3;

    for version in client.versions(ApiKey::Fetch).await {
        let response = client.call(version, &request).await;
        let (out_of_range, unknown) =
            (ResponseError::OffsetOutOfRange, ResponseError::UnknownTopicOrPartition);
        let absent = if version >= 13 { ResponseError::UnknownTopicId } else { unknown };
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let outcomes: Vec<_> =
            partitions.map(|p| (p.error_code, p.high_watermark, batches_in(p).len())).collect();
        assert_eq!(
            outcomes,
            [out_of_range, out_of_range, unknown, absent, absent, absent].map(|e| (e.code(), -1, 0))
        );
    }
}

#[tokio::test]
async fn size_limits_hold_except_for_the_replys_first_batch() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 2).await;
    let mut client = server.client().await;
    let sent = batch_of_size(1000);
    for _ in 0..3 {
        client.call(9, &produce_request(&topic, [sent.clone(), sent.clone()])).await;
    }
    let one = sent.len() as i32;
    for (max_bytes, partition_max_bytes, batches) in [
        (0, 0, [1, 0]),
        (i32::MAX, 1, [1, 0]),
        (i32::MAX, 2 * one + 1, [2, 2]),
        (4 * one + 1, i32::MAX, [3, 1]),
    ] {
        let mut request = fetch_request(&topic, 0).with_max_bytes(max_bytes);
        request.topics[0].partitions.iter_mut().for_each(|p| p.partition_max_bytes = partition_max_bytes);
        let response = client.call(12, &request).await;
        assert_eq!(
            response.responses[0].partitions.iter().map(|p| batches_in(p).len()).collect::<Vec<_>>(),
            batches
        );
    }
}

#[tokio::test]
async fn a_long_poll_is_answered_when_any_of_its_partitions_gets_a_record() {
    let server = TestServer::start().await;
    let (quiet, busy) = (server.topic("quiet", 2).await, server.topic("busy", 1).await);
    let mut consumer = server.client().await;
    let mut request = fetch_request(&quiet, 0).with_max_wait_ms(FOR_EVER_MS);
    request.topics.extend(fetch_request(&busy, 0).topics);
    let poll = consumer.send(12, &request).await;
    server.has_received("Fetch", 1).await;

    server.client().await.produce(&busy, batch(&["news"])).await;
    assert_eq!(values_in(&consumer.receive(poll).await.responses[1].partitions[0]), ["news"]);
}

#[tokio::test]
async fn a_long_poll_waits_for_min_bytes_and_then_returns_them_all() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let (mut producer, mut consumer) = (server.client().await, server.client().await);
    producer.produce(&topic, batch(&["a"])).await;
    let request = fetch_request(&topic, 0).with_min_bytes(3 * batch(&["a"]).len() as i32);
    let poll = consumer.send(12, &request.with_max_wait_ms(FOR_EVER_MS)).await;
    server.has_received("Fetch", 1).await;

    producer.produce(&topic, batch(&["b"])).await;
    producer.produce(&topic, batch(&["c"])).await;
    assert_eq!(values_in(&consumer.receive(poll).await.responses[0].partitions[0]), ["a", "b", "c"]);
}

#[tokio::test]
async fn each_long_poll_runs_out_at_its_own_time_with_what_there_is() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    // This leaves the connection's timer set far ahead.
    let poll = client.send(12, &fetch_request(&topic, 0).with_max_wait_ms(FOR_EVER_MS)).await;
    server.has_received("Fetch", 1).await;
    server.client().await.produce(&topic, batch(&["a"])).await;
    client.receive(poll).await;

    for _ in 0..2 {
        let started = std::time::Instant::now();
        let response =
            client.call(12, &fetch_request(&topic, 0).with_min_bytes(10_000).with_max_wait_ms(50)).await;
        assert!(started.elapsed().as_millis() >= 50);
        assert_eq!(values_in(&response.responses[0].partitions[0]), ["a"]);
    }
}

#[tokio::test]
async fn a_long_poll_ends_when_its_topic_is_deleted() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let poll = client.send(12, &fetch_request(&topic, 0).with_max_wait_ms(FOR_EVER_MS)).await;
    server.has_received("Fetch", 1).await;

    server.broker.delete_topic(topic.id).await.unwrap();
    let error = client.receive(poll).await.responses[0].partitions[0].error_code;
    assert_eq!(error, ResponseError::UnknownTopicOrPartition.code());
}

#[tokio::test]
async fn a_session_is_never_begun_and_so_never_found() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let begun = client.call(12, &fetch_request(&topic, 0).with_session_epoch(0)).await;
    assert_eq!((begun.error_code, begun.session_id, begun.responses.len()), (0, 0, 1));
    let continued = client.call(12, &fetch_request(&topic, 0).with_session_id(5).with_session_epoch(1)).await;
    assert_eq!(continued.error_code, ResponseError::FetchSessionIdNotFound.code());
}

/// Kafka refuses only topics whose own `compression.type` is zstd, and kafka-python 2.0 relies on that.
#[tokio::test]
async fn zstd_from_a_producer_is_served_to_old_versions() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    client.produce(&topic, fill(Builder::new(Compression::Zstd), &["a"])).await;
    assert_eq!(values_in(&client.call(4, &fetch_request(&topic, 0)).await.responses[0].partitions[0]), ["a"]);
}

/// Reads as `kcat -e` does: from the earliest offset until the position is the high watermark.
async fn read_to_end(client: &mut Client, topic: &Topic) -> Vec<String> {
    let mut position = client.list_offset(topic, EARLIEST).await.offset;
    let mut values = Vec::new();
    loop {
        let fetched = client.fetch(topic, position).await;
        if fetched.error_code == ResponseError::OffsetOutOfRange.code() {
            position = client.list_offset(topic, EARLIEST).await.offset;
            continue;
        }
        if position == fetched.high_watermark {
            return values;
        }
        let last = batches_in(&fetched).pop().expect("a reader would wait here for ever");
        let base_offset = i64::from_be_bytes(last[..8].try_into().unwrap());
        position =
            base_offset + i64::from(pheme_broker::batch::Header::read(&last).unwrap().last_offset_delta) + 1;
        values.extend(values_in(&fetched));
    }
}

#[tokio::test]
async fn a_reader_reaches_the_end_when_the_last_records_have_expired() {
    let server = TestServer::start_tidy().await;
    let topic = server.topic_with("events", 1, &[("retention.ms", "1")]).await;
    let mut client = server.client().await;
    client.produce(&topic, batch(&["a", "b"])).await;
    eventually(async || read_to_end(&mut client, &topic).await.is_empty()).await;
    assert_eq!(client.list_offset(&topic, EARLIEST).await.offset, 2);
}

#[tokio::test]
async fn a_reader_reaches_the_end_when_records_have_been_compacted_away() {
    let server = TestServer::start_tidy().await;
    let settings = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "1"),
    ];
    let topic = server.topic_with("table", 1, &settings).await;
    let mut client = server.client().await;
    for (key, value) in
        [("kept", Some("stale")), ("kept", Some("fresh")), ("gone", Some("stale")), ("gone", None)]
    {
        let mut builder = Builder::new(Compression::None);
        builder.push(Timestamp(1000), Some(key.as_bytes()), value.map(str::as_bytes), &[]);
        assert_eq!(client.produce(&topic, builder.finish()).await.error_code, 0);
    }
    eventually(async || !read_to_end(&mut client, &topic).await.contains(&"stale".to_owned())).await;
    assert_eq!(read_to_end(&mut client, &topic).await[0], "fresh");
}

#[tokio::test]
async fn version_4_is_led_past_expired_records_by_no_record_that_it_would_show() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let mut expired = Builder::new(Compression::None);
    expired.push(Timestamp(0), None, None, &[RecordHeader { name: b"pheme-ttl-ms", value: Some(b"1") }]);
    let expired = expired.finish();

    client.produce(&topic, expired.clone()).await;
    assert!(
        batches_in(&client.call(4, &fetch_request(&topic, 0)).await.responses[0].partitions[0]).is_empty()
    );
    for batch in [batch(&["a"]), expired.clone(), expired] {
        client.produce(&topic, batch).await;
    }
    // The offset asked for, and then the offset of the reply's last record, and its batch's last offset delta.
    for (version, from, last) in [(4, 0, (1, 0)), (4, 2, (1, 2)), (5, 0, (3, 0)), (5, 2, (3, 0))] {
        let response = client.call(version, &fetch_request(&topic, from)).await;
        let partition = &response.responses[0].partitions[0];
        let header = Header::read(batches_in(partition).last().unwrap()).unwrap();
        assert_eq!((records_in(partition).last().unwrap().0, header.last_offset_delta), last);
        assert_eq!(header.is_control(), (version, from) != (4, 0));
    }
}
