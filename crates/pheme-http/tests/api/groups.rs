//! Consumer groups.

use std::collections::BTreeSet;
use std::time::Duration;

use pheme_broker::access::{Action, NewAccount, Permission, Scope};
use pheme_client::api::Code;
use pheme_client::api::groups::{Assignment, Delivery, Joining, Polled};
use pheme_client::{Client, Member};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Call, TestCluster, TestNode, in_time, until};

const GROUP: &str = "/v1/groups/billing";

impl TestNode {
    /// Joins `billing` to read `orders`, and gives the member's path.
    async fn join(&self, name: &str) -> String {
        let join = self.post(&format!("{GROUP}/members")).json(json!({"name": name, "topics": ["orders"]}));
        format!("{GROUP}/members/{}", join.await.parse::<Assignment>().member_id)
    }

    async fn order(&self, partition: i32, value: &'static [u8]) {
        let path = format!("/v1/topics/orders/messages?partition={partition}");
        self.post(&path).body(value).once(&value.escape_ascii().to_string()).patiently().await.ok();
    }

    async fn poll(&self, member: &str, poll: Value) -> Polled {
        self.post(&format!("{member}/poll")).json(poll).await.parse()
    }
}

fn values(deliveries: &[Delivery]) -> Vec<&[u8]> {
    deliveries.iter().map(|delivery| delivery.message.value.as_deref().unwrap()).collect()
}

async fn member(client: &Client, name: &str, topics: &[&str]) -> Member {
    let topics = topics.iter().map(|&topic| topic.into()).collect();
    client.member("billing", Joining { name: Some(name.into()), topics, ..Joining::default() }).await.unwrap()
}

#[tokio::test]
async fn a_member_polls_commits_and_is_shown_with_its_lag() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    for value in [&b"a"[..], b"\xff", b"c"] {
        node.order(0, value).await;
    }
    let member = node.join("worker").await;

    let first = node.poll(&member, json!({"max_messages": 1})).await;
    assert_eq!(values(&first.messages), [b"a"]);
    let second = node.poll(&member, json!({"max_messages": 1, "commit": first.next})).await;
    assert_eq!(values(&second.messages), [b"\xff"]);
    node.post(&format!("{member}/commit")).json(json!({"offsets": second.next})).await.ok();

    let shown = node.get(GROUP).await.ok();
    let owner = member.rsplit('/').next();
    let row = json!({"topic": "orders", "partition": 0, "committed": 2, "end": 3, "lag": 1, "owner": owner});
    assert_eq!(shown["partitions"], json!([row]));
    let summary =
        json!({"name": "billing", "state": "assigned", "members": 1, "topics": ["orders"], "lag": 1});
    assert_eq!(node.get("/v1/groups").await.ok(), json!({"groups": [summary]}));

    let take = || node.post(&format!("{member}/poll")).json(json!({"at_most_once": true})).once("take");
    let taken = take().await.parse::<Polled>();
    assert_eq!((values(&taken.messages), &take().await.parse::<Polled>()), (vec![&b"c"[..]], &taken));
    assert_eq!(node.poll(&member, json!({"wait_ms": 10})).await.messages, []);
}

#[tokio::test]
async fn a_watch_ends_when_the_member_that_was_waiting_takes_over() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    let (first, second) = (node.join("first").await, node.join("second").await);
    let waiting = node.get(&second).await.ok();
    assert_eq!(waiting["topics"], json!([{"topic": "orders", "partitions": [], "is_waiting": true}]));

    let watch = node.get(&format!("{second}?version={}&wait_ms=300000", waiting["version"]));
    let unsubscribe = node.call(Method::PATCH, &first).json(json!({"unsubscribe": ["orders"]}));
    let (watched, rest) = tokio::join!(watch.into_future(), unsubscribe.into_future());
    assert_eq!(watched.ok()["topics"], json!([{"topic": "orders", "partitions": [0], "is_waiting": false}]));
    assert_eq!(rest.ok()["topics"], json!([]));
}

#[tokio::test]
async fn each_refusal_has_its_code() {
    let node = TestNode::start().await;
    node.topic("orders", 2).await;
    let (member, _) = (node.join("first").await, node.join("second").await);
    let (join, reset) = (format!("{GROUP}/members"), format!("{GROUP}/reset"));
    let (poll, commit) = (format!("{member}/poll"), format!("{member}/commit"));
    let offset = |partition| json!({"offsets": [{"topic": "orders", "partition": partition, "offset": 0}]});
    let move_to = |to| json!({"moves": [{"topic": "orders", "to": to}]});

    for (path, body, code) in [
        (&join, json!({"name": "first"}), Code::MemberExists),
        (&join, json!({"topics": ["missing"]}), Code::UnknownTopic),
        (&join, json!({"session_timeout_ms": 1}), Code::InvalidRequest),
        (&poll, json!({"partition": 0}), Code::InvalidRequest),
        (&poll, json!({"max_messages": 0}), Code::InvalidRequest),
        (&format!("{join}/first/poll"), json!({}), Code::UnknownMember),
        (&commit, offset(1), Code::NotOwner),
        (&commit, offset(2), Code::UnknownPartition),
        (&reset, move_to(json!("latest")), Code::GroupInUse),
        (&reset, move_to(json!({"offset": 1})), Code::OffsetOutOfRange),
    ] {
        node.post(path).json(body).await.problem(code);
    }
    node.delete(GROUP).await.problem(Code::GroupInUse);
    node.get("/v1/groups/other").await.problem(Code::UnknownGroup);
}

