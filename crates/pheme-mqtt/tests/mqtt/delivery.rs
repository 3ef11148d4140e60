//! Who gets a message, and in what form.

use crate::support::Property::{Number, Text};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn names_and_payloads_are_kept_byte_for_byte_between_versions_and_in_the_log() {
    let node = Node::start().await;
    let names = [
        "spBv1.0/a",
        "zigbee2mqtt/Living room lamp",
        "/",
        "a//b/",
        "\u{feff}größe/温度",
        &"n".repeat(65_535),
    ];
    for (from, to) in [(4, 5), (5, 4)] {
        let mut subscriber = node.subscriber(&clean(to, "out"), "#", 0).await;
        let mut publisher = node.connect(&clean(from, "in")).await;
        for (name, payload) in names.into_iter().zip([&b"\0\xff"[..], b""].into_iter().cycle()) {
            publisher.publish(message(name, payload, 1)).await;
            assert_eq!(subscriber.receive().await, message(name, payload, 0));
            let record = node.records("mqtt").await.pop().unwrap();
            assert_eq!(
                (record.key.as_deref(), record.value.as_deref()),
                (Some(name.as_bytes()), Some(payload))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_comes_at_the_lower_of_its_qos_and_the_subscriptions() {
    for version in VERSIONS {
        let node = Node::start().await;
        for granted in 0..=2 {
            let mut client = node.subscriber(&clean(version, "a"), "new", granted).await;
            let mut publisher = node.connect(&clean(version, "b")).await;
            for qos in [1, 1, 1, 0, 2] {
                publisher.send(message("new", "", qos)).await;
            }
            let came: Vec<_> = client.drain().await.iter().map(|message| message.qos).collect();
            assert_eq!(came, [1, 1, 1, 0, 2].map(|qos| granted.min(qos)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn live_retained_and_queued_messages_match_alike_and_carry_the_same_properties() {
    let names = ["$SYS/a", "/a", "a", "a/", "a/b", "a/b/c", "ab"];
    let cases: [(_, &[_]); 8] = [
        ("#", &names[1..]),
        ("a/#", &names[2..6]),
        ("+", &["a", "ab"]),
        ("a/+", &["a/", "a/b"]),
        ("+/a", &["/a"]),
        ("+/+/#", &["/a", "a/", "a/b", "a/b/c"]),
        ("$SYS/#", &["$SYS/a"]),
        ("a", &["a"]),
    ];
    let properties = vec![
        Number(id::PAYLOAD_FORMAT, 1),
        Text(id::CONTENT_TYPE, "text/plain".into()),
        Text(id::RESPONSE_TOPIC, "reply".into()),
        Text(id::CORRELATION_DATA, "\0\x01".into()),
        user("z", "1"),
        user("", ""),
        user("z", "0"),
        user("mqtt-qos", "0"),
        user("mqtt-user-x", "y"),
    ];
    let node = Node::forgetful().await;
    let mut waiting = Vec::new();
    for (filter, _) in cases {
        waiting.push((node.watcher(filter).await, node.sleeper(filter, filter).await));
    }
    let mut publisher = node.visitor().await;
    for name in names {
        publisher
            .publish(Message { properties: properties.clone(), ..message(name, "x", 1).retained() })
            .await;
    }
    assert_eq!(node.records("mqtt").await.len(), names.len());
    eventually("retention", async || node.log_start("mqtt").await > 0).await;

    for ((filter, expected), (live, sleeper)) in cases.into_iter().zip(waiting) {
        for (mut client, is_retained) in
            [(live, false), (node.connect(&sleeper).await, false), (node.watcher(filter).await, true)]
        {
            let came = client.drain().await;
            assert_eq!(Vec::from_iter(came.iter().map(|message| &message.topic)), expected, "{filter}");
            for message in came {
                assert_eq!(
                    (message.qos, message.is_retained, &message.properties),
                    (1, is_retained, &properties)
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn overlapping_filters_give_one_copy_at_the_highest_qos_with_every_identifier() {
    let node = Node::start().await;
    let hello = lasting(5, "a");
    let mut client = node.connect(&hello).await;
    for (filter, qos, identifier) in
        [("a/#", 0, 9), ("a/#", 1, 1), ("a/+", 2, 268_435_455), ("#", 0, 3), ("b", 2, 4)]
    {
        client.try_subscribe(filter, qos, &[Number(id::SUBSCRIPTION_ID, identifier)]).await;
    }
    node.visitor().await.publish(message("a/b", "live", 2)).await;
    client.peek().await;
    drop(client);
    node.visitor().await.publish(message("a/b", "queued", 2)).await;

    let came = node.connect(&hello).await.drain().await;
    assert_eq!(payloads(&came), ["live", "queued"]);
    for message in came {
        let mut identifiers = numbers(&message.properties, id::SUBSCRIPTION_ID);
        identifiers.sort_unstable();
        assert_eq!((message.qos, identifiers), (2, vec![1, 3, 268_435_455]));
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_not_acknowledged_comes_again_with_dup_and_its_packet_id() {
    for version in VERSIONS {
        let (node, hello) = (Node::start().await, lasting(version, "a"));
        let mut client = node.subscriber(&hello, "a", 2).await;
        let mut first = Vec::new();
        for (payload, qos) in [("kept", 1), ("acknowledged", 1), ("received", 2), ("unanswered", 2)] {
            node.visitor().await.publish(message("a", payload, qos)).await;
            first.push(client.peek().await);
        }
        client.accept(&first[1]).await;
        client.accept(&first[2]).await;
        drop(client);

        let mut client = node.connect(&hello).await;
        let again = |index: usize| Some(Packet::Publish(Message { is_repeat: true, ..first[index].clone() }));
        for expected in [again(0), Some(Packet::Ack(PUBREL, first[2].packet_id, 0)), again(3), None] {
            assert_eq!(client.next_soon().await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_qos_2_message_counts_once_until_it_is_released() {
    for hello in [clean(4, "a"), clean(5, "a"), lasting(5, "a")] {
        let node = Node::start().await;
        let (mut watcher, mut client) = (node.watcher("a").await, node.connect(&hello).await);
        let with_id = |payload| Message { packet_id: 7, ..message("a", payload, 2) };
        client.send(with_id("first")).await;
        client.send(with_id("first")).await;
        client.ack(PUBREL, 7).await;
        client.ack(PUBREL, 7).await;
        client.send(with_id("second")).await;
        for kind in [PUBREC, PUBREC, PUBCOMP, PUBCOMP, PUBREC] {
            assert_eq!(client.acked(kind, 7).await, Some(0));
        }
        assert_eq!(watcher.texts().await, ["first", "second"]);
    }
}

#[tokio::test(start_paused = true)]
async fn subscription_options_decide_on_retained_messages_and_a_clients_own() {
    let node = Node::start().await;
    node.visitor().await.publish(message("a", "old", 0).retained()).await;
    let mut client = node.visitor().await;
    client.ping().await;
    for (options, count) in [(RETAINED_IF_NEW, 1), (RETAINED_IF_NEW, 0), (0, 1), (RETAINED_NEVER, 0)] {
        client.subscribe("a", options).await;
        assert_eq!(client.drain().await, vec![message("a", "old", 0).retained(); count]);
    }
    client.subscribe("a", RETAINED_NEVER | RETAIN_AS_PUBLISHED | NO_LOCAL).await;
    client.publish(message("a", "own", 1)).await;
    node.visitor().await.publish(message("a", "", 1).retained()).await;
    assert_eq!(client.drain().await, [message("a", "", 0).retained()]);
    assert_eq!(node.watcher("a").await.drain().await, []);

    assert_eq!([client.unsubscribe("a").await, client.unsubscribe("a").await], [[0], [0x11]]);
    node.publish("a", "unheard").await;
    assert_eq!(client.drain().await, []);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_retained_messages_all_come_before_a_later_one() {
    let node = Node::start().await;
    let (mut publisher, mut sent) = (node.visitor().await, numbered(2500, 1));
    for name in &sent {
        publisher.send(message(&format!("a/{name}"), name, 0).retained()).await;
    }
    publisher.publish(message("b", "", 1)).await;
    let mut watcher = node.watcher("a/+").await;
    publisher.publish(message("a/1", "later", 1).retained()).await;
    let mut came = watcher.texts().await;
    assert_eq!(came.pop().unwrap(), "later");
    // The one that was replaced meanwhile may be left out.
    for texts in [&mut came, &mut sent] {
        texts.retain(|text| text != "1");
        texts.sort_unstable();
    }
    assert!(came == sent);
}

#[tokio::test(start_paused = true)]
async fn retained_messages_that_a_subscription_is_owed_wait_for_its_client() {
    for is_crash in [false, true] {
        let mut node = Node::start().await;
        let sent = numbered(5, 1);
        for name in &sent {
            node.visitor().await.publish(message(name, name, 2).retained()).await;
        }
        let hello = lasting(5, "a").with(Number(id::RECEIVE_MAX, 1));
        let mut device = Device::new(hello);
        device.connect(&node).await;
        device.set_subscription("#", true).await;
        device.work(3).await;
        if is_crash {
            node = node.crash().await;
        }
        for _ in 0..2 {
            device.connect(&node).await;
            device.work(usize::MAX).await;
            assert_eq!(payloads(&device.delivered), sent);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_are_in_flight_than_the_receive_maximum_even_when_it_shrinks() {
    let node = Node::start().await;
    let taking = |most| lasting(5, "a").with(Number(id::RECEIVE_MAX, most));
    node.sleeper("a", "a").await;
    node.visitor().await.publish_all("a", &numbered(5, 1)).await;
    for most in [3, 2] {
        let mut client = node.connect(&taking(most)).await;
        for payload in numbered(most as usize, 1) {
            assert_eq!(client.peek().await.text(), payload);
        }
        assert_eq!(client.next_soon().await, None);
        client.ping().await;
    }
    assert_eq!(node.connect(&taking(1)).await.texts().await, numbered(5, 1));
}

#[tokio::test(start_paused = true)]
async fn aliases_stand_for_names_in_both_directions() {
    let node = Node::start().await;
    let mut subscriber = node.subscriber(&clean(5, "").with(Number(id::ALIAS_MAX, 1)), "#", 0).await;
    let (mut plain, mut publisher) = (node.watcher("#").await, node.visitor().await);
    let most = numbers(&publisher.terms, id::ALIAS_MAX)[0];
    for name in ["a", "", "b", ""] {
        publisher.publish(message(name, "", 0).with(Number(id::ALIAS, most))).await;
    }
    let aliased = |name| message(name, "", 0).with(Number(id::ALIAS, 1));
    assert_eq!(plain.drain().await, ["a", "a", "b", "b"].map(|name| message(name, "", 0)));
    assert_eq!(
        subscriber.drain().await,
        [aliased("a"), aliased(""), message("b", "", 0), message("b", "", 0)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_over_a_clients_maximum_packet_size_is_left_out_for_it_alone() {
    let node = Node::start().await;
    let fitting = message("a", "x".repeat(92), 1);
    assert_eq!(fitting.to_bytes(5).len(), 100);
    let small = clean(5, "").with(Number(id::PACKET_MAX, 100)).with(Number(id::RECEIVE_MAX, 1));
    let mut with_aliases = node.subscriber(&small.clone().with(Number(id::ALIAS_MAX, 9)), "a", 1).await;
    let (mut small, mut large) = (node.subscriber(&small, "a", 1).await, node.watcher("a").await);
    let sent = ["x".repeat(93), "x".repeat(92), "x".into(), "x".repeat(92)];
    node.visitor().await.publish_all("a", &sent).await;
    assert_eq!(large.texts().await, sent);
    assert_eq!(small.texts().await, sent[1..]);
    assert_eq!(with_aliases.texts().await, sent[1..]);
}
