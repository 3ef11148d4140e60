//! Logins and permissions.

use pheme_broker::access::{
    Action, NewAccount, NewCredential, Origin, Permission, PermissionChange, Resource, Scope,
};

use crate::support::*;

const NOT_AUTHORIZED: u8 = 0x87;

type Login = (String, String);

fn both(scope: Scope) -> Vec<Permission> {
    [Action::Read, Action::Write].map(|action| Permission { scope: scope.clone(), action }).into()
}

fn mqtt(filter: &str) -> Vec<Permission> {
    both(Scope::Mqtt(filter.into()))
}

async fn account(node: &Node, name: &str, permissions: Vec<Permission>) -> Login {
    let (access, new) = (node.broker.access(), NewAccount { permissions, ..NewAccount::named(name) });
    let issued = access.create_account(&access.operator(), new, None).await.unwrap();
    (name.into(), issued.secret.unwrap().expose().into())
}

async fn revoke(node: &Node, name: &str, revoke: Vec<Permission>) {
    let (access, change) = (node.broker.access(), PermissionChange { revoke, ..PermissionChange::default() });
    access.change_permissions(&access.operator(), name, change, None).await.unwrap();
}

/// A node with accounts, an administrator's connection, and another that subscribes to all.
async fn guarded() -> (Node, Client, Client) {
    let node = Node::start().await;
    let hello = clean(5, "").login(&account(&node, "admin", Vec::new()).await);
    let (admin, watcher) = (node.connect(&hello).await, node.subscriber(&hello, "#", 1).await);
    (node, admin, watcher)
}

#[tokio::test(start_paused = true)]
async fn nobody_connects_without_a_login_once_there_is_an_account() {
    let node = Node::start().await;
    let early = node.visitor().await;
    let admin = account(&node, "admin", Vec::new()).await;
    assert_eq!(early.closed().await, Some(NOT_AUTHORIZED));
    for (version, missing, wrong) in [(4, 5, 4), (5, NOT_AUTHORIZED, 0x86)] {
        let mut rightful = node.connect(&clean(version, "a").login(&admin)).await;
        assert_eq!(node.try_connect(&clean(version, "a")).await.err(), Some(Some(missing)));
        for login in [("admin".into(), "guess".into()), ("billing".into(), admin.1.clone())] {
            assert_eq!(node.try_connect(&clean(version, "a").login(&login)).await.err(), Some(Some(wrong)));
        }
        rightful.ping().await;
    }
}

