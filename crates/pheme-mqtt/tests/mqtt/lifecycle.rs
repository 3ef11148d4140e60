//! How connections and sessions end, and the wills that follow.

use std::time::Duration;

use pheme_mqtt::MqttOptions;
use pheme_storage::TestDisk;
use tokio::time::Instant;

use crate::support::Property::Number;
use crate::support::*;

fn with_will(hello: Hello, delay_seconds: u32) -> Hello {
    hello.will(message("will", "gone", 1).with(Number(id::WILL_DELAY, delay_seconds)))
}

/// The whole seconds until the will comes, which it does once.
async fn seconds_to_will(watcher: &mut Client) -> u64 {
    let start = Instant::now();
    assert_eq!(watcher.receive().await.text(), "gone");
    let seconds = (start.elapsed() + Duration::from_millis(100)).as_secs();
    assert_eq!(watcher.drain().await, []);
    seconds
}

#[tokio::test(start_paused = true)]
async fn a_dropped_socket_publishes_and_retains_its_will_and_a_disconnect_does_not() {
    for version in VERSIONS {
        let node = Node::start().await;
        let mut watcher = node.watcher("will").await;
        let hello =
            clean(version, "a").will(message("will", "gone", 2).retained().with(user("why", "power")));
        node.connect(&hello).await.disconnect().await;
        assert_eq!(watcher.drain().await, []);

        drop(node.connect(&hello).await);
        assert_eq!(seconds_to_will(&mut watcher).await, 0);
        let will = node.watcher("will").await.receive().await;
        assert_eq!((will.text(), will.qos, will.is_retained), ("gone", 2, true));
        assert_eq!(will.properties, Vec::from_iter((version == 5).then(|| user("why", "power"))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_will_comes_after_its_delay_or_at_its_sessions_end_whichever_is_first() {
    let node = Node::start().await;
    let mut watcher = node.watcher("will").await;
    for (expiry, delay, expected) in [(60, 5, 5), (3, 60, 3), (0, 60, 0), (u32::MAX, 0, 0)] {
        let mut client = node.connect(&with_will(expiring("a", expiry), delay)).await;
        client.write(&[0xe0, 1, 0x04]).await;
        assert_eq!(seconds_to_will(&mut watcher).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_take_over_closes_the_old_connection_whose_will_comes_unless_its_session_goes_on_in_time() {
    for (delay, next, count) in [(0, lasting(5, "a"), 1), (9, lasting(5, "a"), 0), (9, clean(4, "a"), 1)] {
        for is_dropped in [false, true] {
            let node = Node::start().await;
            let mut watcher = node.watcher("will").await;
            let old = Some(node.connect(&with_will(lasting(5, "a"), delay)).await).filter(|_| !is_dropped);
            pass_seconds(1).await;
            let mut new = node.connect(&next).await;
            if let Some(old) = old {
                assert_eq!(old.closed().await, Some(0x8e));
            }
            pass_seconds(10).await;
            assert_eq!((new.is_resumed, watcher.drain().await.len()), (!next.is_clean, count));
            new.ping().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn of_many_connections_with_one_id_at_once_one_is_left() {
    let node = Node::start().await;
    let hello = lasting(5, "a");
    let attempts = futures_util::future::join_all((0..8).map(|_| node.try_connect(&hello))).await;
    let mut open = 0;
    for mut client in attempts.into_iter().flatten() {
        open += usize::from(client.next_soon().await.is_none() && !client.is_closed);
    }
    assert_eq!(open, 1);
}

#[tokio::test(start_paused = true)]
async fn wills_and_their_delays_outlive_a_restart_and_come_once() {
    for is_orderly in [false, true] {
        let node = Node::start().await;
        let hello = node.sleeper("watcher", "will").await;
        drop(node.connect(&with_will(lasting(5, "away"), 30)).await);
        let connected = node.connect(&with_will(clean(5, "here"), 0)).await;
        pass_seconds(10).await;
        let start = Instant::now();
        let node = if is_orderly { node.restart().await } else { node.crash().await };
        assert_eq!(connected.closed().await, is_orderly.then_some(0x8b));

        let mut watcher = node.connect(&hello).await;
        assert_eq!(seconds_to_will(&mut watcher).await, 0);
        watcher.receive().await;
        assert_eq!(start.elapsed().as_secs_f64().round(), 20.0);
        let node = node.crash().await;
        pass_seconds(15).await;
        assert_eq!(node.records("mqtt").await.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_lasts_for_its_interval_which_a_disconnect_can_change() {
    for (changed, away_seconds, lasts) in
        [(None, 9, true), (None, 11, false), (Some(0), 0, false), (Some(20), 19, true)]
    {
        let node = Node::start().await;
        let mut client = node.subscriber(&expiring("a", 10), "a", 1).await;
        pass_seconds(11).await;
        let change = Vec::from_iter(changed.map(|seconds| Number(id::SESSION_EXPIRY, seconds)));
        client.write(&frame(0xe0, &[&[0], &property_bytes(5, &change)])).await;
        client.closed().await;
        node.publish("a", "queued").await;
        let node = node.crash().await;
        pass_seconds(away_seconds).await;
        let mut client = node.connect(&expiring("a", 10)).await;
        assert_eq!((client.is_resumed, client.drain().await.len()), (lasts, usize::from(lasts)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_clean_start_discards_the_state_before_it() {
    for version in VERSIONS {
        let node = Node::start().await;
        node.sleeper("a", "a").await;
        for hello in [clean(version, "a"), lasting(version, "a")] {
            node.publish("a", "unheard").await;
            let mut client = node.connect(&hello).await;
            assert!(!client.is_resumed && client.drain().await.is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn silence_for_one_and_a_half_keep_alives_ends_a_connection_and_fires_its_will() {
    for version in VERSIONS {
        let node = Node::start().await;
        let mut watcher = node.watcher("will").await;
        let hello = Hello { keep_alive_seconds: 10, ..with_will(clean(version, "a"), 0) };
        let mut client = node.connect(&hello).await;
        for _ in 0..3 {
            pass_seconds(14).await;
            client.ping().await;
        }
        assert_eq!(seconds_to_will(&mut watcher).await, 15);
        assert_eq!(client.closed().await, (version == 5).then_some(0x8d));
    }
}

#[tokio::test(start_paused = true)]
async fn a_connack_names_the_id_and_the_keep_alive_that_the_server_chose() {
    let (disk, options) =
        (TestDisk::new(1), MqttOptions { max_keep_alive_seconds: Some(4), ..Default::default() });
    let node = Node::open_with(crate::log::tiny(&disk), disk, Node::options(), options).await.unwrap();
    let client = node.connect(&lasting(5, "")).await;
    assert_eq!(numbers(&client.terms, id::SERVER_KEEP_ALIVE), [4]);
    let assigned = client.terms.iter().find_map(|term| match term {
        Property::Text(id::ASSIGNED_CLIENT_ID, assigned) => Some(assigned.clone()),
        _ => None,
    });
    assert_eq!(client.closed().await, Some(0x8d));
    assert!(node.connect(&lasting(5, &assigned.unwrap())).await.is_resumed);
}
