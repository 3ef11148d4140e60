//! Publishing one message, and batches.

use bytes::Bytes;
use pheme_broker::BrokerOptions;
use pheme_broker::access::Action;
use pheme_client::api::messages::{Batch, Header, NewMessage, Published, PublishedBatch};
use pheme_client::api::{Code, Problem};
use serde_json::json;

use crate::support::{TestNode, on_topic, values};

const MESSAGES: &str = "/v1/topics/orders/messages";
const BATCHES: &str = "/v1/topics/orders/batches";

#[tokio::test]
async fn the_body_is_the_value_and_an_acknowledged_one_survives_a_power_cut() {
    let node = TestNode::start().await;
    let call =
        node.post(&format!("{MESSAGES}?key=a+b%26c")).header("pheme-header-trace", "7").body("{\"n\": 1}\n");
    assert_eq!(call.await.ok(), json!({"partition": 0, "offset": 0}));
    assert_eq!(node.post(MESSAGES).await.ok(), json!({"partition": 0, "offset": 1}));

    let mut page = node.restart().await.get(MESSAGES).await.ok();
    for message in page["messages"].as_array_mut().unwrap() {
        assert!(message.as_object_mut().unwrap().remove("timestamp").unwrap().as_i64() > Some(0));
    }
    let headers = json!([{"name": "trace", "value": "7"}]);
    let first =
        json!({"partition": 0, "offset": 0, "key": "a b&c", "value": "{\"n\": 1}\n", "headers": headers});
    assert_eq!(page["messages"], json!([first, {"partition": 0, "offset": 1, "value": ""}]));
}

#[tokio::test]
async fn bytes_that_are_not_text_survive_in_keys_values_and_headers() {
    let node = TestNode::start().await;
    let every_byte = Bytes::from_iter(0..=255);
    for query in ["key=%ff%00", "key_base64=%2FwA%3D"] {
        let call = node.post(&format!("{MESSAGES}?{query}")).header("pheme-header-raw", b"\xfe");
        call.body(every_byte.clone()).await.ok();
    }
    let headers =
        vec![Header { name: every_byte.clone(), value: None }, Header::new("é\"\n", every_byte.clone())];
    let tombstone =
        NewMessage { key: Some(every_byte.clone()), headers: headers.clone(), ..NewMessage::default() };
    node.post(BATCHES).json(json!(Batch { messages: vec![tombstone] })).await.ok();

    let messages = node.get_orders("").await.messages;
    for message in &messages[..2] {
        assert_eq!(
            (message.key.as_deref(), &message.value),
            (Some(&b"\xff\0"[..]), &Some(every_byte.clone()))
        );
        assert_eq!(message.headers, [Header::new("raw", &b"\xfe"[..])]);
    }
    assert_eq!(
        (&messages[2].key, &messages[2].value, &messages[2].headers),
        (&Some(every_byte), &None, &headers)
    );
    assert_eq!(node.get(MESSAGES).await.ok()["messages"][0]["key_base64"], "/wA=");
}

#[tokio::test]
async fn a_batch_says_where_each_message_went_and_a_key_keeps_to_its_partition() {
    let node = TestNode::start().await;
    node.topic("orders", 4).await;
    let keyed: Published = node.post(&format!("{MESSAGES}?key=k")).body("first").await.parse();
    let other = (keyed.partition + 1) % 4;
    let messages = json!([
        {"key": "k", "value": "second"},
        {"key": "k", "partition": other, "timestamp": 5, "value": "elsewhere"},
        {"key_base64": "aw==", "value": "third"},
    ]);
    let batch: PublishedBatch = node.post(BATCHES).json(json!({ "messages": messages })).await.parse();

    let places: Vec<_> = batch.messages.iter().map(|it| (it.partition, it.offset.unwrap())).collect();
    assert_eq!(places, [(keyed.partition, 1), (other, 0), (keyed.partition, 2)]);
    let page = node.get_orders(&format!("partition={}", keyed.partition)).await;
    assert_eq!(values(&page.messages), ["first", "second", "third"]);
    assert_eq!(node.get_orders(&format!("partition={other}")).await.messages[0].timestamp, 5);
}

#[tokio::test]
async fn a_batch_may_be_larger_than_the_topics_limit_but_one_message_may_not() {
    let node = TestNode::start().await;
    node.put_orders(0, &[&*"x".repeat(600_000); 3]).await;
    let detail = node.post(MESSAGES).body(vec![0; 1_100_000]).await.problem(Code::TooLarge);
    assert!(detail.contains("max.message.bytes"), "{detail}");
    assert_eq!(node.get_orders("from=latest").await.next_offset, Some(3));
}

