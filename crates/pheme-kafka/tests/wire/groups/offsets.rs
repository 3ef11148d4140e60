use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};

use super::*;

/// A partition's index, offset, leader epoch, metadata and error code.
type Entry = (i32, i64, i32, String, i16);

fn nothing_for(index: i32) -> Entry {
    (index, -1, -1, String::new(), 0)
}

/// Fetches some partitions of one topic, or else everything, in any version.
pub(super) async fn fetch(client: &mut Client, version: i16, asked: Option<(&Topic, &[i32])>) -> Vec<Entry> {
    macro_rules! entries {
        ($topics:expr) => {{
            let partitions = $topics.into_iter().flat_map(|topic| topic.partitions);
            let entries = partitions.map(|entry| {
                let metadata = entry.metadata.expect("metadata is never null").to_string();
                (
                    entry.partition_index,
                    entry.committed_offset,
                    entry.committed_leader_epoch,
                    metadata,
                    entry.error_code,
                )
            });
            entries.collect()
        }};
    }
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let topics = asked.map(|(topic, indexes)| {
            vec![
                OffsetFetchRequestTopic::default()
                    .with_name(name(&topic.name))
                    .with_partition_indexes(indexes.into()),
            ]
        });
        let response =
            client.call(version, &request.with_group_id(group_id(GROUP)).with_topics(topics)).await;
        return entries!(response.topics);
    }
    let topics = asked.map(|(topic, indexes)| {
        let asked =
            OffsetFetchRequestTopics::default().with_name(name(&topic.name)).with_topic_id(topic.id.0);
        vec![asked.with_partition_indexes(indexes.into())]
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(group_id(GROUP)).with_topics(topics);
    entries!(client.call(version, &request.with_groups(vec![group])).await.groups.remove(0).topics)
}

async fn committed(client: &mut Client, topic: &Topic) -> i64 {
    fetch(client, 7, Some((topic, &[0]))).await[0].1
}

#[tokio::test]
async fn what_any_version_commits_every_version_fetches() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 2).await;
    let mut client = server.client().await;
    for commit_version in 2..=*client.versions(ApiKey::OffsetCommit).await.end() {
        let offset = 100 + i64::from(commit_version);
        let mut request = commit_request(GROUP, &topic, offset);
        request.topics[0].partitions[0].committed_leader_epoch = 4;
        request.topics[0].partitions[0].committed_metadata = Some("note".into());
        assert_eq!(client.call(commit_version, &request).await.topics[0].partitions[0].error_code, 0);

        for version in client.versions(ApiKey::OffsetFetch).await {
            let epoch = if commit_version >= 6 && version >= 5 { 4 } else { -1 };
            let entry = (0, offset, epoch, "note".to_owned(), 0);
            let entries = fetch(&mut client, version, Some((&topic, &[0, 1, 0, 9]))).await;
            assert_eq!(entries, [entry.clone(), nothing_for(1), nothing_for(9)]);
            if version >= 2 {
                assert_eq!(fetch(&mut client, version, None).await, [entry]);
            }
        }
    }
}

#[tokio::test]
async fn a_commit_with_default_fields_is_accepted_in_every_version() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut member = Member::alone(&server, "joined").await;
    // No generation, no member, no epoch, a retention time of -1, and metadata that is null or empty.
    for version in 2..=*member.client.versions(ApiKey::OffsetCommit).await.end() {
        for metadata in [None, Some(StrBytes::new())] {
            for mut request in [
                commit_request(GROUP, &topic, 3),
                commit_request("", &topic, 3),
                member.commit_request(&topic, 3),
            ] {
                request.topics[0].partitions[0].committed_metadata = metadata.clone();
                assert_eq!(member.client.call(version, &request).await.topics[0].partitions[0].error_code, 0);
            }
            assert_eq!(fetch(&mut member.client, 7, None).await, [(0, 3, -1, String::new(), 0)]);
        }
    }
}

#[tokio::test]
async fn a_bad_partition_is_refused_alone() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 3).await;
    let mut client = server.client().await;
    let mut request = commit_request(GROUP, &topic, 0);
    request.topics[0].partitions =
        Vec::from([(7, 0), (0, 4096), (1, 4097), (2, 0)].map(|(index, metadata_bytes)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_metadata(Some("m".repeat(metadata_bytes).into()))
        }));
    request.topics.insert(0, OffsetCommitRequestTopic::default().with_partitions(vec![Default::default()]));
    for (version, unknown_topic) in [(9, UnknownTopicOrPartition), (10, UnknownTopicId)] {
        let topics = client.call(version, &request).await.topics;
        let codes: Vec<_> =
            topics.iter().flat_map(|topic| &topic.partitions).map(|answer| answer.error_code).collect();
        assert_eq!(
            codes,
            [unknown_topic.code(), UnknownTopicOrPartition.code(), 0, OffsetMetadataTooLarge.code(), 0]
        );
    }
    assert_eq!(fetch(&mut client, 7, None).await.iter().map(|entry| entry.0).collect::<Vec<_>>(), [0, 2]);
}

