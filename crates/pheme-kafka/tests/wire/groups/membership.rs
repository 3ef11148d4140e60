use futures_util::future::join_all;
use kafka_protocol::ResponseError::*;

use super::*;

#[tokio::test]
async fn the_exact_versions_that_older_clients_look_for_are_advertised() {
    use ApiKey::*;
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let from_zero =
        [FindCoordinator, JoinGroup, SyncGroup, Heartbeat, LeaveGroup, ListGroups, DescribeGroups];
    for (key, version) in
        from_zero.map(|key| (key, 0)).into_iter().chain([(OffsetCommit, 2), (OffsetFetch, 1)])
    {
        assert!(client.versions(key).await.contains(&version), "{key:?}");
    }
}

#[tokio::test]
async fn every_version_finds_this_node_for_groups_and_nobody_for_anything_else() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    for version in client.versions(ApiKey::FindCoordinator).await {
        let here = (0, server.broker.node_id().0, "127.0.0.1", i32::from(server.address.port()));
        let nobody = |error: ResponseError| (error.code(), -1, "", -1);
        let cases = [(0, here), (1, nobody(TransactionalIdAuthorizationFailed)), (2, nobody(InvalidRequest))];
        for (key_type, expected) in cases.into_iter().filter(|&(key_type, _)| key_type == 0 || version > 0) {
            let request = FindCoordinatorRequest::default().with_key_type(key_type);
            if version < 4 {
                let found = client.call(version, &request.with_key("a".into())).await;
                assert_eq!((found.error_code, found.node_id.0, found.host.as_str(), found.port), expected);
                continue;
            }
            let response =
                client.call(version, &request.with_coordinator_keys(vec!["a".into(), "b".into()])).await;
            assert_eq!(response.coordinators.iter().map(|found| &*found.key).collect::<Vec<_>>(), ["a", "b"]);
            for found in response.coordinators {
                assert_eq!((found.error_code, found.node_id.0, found.host.as_str(), found.port), expected);
            }
        }
    }
}

#[tokio::test]
async fn every_version_joins_at_once_and_is_told_why_when_it_cannot() {
    let server = TestServer::start().await;
    for version in server.client().await.versions(ApiKey::JoinGroup).await {
        let Member { mut client, mut request, .. } = Member::new(&server, "\0opaque").await;
        request.group_id = group_id(&format!("v{version}"));
        let mut joined = client.call(version, &request).await;
        if version >= 4 {
            assert_eq!((joined.error_code, joined.generation_id), (MemberIdRequired.code(), -1));
            joined = client.call(version, &request.clone().with_member_id(joined.member_id)).await;
        }
        assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &joined.member_id));
        assert_eq!(joined.protocol_name.as_deref(), Some("range"));
        assert_eq!(joined.protocol_type.as_deref(), (version >= 7).then_some("consumer"));
        assert!(joined.member_id.starts_with("test-"));
        assert_eq!((joined.members.len(), &joined.members[0].metadata[..]), (1, &b"\0opaque"[..]));

        let faults = [
            (request.clone().with_group_id(group_id("")), InvalidGroupId),
            (request.clone().with_group_id(group_id(&"g".repeat(1025))), InvalidGroupId),
            (request.clone().with_session_timeout_ms(-1), InvalidSessionTimeout),
            (request.clone().with_protocol_type("connect".into()), InconsistentGroupProtocol),
            (request.clone().with_member_id("stranger".into()), UnknownMemberId),
        ];
        for (request, error) in faults {
            let refused = client.call(version, &request).await;
            assert_eq!((refused.error_code, refused.generation_id), (error.code(), -1));
            assert_eq!(refused.protocol_name.as_deref(), (version < 7).then_some(""));
        }
    }
}

#[tokio::test]
async fn every_version_syncs() {
    let server = TestServer::start().await;
    let mut member = Member::new(&server, "share").await;
    for version in member.client.versions(ApiKey::SyncGroup).await {
        let joined = member.join().await;
        let request = member.sync_request(&joined);
        let stale = member.client.call(version, &request.clone().with_generation_id(0)).await;
        assert_eq!((stale.error_code, stale.assignment), (IllegalGeneration.code(), Bytes::new()));
        if version >= 5 {
            let other = request.clone().with_protocol_name(Some("sticky".into()));
            assert_eq!(
                member.client.call(version, &other).await.error_code,
                InconsistentGroupProtocol.code()
            );
        }
        let synced = member.client.call(version, &request).await;
        assert_eq!((synced.error_code, &synced.assignment[..]), (0, &b"share"[..]));
        assert_eq!(synced.protocol_name.as_deref(), (version >= 5).then_some("range"));
    }
}

#[tokio::test]
async fn every_version_sends_heartbeats() {
    let server = TestServer::start().await;
    let mut member = Member::alone(&server, GROUP).await;
    let request = member.heartbeat_request();
    for version in member.client.versions(ApiKey::Heartbeat).await {
        let cases = [
            (request.clone(), 0),
            (request.clone().with_generation_id(7), IllegalGeneration.code()),
            (request.clone().with_member_id("stranger".into()), UnknownMemberId.code()),
            (request.clone().with_group_id(group_id("other")), UnknownMemberId.code()),
        ];
        for (request, code) in cases {
            assert_eq!(member.client.call(version, &request).await.error_code, code);
        }
    }
}

#[tokio::test]
async fn every_version_leaves_once() {
    let server = TestServer::start().await;
    for version in server.client().await.versions(ApiKey::LeaveGroup).await {
        let mut member = Member::alone(&server, GROUP).await;
        for code in [0, UnknownMemberId.code()] {
            let left = member.client.call(version, &member.leave_request(version)).await;
            let members: Vec<_> =
                left.members.into_iter().map(|left| (left.member_id, left.error_code)).collect();
            let expected = if version < 3 { (code, vec![]) } else { (0, vec![(member.id(), code)]) };
            assert_eq!((left.error_code, members), expected);
        }
        reaches_state(&server, "Dead").await;
    }
}

