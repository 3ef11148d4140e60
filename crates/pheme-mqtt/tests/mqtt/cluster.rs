//! Clients of three nodes.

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
