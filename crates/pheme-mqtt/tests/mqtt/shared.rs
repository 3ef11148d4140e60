//! Shared subscriptions.

use std::collections::BTreeSet;
use std::time::Duration;

use pheme_broker::access::{Action, NewAccount, Permission, PermissionChange, Scope};
use pheme_broker::queue::Lag;
use pheme_broker::{Draft, Topic};
use pheme_mqtt::{Mqtt, MqttOptions};

use crate::log::new_topic;
use crate::support::*;

const GROUP: &str = "$share/workers/jobs/#";
const NONE: [&str; 0] = [];

fn numbered(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| format!("{number:04}")).collect()
}

async fn queue_count(node: &Node, topic: &str) -> usize {
    let lag = Lag { max_bytes: u64::MAX, max_age: Duration::from_secs(1 << 30) };
    node.broker.bound_private_queues(&node.broker.topic(topic).unwrap(), lag).await.unwrap().all.len()
}

async fn start_of(node: &Node, topic: &Topic) -> i64 {
    node.broker.bounds_at_leader(topic.partition(0).unwrap()).await.unwrap().start.0
}

#[tokio::test(start_paused = true)]
async fn members_on_any_node_take_turns_and_each_group_and_plain_subscriber_gets_all() {
    let cluster = Cluster::of(3).await;
    let mut members = Vec::new();
    for (node, version, qos) in [(1, 4, 0), (2, 5, 1), (3, 5, 2)] {
        members.push(cluster[node].subscriber(&clean(version, ""), GROUP, qos).await);
    }
    let others = [cluster[1].watcher("$share/audit/jobs/#").await, cluster[2].watcher("jobs/#").await];
    let mut publisher = cluster[1].visitor().await;
    for payload in numbered(0..9) {
        pass_seconds(1).await;
        publisher.publish(message("jobs/a", payload, 2)).await;
        publisher.publish(message("other", "stray", 1)).await;
    }
    pass_seconds(1).await;
    publisher.publish_all("jobs/b", &numbered(9..99)).await;

    let mut all = Vec::new();
    for (qos, member) in (0..).zip(&mut members) {
        let (single, burst): (Vec<_>, Vec<_>) =
            member.drain().await.into_iter().partition(|it| it.topic == "jobs/a");
        assert!(single.len() == 3 && single.iter().all(|it| it.qos == qos) && burst.len() > 10, "{single:?}");
        all.extend(single.iter().chain(&burst).map(|it| it.text().to_owned()));
    }
    all.sort();
    assert_eq!(all, numbered(0..99));
    for mut other in others {
        assert_eq!(other.texts().await, all);
    }
    pass_seconds(40).await;
    for member in &mut members {
        assert_eq!(member.texts().await, NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_member_keeps_only_its_window_and_that_goes_to_another_as_soon_as_it_leaves() {
    let node = Node::start().await;
    let hello = lasting(5, "slow").with(Property::Number(id::RECEIVE_MAX, 2));
    let mut slow = node.subscriber(&hello, GROUP, 1).await;
    node.visitor().await.publish_all("jobs/a", &numbered(0..10)).await;
    assert_eq!(payloads(&[slow.peek().await, slow.peek().await]), numbered(0..2));

    let mut quick = node.watcher(GROUP).await;
    assert_eq!(quick.texts().await, numbered(2..10));
    pass_seconds(100).await;
    assert_eq!(quick.texts().await, NONE);

    drop(slow);
    assert_eq!(quick.texts().await, numbered(0..2));
    assert_eq!(node.connect(&hello).await.texts().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_member_of_many_groups_holds_no_more_than_any_subscriber() {
    let node = Node::start().await;
    let groups: Vec<_> = (0..24).map(|number| format!("$share/{number}/jobs")).collect();
    let mut slow = node.connect(&clean(5, "").with(Property::Number(id::RECEIVE_MAX, 1))).await;
    for group in &groups {
        slow.subscribe(group, 1).await;
    }
    tokio::time::sleep(Duration::from_millis(200)).await;
    node.publish("jobs", &"x".repeat(1 << 20)).await;
    tokio::time::sleep(Duration::from_millis(200)).await;

    let mut quick = node.visitor().await;
    for group in &groups {
        quick.subscribe(group, 1).await;
    }
    // Over before the stalled member would give up what it cannot send.
    quick.quiet = Duration::from_millis(300);
    let at_once = quick.drain().await.len();
    assert!((15..24).contains(&at_once), "{at_once}");
    drop(slow);
    assert_eq!(at_once + quick.drain().await.len(), 24);
}

#[tokio::test(start_paused = true)]
async fn messages_wait_for_absent_members_through_restarts_and_the_group_goes_with_the_last() {
    for version in VERSIONS {
        let (mut node, hello) = (Node::start().await, lasting(version, "worker"));
        node.publish("jobs/a", "too early").await;
        node.subscriber(&hello, GROUP, 1).await.disconnect().await;
        node.publish("jobs/a", "1").await;
        node = node.crash().await;
        node.publish("jobs/a", "2").await;
        node = node.restart().await;
        let mut worker = node.connect(&hello).await;
        assert_eq!(worker.texts().await, ["1", "2"]);
        assert_eq!(node.broker.queues(&node.broker.topic("mqtt").unwrap()).await, Ok(Vec::new()));

        let visitor = node.watcher(GROUP).await;
        worker.unsubscribe(GROUP).await;
        node.publish("jobs/a", "3").await;
        pass_seconds(20).await;
        assert_eq!((worker.texts().await.len(), queue_count(&node, "mqtt").await), (0, 1));
        drop(visitor);
        eventually("the queue to go", async || queue_count(&node, "mqtt").await == 0).await;
        worker.subscribe(GROUP, 1).await;
        node.publish("jobs/a", "4").await;
        assert_eq!(worker.texts().await, ["4"]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_dead_node_held_goes_to_a_live_member_whether_or_not_it_was_the_keeper() {
    for is_keeper in [false, true] {
        let mut cluster = Cluster::of(3).await;
        cluster[1].publish("other", "").await;
        let keeper = cluster.keeper().await;
        let doomed = if is_keeper { keeper } else { cluster.others(keeper)[0] };
        let (survivor, hello) = (cluster.others(doomed)[1], lasting(5, "survivor"));
        let mut holder = cluster[doomed].subscriber(&clean(5, ""), GROUP, 1).await;
        cluster[survivor].visitor().await.publish_all("jobs/a", &numbered(0..5)).await;
        holder.peek().await;
        let mut member = cluster[survivor].subscriber(&hello, GROUP, 1).await;
        cluster.kill(doomed).await;
        pass_seconds(30).await;

        cluster[survivor].visitor().await.publish_all("jobs/a", &numbered(5..8)).await;
        assert_eq!(BTreeSet::from_iter(member.texts().await), BTreeSet::from_iter(numbered(0..8)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_of_qos_two_stays_with_the_client_that_was_sent_it() {
    let (mut node, hello) = (Node::start().await, lasting(5, "chosen"));
    let mut chosen = node.subscriber(&hello, GROUP, 2).await;
    node.visitor().await.publish(message("jobs/a", "once", 2)).await;
    let first = chosen.peek().await;
    node = node.crash().await;
    let mut other = node.watcher(GROUP).await;
    pass_seconds(100).await;

    chosen = node.connect(&hello).await;
    assert_eq!(chosen.receive().await, Message { is_repeat: true, ..first.clone() });
    assert_eq!(chosen.next().await, Some(Packet::Ack(PUBREL, first.packet_id, 0)));
    drop(chosen);
    chosen = node.connect(&hello).await;
    assert_eq!(chosen.next().await, Some(Packet::Ack(PUBREL, first.packet_id, 0)));
    chosen.ack(PUBCOMP, first.packet_id).await;
    pass_seconds(100).await;
    assert!(chosen.texts().await.is_empty() && other.texts().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_message_of_qos_two_goes_to_nobody_else_and_holds_nothing_back_once_its_session_ends() {
    for hello in [clean(5, "chosen"), expiring("chosen", 30)] {
        let node = Node::start().await;
        let topic =
            node.broker.create_topic(new_topic("mqtt", 1, &[("retention.ms", "1000")])).await.unwrap();
        let mut chosen = node.subscriber(&hello, GROUP, 2).await;
        node.visitor().await.publish(message("jobs/a", "once", 2)).await;
        chosen.peek().await;
        let mut other = node.watcher(GROUP).await;
        drop(chosen);
        // Nor do messages that are not the group's.
        node.publish("other", "stray").await;
        eventually("retention", async || start_of(&node, &topic).await == 2).await;
        pass_seconds(60).await;
        assert_eq!(other.texts().await, NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_outlives_retention_up_to_its_bound_and_no_further() {
    let (mut node, hello) = (Node::start().await, lasting(5, "worker"));
    let options = MqttOptions { shared_backlog_max_bytes: Some(20_000), ..MqttOptions::default() };
    node.mqtt = Mqtt::start(&node.broker, options);
    let topic = node.broker.create_topic(new_topic("mqtt", 1, &[("retention.ms", "1000")])).await.unwrap();
    let all: Vec<_> = (0..40).map(|number| format!("{number:1000}")).collect();
    node.subscriber(&hello, GROUP, 1).await.disconnect().await;
    let publish = async |payloads: &[String]| {
        for payload in payloads {
            node.publish("jobs/a", payload).await;
        }
        pass_seconds(60).await;
        (start_of(&node, &topic).await as usize, node.metric("mqtt_shared_backlogs_dropped_total"))
    };

    assert_eq!(publish(&all[..10]).await, (0, 0.0));
    let (start, losses) = publish(&all[10..]).await;
    assert!((20..25).contains(&start) && losses >= 1.0, "{start} {losses}");
    let mut worker = node.connect(&hello).await;
    assert!(worker.is_resumed && worker.texts().await == all[start..]);
}

#[tokio::test(start_paused = true)]
async fn a_group_follows_routes_that_come_and_go_and_takes_only_what_they_admit() {
    let node = Node::start().await;
    let early = node.route("jobs/early/#", "early", 4).await;
    let mut member = node.watcher(GROUP).await;
    let draft =
        |key: &'static str| Draft { key: Some(key.into()), value: Some(key.into()), ..Draft::default() };
    node.broker
        .send(&early, ["jobs/forged", "jobs/early/+", "jobs/early/1"].map(draft).into(), None)
        .await
        .unwrap();
    assert_eq!(member.texts().await, ["jobs/early/1"]);

    let late = node.broker.create_topic(new_topic("late", 2, &[])).await.unwrap();
    node.broker.send(&late, vec![draft("jobs/late/before")], None).await.unwrap();
    node.broker.set_route("jobs/late/#", &late, None).await.unwrap();
    node.broker.send(&late, vec![draft("jobs/late/after")], None).await.unwrap();
    assert_eq!(member.texts().await, ["jobs/late/after"]);

    node.broker.remove_route("jobs/late/#", None).await.unwrap();
    eventually("the queue to go", async || queue_count(&node, "late").await == 0).await;
    assert_eq!(
        (queue_count(&node, "early").await, node.metric("mqtt_shared_backlogs_dropped_total")),
        (1, 0.0)
    );
}

#[tokio::test(start_paused = true)]
async fn options_hold_but_nothing_retained_is_sent_and_bad_subscriptions_are_refused() {
    let node = Node::start().await;
    let mut client = node.visitor().await;
    client.publish(message("jobs/a", "old", 1).retained()).await;
    let with_id = [Property::Number(id::SUBSCRIPTION_ID, 7)];
    assert_eq!(client.try_subscribe(GROUP, 1 + RETAIN_AS_PUBLISHED, &with_id).await, Some(1));
    client.publish(message("jobs/a", "new", 1).retained()).await;
    let got = client.drain().await;
    assert_eq!(
        (payloads(&got), got[0].is_retained, &got[0].properties[..]),
        (vec!["new"], true, &with_id[..])
    );

    for bad in ["$share/", "$share/g", "$share/g/", "$share//a", "$share/+/a", "$share/#"] {
        assert_eq!(client.try_subscribe(bad, 1, &[]).await, Some(0x8f), "{bad}");
    }
    client.send_subscribe(&[(GROUP, 1 + NO_LOCAL)], &[]).await;
    assert_eq!(client.closed().await, Some(0x82));
}

#[tokio::test(start_paused = true)]
async fn each_account_has_its_own_groups_and_gets_only_what_it_may_read() {
    let node = Node::start().await;
    let access = node.broker.access();
    let reading = vec![Permission { scope: Scope::Mqtt("jobs/#".into()), action: Action::Read }];
    let mut clients = Vec::new();
    for name in ["admin", "billing"] {
        let new = NewAccount { permissions: reading.clone(), ..NewAccount::named(name) };
        let secret = access.create_account(&access.operator(), new, None).await.unwrap().secret.unwrap();
        let hello = clean(5, "").login(&(name.into(), secret.expose().into()));
        clients.push(node.subscriber(&hello, GROUP, 1).await);
    }
    let [admin, billing] = &mut clients[..] else { unreachable!() };
    assert_eq!(billing.try_subscribe("$share/workers/#", 1, &[]).await, Some(0x87));
    admin.publish_all("jobs/a", &numbered(0..4)).await;
    assert_eq!([admin.texts().await, billing.texts().await], [numbered(0..4), numbered(0..4)]);

    let change = PermissionChange { revoke: reading, ..PermissionChange::default() };
    access.change_permissions(&access.operator(), "billing", change, None).await.unwrap();
    admin.publish(message("jobs/a", "secret", 1)).await;
    assert_eq!(billing.texts().await, NONE);
}
