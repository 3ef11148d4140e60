//! Writes that are repeated with an `Idempotency-Key`.

use futures_util::future::join_all;
use pheme_broker::access::Action;
use pheme_client::api::Code;
use serde_json::{Value, json};

use crate::support::{Call, TestCluster, TestNode, on_topic, values};

const MESSAGES: &str = "/v1/topics/orders/messages";

/// Writes of every kind, which each fail or do more if they are carried out again.
fn writes(node: &TestNode) -> [Call; 5] {
    let batch: Vec<_> = (0..3).map(|partition| json!({"partition": partition, "value": "batched"})).collect();
    let writes = [
        node.post("/v1/topics").json(json!({"name": "orders", "partitions": 3})),
        node.post(MESSAGES).body("single"),
        node.post(MESSAGES).header("pheme-delay-ms", "3600000").header("pheme-id", "a").body("held"),
        node.post("/v1/topics/orders/batches").json(json!({ "messages": batch })),
        node.delete("/v1/topics/old"),
    ];
    let mut keys = 0..;
    writes.map(|write| write.once(&keys.next().unwrap().to_string()))
}

async fn replies(node: &TestNode) -> Vec<(u16, Value)> {
    let mut replies = Vec::new();
    for write in writes(node) {
        let answer = write.patiently().await;
        replies.push((answer.status, answer.ok()));
    }
    replies
}

async fn count_orders(node: &TestNode) -> usize {
    crate::support::until(async || Some(node.get_orders("").await).filter(|page| page.is_at_end))
        .await
        .messages
        .len()
}

#[tokio::test]
async fn a_repeat_gets_the_first_reply_and_does_nothing_even_after_a_power_cut() {
    let node = TestNode::start().await;
    node.topic("old", 1).await;
    let first = replies(&node).await;
    node.topic("old", 1).await;
    assert_eq!(replies(&node).await, first);

    let node = node.restart().await;
    assert_eq!(replies(&node).await, first);
    assert_eq!(count_orders(&node).await, 4);
    assert!(node.broker.topic("old").is_some());
}

#[tokio::test]
async fn a_repeat_on_another_node_acts_once_across_a_failover() {
    let mut cluster = TestCluster::start().await;
    cluster.nodes[0].topic("old", 1).await;
    let first = replies(&cluster.nodes[0]).await;

    // It leads a shard, which has one of the partitions.
    cluster.kill(cluster.nodes[0].broker.node_id()).await;
    for node in &cluster.nodes {
        assert_eq!(replies(node).await, first);
        assert_eq!(count_orders(node).await, 4);
    }
}

#[tokio::test]
async fn writes_under_way_when_their_leader_dies_are_each_stored_once() {
    let mut cluster = TestCluster::start().await;
    let topic = cluster.nodes[0].topic("orders", 1).await;
    let leader = cluster.leader_of(topic.partition(0).unwrap()).await;
    let writers: Vec<_> = (0..8)
        .map(|writer| {
            let names = (0..10).map(|number| format!("{writer}-{number}"));
            let node = cluster.other_than(leader);
            names.map(|name| (node.post(MESSAGES).once(&name).body(name.clone()), name)).collect::<Vec<_>>()
        })
        .collect();
    let writing = join_all(writers.into_iter().map(async |writes| {
        let mut acknowledged = Vec::new();
        for (write, name) in writes {
            acknowledged.push((write.patiently().await.ok()["offset"].as_i64().unwrap(), name));
        }
        acknowledged
    }));
    let killing = async {
        cluster.node(leader).get_orders("wait_ms=50000").await;
        cluster.kill(leader).await;
    };
    let mut acknowledged = tokio::join!(writing, killing).0.concat();

    acknowledged.sort();
    let stored = cluster.nodes[0].get_orders("").await.messages;
    let stored: Vec<_> = (0..).zip(values(&stored).into_iter().map(str::to_owned)).collect();
    assert_eq!(stored, acknowledged);
}

#[tokio::test]
async fn a_key_used_again_for_a_different_request_is_refused() {
    let node = TestNode::start().await;
    let publish = |query: &str| node.post(&format!("{MESSAGES}{query}")).once("k").body("a");
    publish("").await.ok();
    for changed in [publish("").body("b"), publish("?key=b"), publish("").header("pheme-ttl-ms", "9000")] {
        changed.await.problem(Code::IdempotencyMismatch);
    }
    for unusable in ["", &"k".repeat(256)] {
        node.post(MESSAGES).once(unusable).await.problem(Code::InvalidRequest);
    }
    assert_eq!(count_orders(&node).await, 1);
}

#[tokio::test]
async fn each_account_and_each_path_has_keys_of_its_own() {
    let node = TestNode::start().await;
    let admin = node.token_for("admin", vec![]).await;
    let billing = node.token_for("billing", vec![on_topic(Action::Write, "orders")]).await;
    for (token, offset) in [(&admin, 0), (&billing, 1), (&admin, 0), (&billing, 1)] {
        assert_eq!(node.post(MESSAGES).with_token(token).once("k").await.ok()["offset"], offset);
    }
    let batch = node.post("/v1/topics/orders/batches").json(json!({"messages": [{}]}));
    assert_eq!(batch.with_token(&admin).once("k").await.ok()["messages"][0]["offset"], 2);
}