#[tokio::test]
async fn overlapping_joins_of_old_and_new_clients_end_in_one_generation() {
    const COUNT: usize = 10;
    let server = TestServer::start().await;
    let members = (0..COUNT).map(async |index| {
        let mut member = Member::new(&server, &format!("member {index}")).await;
        member.version = index as i16;
        member.settle().await;
        eventually(async || {
            let has_all = describe(&server, GROUP).await.members.len() == COUNT;
            let is_current = member.heartbeat().await.is_none();
            if !is_current {
                member.settle().await;
            }
            has_all && is_current
        })
        .await;
        member.generation
    });
    let generations = join_all(members).await;
    assert_eq!(generations, [generations[0]; COUNT]);
    assert_eq!(describe(&server, GROUP).await.group_state.as_str(), "Stable");
}

#[tokio::test]
async fn members_that_vanish_in_mid_rebalance_time_out_and_the_group_ends_empty() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut before_joining = Member::alone(&server, GROUP).await;
    let request = before_joining.commit_request(&topic, 1);
    assert_eq!(commit(&mut before_joining.client, &request).await, None);
    let mut while_joining = Member::new(&server, "gone").await;
    while_joining.client.send(3, &while_joining.request).await;
    reaches_state(&server, "PreparingRebalance").await;
    drop((before_joining, while_joining));

    // The first is missed after one session. The second had joined, so it is missed after another.
    let mut live = Member::new(&server, "live").await;
    live.request.session_timeout_ms = 3 * SESSION_MS;
    let ticket = live.client.send(3, &live.request).await;
    eventually(async || describe(&server, GROUP).await.members.len() == 3).await;
    skip_time(SESSION_MS).await;
    let joined = live.client.receive(ticket).await;
    (live.request.member_id, live.generation) = (joined.member_id, joined.generation_id);
    assert_eq!(describe(&server, GROUP).await.members.len(), 2);
    skip_time(SESSION_MS).await;
    assert_eq!(live.follow().await.members.len(), 1);

    skip_time(3 * SESSION_MS).await;
    reaches_state(&server, "Empty").await;
}

#[tokio::test]
async fn a_static_member_rejoins_with_new_time_outs_and_no_rebalance() {
    let server = TestServer::start().await;
    let mut old = Member::new_static(&server, "leader").await;
    let mut other = Member::new_static(&server, "other").await;
    other.request.session_timeout_ms = 10 * SESSION_MS;
    old.settle().await;
    tokio::join!(other.settle(), old.follow());

    for version in 5..=9 {
        let mut new = Member::new_static(&server, "leader").await;
        new.version = version;
        new.request.session_timeout_ms = 3 * SESSION_MS;
        let joined = new.settle().await;
        assert_eq!((joined.leader == new.id(), joined.skip_assignment), (version == 9, version == 9));
        assert_eq!(old.heartbeat().await, Some(FencedInstanceId));
        skip_time(2 * SESSION_MS).await;
        assert_eq!((new.heartbeat().await, other.heartbeat().await), (None, None));
        old = new;
    }
    skip_time(3 * SESSION_MS).await;
    assert_eq!(other.follow().await.members.len(), 1);
}

#[tokio::test]
async fn an_assignment_is_not_handed_out_until_it_is_synced() {
    let server = TestServer::start().await;
    let mut member = Member::new(&server, "share").await;
    let joined = member.join().await;
    let held = server.disk.hold_syncs();
    let ticket = member.client.send(5, &member.sync_request(&joined)).await;
    server.has_received("SyncGroup", 1).await;
    assert_eq!(describe(&server, GROUP).await.group_state.as_str(), "CompletingRebalance");
    assert!(member.client.socket.try_read(&mut [0]).is_err());
    drop(held);
    assert_eq!(member.client.receive(ticket).await.error_code, 0);
}

#[tokio::test]
async fn members_carry_on_across_a_power_cut_without_a_rebalance() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut stays = Member::alone(&server, GROUP).await;
    let mut vanishes = Member::new(&server, "vanishes").await;
    tokio::join!(vanishes.settle(), stays.follow());
    let before = describe(&server, GROUP).await;

    let server = server.restart().await;
    assert_eq!(describe(&server, GROUP).await, before);
    stays.client = server.client().await;
    skip_time(SESSION_MS / 2).await;
    assert_eq!(stays.heartbeat().await, None);
    let request = stays.commit_request(&topic, 5);
    assert_eq!(commit(&mut stays.client, &request).await, None);

    skip_time(SESSION_MS / 2).await;
    let joined = stays.follow().await;
    assert_eq!((joined.generation_id, joined.members.len()), (vanishes.generation + 1, 1));
}

#[tokio::test]
async fn a_group_that_emptied_goes_on_counting_generations_after_a_restart() {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut first = Member::alone(&server, GROUP).await;
    let request = first.commit_request(&topic, 0);
    assert_eq!(commit(&mut first.client, &request).await, None);
    first.client.call(5, &first.leave_request(5)).await;
    // The commit is queued behind the group's emptying, so its answer means that both are durable.
    assert_eq!(commit(&mut first.client, &commit_request(GROUP, &topic, 1)).await, None);

    let server = server.restart().await;
    assert_eq!(describe(&server, GROUP).await.group_state.as_str(), "Empty");
    let second = Member::alone(&server, GROUP).await;
    assert!(second.generation > first.generation && second.id() != first.id());
}
