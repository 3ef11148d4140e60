//! Creating, listing, showing and deleting topics.

use pheme_client::api::Code;
use pheme_client::api::topics::{TopicDetail, TopicList, TopicSummary};
use serde_json::json;

use crate::support::{TestCluster, TestNode};

#[tokio::test]
async fn a_topic_is_created_listed_shown_and_deleted() {
    let node = TestNode::start().await;
    let new = json!({"name": "orders", "partitions": 2, "settings": {"retention.ms": "60000"}});
    let created = node.post("/v1/topics").json(new.clone()).await;
    let summary: TopicSummary = created.parse();
    assert_eq!((created.status, &*summary.name, summary.partition_count), (201, "orders", 2));
    node.post("/v1/topics").json(new).await.problem(Code::TopicExists);
    assert_eq!(node.get("/v1/topics").await.parse::<TopicList>().topics, [summary]);

    let shown = node.get("/v1/topics/orders").await.ok();
    let second = json!({
        "partition": 1, "leader": 1, "leader_name": null, "replicas": [1], "in_step": [1],
        "start_offset": 0, "end_offset": 0,
    });
    assert_eq!(shown["partitions"][1], second);
    let given: Vec<_> =
        shown["settings"].as_array().unwrap().iter().filter(|it| it["is_default"] == false).collect();
    assert_eq!(given, [&json!({"name": "retention.ms", "value": "60000", "is_default": false})]);

    assert_eq!(node.delete("/v1/topics/orders").await.status, 204);
    node.get("/v1/topics/orders").await.problem(Code::UnknownTopic);
    node.delete("/v1/topics/orders").await.problem(Code::UnknownTopic);
}

#[tokio::test]
async fn a_topic_that_cannot_be_is_refused_with_the_reason() {
    let node = TestNode::start().await;
    for (body, code, words) in [
        (json!({"name": "a b"}), Code::InvalidTopic, "ASCII letters"),
        (json!({"name": "a", "partitions": 0}), Code::InvalidTopic, "from 1 to"),
        (json!({"name": "a", "replication_factor": 2}), Code::InvalidTopic, "copies"),
        (json!({"name": "a", "settings": {"flush.ms": "1"}}), Code::InvalidTopic, "flush.ms"),
        (json!({"name": "a", "partition": 2}), Code::InvalidRequest, "unknown field `partition`"),
        (json!({}), Code::InvalidRequest, "missing field `name`"),
        (json!(["a", 1, 1]), Code::InvalidRequest, "object"),
    ] {
        let detail = node.post("/v1/topics").json(body).await.problem(code);
        assert!(detail.contains(words), "{detail}");
    }
    assert!(node.broker.topics().is_empty());
}

#[tokio::test]
async fn any_node_shows_each_partitions_leader_by_name_and_its_offsets() {
    let cluster = TestCluster::start().await;
    cluster.nodes[0].topic("orders", 3).await;
    for node in &cluster.nodes {
        crate::support::eventually(async || {
            let topic: TopicDetail = node.get("/v1/topics/orders").patiently().await.parse();
            let answered = topic.partitions.into_iter().filter(|partition| partition.end_offset == Some(0));
            let mut leaders: Vec<_> = answered.filter_map(|it| it.leader.zip(it.leader_name)).collect();
            leaders.sort();
            leaders == [1, 2, 3].map(|id| (id, format!("s{id}")))
        })
        .await;
    }
}
