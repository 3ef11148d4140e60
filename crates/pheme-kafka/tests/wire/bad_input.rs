//! Bad input gets an error code or a closed connection, and one log line. It stores nothing.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    MetadataRequest,
};
use pheme_broker::batch::Compression;
use pheme_broker::batch::limits::DECOMPRESSED_MAX_BYTES;
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[track_caller]
fn assert_one_warning(cause: &str) {
    let warnings = take_warnings();
    assert!(
        matches!(&warnings[..], [line] if line.contains(cause)),
        "{cause:?} is not the one of {warnings:#?}"
    );
}

#[tokio::test]
async fn a_bad_frame_closes_its_connection_alone_with_one_line_that_gives_the_cause() {
    let server = TestServer::start().await;
    let mut bystander = server.client().await;
    let mut many_fields = metadata_request(std::iter::repeat_n("", 30_000));
    for topic in many_fields.topics.iter_mut().flatten() {
        topic.unknown_tagged_fields = (0..3).map(|tag| (tag, Bytes::new())).collect();
    }
    let cases = [
        (vec![0, 0, 0, 0], "cannot be a Kafka request"),
        (vec![0, 0, 0, 1, 0], "cannot be a Kafka request"),
        (vec![0, 0, 0, 3, 0, 18, 0], "cannot be a Kafka request"),
        (vec![0xff; 4], "cannot be a Kafka request"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "cannot be a Kafka request"),
        (vec![0x16, 3, 1, 2, 0], "TLS"),
        (announcing(3 << 20, ApiKey::Metadata as i16, 9), "over the limit"),
        (announcing(1 << 20, ApiKey::ApiVersions as i16, 99), "over the limit"),
        (announcing(10, 9999, 0), "API 9999 is not supported"),
        (framed(ApiKey::AddPartitionsToTxn, 0, &[]), "(AddPartitionsToTxn) is not supported"),
        (framed(ApiKey::Fetch, 3, &[]), "version 3 of Fetch"),
        (framed(ApiKey::Metadata, 99, &[]), "version 99 of Metadata"),
        (framed(ApiKey::Metadata, 1, &[]), "malformed Metadata"),
        (framed(ApiKey::Metadata, 1, &i32::MAX.to_be_bytes()), "Array length"),
        (framed(ApiKey::Metadata, 1, &[0, 0, 0, 1, 0, 1, 0xff]), "utf-8"),
        // The frame is long enough for its count, and would take a hundred times its size to decode.
        (
            framed(ApiKey::Metadata, 1, &[&500_000_i32.to_be_bytes()[..], &[0; 1_000_000]].concat()),
            "Array length",
        ),
        (frame(9, 0, &many_fields), "fields"),
    ];
    for (bytes, cause) in cases {
        let mut client = server.client().await;
        client.send_bytes(&bytes).await;
        assert!(client.is_closed().await, "{cause}");
        assert_one_warning(cause);
        bystander.call(1, &MetadataRequest::default()).await;
    }
    assert_eq!(server.metric("refusals_total{cause=\"oversized\"}"), 2);
    assert_eq!(server.metric("buffered_bytes{budget=\"requests\"}"), 0);
}

#[tokio::test]
async fn a_truncated_request_stores_nothing() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let request = frame(9, 0, &produce_request(&topic, [batch_of_size(20_000)]));
    for sent_bytes in [1, 4, 11, 12, 100, 8196, 10_000, request.len() - 1] {
        let mut client = server.client().await;
        client.send_bytes(&request[..sent_bytes]).await;
        client.socket.shutdown().await.unwrap();
        assert!(client.is_closed().await);
        assert_one_warning("in the middle of a request");
    }
    assert_eq!(server.client().await.list_offset(&topic, LATEST).await.offset, 0);
}

#[tokio::test]
async fn requests_before_a_bad_frame_are_answered() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let produce = client.send(9, &produce_request(&topic, [batch(&["a"])])).await;
    client.send_bytes(&framed(ApiKey::Produce, 9, &[0])).await;
    assert_eq!(client.receive(produce).await.responses[0].partition_responses[0].error_code, 0);
    assert!(client.is_closed().await);
}

/// One well-formed record that is larger than may be decompressed, in a few kilobytes.
fn bomb() -> Bytes {
    let records = &batch_of_size(DECOMPRESSED_MAX_BYTES)[BATCH_HEADER_BYTES..];
    with_records(&batch(&["a"]), Compression::Zstd, &zstd::bulk::compress(records, 1).unwrap())
}

