//! Delays and lifetimes.

use tokio::time::Instant;

use crate::support::Property::Number;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_delayed_message_comes_on_time_through_a_crash_with_no_trace_of_its_delay() {
    let by_property = message("a", "x", 1).with(user("pheme-delay-ms", "20000"));
    for (version, sent) in
        [(4, message("$delayed/20/a", "x", 2)), (5, message("$delayed/20/a", "x", 1)), (5, by_property)]
    {
        let (node, start) = (Node::start().await, Instant::now());
        let hello = node.sleeper("out", "#").await;
        let mut publisher = node.connect(&lasting(version, "in")).await;
        publisher.publish(sent.retained()).await;
        publisher.publish(message("a", "at once", 1)).await;

        let node = node.crash().await;
        assert_eq!(node.watcher("a").await.drain().await, []);
        let mut client = node.connect(&hello).await;
        assert_eq!(client.receive().await.text(), "at once");
        let came = client.receive().await;
        assert_eq!((came.topic.as_str(), start.elapsed().as_secs(), came.properties), ("a", 20, vec![]));
        assert_eq!(node.watcher("a").await.texts().await, ["x"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_counts_down_alike_for_queued_and_retained_messages() {
    let lifetimes: [fn(u32) -> Property; 2] = [
        |seconds| Number(id::MESSAGE_EXPIRY, seconds),
        |seconds| user("pheme-ttl-ms", &format!("{seconds}000")),
    ];
    for (lifetime, prefix) in
        lifetimes.into_iter().flat_map(|lifetime| [(lifetime, ""), (lifetime, "$delayed/5/")])
    {
        let node = Node::forgetful().await;
        let (hello, mut publisher) = (node.sleeper("out", "#").await, node.visitor().await);
        for seconds in [15, 40] {
            let sent = message(&format!("{prefix}{seconds}"), "x", 1).retained();
            publisher.publish(sent.with(lifetime(seconds))).await;
        }
        drop(publisher);
        pass_seconds(30).await;

        let node = node.restart().await;
        let (mut queued, mut retained) = (node.connect(&hello).await, node.watcher("#").await);
        for client in [&mut queued, &mut retained] {
            let came = client.receive().await;
            assert_eq!((came.topic.as_str(), came.properties), ("40", vec![Number(id::MESSAGE_EXPIRY, 10)]));
        }
        pass_seconds(11).await;
        for client in [&mut queued, &mut retained, &mut node.watcher("#").await] {
            assert_eq!(client.drain().await, []);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wills_lifetime_starts_when_it_is_published() {
    let node = Node::start().await;
    let mut watcher = node.watcher("will").await;
    let will = message("will", "", 1).with(Number(id::MESSAGE_EXPIRY, 5)).with(Number(id::WILL_DELAY, 20));
    drop(node.connect(&lasting(5, "a").will(will)).await);
    assert_eq!(watcher.receive().await.properties, [Number(id::MESSAGE_EXPIRY, 5)]);
}

#[tokio::test(start_paused = true)]
async fn bad_timing_is_refused_without_the_messages_around_it() {
    let node = Node::start().await;
    let mut watcher = node.watcher("#").await;
    let mut cases = Vec::from(
        ["$delayed/x/a", "$delayed/5", "$delayed/5/", "$delayed/-1/a"]
            .map(|name| (message(name, "", 1), 0x90)),
    );
    cases.push((message("a", "", 1).with(user("pheme-delay-ms", "soon")), 0x83));
    cases.push((message("$delayed/9/a", "", 1).with(Number(id::MESSAGE_EXPIRY, 1)), 0x83));
    for (bad, reason) in cases {
        let mut client = node.visitor().await;
        let sent = [message("a", "before", 1), bad.clone(), message("a", "after", 1)].into_iter().zip(1..);
        client
            .write(&Vec::from_iter(
                sent.flat_map(|(sent, packet_id)| Message { packet_id, ..sent }.to_bytes(5)),
            ))
            .await;
        for (packet_id, reason) in [(1, 0), (2, reason), (3, 0)] {
            assert_eq!(client.acked(PUBACK, packet_id).await, Some(reason), "{bad:?}");
        }
        assert_eq!(watcher.texts().await, ["before", "after"]);
        assert_eq!(node.try_connect(&clean(5, "").will(bad)).await.err(), Some(Some(reason)));
    }
}
