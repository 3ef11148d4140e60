//! ApiVersions, and what clients conclude from it.

use bytes::Buf;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::Decodable;

use crate::support::*;

#[tokio::test]
async fn every_version_advertises_the_same_calls() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let first = client.call(0, &ApiVersionsRequest::default()).await;
    for version in client.versions(ApiKey::ApiVersions).await {
        let response = client.call(version, &ApiVersionsRequest::default()).await;
        assert_eq!((response.error_code, &response.api_keys), (0, &first.api_keys));
    }
}

#[tokio::test]
async fn an_unknown_version_is_told_our_range_in_the_oldest_layout() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let ours = client.versions(ApiKey::ApiVersions).await;
    for version in [ours.end() + 1, i16::MAX, -1] {
        let mut request = frame(3, 77, &ApiVersionsRequest::default());
        request[6..8].copy_from_slice(&version.to_be_bytes());
        // Nobody can know how a future version continues.
        request[12..].fill(0xff);
        client.send_bytes(&request).await;

        let mut reply = client.receive_frame().await.unwrap();
        assert_eq!(reply.get_i32(), 77);
        let response = ApiVersionsResponse::decode(&mut reply, 0).unwrap();
        assert_eq!(response.error_code, ResponseError::UnsupportedVersion.code());
        let api = response.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16).unwrap();
        assert_eq!(api.min_version..=api.max_version, ours);
    }
    assert_eq!(client.versions(ApiKey::ApiVersions).await, ours);
}

#[tokio::test]
async fn the_exact_versions_that_clients_look_for_are_advertised() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let looked_for = [
        (ApiKey::Produce, 0, "librdkafka, to compress at all"),
        (ApiKey::Produce, 3, "librdkafka, for message format 2"),
        (ApiKey::Produce, 7, "librdkafka, for zstd"),
        (ApiKey::Produce, 8, "kafka-python, to take the broker for Kafka 2.4 or later"),
        (ApiKey::Fetch, 4, "librdkafka and kafka-python, for message format 2"),
        (ApiKey::Fetch, 10, "librdkafka, for zstd"),
        (ApiKey::Fetch, 11, "aiokafka, to take the broker for Kafka 2.3 or later"),
        (ApiKey::ListOffsets, 0, "librdkafka up to 1.6, to find the ends of a partition"),
        (ApiKey::ListOffsets, 1, "librdkafka and kafka-python, to look up times"),
        (ApiKey::Metadata, 0, "kafka-python, to probe a new connection"),
        (ApiKey::InitProducerId, 0, "librdkafka, for idempotence"),
    ];
    for (key, version, who) in looked_for {
        assert!(client.versions(key).await.contains(&version), "{key:?} {version} is needed by {who}");
    }
}

#[tokio::test]
async fn produce_versions_before_3_are_refused_on_arrival() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    for version in 0..3_u8 {
        let mut request = frame(3, 1, &produce_request(&topic, [batch(&["old"])]));
        request[7] = version;
        let mut client = server.client().await;
        client.send_bytes(&request).await;
        assert!(client.is_closed().await);
        assert!(take_warnings()[0].contains(&format!("version {version} of Produce is not supported")));
    }
    assert_eq!(server.end_of(&topic), 0);
}

#[tokio::test]
async fn the_documentation_lists_what_is_advertised() {
    let server = TestServer::start().await;
    let mut apis = server.client().await.call(3, &ApiVersionsRequest::default()).await.api_keys;
    apis.sort_by_key(|api| api.api_key);
    let advertised = apis.iter().map(|api| {
        let key = ApiKey::try_from(api.api_key).unwrap();
        format!("{} {key:?} {}-{}", api.api_key, api.min_version, api.max_version)
    });

    let calls =
        include_str!("../../../../docs/kafka.md").split("\n## ").find(|s| s.starts_with("Calls\n")).unwrap();
    let rows = calls.lines().filter(|line| line.starts_with('|')).skip(2);
    let documented =
        rows.map(|row| row.split('|').skip(1).take(3).map(str::trim).collect::<Vec<_>>().join(" "));
    assert_eq!(documented.collect::<Vec<_>>(), advertised.collect::<Vec<_>>());
}
