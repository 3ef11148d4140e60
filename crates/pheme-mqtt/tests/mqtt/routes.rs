//! MQTT topics and the log's topics, in both directions.

use pheme_broker::batch::{Builder, Compression, RecordHeader};
use pheme_broker::{Topic, partition_of_key};

use crate::log::new_topic;
use crate::support::*;

/// Appends a record as a Kafka producer would.
pub(crate) async fn produce(
    node: &Node,
    topic: &Topic,
    index: i32,
    codec: Compression,
    record: (Option<&[u8]>, &str),
    headers: &[(&str, &[u8])],
) {
    let headers: Vec<_> = headers
        .iter()
        .map(|&(name, value)| RecordHeader { name: name.as_bytes(), value: Some(value) })
        .collect();
    let mut batch = Builder::new(codec);
    batch.push(node.broker.options().clock.now(), record.0, Some(record.1.as_bytes()), &headers);
    node.broker.publish(topic, topic.partition(index).unwrap(), batch.finish()).await.unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_route_takes_a_message_to_the_partition_of_its_key() {
    let node = Node::start().await;
    let telemetry = node.route("sensors/#", "telemetry", 5).await;
    node.route("sensors/+/alarm", "alarms", 1).await;
    let (mut watcher, mut publisher) = (node.watcher("#").await, node.visitor().await);
    for name in ["sensors/1", "sensors/2", "sensors/1/alarm", "lamp"] {
        publisher.publish(message(name, name, 1).with(user("unit", "K"))).await;
        assert_eq!(watcher.texts().await, [name]);
    }
    for (topic, count) in [("telemetry", 2), ("alarms", 1), ("mqtt", 1)] {
        let records = node.records(topic).await;
        assert_eq!(records.len(), count);
        assert!(records[0].headers().eq([RecordHeader { name: b"unit", value: Some(b"K") }]));
    }
    for name in ["sensors/1", "sensors/2"] {
        let partition = telemetry.partition(partition_of_key(name.as_bytes(), 5) as i32).unwrap();
        assert!(node.broker.bounds(partition).unwrap().end.0 > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_record_reaches_subscribers_of_its_key_from_any_partition_however_compressed() {
    let node = Node::start().await;
    let topic = node.route("commands/#", "commands", 5).await;
    let (mut live, sleeper) = (node.watcher("commands/lamp").await, node.sleeper("a", "commands/+").await);
    let codecs =
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    for (index, codec) in (0..).zip(codecs) {
        let headers: [(_, &[u8]); 3] = [("trace", b"7"), ("binary", b"\xff"), ("mqtt-retain", b"1")];
        let payload = index.to_string();
        produce(&node, &topic, index, codec, (Some(b"commands/lamp"), &payload), &headers).await;
        let came = live.receive().await;
        assert_eq!((came.text(), came.qos, &came.properties[..]), (&*payload, 1, &[user("trace", "7")][..]));
        assert_eq!(node.watcher("commands/#").await.texts().await, [payload]);
    }
    pass_seconds(10).await;
    let mut queued = node.connect(&sleeper).await.texts().await;
    queued.sort_unstable();
    assert_eq!(queued, numbered(5, 1));
}

#[tokio::test(start_paused = true)]
async fn records_from_before_a_route_or_outside_it_or_with_no_name_reach_nobody() {
    let node = Node::start().await;
    let (live, sleeper) = (node.watcher("#").await, node.sleeper("a", "#").await);
    node.broker.create_topic(new_topic("commands", 1, &[])).await.unwrap();
    let topic = node.broker.topic("commands").unwrap();
    let put = async |key, value| {
        produce(&node, &topic, 0, Compression::None, (key, value), &[("mqtt-retain", b"1")]).await
    };
    put(Some(b"commands/old"), "no").await;
    node.broker.set_route("commands/#", &topic, None).await.unwrap();
    let keys: [&[u8]; 5] = [b"door/lock", b"", b"commands/#", b"commands/\0", b"commands/\xff"];
    for key in keys.map(Some).into_iter().chain([None]) {
        put(key, "no").await;
    }
    put(Some(b"commands/new"), "yes").await;
    pass_seconds(10).await;
    for mut client in [live, node.connect(&sleeper).await, node.watcher("#").await] {
        assert_eq!(client.texts().await, ["yes"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_unpacks_to_more_than_a_packet_holds_is_passed_over() {
    let node = Node::start().await;
    let topic = node.route("a", "routed", 1).await;
    let (live, sleeper) = (node.watcher("a").await, node.sleeper("a", "a").await);
    for value in [&"x".repeat(17 << 20), "next"] {
        produce(&node, &topic, 0, Compression::Zstd, (Some(b"a"), value), &[("mqtt-retain", b"1")]).await;
    }
    pass_seconds(5).await;
    for mut client in [live, node.connect(&sleeper).await, node.watcher("a").await] {
        assert!(client.texts().await == ["next"]);
    }
}

#[tokio::test(start_paused = true)]
async fn routes_change_under_traffic_with_nothing_lost_and_leave_no_pin() {
    let node = Node::start().await;
    let (live, sleeper) = (node.watcher("a/#").await, node.sleeper("a", "a/#").await);
    let (mut publisher, mut sent) = (node.connect(&lasting(5, "in")).await, numbered(200, 1));
    let publish = async {
        for payload in &sent {
            publisher.publish(message("a/b", payload, 2).retained()).await;
            tokio::time::sleep(std::time::Duration::from_millis(25)).await;
        }
    };
    let change = async {
        for name in ["first", "second"] {
            pass_seconds(1).await;
            node.route_to("a/#", new_topic(name, 1, &SHORT_RETENTION)).await;
        }
        pass_seconds(1).await;
        node.broker.remove_route("a/#", None).await.unwrap();
    };
    tokio::join!(publish, change);
    eventually("the routes to go", async || node.broker.routes().is_empty()).await;

    assert_eq!(node.watcher("a/b").await.texts().await, ["199"]);
    sent.sort_unstable();
    for mut client in [live, node.connect(&sleeper).await] {
        for name in ["first", "second"] {
            produce(
                &node,
                &node.broker.topic(name).unwrap(),
                0,
                Compression::None,
                (Some(b"a/b"), "no"),
                &[],
            )
            .await;
            eventually("retention", async || node.records(name).await.is_empty()).await;
        }
        let mut came = client.texts().await;
        came.sort_unstable();
        assert_eq!(came, sent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retained_message_is_replaced_by_a_later_one_that_went_to_another_topic() {
    for is_added in [false, true] {
        let node = Node::start().await;
        let mut publisher = node.visitor().await;
        let topic = node.route("other", "routed", 1).await;
        for (payload, is_routed) in [("old", !is_added), ("new", is_added)] {
            match is_routed {
                true => node.broker.set_route("a", &topic, None).await.unwrap(),
                false => drop(node.broker.remove_route("a", None).await),
            }
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            publisher.publish(message("a", payload, 1).retained()).await;
        }
        assert_eq!(node.crash().await.watcher("a").await.texts().await, ["new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_deleted_under_its_clients_is_made_again() {
    let node = Node::start().await;
    node.route("a", "routed", 2).await;
    let (mut live, sleeper) = (node.watcher("#").await, node.sleeper("a", "#").await);
    let mut publisher = node.visitor().await;
    for (name, topic) in [("a", "routed"), ("b", "mqtt")] {
        publisher.publish(message(name, "before", 1)).await;
        pass_seconds(10).await;
        node.broker.delete_topic_named(topic, None).await.unwrap();
        pass_seconds(1).await;
        publisher.publish(message(name, "after", 1)).await;
        assert_eq!(live.texts().await, ["before", "after"]);
        assert_eq!(node.connect(&sleeper).await.texts().await, ["before", "after"]);
    }
}