#[tokio::test]
async fn a_held_message_gets_its_due_time_and_no_offset() {
    let node = TestNode::start().await;
    let due = node.broker.options().clock.now().0 + 3_600_000;
    let hold = || node.post(MESSAGES).header("pheme-deliver-at", due.to_string()).header("pheme-id", "a");
    assert_eq!(hold().await.ok(), json!({"partition": 0, "deliver_at": due}));
    hold().await.problem(Code::DuplicateId);
    let messages =
        json!([{"deliver_at": due}, {"value": "now", "ttl_ms": 3_600_000}, {"delay_ms": 3_600_000}]);
    let batch =
        node.post(BATCHES).json(json!({ "messages": messages })).await.parse::<PublishedBatch>().messages;
    assert_eq!((batch[0].deliver_at, batch[1].offset, batch[2].offset), (Some(due), Some(0), None));
    assert!(batch[2].deliver_at >= Some(due));
    node.post(BATCHES)
        .json(json!({"messages": [{"delay_ms": 3_600_000, "id": "a"}]}))
        .await
        .problem(Code::DuplicateId);
    let now = node.get_orders("").await.messages.remove(0);
    assert_eq!(now.expires_at, Some(now.timestamp + 3_600_000));

    node.post(MESSAGES).header("pheme-delay-ms", "20").body("soon").await.ok();
    assert_eq!(values(&node.get_orders("offset=1&wait_ms=50000").await.messages), ["soon"]);
}

#[tokio::test]
async fn a_bad_message_is_refused_with_the_reason_and_nothing_of_its_batch_is_stored() {
    let node = TestNode::start().await;
    node.topic("orders", 2).await;
    let query = |query: &str| node.post(&format!("{MESSAGES}?{query}"));
    let after_a_good_one = |bad| node.post(BATCHES).json(json!({"messages": [{"value": "good"}, bad]}));
    for (call, code, words) in [
        (query("partition=2"), Code::UnknownPartition, "partitions 0 to 1"),
        (query("partition=one"), Code::InvalidRequest, "number"),
        (query("key=a&key_base64=YQ=="), Code::InvalidRequest, "one key"),
        (query("keys=a"), Code::InvalidRequest, "\"keys\""),
        (query("").header("pheme-delay", "5"), Code::InvalidMessage, "pheme-delay-ms"),
        (query("").header("pheme-delay-ms", "soon"), Code::InvalidMessage, "soon"),
        (after_a_good_one(json!({"partition": -1})), Code::UnknownPartition, "not -1"),
        (after_a_good_one(json!({"value": "a", "value_base64": "YQ=="})), Code::InvalidRequest, "not both"),
        (after_a_good_one(json!({"key_base64": "?"})), Code::InvalidRequest, "`key_base64`"),
        (after_a_good_one(json!({"value": 1})), Code::InvalidRequest, "invalid type"),
        (after_a_good_one(json!({"vaule": "a"})), Code::InvalidRequest, "`vaule`"),
        (after_a_good_one(json!({"headers": [{}]})), Code::InvalidRequest, "`name`"),
        (after_a_good_one(json!({"delay_ms": 9000, "ttl_ms": 1})), Code::InvalidMessage, "would expire"),
        (node.post(BATCHES).body(r#"{"messages": [{}]} {}"#), Code::InvalidRequest, "trailing"),
        (node.post(BATCHES).json(json!({"messages": [], "more": 1})), Code::InvalidRequest, "`more`"),
        (
            node.post(BATCHES).json(json!({"messages": vec![json!({}); 100_001]})),
            Code::InvalidRequest,
            "at most",
        ),
    ] {
        let detail = call.await.problem(code);
        assert!(detail.contains(words), "{detail}");
    }
    for bad in [json!({"value": 1}), json!({"key_base64": "?"}), json!({"ttl_ms": 0})] {
        let problem: Problem = serde_json::from_slice(&after_a_good_one(bad).await.body).unwrap();
        assert_eq!(problem.index, Some(1), "{problem:?}");
    }
    assert_eq!(node.get_orders("").await.messages, []);
}

#[tokio::test]
async fn publishing_creates_a_topic_only_if_the_node_and_the_permissions_allow() {
    let strict =
        TestNode::start_with(BrokerOptions { auto_create_topics: false, ..Default::default() }).await;
    strict.post(MESSAGES).await.problem(Code::UnknownTopic);

    let node = TestNode::start().await;
    let admin = node.token_for("admin", vec![]).await;
    let writer = node.token_for("billing", vec![on_topic(Action::Write, "orders")]).await;
    node.post(MESSAGES).with_token(&writer).await.problem(Code::UnknownTopic);
    node.post(MESSAGES).with_token(&admin).await.ok();
    node.post(MESSAGES).with_token(&writer).await.ok();
    node.post("/v1/topics/a%20b/messages").with_token(&admin).await.problem(Code::InvalidTopic);
}