#[tokio::test]
async fn a_bad_batch_gets_kafkas_code_and_the_connection_goes_on() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    let good = batch(&["a"]);
    let changed = |position: usize, byte: u8| {
        let mut batch = good.to_vec();
        batch[position] = byte;
        Bytes::from(batch)
    };
    for (batch, error, cause) in [
        (changed(good.len() - 2, b'b'), ResponseError::CorruptMessage, "checksum"),
        (good.slice(..good.len() - 1), ResponseError::CorruptMessage, "corrupt"),
        (Bytes::new(), ResponseError::CorruptMessage, "corrupt"),
        (with_records(&good, Compression::Gzip, b"not gzip"), ResponseError::CorruptMessage, "gzip"),
        (changed(16, 1), ResponseError::InvalidRecord, "format 1"),
        (bomb(), ResponseError::MessageTooLarge, "decompress"),
    ] {
        let response = client.produce(&topic, batch).await;
        assert_eq!((response.error_code, response.base_offset), (error.code(), -1), "{cause}");
        assert!(response.error_message.unwrap().contains(cause));
        assert_one_warning(cause);
    }
    assert_eq!(client.produce(&topic, good).await.base_offset, 0);
}

#[tokio::test]
async fn a_name_cannot_forge_a_log_line() {
    let server = TestServer::start().await;
    let mut request = produce_request(&*server.topic("events", 1).await, [batch(&["a"])]);
    request.topic_data[0].name = name("absent\nWARN pheme_kafka: forged");
    server.client().await.call(9, &request).await;
    assert_one_warning("absent\\n");
}

#[tokio::test]
async fn mutated_requests_are_answered_or_refused_with_a_cause() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 2).await;
    let setting =
        CreatableTopicConfig::default().with_name("retention.ms".into()).with_value(Some("100".into()));
    let new_topic = CreatableTopic::default()
        .with_name(name("created"))
        .with_num_partitions(1)
        .with_replication_factor(1)
        .with_configs(vec![setting]);
    let create = CreateTopicsRequest::default().with_topics(vec![new_topic]).with_validate_only(true);
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("something else")]);
    let resource =
        DescribeConfigsResource::default().with_resource_type(2).with_resource_name("events".into());
    let describe = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let produce = produce_request(&topic, [batch(&["intact"]), batch(&["intact"])]);
    let originals = [
        [3, 13].map(|version| frame(version, 0, &produce)),
        [4, 16].map(|version| frame(version, 0, &fetch_request(&topic, 0))),
        [1, 7].map(|version| frame(version, 0, &list_offsets_request(&topic, 5))),
        [1, 12].map(|version| frame(version, 0, &metadata_request(["events"]))),
        [0, 3].map(|version| frame(version, 0, &ApiVersionsRequest::default())),
        [2, 7].map(|version| frame(version, 0, &create)),
        [1, 5].map(|version| frame(version, 0, &delete)),
        [1, 4].map(|version| frame(version, 0, &describe)),
    ];

    let mut random = fastrand::Rng::with_seed(11);
    let mut answered = 0;
    for original in originals.iter().flatten().cycle().take(1600) {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..4) {
            let position = random.usize(..bytes.len());
            match random.u8(0..4) {
                0 => bytes[position] ^= 1 << random.u8(0..8),
                1 => bytes[position] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
                2 => bytes.insert(position, random.u8(..)),
                _ => bytes[position..].rotate_left(1),
            }
        }
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_be_bytes());

        let mut client = server.client().await;
        client.send_bytes(&bytes).await;
        client.socket.shutdown().await.unwrap();
        let is_answered = client.receive_frame().await.is_some() && client.is_closed().await;
        answered += usize::from(is_answered);

        // Only a long poll or a write without acknowledgement may end in silence.
        let may_be_silent = matches!(bytes[4..6], [0, 0 | 1]);
        let warnings = take_warnings();
        assert!(warnings.len() == 1 || (warnings.is_empty() && (is_answered || may_be_silent)), "{bytes:?}");
        assert!(!warnings.iter().any(|line| line.contains("panicked")), "{warnings:?}");
    }
    assert!((200..1400).contains(&answered), "{answered} were answered: the mutations test little");
    assert_eq!(server.metric("refusals_total{cause=\"internal\"}"), 0);
    let stored = values_in(&server.client().await.fetch(&topic, 0).await);
    assert!(!stored.is_empty() && stored.iter().all(|value| value == "intact"));
}
