//! What an acknowledgement promises.

use pheme_storage::{StoreSetup, TestDisk};

use crate::support::*;

/// In real time, since the sync that is held is on a thread.
#[tokio::test]
async fn nothing_is_acknowledged_or_released_before_its_sync() {
    let disk = TestDisk::new(1);
    let node = Node::open_with(StoreSetup::in_memory(&disk), disk, Node::options(), Default::default())
        .await
        .unwrap();
    let topic = node.route("routed/#", "routed", 3).await;
    let mut clients = Vec::new();
    for number in 0..9 {
        clients.push(node.connect(&lasting(VERSIONS[number % 2], &number.to_string())).await);
    }
    clients[2].subscribe("old", 1).await;
    let released = clients[3].send(message("a", "", 2)).await;
    clients[3].acked(PUBREC, released).await;
    clients[4].subscribe("out", 2).await;
    clients[0].publish(message("out", "", 2)).await;
    let received = clients[4].peek().await;

    let held = node.disk.hold_syncs();
    clients[0].send(message("a", "", 1)).await;
    clients[1].send_subscribe(&[("b", 1)], &[]).await;
    clients[2].send_unsubscribe("old").await;
    clients[3].ack(PUBREL, released).await;
    clients[4].accept(&received).await;
    clients[5].send(message("a", "", 2)).await;
    for (index, client) in clients[6..].iter_mut().enumerate() {
        client.send(message(&name_on(&topic, index), "", 2)).await;
    }
    let early = futures_util::future::join_all(clients.iter_mut().map(Client::next_soon)).await;
    drop(held);

    assert!(early.iter().all(Option::is_none), "{early:?}");
    for client in &mut clients {
        let reply = client.next().await;
        assert!(
            matches!(reply, Some(Packet::Ack(.., 0) | Packet::Suback(_) | Packet::Unsuback(_))),
            "{reply:?}"
        );
    }
}

/// Lone messages share a batch, and a burst has its own. In real time, as above.
#[tokio::test]
async fn lone_messages_and_bursts_keep_their_order_behind_a_slow_disk() {
    let disk = TestDisk::new(1);
    let node = Node::open_with(StoreSetup::in_memory(&disk), disk, Node::options(), Default::default())
        .await
        .unwrap();
    node.publish("first", "").await;
    let mut clients = Vec::new();
    for _ in 0..40 {
        clients.push(node.visitor().await);
    }

    let held = node.disk.hold_syncs();
    for numbers in [1..2, 2..3, 3..9, 9..10] {
        for (index, client) in clients.iter_mut().enumerate() {
            for number in numbers.clone() {
                client.send(message(&index.to_string(), number.to_string().repeat(3000), 1)).await;
            }
        }
        tokio::task::yield_now().await;
    }
    drop(held);

    for client in &mut clients {
        for packet_id in 1..10 {
            assert_eq!(client.acked(PUBACK, packet_id).await, Some(0));
        }
    }
    let records = node.records("mqtt").await;
    for index in 0..clients.len() {
        let name = index.to_string();
        let own = records.iter().filter(|record| record.key.as_deref() == Some(name.as_bytes()));
        let digits: Vec<u8> = own.map(|record| record.value.as_ref().unwrap()[0]).collect();
        assert_eq!(digits, b"123456789");
    }
}

/// A name under `routed/` that goes to this partition.
pub(crate) fn name_on(topic: &pheme_broker::Topic, index: usize) -> String {
    let is_there = |name: &String| {
        pheme_broker::partition_of_key(name.as_bytes(), topic.partition_count()) as usize == index
    };
    (0..).map(|number| format!("routed/{number}")).find(is_there).unwrap()
}

/// Returns whether the cut came too late to interrupt anything.
async fn exchange_with_a_cut(version: u8, change: u64) -> bool {
    let node = Node::open(TestDisk::new(change), Node::options()).await.unwrap();
    // A partition on each shard.
    let topic = node.route("routed/#", "routed", 3).await;
    let names = ["home".to_owned(), name_on(&topic, 0), name_on(&topic, 1), name_on(&topic, 2)];
    let [mut publisher, mut subscriber] = ["in", "out"].map(|name| Device::new(lasting(version, name)));
    publisher.connect(&node).await;
    subscriber.connect(&node).await;
    assert!(subscriber.set_subscription("#", true).await);

    let cut_at = node.disk.changes() + change;
    node.disk.cut_power_at(cut_at);
    let sent = numbered(8, 1);
    for (name, payload) in names.iter().cycle().zip(&sent) {
        publisher.publish(message(name, payload, 2)).await;
        publisher.work(2).await;
        subscriber.work(1).await;
    }
    subscriber.work(usize::MAX).await;
    let is_late = node.disk.changes() < cut_at;

    let node = node.crash().await;
    for device in [&mut publisher, &mut subscriber] {
        device.connect(&node).await;
        device.work(usize::MAX).await;
        assert!(device.is_done(), "cut {change}");
    }
    let records = [node.records("mqtt").await, node.records("routed").await].concat();
    let mut logged: Vec<_> =
        records.iter().map(|record| str::from_utf8(record.value.as_deref().unwrap()).unwrap()).collect();
    let mut delivered = payloads(&subscriber.delivered);
    logged.sort_unstable();
    delivered.sort_unstable();
    assert_eq!(logged, sent, "cut {change}");
    assert_eq!(delivered, sent, "cut {change}");
    is_late
}

#[tokio::test(start_paused = true)]
async fn qos_2_is_logged_once_and_delivered_once_whichever_write_the_power_cuts() {
    let mut change = 1;
    while !exchange_with_a_cut(VERSIONS[change as usize / 2 % 2], change).await {
        change += 1;
    }
    assert!(change > 60, "{change}");
}

#[tokio::test(start_paused = true)]
async fn subscriptions_backlogs_flights_and_retained_messages_outlive_cuts_and_checkpoints() {
    for takes_checkpoint in [false, true] {
        let node = Node::forgetful().await;
        let hello = lasting(5, "device").with(Property::Number(id::RECEIVE_MAX, 2));
        let mut device = node.subscriber(&hello, "a/#", 2).await;
        device.subscribe("gone", 1).await;
        device.unsubscribe("gone").await;
        let mut publisher = node.visitor().await;
        for (payload, qos) in [("1", 1), ("2", 2), ("3", 1)] {
            publisher.publish(message("a/b", payload, qos)).await;
        }
        publisher.publish(message("state", "kept", 1).retained()).await;
        let flying = [device.peek().await, device.peek().await];
        eventually("retention", async || node.log_start("mqtt").await == 4).await;

        let node = if takes_checkpoint { node.restart().await } else { node.crash().await }.crash().await;
        node.publish("gone", "no").await;
        node.publish("a", "4").await;
        let mut device = node.connect(&hello).await;
        let again = device.drain().await;
        assert!(device.is_resumed);
        assert_eq!(payloads(&again), ["1", "2", "3", "4"]);
        assert_eq!(again[..2], flying.map(|message| Message { is_repeat: true, ..message }));
        assert_eq!(node.watcher("state").await.texts().await, ["kept"]);

        let node = node.crash().await;
        assert_eq!(node.connect(&hello).await.drain().await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retained_message_is_there_after_a_cut_that_follows_its_acknowledgement() {
    let mut node = Node::start().await;
    for payload in ["first", "second", ""] {
        node.visitor().await.publish(message("state", payload, 1).retained()).await;
        node = node.crash().await;
        assert_eq!(node.watcher("#").await.texts().await.concat(), payload);
    }
}