enum Operation {
    Publish(Message),
    Will(Message),
    Subscribe(&'static str),
}

/// Whether it had its effect.
async fn attempt(node: &Node, hello: Hello, operation: &Operation, admin: &mut Client) -> bool {
    let hello = if let Operation::Will(will) = operation { hello.will(will.clone()) } else { hello };
    admin.drain().await;
    if let Ok(mut client) = node.try_connect(&hello).await {
        match operation {
            Operation::Publish(sent) => _ = client.try_publish(sent.clone()).await,
            Operation::Will(_) => {}
            Operation::Subscribe(filter) => {
                client.try_subscribe(filter, 1, &[]).await;
                admin.publish(message("a", "", 1)).await;
                return !client.drain().await.is_empty();
            }
        }
    }
    pass_seconds(2).await;
    !admin.drain().await.is_empty()
}

#[tokio::test(start_paused = true)]
async fn every_operation_works_for_the_right_account_and_for_no_other() {
    let (node, _, mut admin) = guarded().await;
    let wrong = account(&node, "sensor-1", mqtt("b")).await;
    let right = account(&node, "sensor-2", mqtt("a")).await;
    let operations = [
        Operation::Subscribe("a"),
        Operation::Subscribe("$share/workers/a"),
        Operation::Publish(message("a", "", 0)),
        Operation::Publish(message("a", "", 1)),
        Operation::Publish(message("a", "", 2)),
        Operation::Publish(message("$delayed/1/a", "", 1)),
        Operation::Publish(message("a", "", 1).retained()),
        Operation::Will(message("a", "", 1)),
    ];
    for version in VERSIONS {
        for (row, operation) in operations.iter().enumerate() {
            let nobody = clean(version, "");
            let hellos = [nobody.clone(), nobody.clone().login(&wrong), nobody.login(&right)];
            for (hello, may) in hellos.into_iter().zip([false, false, true]) {
                assert_eq!(attempt(&node, hello, operation, &mut admin).await, may, "row {row} of {version}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_publishes_subscribes_and_leaves_wills_only_where_it_may() {
    let (node, mut admin, mut watcher) = guarded().await;
    let login = account(&node, "sensor-1", mqtt("own/#")).await;
    admin.publish(message("other", "secret", 1).retained()).await;
    watcher.drain().await;
    for version in VERSIONS {
        let (hello, is_five) = (lasting(version, "a").login(&login), version == 5);
        for (name, qos) in [("other", 1), ("other", 2), ("$delayed/0/other", 1)] {
            let sent = message(name, "", qos).retained();
            assert_eq!(
                node.connect(&hello).await.try_publish(sent.clone()).await,
                is_five.then_some(NOT_AUTHORIZED)
            );
            let refusal = node.try_connect(&hello.clone().will(sent)).await.err();
            assert_eq!(refusal, Some(Some(if is_five { NOT_AUTHORIZED } else { 5 })));
        }
        let mut client = node.connect(&hello).await;
        client.send_subscribe(&[("other", 1), ("own/+", 1), ("#", 1), ("+/a", 1)], &[]).await;
        let no = if is_five { NOT_AUTHORIZED } else { 0x80 };
        assert_eq!(client.reply().await, Some(Packet::Suback(vec![no, 1, no, no])));
        client.publish(message("$delayed/0/own/a", "own", 2)).await;
        assert_eq!(client.texts().await, ["own"]);
        client.send(message("other", "", 0)).await;
        assert_eq!(client.closed().await, is_five.then_some(NOT_AUTHORIZED));
        assert_eq!(watcher.texts().await, ["own"]);
    }
}

#[tokio::test(start_paused = true)]
async fn neither_protocol_is_a_way_around_the_others_permissions() {
    let (node, mut admin, _) = guarded().await;
    node.route("routed/#", "routed", 2).await;
    let topics = both(Scope::Topic("*".into()));
    let only_mqtt = account(&node, "sensor-1", mqtt("#")).await;
    let only_topics = account(&node, "billing", topics.clone()).await;
    let all = account(&node, "sensor-2", [mqtt("#"), topics].concat()).await;
    for (login, may_mqtt, may_topic) in
        [(only_mqtt, true, false), (only_topics, false, true), (all, true, true)]
    {
        let (may, hello) = (may_mqtt && may_topic, lasting(5, "a").login(&login));
        let mut client = node.connect(&hello).await;
        let code = Some(if may { 0 } else { NOT_AUTHORIZED });
        assert_eq!(client.try_publish(message("routed/a", "", 1)).await, code);
        assert_eq!(client.try_subscribe("routed/b", 0, &[]).await, code);
        client.try_subscribe("#", 1, &[]).await;
        client.drain().await;
        // Live, queued and then retained.
        admin.publish(message("routed/a", "x", 1).retained()).await;
        let mut came = client.drain().await;
        client.disconnect().await;
        admin.publish(message("routed/a", "x", 1)).await;
        pass_seconds(10).await;
        let mut client = node.connect(&hello).await;
        client.try_subscribe("#", 1, &[]).await;
        came.extend(client.drain().await);
        assert_eq!(came.len(), if may { 3 } else { 0 });

        let origin = Origin { address: std::net::Ipv4Addr::LOCALHOST.into(), is_loopback_listener: true };
        let principal = node.broker.access().with_token(origin, &login.1).await.unwrap();
        for (topic, action) in
            ["mqtt", "routed"].into_iter().flat_map(|topic| [(topic, Action::Read), (topic, Action::Write)])
        {
            assert_eq!(principal.check(action, Resource::Topic(topic)).is_ok(), may);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_permission_stops_live_queued_and_repeated_messages() {
    let (node, mut admin, _) = guarded().await;
    let login = account(&node, "sensor-1", mqtt("a")).await;
    let (here, away) = (lasting(5, "here").login(&login), lasting(5, "away").login(&login));
    let (mut live, mut leaving) =
        (node.subscriber(&here, "a", 1).await, node.subscriber(&away, "a", 1).await);
    admin.publish(message("a", "before", 1)).await;
    tokio::join!(live.receive(), leaving.peek());
    drop(leaving);
    admin.publish(message("a", "queued", 1)).await;
    live.receive().await;

    revoke(&node, "sensor-1", mqtt("a")).await;
    admin.publish(message("a", "after", 1)).await;
    assert_eq!(live.try_publish(message("a", "", 1)).await, Some(NOT_AUTHORIZED));
    assert_eq!([live.drain().await, node.connect(&away).await.drain().await], [[], []]);
}

#[tokio::test(start_paused = true)]
async fn a_will_needs_its_permission_when_it_falls_due_too() {
    for is_deleted in [false, true] {
        let (node, _, mut watcher) = guarded().await;
        let login = account(&node, "sensor-1", mqtt("a")).await;
        let will = message("a", "", 1).with(Property::Number(id::WILL_DELAY, 5));
        drop(node.connect(&lasting(5, "away").login(&login).will(will.clone())).await);
        let connected = node.connect(&clean(5, "here").login(&login).will(will)).await;
        if is_deleted {
            let access = node.broker.access();
            access.delete_account(&access.operator(), "sensor-1", None).await.unwrap();
            assert_eq!(connected.closed().await, Some(NOT_AUTHORIZED));
        } else {
            revoke(&node, "sensor-1", mqtt("a")).await;
            drop(connected);
        }
        pass_seconds(10).await;
        assert_eq!(watcher.drain().await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn another_account_with_the_same_client_id_is_another_client() {
    let (node, mut admin, _) = guarded().await;
    let owner = lasting(5, "same").login(&account(&node, "sensor-1", mqtt("#")).await);
    let other = lasting(5, "same").login(&account(&node, "sensor-2", mqtt("#")).await);
    node.subscriber(&owner, "a", 1 | NO_LOCAL).await.disconnect().await;
    admin.publish(message("a", "queued", 1)).await;

    let mut stranger = node.connect(&other).await;
    assert!(!stranger.is_resumed && stranger.drain().await.is_empty());
    let mut client = node.connect(&owner).await;
    let mut stranger = node.subscriber(&Hello { is_clean: true, ..other }, "a", NO_LOCAL).await;
    stranger.publish(message("a", "not its own", 1)).await;
    assert_eq!(client.texts().await, ["queued", "not its own"]);
    assert_eq!(stranger.drain().await, []);
}

#[tokio::test(start_paused = true)]
async fn state_outlives_a_new_secret_but_does_not_pass_to_a_new_account_of_the_same_name() {
    let (node, ..) = guarded().await;
    let (access, hello) = (node.broker.access(), lasting(5, "a"));
    node.connect(&hello.clone().login(&account(&node, "sensor-1", mqtt("a")).await)).await;
    pass_seconds(1).await;
    let issued = access.set_credential(&access.operator(), "sensor-1", NewCredential::Secret, None).await;
    let renewed = ("sensor-1".into(), issued.unwrap().secret.unwrap().expose().into());
    assert!(node.connect(&hello.clone().login(&renewed)).await.is_resumed);

    access.delete_account(&access.operator(), "sensor-1", None).await.unwrap();
    assert!(!node.connect(&hello.login(&account(&node, "sensor-1", mqtt("a")).await)).await.is_resumed);
}
