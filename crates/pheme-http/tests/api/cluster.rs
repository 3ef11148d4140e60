//! Looking at the cluster, and changing its nodes.

use pheme_broker::NodeId;
use pheme_client::api::Code;
use pheme_client::api::cluster::ClusterStatus;
use serde_json::json;

use crate::support::{TestCluster, TestNode, eventually};

const NODES: &str = "/v1/cluster/nodes";

#[tokio::test]
async fn the_status_has_exactly_the_fields_of_its_description() {
    let answer = TestNode::start_peer("s1", None).await.get("/v1/cluster").await;
    let status: ClusterStatus = answer.parse();
    assert_eq!((status.node, &*status.nodes[0].name), (1, "s1"));
    assert_eq!(json!(status), answer.ok());
}

#[tokio::test]
async fn a_node_is_found_by_its_http_address_or_the_refusal_says_what_to_do() {
    let node = TestNode::start_peer("s1", None).await;
    let add = |other: &TestNode| node.post(NODES).json(json!({ "http": other.address }));
    assert_eq!(add(&node).await.ok(), json!({"node": 1}));

    let other = TestNode::start_peer("s2", None).await;
    other.topic("orders", 1).await;
    assert!(add(&other).await.problem(Code::Conflict).contains("holds data"));
    other.token_for("admin", vec![]).await;
    assert!(add(&other).await.problem(Code::NoHttpAnswer).contains("give its peer address"));
    other.status.detach();
    add(&other).await.problem(Code::Unavailable);
    assert!(add(&TestNode::start().await).await.problem(Code::Conflict).contains("--peer"));
}

#[tokio::test]
async fn a_repeated_removal_gets_its_first_reply_after_the_node_has_gone() {
    let mut cluster = TestCluster::start().await;
    cluster.kill(NodeId(3)).await;
    let remove = |node: &TestNode| node.delete(&format!("{NODES}/s3"));
    let first = remove(&cluster.nodes[0]).once("k").patiently().await;
    assert_eq!((first.status, first.ok()), (202, json!({"node": 3})));

    let other = &cluster.nodes[1];
    eventually(async || other.broker.cluster().members().len() == 2).await;
    assert_eq!(remove(other).once("k").patiently().await.ok(), first.ok());
    remove(other).await.problem(Code::UnknownNode);
}

#[tokio::test]
async fn a_drained_node_leads_nothing_until_it_is_undrained() {
    let cluster = TestCluster::start().await;
    let (node, path) = (&cluster.nodes[0], format!("{NODES}/s2/drain"));
    for (call, is_drained) in [(node.put(&path), true), (node.delete(&path), false)] {
        assert_eq!(call.patiently().await.ok(), json!({"node": 2}));
        eventually(async || {
            let status: ClusterStatus = node.get("/v1/cluster").await.parse();
            let leads = status.groups.iter().any(|group| group.leader == Some(2));
            status.nodes[1].is_drained == is_drained && leads != is_drained
        })
        .await;
    }
}
