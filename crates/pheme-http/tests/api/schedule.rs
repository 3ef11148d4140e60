//! Counting, listing, cancelling and moving held messages.

use pheme_client::api::Code;
use pheme_client::api::messages::PublishedBatch;
use pheme_client::api::schedule::{HeldChanges, HeldMessage, HeldPage, Schedule};
use serde_json::{Value, json};

use crate::support::{Call, TestCluster, TestNode, until, values};

const HOUR_MS: i64 = 3_600_000;

impl TestNode {
    /// Publishes to `orders`, and gives each message's due time.
    async fn hold(&self, messages: impl IntoIterator<Item = Value>) -> Vec<i64> {
        let call =
            self.post("/v1/topics/orders/batches").json(json!({ "messages": Vec::from_iter(messages) }));
        let sent: PublishedBatch = call.once(&format!("{:x}", fastrand::u128(..))).patiently().await.parse();
        sent.messages.iter().map(|message| message.deliver_at.unwrap()).collect()
    }

    fn get_schedule(&self, rest: &str) -> Call {
        self.get(&format!("/v1/topics/orders/schedule{rest}"))
    }

    fn amend(&self, verb: &str, body: Value) -> Call {
        self.post(&format!("/v1/topics/orders/schedule/{verb}")).json(body)
    }

    /// Every page of the listing.
    async fn held_pages(&self, limit: u32) -> Vec<Vec<HeldMessage>> {
        let (mut pages, mut query) = (Vec::new(), Some(String::new()));
        while let Some(rest) = query {
            let page: HeldPage =
                self.get_schedule(&format!("/messages?limit={limit}{rest}")).patiently().await.parse();
            query = page.cursor.map(|cursor| format!("&cursor={cursor}"));
            pages.push(page.messages);
        }
        pages
    }
}

async fn with_orders(partitions: u32) -> TestNode {
    let node = TestNode::start().await;
    node.topic("orders", partitions).await;
    node
}

#[tokio::test]
async fn the_counts_follow_what_is_held_and_the_total_keeps_what_has_gone() {
    let node = with_orders(1).await;
    let empty = Schedule { held: 0, total: 0, next_due: None, peak_load: 0, window_ms: 1000 };
    assert_eq!(node.get_schedule("").await.parse::<Schedule>(), empty);

    let due = node.hold(["a", "b", "c"].map(|id| json!({"id": id, "delay_ms": HOUR_MS, "value": id}))).await;
    node.put_orders(0, &["plain"]).await;
    node.amend("move", json!({"id": "a", "delay_ms": 0})).await.ok();
    until(async || (node.get_orders("").await.messages.len() == 2).then_some(())).await;

    assert_eq!(values(&node.get_orders("").await.messages), ["plain", "a"]);
    let counts = Schedule { held: 2, total: 3, next_due: Some(due[1]), peak_load: 4, window_ms: 3_600_000 };
    assert_eq!(node.get_schedule("?window_ms=3600000").await.parse::<Schedule>(), counts);
}

#[tokio::test]
async fn pages_run_in_due_order_across_partitions_and_end_early_for_large_messages() {
    let node = with_orders(8).await;
    let message = |number: i64| json!({"partition": number % 8, "delay_ms": HOUR_MS * (9 - number), "key": number.to_string(), "value": "v".repeat(400_000)});
    node.hold((0..8).map(message)).await;
    for (limit, sizes) in [(2, &[2, 2, 2, 2][..]), (1000, &[3, 3, 2])] {
        let pages = node.held_pages(limit).await;
        assert_eq!(Vec::from_iter(pages.iter().map(Vec::len)), sizes);
        assert_eq!(
            Vec::from_iter(pages.concat().iter().map(|held| held.partition)),
            [7, 6, 5, 4, 3, 2, 1, 0]
        );
    }
}

#[tokio::test]
async fn an_id_of_any_bytes_names_its_message_in_every_partition() {
    let node = with_orders(2).await;
    let message = |partition| json!({"partition": partition, "id_base64": "/y8A", "deliver_at": 4_000_000_000_000_i64, "timestamp": 7, "value": "v"});
    node.hold([message(1), message(0), json!({"id": "..", "delay_ms": HOUR_MS})]).await;

    let shown = node.get_schedule("/message?id_base64=%2Fy8A").await.ok();
    let headers = json!([{"name": "pheme-deliver-at", "value": "4000000000000"}, {"name": "pheme-id", "value_base64": "/y8A"}]);
    let mut first = message(0);
    first["headers"] = headers;
    assert_eq!((&shown["messages"][0], &shown["messages"][1]["partition"]), (&first, &json!(1)));

    let moved =
        node.amend("move", json!({"id_base64": "/y8A", "deliver_at": 4_000_000_000_001_i64})).await.ok();
    let changed =
        [0, 1].map(|partition| json!({"partition": partition, "deliver_at": 4_000_000_000_001_i64}));
    assert_eq!(moved, json!({ "messages": changed }));
    assert_eq!(node.amend("cancel", json!({"id_base64": "/y8A"})).await.ok(), moved);
    node.get_schedule("/message?id_base64=%2Fy8A").await.problem(Code::UnknownMessage);
    assert_eq!(node.get_schedule("/message?id=..").await.ok()["messages"][0]["id"], "..");
}