#[tokio::test]
async fn only_the_current_generation_of_a_group_with_members_commits() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut member = Member::alone(&server, GROUP).await;
    let stale = member.commit_request(&topic, 1);
    member.join().await;
    let refused = [
        (stale, IllegalGeneration),
        (commit_request(GROUP, &topic, 2), UnknownMemberId),
        (member.commit_request(&topic, 3), RebalanceInProgress),
        (commit_request(&"g".repeat(1025), &topic, 4), InvalidGroupId),
    ];
    for (request, error) in refused {
        assert_eq!(commit(&mut member.client, &request).await, Some(error));
    }
    assert_eq!(committed(&mut member.client, &topic).await, -1);
}

#[tokio::test]
async fn several_groups_are_fetched_at_once_and_each_only_once() {
    let server = TestServer::start().await;
    let topics = [server.topic("first", 1).await, server.topic("second", 1).await];
    let mut client = server.client().await;
    for (group, topic) in [("a", 0), ("a", 1), ("b", 1)] {
        assert_eq!(commit(&mut client, &commit_request(group, &topics[topic], 1)).await, None);
    }
    let groups = ["a", "b", "a", "c"]
        .map(|id| OffsetFetchRequestGroup::default().with_group_id(group_id(id)).with_topics(None));
    let groups = client.call(9, &OffsetFetchRequest::default().with_groups(groups.into())).await.groups;
    let counts: Vec<_> = groups.iter().map(|group| (group.group_id.as_str(), group.topics.len())).collect();
    assert_eq!(counts, [("a", 2), ("b", 1), ("c", 0)]);
    assert_eq!(groups[1].topics[0].name, name("second"));
}

#[tokio::test]
async fn pipelined_commits_wait_for_a_shared_sync_and_keep_their_order() {
    const COUNT: usize = 200;
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let (mut client, mut observer) = (server.client().await, server.client().await);
    let (held, syncs_before) = (server.disk.hold_syncs(), server.disk.syncs());
    let mut tickets = Vec::new();
    for offset in (0..COUNT as i64).rev() {
        tickets.push(client.send(8, &commit_request(GROUP, &topic, offset)).await);
    }
    server.has_received("OffsetCommit", COUNT).await;
    assert_eq!(committed(&mut observer, &topic).await, -1);
    assert!(client.socket.try_read(&mut [0]).is_err(), "a commit was answered before its sync");

    drop(held);
    for ticket in tickets {
        assert_eq!(client.receive(ticket).await.topics[0].partitions[0].error_code, 0);
    }
    assert_eq!(committed(&mut observer, &topic).await, 0);
    assert!(server.disk.syncs() - syncs_before < COUNT as u64 / 10);
}

#[tokio::test]
async fn offsets_outlive_a_power_cut_and_go_with_their_topic() {
    let server = TestServer::start().await;
    let (kept, deleted) = (server.topic("kept", 1).await, server.topic("deleted", 1).await);
    let mut client = server.client().await;
    for request in [
        commit_request(GROUP, &kept, 5),
        commit_request(GROUP, &deleted, 6),
        commit_request("other", &deleted, 7),
    ] {
        assert_eq!(commit(&mut client, &request).await, None);
    }

    let mut server = server.restart().await;
    assert_eq!(committed(&mut server.client().await, &deleted).await, 6);
    server.broker.delete_topic(deleted.id).await.unwrap();
    let namesake = server.topic("deleted", 1).await;
    for _ in 0..2 {
        let mut client = server.client().await;
        assert_eq!((committed(&mut client, &kept).await, committed(&mut client, &namesake).await), (5, -1));
        assert_eq!(fetch(&mut client, 10, Some((&deleted, &[0]))).await[0].4, UnknownTopicId.code());
        eventually(async || describe(&server, "other").await.group_state.as_str() == "Dead").await;
        // The second round starts from a checkpoint, where the first replayed the journal.
        server.broker.close().await.unwrap();
        server = server.restart().await;
    }
}