#[tokio::test]
async fn reading_takes_the_group_and_each_topic_and_a_member_is_its_accounts_alone() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    node.topic("salaries", 1).await;
    let access = node.broker.access();
    let mut secrets = Vec::new();
    let read = |scope| Permission { scope, action: Action::Read };
    let permissions = vec![read(Scope::Group("billing".into())), read(Scope::Topic("orders".into()))];
    for account in [NewAccount::named("admin"), NewAccount { permissions, ..NewAccount::named("billing") }] {
        let created = access.create_account(&access.operator(), account, None).await.unwrap();
        secrets.push(format!("Bearer {}", created.secret.unwrap().expose()));
    }
    let admin = |call: Call| call.header("authorization", &secrets[0]);
    let billing = |call: Call| call.header("authorization", &secrets[1]);
    let join =
        |group, topic| node.post(&format!("/v1/groups/{group}/members")).json(json!({"topics": [topic]}));

    billing(join("other", "orders")).await.problem(Code::Forbidden);
    billing(join("billing", "salaries")).await.problem(Code::Forbidden);
    let id = billing(join("billing", "orders")).await.parse::<Assignment>().member_id;
    let member = format!("{GROUP}/members/{id}");
    let subscribe = node.call(Method::PATCH, &member).json(json!({"subscribe": ["salaries"]}));
    billing(subscribe).await.problem(Code::Forbidden);
    billing(node.post(&format!("{member}/poll"))).await.ok();
    admin(node.post(&format!("{member}/poll"))).await.problem(Code::UnknownMember);
    billing(node.delete(GROUP)).await.problem(Code::Forbidden);

    admin(join("billing", "salaries")).await.ok();
    admin(join("other", "orders")).await.ok();
    billing(node.get("/v1/groups/other")).await.problem(Code::Forbidden);
    for path in ["/v1/groups", GROUP] {
        let seen = billing(node.get(path)).await.ok().to_string();
        assert!(seen.contains("orders") && !seen.contains("salaries") && !seen.contains("other"), "{seen}");
    }
}

#[tokio::test]
async fn the_clients_member_goes_on_from_its_position_and_commits_what_it_still_owns() {
    let node = TestNode::start().await;
    node.topic("orders", 2).await;
    node.order(0, b"a").await;
    node.order(1, b"b").await;
    let client = Client::new([node.address]).unwrap();
    let first = member(&client, "first / ü", &["orders"]).await;
    assert_eq!(first.poll(Duration::ZERO).await.unwrap().len(), 2);
    assert_eq!(first.poll(Duration::ZERO).await.unwrap(), []);

    let second = member(&client, "second", &[]).await;
    assert!(second.subscribe(&["orders"]).await.unwrap().owns("orders", 1));
    first.commit().await.unwrap();
    in_time(first.watch().wait_for(|now| !now.owns("orders", 1))).await.unwrap();
    assert_eq!(values(&[second.take("orders", Some(1)).await.unwrap().unwrap()]), [b"b"]);

    first.leave().await.unwrap();
    assert_eq!(second.take("orders", Some(0)).await.unwrap(), None);
}

#[tokio::test]
async fn the_clients_member_joins_again_by_itself_with_the_topics_that_remain() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    node.topic("refunds", 1).await;
    let client = Client::new([node.address]).unwrap();
    let member = member(&client, "worker", &["orders", "refunds"]).await;
    let lost = member.assignment();

    let account = "";
    let caller = pheme_broker::assigned::Caller { group: "billing", member_id: &lost.member_id, account };
    let (left, deleted) =
        tokio::join!(node.broker.leave_group(caller, None), node.broker.delete_topic_named("refunds", None));
    assert!(left.is_ok() && deleted.is_ok());

    let is_back = |now: &Assignment| now.member_id != lost.member_id && now.topics.len() == 1;
    let now = in_time(member.watch().wait_for(is_back)).await.unwrap().clone();
    assert!(now.name == "worker" && now.owns("orders", 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_clients_member_keeps_its_place_and_misses_nothing_when_its_coordinator_dies() {
    let mut cluster = TestCluster::start().await;
    cluster.nodes[0].topic("orders", 3).await;
    let client = Client::new(cluster.nodes.iter().map(|node| node.address)).unwrap();
    let joining =
        Joining { topics: vec!["orders".into()], session_timeout_ms: Some(60_000), ..<_>::default() };
    let member = client.member("billing", joining).await.unwrap();
    let joined = member.assignment();
    cluster.nodes[0].order(0, b"before").await;
    assert_eq!(values(&member.poll(Duration::from_secs(20)).await.unwrap()), [b"before"]);

    let coordinator = until(async || cluster.nodes[0].broker.groups().coordinator("billing")).await;
    cluster.kill(coordinator).await;
    for (partition, value) in (0..).zip([b"x", b"y", b"z"]) {
        cluster.nodes[0].order(partition, value).await;
    }
    let mut read = BTreeSet::new();
    while read.len() < 3 {
        let polled = in_time(member.poll(Duration::from_secs(20))).await.unwrap();
        assert!(!polled.is_empty() && values(&polled).into_iter().all(|value| read.insert(value.to_vec())));
    }
    member.commit().await.unwrap();
    assert_eq!(member.assignment(), joined);
    crate::support::eventually(async || client.group("billing").await.unwrap().lag == Some(0)).await;
}
