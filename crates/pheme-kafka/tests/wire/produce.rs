//! Produce and InitProducerId.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, TransactionalId};
use pheme_broker::Timestamp;
use pheme_broker::batch::{Builder, Compression, Producer, RecordHeader};
use uuid::Uuid;

use crate::support::*;

#[tokio::test]
async fn every_version_appends_to_each_partition() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 2).await;
    let mut client = server.client().await;
    for (round, version) in (0..).zip(3..=*client.versions(ApiKey::Produce).await.end()) {
        let request = produce_request(&topic, [batch(&["a"]), batch(&["b", "c"])]);
        let response = client.call(version, &request.with_acks([1, -1][round as usize % 2])).await;

        let answered = &response.responses[0];
        assert!(if version >= 13 {
            answered.topic_id == topic.id.0
        } else {
            answered.name == name("events")
        });
        for (index, partition) in (0..).zip(&answered.partition_responses) {
            assert_eq!((partition.index, partition.error_code), (index, 0));
            assert_eq!(partition.base_offset, round * i64::from(index + 1));
            assert_eq!(partition.log_append_time_ms, -1);
            assert_eq!(partition.log_start_offset, if version >= 5 { 0 } else { -1 });
        }
    }
    assert_eq!(take_warnings(), [""; 0]);
}

#[tokio::test]
async fn batches_of_every_codec_come_back_compressed_as_they_were_sent() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let values = ["the same words again and again"; 20];
    let codecs = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let mut batches = codecs.map(|codec| fill(Builder::new(codec), &values)).to_vec();
    // The builder frames Snappy as Java does. This is librdkafka's bare block.
    let plain = batch(&values);
    let block = snap::raw::Encoder::new().compress_vec(&plain[BATCH_HEADER_BYTES..]).unwrap();
    batches.push(with_records(&plain, Compression::Snappy, &block));

    for sent in batches {
        let appended = client.produce(&topic, sent.clone()).await;
        assert_eq!(appended.error_code, 0);
        let fetched = client.fetch(&topic, appended.base_offset).await;
        assert_eq!(batches_in(&fetched)[0][16..], sent[16..]);
        assert_eq!(values_in(&fetched), values);
    }
}

#[tokio::test]
async fn zstd_needs_version_7() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let request = produce_request(&topic, [fill(Builder::new(Compression::Zstd), &["a"])]);
    for (version, error) in [(6, ResponseError::UnsupportedCompressionType.code()), (7, 0)] {
        assert_eq!(
            client.call(version, &request).await.responses[0].partition_responses[0].error_code,
            error
        );
    }
    assert_eq!(server.end_of(&topic), 1);
}

#[tokio::test]
async fn frames_around_every_size_threshold_arrive_intact() {
    let server = TestServer::start().await;
    let topic = server.topic_with("events", 1, &[("max.message.bytes", "8000000")]).await;
    let mut client = server.client().await;
    let overhead = frame(9, 0, &produce_request(&topic, [batch_of_size(8000)])).len() - 8000;
    let mut random = fastrand::Rng::with_seed(1);
    for frame_bytes in (8190..8200).chain([100_000, 5_000_000]) {
        let value: String =
            std::iter::repeat_with(|| random.alphanumeric()).take(frame_bytes - overhead).collect();
        let offset = client.produce(&topic, batch(&[&value])).await.base_offset;
        assert!(values_in(&client.fetch(&topic, offset).await) == [value], "a frame of {frame_bytes} bytes");
    }
}

#[tokio::test]
async fn one_partitions_failure_leaves_the_others_alone() {
    let server = TestServer::start().await;
    let topic = server.topic_with("events", 2, &[("max.message.bytes", "1000")]).await;
    let request = produce_request(&topic, [batch_of_size(2000), batch(&["fits"]), batch(&["nowhere"])]);
    let response = server.client().await.call(9, &request).await;
    let outcomes: Vec<_> =
        response.responses[0].partition_responses.iter().map(|p| (p.error_code, p.base_offset)).collect();
    let (too_large, unknown) =
        (ResponseError::MessageTooLarge.code(), ResponseError::UnknownTopicOrPartition.code());
    assert_eq!(outcomes, [(too_large, -1), (0, 0), (unknown, -1)]);
    assert_eq!(take_warnings().len(), 1);
}

