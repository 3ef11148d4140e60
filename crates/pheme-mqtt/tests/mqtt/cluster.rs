//! Clients of three nodes.

use pheme_storage::TestDisk;

use crate::durability::name_on;
use crate::log::new_topic;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_message_published_through_any_node_reaches_subscribers_on_all() {
    let cluster = Cluster::of(3).await;
    let mut subscribers = Vec::new();
    for number in 1..=3 {
        subscribers.push(cluster[number].watcher("#").await);
    }
    for number in 1..=3 {
        cluster[number].publish("a", &number.to_string()).await;
    }
    for mut subscriber in subscribers {
        assert_eq!(subscriber.texts().await, ["1", "2", "3"]);
    }
}

#[tokio::test(start_paused = true)]
async fn routed_messages_are_retained_and_queued_whichever_node_leads_their_partition() {
    let cluster = Cluster::of(3).await;
    let topic = cluster[1].route("routed/#", "routed", 3).await;
    pass_seconds(1).await;
    let sleeper = cluster[1].sleeper("a", "routed/#").await;
    let mut publisher = cluster[2].connect(&lasting(5, "in")).await;
    for index in 0..3 {
        publisher.publish(message(&name_on(&topic, index), index.to_string(), 2).retained()).await;
    }
    pass_seconds(10).await;
    for mut client in
        [cluster[3].connect(&sleeper).await, cluster[1].watcher("#").await, cluster[2].watcher("#").await]
    {
        let mut came = client.texts().await;
        came.sort_unstable();
        assert_eq!(came, numbered(3, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_take_over_from_another_node_carries_on_where_the_old_connection_was() {
    let (cluster, hello) = (Cluster::of(3).await, lasting(5, "a"));
    let mut old = cluster[1].subscriber(&hello, "a", 1).await;
    for number in [2, 3, 1] {
        cluster[1].visitor().await.publish_all("a", &numbered(2, 1)).await;
        old.receive().await;
        let unanswered = old.peek().await;
        let mut new = cluster[number].connect(&hello).await;
        assert_eq!(old.closed().await, Some(0x8e));
        assert_eq!(new.drain().await, [Message { is_repeat: true, ..unanswered }]);
        old = new;
    }
}

#[tokio::test(start_paused = true)]
async fn the_wills_of_a_node_that_dies_or_is_cut_off_come_once_and_no_others_do() {
    for (is_keeper, is_killed) in [(true, true), (false, true), (false, false)] {
        let mut cluster = Cluster::of(3).await;
        let watcher = cluster[1].sleeper("watcher", "will").await;
        let keeper = cluster.keeper().await;
        let victim = if is_keeper { keeper } else { cluster.others(keeper)[0] };
        let survivor = cluster.others(victim)[0];
        let with_will = |name| clean(5, name).will(message("will", name, 2));
        let lost = cluster[victim].connect(&with_will("lost")).await;
        let mut spared = cluster[survivor].connect(&with_will("spared")).await;
        let mut watcher = cluster[survivor].connect(&watcher).await;

        match is_killed {
            true => drop(cluster.kill(victim).await),
            false => cluster.isolate(victim),
        }
        assert_eq!(lost.closed().await, (!is_killed).then_some(0x89));
        assert_eq!(watcher.receive().await.text(), "lost");
        pass_seconds(11).await;
        assert_eq!(watcher.drain().await, []);
        spared.ping().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joins_later_can_take_over_all_the_state() {
    let mut cluster = Cluster::of(1).await;
    cluster[1].broker.create_topic(new_topic("mqtt", 1, &SHORT_RETENTION)).await.unwrap();
    let (sleeper, sent) = (cluster[1].sleeper("out", "a").await, numbered(300, 1000));
    let mut publisher = Device::new(lasting(5, "in"));
    cluster[1].visitor().await.publish_all("a", &sent).await;
    publisher.connect(&cluster[1]).await;
    publisher.publish(message("state", "kept", 2).retained()).await;
    eventually("retention", async || cluster[1].log_start("mqtt").await == 301).await;

    for number in [2, 3] {
        cluster.start(number, TestDisk::new(number as u64)).await;
    }
    cluster.settle().await;
    cluster.kill(1).await;
    assert!(cluster.connect(2, &sleeper).await.texts().await == sent);
    let mut watcher = cluster[3].watcher("state").await;
    publisher.connect(&cluster[3]).await;
    publisher.work(usize::MAX).await;
    assert!(publisher.is_done());
    assert_eq!(watcher.texts().await, ["kept"]);
}
