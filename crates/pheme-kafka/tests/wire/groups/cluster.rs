//! Groups on three nodes.

use kafka_protocol::ResponseError::*;

use super::offsets::fetch;
use super::*;

/// Has a member find its coordinator until that takes its heartbeat, or refuses it for another reason.
async fn reconnect(cluster: &TestCluster, member: &mut Member) -> Option<ResponseError> {
    let mut client = cluster.nodes[0].client().await;
    until(async || {
        let found = client.call(3, &FindCoordinatorRequest::default().with_key(GROUP.into())).await;
        let node = cluster.nodes.iter().find(|node| i32::from(node.address.port()) == found.port)?;
        assert_eq!(found.node_id.0, node.id());
        member.client = node.client().await;
        Some(member.heartbeat().await).filter(|&error| error != Some(NotCoordinator))
    })
    .await
}

async fn listed(server: &TestServer) -> Vec<String> {
    let groups = server.client().await.call(4, &ListGroupsRequest::default()).await.groups;
    groups.iter().map(|group| group.group_id.to_string()).collect()
}

#[tokio::test]
async fn a_member_and_its_offsets_outlive_the_coordinator_with_no_rebalance() {
    let mut cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 1).await;
    let coordinator = cluster.coordinator_of(GROUP).await;
    let mut member = Member::alone(coordinator, GROUP).await;
    let request = member.commit_request(&topic, 7);
    assert_eq!(commit(&mut member.client, &request).await, None);

    cluster.kill(coordinator.id()).await;
    assert_eq!(reconnect(&cluster, &mut member).await, None);
    assert_eq!(fetch(&mut member.client, 8, Some((&topic, &[0]))).await[0].1, 7);
    let request = member.commit_request(&topic, 8);
    assert_eq!(commit(&mut member.client, &request).await, None);
    assert_eq!(listed(cluster.coordinator_of(GROUP).await).await, [GROUP]);
}

#[tokio::test]
async fn a_deposed_coordinator_answers_its_waiters_and_refuses_every_call() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic("events", 1).await;
    let deposed = cluster.coordinator_of(GROUP).await;
    let mut member = Member::alone(deposed, GROUP).await;
    let (early, late) = (member.commit_request(&topic, 7), member.commit_request(&topic, 99));
    assert_eq!(commit(&mut member.client, &early).await, None);
    let mut newcomer = Member::new_static(deposed, "newcomer").await;
    let waiting = newcomer.client.send(9, &newcomer.request).await;
    reaches_state(deposed, "PreparingRebalance").await;

    deposed.step_down().await;
    let refused = NotCoordinator.code();
    assert_eq!(newcomer.client.receive(waiting).await.error_code, refused);
    assert_eq!(newcomer.join().await.error_code, refused);
    assert_eq!(member.heartbeat().await, Some(NotCoordinator));
    assert_eq!(commit(&mut member.client, &late).await, Some(NotCoordinator));
    let (sync, leave) = (member.sync_request(&JoinGroupResponse::default()), member.leave_request(4));
    assert_eq!(member.client.call(5, &sync).await.error_code, refused);
    assert_eq!(member.client.call(4, &leave).await.error_code, refused);
    assert_eq!(describe(deposed, GROUP).await.error_code, refused);
    assert_eq!(listed(deposed).await, [""; 0]);
    for version in member.client.versions(ApiKey::OffsetFetch).await {
        assert_eq!(refusal_of_fetch(&mut member.client, version).await, refused, "version {version}");
    }

    assert_eq!(reconnect(&cluster, &mut member).await, None);
    assert_eq!(fetch(&mut member.client, 8, None).await[0].1, 7);
}

/// The error of an OffsetFetch, from wherever its version puts that.
async fn refusal_of_fetch(client: &mut Client, version: i16) -> i16 {
    let request = OffsetFetchRequest::default();
    if version >= 8 {
        let group = offset_fetch_request::OffsetFetchRequestGroup::default().with_group_id(group_id(GROUP));
        return client.call(version, &request.with_groups(vec![group])).await.groups[0].error_code;
    }
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(name("events"));
    let request =
        request.with_group_id(group_id(GROUP)).with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
    let response = client.call(version, &request).await;
    if version == 1 { response.topics[0].partitions[0].error_code } else { response.error_code }
}

#[tokio::test]
async fn a_node_that_lags_has_a_commit_to_a_new_topic_retried() {
    let cluster = TestCluster::start().await;
    let lagging = cluster.node(3);
    lagging.step_down().await;
    let _held = cluster.deafen(3).await;
    let request = commit_request(GROUP, &*cluster.topic("events", 1).await, 1);
    assert_eq!(commit(&mut lagging.client().await, &request).await, Some(CoordinatorLoadInProgress));
}