#[tokio::test]
async fn a_repeat_with_its_key_gets_the_first_answer_and_spares_a_new_message_of_that_id() {
    let node = with_orders(1).await;
    let message = || [json!({"id": "a", "delay_ms": HOUR_MS})];
    node.hold(message()).await;
    let put_off = || node.amend("move", json!({"id": "a", "delay_ms": 2 * HOUR_MS})).once("move");
    let cancel = || node.amend("cancel", json!({"id": "a"})).once("cancel");
    let first = [put_off().await.ok(), cancel().await.ok()];
    node.amend("cancel", json!({"id": "a"})).await.problem(Code::UnknownMessage);

    let due = node.hold(message()).await;
    assert_eq!([put_off().await.ok(), cancel().await.ok()], first);
    assert_eq!(node.get_schedule("").await.ok()["next_due"], due[0]);
    node.amend("cancel", json!({"id": "b"})).once("cancel").await.problem(Code::IdempotencyMismatch);
}

#[tokio::test]
async fn what_cannot_be_done_is_refused_with_the_reason_and_changes_nothing() {
    let node = with_orders(1).await;
    let due = node.hold([json!({"id": "a", "delay_ms": HOUR_MS, "ttl_ms": 2 * HOUR_MS})]).await;
    let (request, message) = (Code::InvalidRequest, Code::InvalidMessage);
    for (call, code, reason) in [
        (node.get_schedule("?window_ms=3600001"), request, "at most 3600000"),
        (node.get_schedule("/messages?limit=0"), request, "1 to 1000"),
        (node.get_schedule("/messages?limit=1001"), request, "1 to 1000"),
        (node.get_schedule("/messages?cursor=1.2"), request, "no cursor"),
        (node.get_schedule("/message"), request, "1 to 256 bytes"),
        (node.get("/v1/topics/missing/schedule"), Code::UnknownTopic, "missing"),
        (node.amend("cancel", json!({"id": "a", "id_base64": "YQ=="})), request, "not both"),
        (node.amend("cancel", json!({"id_base64": "a"})), request, "standard base64"),
        (node.amend("move", json!({"id": "a"})), request, "either"),
        (node.amend("move", json!({"id": "a", "delay_ms": 1, "deliver_at": 1})), request, "either"),
        (node.amend("move", json!({"id": "b", "delay_ms": 1})), Code::UnknownMessage, "fallen due"),
        (node.amend("move", json!({"id": "a", "delay_ms": u64::MAX})), message, "100 years"),
        (node.amend("move", json!({"id": "a", "delay_ms": 3 * HOUR_MS})), message, "would expire"),
        (node.amend("move", json!({"id": "a", "deliver_at": 1_900_000_000})), message, "looks like seconds"),
    ] {
        let detail = call.await.problem(code);
        assert!(detail.contains(reason), "{detail}");
    }
    assert_eq!(node.get_schedule("").await.ok()["next_due"], due[0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_node_answers_for_every_partition_and_a_cancellation_outlives_its_node() {
    let mut cluster = TestCluster::start().await;
    let first = &cluster.nodes[0];
    first.topic("orders", 6).await;
    first.hold((0..6).map(|number| json!({"partition": number, "id": number.to_string(), "delay_ms": HOUR_MS * (number + 1)}))).await;
    let cancel = |node: &TestNode| node.amend("cancel", json!({"id": "2"})).once("key").patiently();
    let cancelled: HeldChanges = cancel(first).await.parse();

    cluster.kill(cluster.nodes[0].broker.node_id()).await;
    for node in &cluster.nodes {
        assert_eq!(cancel(node).await.parse::<HeldChanges>(), cancelled);
        assert_eq!(
            Vec::from_iter(node.held_pages(2).await.concat().iter().map(|held| held.partition)),
            [0, 1, 3, 4, 5]
        );
        let counts: Schedule = node.get_schedule("").patiently().await.parse();
        assert_eq!((counts.held, counts.total), (5, 6));
    }
}
