//! Versions that `kafka_protocol` cannot write, spelled out byte by byte.

use kafka_protocol::messages::{ApiKey, GroupId, OffsetFetchRequest};

use crate::support::*;

const ONE: &[u8] = &[0, 0, 0, 1];
const EVENTS: &[u8] = b"\0\x06events";

async fn assert_answer(client: &mut Client, key: ApiKey, request: &[&[u8]], response: &[&[u8]]) {
    let version = key.valid_versions().min - 1;
    assert_eq!(*client.versions(key).await.start(), version);
    client.send_bytes(&framed(key, version, &request.concat())).await;
    assert_eq!(client.receive_frame().await.unwrap()[4..], response.concat());
}

#[tokio::test]
async fn list_offsets_0_gives_a_list_of_one_offset_or_of_none() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut client = server.client().await;
    client.produce(&topic, batch(&["a", "b"])).await;
    let list_of = |offset: i64| [ONE, &offset.to_be_bytes()].concat();
    for (partition, time, error, offsets) in
        [(0, EARLIEST, 0, list_of(0)), (0, LATEST, 0, list_of(2)), (1, LATEST, 3, vec![0; 4])]
    {
        let request = [&[0xff; 4], ONE, EVENTS, ONE, &[0, 0, 0, partition], &time.to_be_bytes(), ONE];
        let response = [ONE, EVENTS, ONE, &[0, 0, 0, partition], &[0, error], &offsets];
        assert_answer(&mut client, ApiKey::ListOffsets, &request, &response).await;
    }
}

#[tokio::test]
async fn describe_configs_0_says_whether_a_value_is_the_default() {
    let server = TestServer::start().await;
    server.topic_with("events", 1, &[("retention.ms", "99")]).await;
    let mut client = server.client().await;
    let settings: [(&[u8], &[u8], u8); 2] =
        [(b"\0\x0cretention.ms", b"\0\x0299", 0), (b"\0\x0ecleanup.policy", b"\0\x06delete", 1)];
    for (key, value, is_default) in settings {
        let request = [ONE, &[2], EVENTS, ONE, key];
        // No throttling, error or message; then read-only, default and not sensitive.
        let response = [&[0; 4], ONE, &[0; 4], &[2], EVENTS, ONE, key, value, &[1, is_default, 0]];
        assert_answer(&mut client, ApiKey::DescribeConfigs, &request, &response).await;
    }
}

#[tokio::test]
async fn offset_commit_1_is_stored_with_or_without_metadata() {
    let server = TestServer::start().await;
    server.topic("events", 1).await;
    let mut client = server.client().await;
    let everything = OffsetFetchRequest::default().with_group_id(GroupId("group".into())).with_topics(None);
    let commits: [(i64, &[u8], &str); 2] = [(7, b"\0\x04note", "note"), (8, &[0xff; 2], "")];
    for (offset, metadata, stored) in commits {
        // No generation and no member; after the offset, no commit time.
        let caller: &[u8] = b"\0\x05group\xff\xff\xff\xff\0\0";
        let request = [caller, ONE, EVENTS, ONE, &[0; 4], &offset.to_be_bytes(), &[0xff; 8], metadata];
        assert_answer(&mut client, ApiKey::OffsetCommit, &request, &[ONE, EVENTS, ONE, &[0; 6]]).await;

        let found = client.call(7, &everything).await.topics.remove(0).partitions.remove(0);
        assert_eq!((found.committed_offset, found.metadata.as_deref()), (offset, Some(stored)));
    }
}
