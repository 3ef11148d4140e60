//! Subscribers that are away or stalled.

use pheme_mqtt::MqttOptions;
use pheme_storage::{StoreOptions, StoreSetup, TestDisk};

use crate::log::{new_topic, segment_bytes};
use crate::support::*;

/// More than waits in memory for one subscriber.
fn flood() -> Vec<String> {
    numbered(400, 60_000)
}

/// With blocks and files of the usual size, for tests that write much.
async fn roomy(options: MqttOptions) -> Node {
    let disk = TestDisk::new(1);
    let store = StoreOptions { io: StoreOptions::tiny().io, ..StoreOptions::default() };
    let setup = StoreSetup { options: store, ..StoreSetup::in_memory(&disk) };
    Node::open_with(setup, disk, Node::options(), options).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_backlog_outlives_retention_and_gives_its_disk_back() {
    for sent in [numbered(1500, 1000), numbered(1, 1_000_000)] {
        let node = Node::forgetful().await;
        let hello = node.sleeper("device", "a").await;
        node.visitor().await.publish_all("a", &sent).await;
        eventually("retention", async || node.log_start("mqtt").await == sent.len() as i64).await;
        pass_seconds(30).await;

        let node = node.restart().await;
        assert!(segment_bytes(&node.disk) > 1_000_000);
        let mut device = node.connect(&hello).await;
        assert!(device.texts().await == sent);
        pass_seconds(30).await;
        let node = node.restart().await;
        eventually("the disk to be given back", async || segment_bytes(&node.disk) < 100_000).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_of_backlogs_keeps_only_what_someone_is_still_owed() {
    let node = Node::forgetful().await;
    let (few, many) = (node.sleeper("few", "few").await, node.sleeper("many", "many").await);
    let mut publisher = node.visitor().await;
    publisher.publish(message("state", "kept", 1).retained()).await;
    for payload in numbered(5, 1) {
        publisher.publish(message("few", payload, 1)).await;
        publisher.publish_all("many", &numbered(200, 1000)).await;
    }
    pass_seconds(30).await;
    assert_eq!(node.connect(&many).await.drain().await.len(), 1000);
    eventually("the disk to be given back", async || segment_bytes(&node.disk) < 200_000).await;

    let node = node.crash().await;
    assert_eq!(node.connect(&few).await.texts().await, numbered(5, 1));
    assert_eq!(node.watcher("state").await.texts().await, ["kept"]);
}

#[tokio::test(start_paused = true)]
async fn draining_a_backlog_does_not_read_the_traffic_of_others() {
    let node = Node::start().await;
    let hello = node.sleeper("device", "a").await;
    for payload in numbered(3, 1) {
        node.publish("a", &payload).await;
        node.visitor().await.publish_all("other", &numbered(300, 1000)).await;
    }
    pass_seconds(10).await;
    let node = node.restart().await;

    // Whoever read that traffic would now find it damaged.
    let (name, bytes) =
        crate::log::files(&node.disk, "segment-").into_iter().max_by_key(|file| file.1).unwrap();
    assert!(bytes > 900_000);
    (bytes / 10..bytes * 9 / 10).step_by(500).for_each(|position| node.disk.flip_bit(&name, position));
    assert_eq!(node.connect(&hello).await.texts().await, numbered(3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_client_past_the_bound_loses_all_its_state_and_others_lose_nothing() {
    crate::warnings::capture();
    let node = roomy(MqttOptions { backlog_max_messages: Some(100), ..MqttOptions::default() }).await;
    let (over, within) = (node.sleeper("over", "#").await, node.sleeper("within", "a").await);
    let stalled = lasting(5, "stalled").with(Property::Number(id::RECEIVE_MAX, 1));
    let stalled = node.subscriber(&stalled, "#", 1).await;
    node.visitor().await.publish_all("a", &numbered(100, 1)).await;
    node.publish("b", "one too many").await;

    assert_eq!(stalled.closed().await, Some(0x97));
    assert_eq!(node.metric("mqtt_sessions_dropped_total"), 2.0);
    let warnings = crate::warnings::take_warnings();
    assert!(warnings.iter().any(|line| line.contains("bound") && line.contains("\"over\"")), "{warnings:?}");
    let node = node.crash().await;
    let mut over = node.connect(&over).await;
    node.publish("b", "unheard").await;
    assert!(!over.is_resumed && over.drain().await.is_empty());
    assert_eq!(node.connect(&within).await.texts().await, numbered(100, 1));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_subscriber_holds_up_nobody_and_loses_nothing() {
    let node = roomy(MqttOptions::default()).await;
    node.broker.create_topic(new_topic("mqtt", 1, &SHORT_RETENTION)).await.unwrap();
    let mut stalled = node.subscriber(&clean(4, "stalled"), "a", 1).await;
    let mut at_most_once = node.subscriber(&clean(4, "careless"), "a", 0).await;
    let (mut lively, mut publisher, sent) = (node.watcher("a").await, node.visitor().await, flood());
    for payload in &sent {
        publisher.publish(message("a", payload, 1)).await;
        assert!(lively.receive().await.text() == payload);
    }
    eventually("retention", async || node.log_start("mqtt").await == sent.len() as i64).await;

    // With the log gone, what reaches a subscriber that has no backlog is what was held in memory for it.
    let held_bytes: usize = at_most_once.texts().await.iter().map(String::len).sum();
    assert!((1..17 << 20).contains(&held_bytes), "{held_bytes}");
    assert!(stalled.texts().await == sent);
    publisher.publish(message("a", "live", 1)).await;
    assert_eq!([stalled.texts().await, at_most_once.texts().await], [["live"]; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_subscriber_loses_nothing_to_compaction_or_to_the_end_of_a_route() {
    let compacted =
        [("cleanup.policy", "compact"), ("segment.ms", "500"), ("min.cleanable.dirty.ratio", "0")];
    for is_removed in [false, true] {
        let node = roomy(MqttOptions::default()).await;
        node.route_to("a", new_topic("routed", 1, if is_removed { &[] } else { &compacted })).await;
        let (mut stalled, sent) = (node.watcher("a").await, flood());
        node.visitor().await.publish_all("a", &sent).await;
        if is_removed {
            node.broker.remove_route("a", None).await.unwrap();
            eventually("the route to go", async || node.broker.routes().is_empty()).await;
        } else {
            eventually("compaction", async || node.records("routed").await.len() == 1).await;
        }
        let received = stalled.texts().await;
        assert!(received == sent, "{} came, with the route removed: {is_removed}", received.len());
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_message_can_be_retained_and_wait_in_a_backlog() {
    let node = roomy(MqttOptions::default()).await;
    let hello = node.sleeper("device", "a").await;
    let largest = message("a", vec![b'x'; pheme_mqtt::limits::PACKET_MAX_BYTES - 11], 2).retained();
    assert_eq!(
        Message { packet_id: 1, ..largest.clone() }.to_bytes(5).len(),
        pheme_mqtt::limits::PACKET_MAX_BYTES
    );
    node.visitor().await.publish(largest.clone()).await;
    pass_seconds(10).await;
    for mut client in [node.connect(&hello).await, node.watcher("a").await] {
        assert!(client.receive().await.payload == largest.payload);
    }
}
