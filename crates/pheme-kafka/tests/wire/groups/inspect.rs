use super::*;

/// A server with a stable group, and one that only has offsets.
async fn server_with_groups() -> (TestServer, Member) {
    let server = TestServer::start().await;
    let topic = server.topic("events", 1).await;
    let mut member = Member::new_static(&server, "instance").await;
    member.settle().await;
    assert_eq!(commit(&mut member.client, &commit_request("bookmarks", &topic, 1)).await, None);
    (server, member)
}

#[tokio::test]
async fn every_version_lists_groups_with_members_or_offsets() {
    let (_server, mut member) = server_with_groups().await;
    for version in member.client.versions(ApiKey::ListGroups).await {
        let since = |first, text| if version >= first { text } else { "" };
        let groups = member.client.call(version, &ListGroupsRequest::default()).await.groups;
        let rows =
            groups.iter().map(|row| [&row.group_id, &row.protocol_type, &row.group_state, &row.group_type]);
        assert_eq!(
            rows.map(|row| row.map(StrBytes::as_str)).collect::<Vec<_>>(),
            [
                ["bookmarks", "", since(4, "Empty"), since(5, "classic")],
                [GROUP, "consumer", since(4, "Stable"), since(5, "classic")]
            ]
        );
    }
}

#[tokio::test]
async fn groups_are_filtered_by_state_and_type_in_any_case() {
    let (_server, mut member) = server_with_groups().await;
    for (state, kind, count) in [("STABLE", "Classic", 1), ("Dead", "classic", 0), ("Stable", "consumer", 0)]
    {
        let request = ListGroupsRequest::default()
            .with_states_filter(vec![state.into()])
            .with_types_filter(vec![kind.into()]);
        assert_eq!(member.client.call(5, &request).await.groups.len(), count);
    }
}

#[tokio::test]
async fn every_version_describes_stable_empty_and_absent_groups() {
    let (_server, mut member) = server_with_groups().await;
    for version in member.client.versions(ApiKey::DescribeGroups).await {
        let request = DescribeGroupsRequest::default()
            .with_groups([GROUP, "bookmarks", GROUP, "absent"].map(group_id).into())
            .with_include_authorized_operations(version >= 3);
        let groups = member.client.call(version, &request).await.groups;
        let rows = groups
            .iter()
            .map(|row| (row.error_code, &*row.group_state, &*row.protocol_type, &*row.protocol_data));
        let not_found = if version >= 6 { ResponseError::GroupIdNotFound.code() } else { 0 };
        assert_eq!(
            rows.collect::<Vec<_>>(),
            [(0, "Stable", "consumer", "range"), (0, "Empty", "", ""), (not_found, "Dead", "", "")]
        );
        assert_eq!(groups[0].authorized_operations > 0, version >= 3);

        let [described] = &groups[0].members[..] else { panic!("there is one member") };
        assert_eq!(described.member_id, member.id());
        assert_eq!(described.group_instance_id.as_deref(), (version >= 4).then_some("instance"));
        assert_eq!((&*described.client_id, &*described.client_host), ("test", "/127.0.0.1"));
        assert_eq!([&described.member_metadata, &described.member_assignment], ["instance"; 2]);
    }
}
