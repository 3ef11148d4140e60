//! Reading pages by offset, time and cursor.

use std::pin::pin;
use std::time::Duration;

use pheme_broker::{BrokerOptions, Offset};
use pheme_client::api::Code;
use pheme_http::Phase;
use serde_json::json;
use tokio::time::timeout;

use crate::support::{TestNode, eventually, values};

const MESSAGES: &str = "/v1/topics/orders/messages";

/// A request that wrongly does not wait is answered well within this, unless the machine is busy.
const A_MOMENT: Duration = Duration::from_millis(100);

#[tokio::test]
async fn one_partition_is_read_from_an_offset_a_time_or_an_end() {
    let node = TestNode::start().await;
    let messages =
        [("a", 100), ("b", 200), ("c", 300)].map(|(value, at)| json!({"value": value, "timestamp": at}));
    node.post("/v1/topics/orders/batches").json(json!({ "messages": messages })).await.ok();

    for (query, expected, next_offset) in [
        ("", &["a", "b", "c"][..], 3),
        ("offset=1&limit=1", &["b"], 2),
        ("offset=3&wait_ms=1", &[], 3),
        ("time=101", &["b", "c"], 3),
        ("time=301", &[], 3),
        ("from=latest", &[], 3),
    ] {
        let page = node.get_orders(query).await;
        assert_eq!(values(&page.messages), expected, "{query}");
        assert_eq!((page.next_offset, page.is_at_end), (Some(next_offset), next_offset == 3), "{query}");
    }
}

#[tokio::test]
async fn following_cursors_gives_each_message_of_the_chosen_partitions_once_and_in_order() {
    let node = TestNode::start().await;
    node.topic("orders", 3).await;
    for partition in 0..3 {
        node.put_orders(partition, &["0", "1", "2", "3", "4"]).await;
    }
    for (start, partitions) in [("", &[0, 1, 2][..]), ("&partition=2,0", &[0, 2])] {
        let mut page = node.get_orders(&format!("limit=2{start}")).await;
        let mut seen = page.messages.clone();
        while !page.is_at_end {
            page = node.get_orders(&format!("limit=2&cursor={}", page.cursor)).await;
            assert!(page.messages.len() <= 2 && page.next_offset.is_none());
            seen.append(&mut page.messages);
        }
        seen.sort_by_key(|message| message.partition);
        let expected = partitions.iter().flat_map(|&partition| (0..5).map(move |offset| (partition, offset)));
        assert!(seen.iter().map(|message| (message.partition, message.offset)).eq(expected), "{seen:?}");
    }
}

#[tokio::test]
async fn a_long_poll_is_answered_by_the_next_message_or_when_the_node_stops() {
    let node = TestNode::start().await;
    node.topic("orders", 2).await;
    let mut waiting = pin!(node.get_orders("wait_ms=300000"));
    assert!(timeout(A_MOMENT, &mut waiting).await.is_err());
    node.put_orders(1, &["news"]).await;
    let page = waiting.await;
    assert_eq!(values(&page.messages), ["news"]);

    let query = format!("wait_ms=300000&cursor={}", page.cursor);
    let (last, ()) = tokio::join!(node.get_orders(&query), async { node.status.enter(Phase::Stopping) });
    assert_eq!((last.messages, last.cursor), (vec![], page.cursor));
}

#[tokio::test]
async fn expired_messages_are_passed_over() {
    let node = TestNode::start().await;
    let messages = json!([{"value": "brief", "ttl_ms": 1}, {"value": "lasting"}]);
    node.post("/v1/topics/orders/batches").json(json!({ "messages": messages })).await.ok();
    eventually(async || values(&node.get_orders("limit=1").await.messages) == ["lasting"]).await;
}

#[tokio::test]
async fn a_cursor_that_retention_has_passed_or_whose_topic_was_made_again_is_an_error() {
    let options = BrokerOptions { maintenance_interval: Duration::from_millis(5), ..Default::default() };
    let node = TestNode::start_with(options).await;
    let brief = json!({"name": "orders", "partitions": 2, "settings": {"retention.ms": "1"}});
    node.post("/v1/topics").json(brief).await.ok();
    let cursor = node.get_orders("").await.cursor;
    let resumed = ["messages", "tail"].map(|path| format!("/v1/topics/orders/{path}?cursor={cursor}"));

    node.put_orders(1, &["gone"]).await;
    let partition = node.broker.topic("orders").unwrap().partition(1).unwrap();
    eventually(async || node.broker.bounds(partition).unwrap().start == Offset(1)).await;
    for path in &resumed {
        let detail = node.get(path).await.problem(Code::OffsetOutOfRange);
        assert_eq!(detail, "partition 1 can be read from offsets 1 to 1, not 0");
    }
    assert!(node.get_orders("from=earliest").await.is_at_end);

    node.delete("/v1/topics/orders").await.ok();
    node.topic("orders", 2).await;
    for path in &resumed {
        node.get(path).await.problem(Code::StaleCursor);
    }
}

#[tokio::test]
async fn a_read_that_makes_no_sense_is_refused_with_the_reason() {
    let node = TestNode::start().await;
    node.get(MESSAGES).await.problem(Code::UnknownTopic);
    node.topic("orders", 2).await;
    let cursor = node.get_orders("").await.cursor;
    for (query, code, words) in [
        ("partition=2", Code::UnknownPartition, "0 to 1"),
        ("partition=0&offset=1", Code::OffsetOutOfRange, "0 to 0, not 1"),
        ("partition=0&offset=-1", Code::OffsetOutOfRange, "not -1"),
        ("partition=0,", Code::InvalidRequest, "commas"),
        ("offset=0", Code::InvalidRequest, "say which"),
        ("time=0&from=latest", Code::InvalidRequest, "only one"),
        ("limit=0", Code::InvalidRequest, "limit"),
        ("wait_ms=300001", Code::InvalidRequest, "wait_ms"),
        ("wait=1", Code::InvalidRequest, "`wait`"),
        ("cursor=%ff", Code::InvalidRequest, "UTF-8"),
        ("cursor=x", Code::InvalidRequest, "no cursor"),
        (&format!("cursor={cursor}_1.0"), Code::InvalidRequest, "no cursor"),
        (&format!("cursor={cursor}_2.0"), Code::UnknownPartition, "not 2"),
        (&format!("cursor={cursor}&partition=0"), Code::InvalidRequest, "other partitions"),
    ] {
        let detail = node.get(&format!("{MESSAGES}?{query}")).await.problem(code);
        assert!(detail.contains(words), "{query}: {detail}");
    }
}

#[tokio::test]
async fn the_widest_read_has_a_cursor_that_works_and_a_wider_one_is_refused() {
    let node = TestNode::start().await;
    node.topic("orders", 2048).await;
    let cursor = node.get_orders("").await.cursor;
    node.put_orders(2047, &["last"]).await;
    assert_eq!(values(&node.get_orders(&format!("cursor={cursor}")).await.messages), ["last"]);

    node.topic("wide", 2049).await;
    assert!(node.get("/v1/topics/wide/messages").await.problem(Code::InvalidRequest).contains("2048"));
}