#[tokio::test]
async fn requests_that_cannot_be_honoured_get_kafkas_codes() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let request = produce_request(&topic, [batch(&["a"])]);
    let mut unknown = request.clone();
    (unknown.topic_data[0].name, unknown.topic_data[0].topic_id) = (name("absent"), Uuid::max());
    let transactional = request.clone().with_transactional_id(Some(TransactionalId("payments".into())));
    for (version, request, error) in [
        (9, &unknown, ResponseError::UnknownTopicOrPartition),
        (13, &unknown, ResponseError::UnknownTopicId),
        (9, &request.with_acks(2), ResponseError::InvalidRequiredAcks),
        (9, &transactional, ResponseError::TransactionalIdAuthorizationFailed),
    ] {
        assert_eq!(
            client.call(version, request).await.responses[0].partition_responses[0].error_code,
            error.code()
        );
    }
    assert_eq!((server.end_of(&topic), server.broker.topics().len()), (0, 1));
}

#[tokio::test]
async fn a_failure_without_acknowledgements_closes_the_connection_after_earlier_replies() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let earlier = client.send(9, &produce_request(&topic, [batch(&["good"])])).await;
    client.send(9, &produce_request(&topic, [Bytes::from_static(b"bad")]).with_acks(0)).await;

    assert_eq!(client.receive(earlier).await.responses[0].partition_responses[0].error_code, 0);
    assert!(client.is_closed().await);
    let warnings = take_warnings();
    assert!(matches!(&warnings[..], [line] if line.contains("acks=0")), "{warnings:?}");
}

pub(crate) fn idempotent() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

pub(crate) fn sequenced(id: i64, epoch: i16, base_sequence: i32, value: &str) -> Bytes {
    fill(Builder::new(Compression::None).producer(Producer { id, epoch, base_sequence }), &[value])
}

#[tokio::test]
async fn every_version_gives_a_new_producer_id_and_refuses_transactions_for_good() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let mut ids = std::collections::HashSet::new();
    for version in client.versions(ApiKey::InitProducerId).await {
        let response = client.call(version, &idempotent()).await;
        assert_eq!((response.error_code, response.producer_epoch), (0, 0));
        assert!(response.producer_id.0 >= 0 && ids.insert(response.producer_id));

        let transactional = idempotent().with_transactional_id(Some(TransactionalId("payments".into())));
        let response = client.call(version, &transactional).await;
        assert_eq!(response.error_code, ResponseError::TransactionalIdAuthorizationFailed.code());
        assert_eq!((response.producer_id.0, response.producer_epoch), (-1, -1));
        assert!(take_warnings()[0].contains("transactions are not supported"));
    }
}

#[tokio::test]
async fn a_batch_sent_again_to_a_new_leader_keeps_its_offset_and_is_stored_once() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let id = client.call(4, &idempotent()).await.producer_id.0;
    let batches = [sequenced(id, 0, 0, "a"), sequenced(id, 0, 1, "b"), sequenced(id, 0, 2, "c")];
    for batch in &batches {
        client.produce(&topic, batch.clone()).await;
    }

    let server = server.restart().await;
    let mut client = server.client().await;
    for (offset, batch) in (0..).zip(batches) {
        let response = client.produce(&topic, batch).await;
        assert_eq!((response.error_code, response.base_offset), (0, offset));
    }
    assert_eq!(values_in(&client.fetch(&topic, 0).await), ["a", "b", "c"]);
    assert_ne!(client.call(4, &idempotent()).await.producer_id.0, id);
}

#[tokio::test]
async fn a_producer_that_the_partition_has_forgotten_goes_on_and_is_checked_from_there() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let id = client.call(4, &idempotent()).await.producer_id.0;
    for (epoch, sequence, error) in [
        (1, 500, 0),
        (1, 501, 0),
        (1, 503, ResponseError::OutOfOrderSequenceNumber.code()),
        (0, 502, ResponseError::InvalidProducerEpoch.code()),
        (2, 0, 0),
    ] {
        assert_eq!(client.produce(&topic, sequenced(id, epoch, sequence, "a")).await.error_code, error);
    }
    assert_eq!(server.end_of(&topic), 3);
}

#[tokio::test]
async fn a_refusal_for_a_header_names_the_record_and_the_reason() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut builder = Builder::new(Compression::None);
    for delay in ["5", "5s"] {
        let header = RecordHeader { name: b"pheme-delay-ms", value: Some(delay.as_bytes()) };
        builder.push(Timestamp(0), None, None, &[header]);
    }
    let answer = server.client().await.produce(&topic, builder.finish()).await;
    assert_eq!(answer.error_code, ResponseError::InvalidRecord.code());
    let [fault] = &answer.record_errors[..] else { panic!("{answer:?}") };
    assert_eq!((fault.batch_index, &fault.batch_index_error_message), (1, &answer.error_message));
    assert!(answer.error_message.unwrap().contains("pheme-delay-ms cannot be \"5s\""));
}
