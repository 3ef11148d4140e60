//! Every operation as nobody, as the wrong account and as the right one.

use std::collections::BTreeSet;

use pheme_broker::access::{Action, Permission, PermissionChange, Scope};
use pheme_client::api::Code;

use crate::requests::operations;
use crate::support::TestNode;

/// An operation, its query or body, all that it needs, and its status for an account that has just that.
/// The rows run in order against one node, so each finds what those before it made. That node is alone,
/// so draining it, removing it and taking over are let in and then found to conflict.
#[rustfmt::skip]
const TABLE: &[(&str, &str, &str, u16)] = &[
    ("GET /readyz", "", "nothing", 200),
    ("GET /v1/openapi.json", "", "nothing", 200),
    ("GET /v1/identity", "?challenge=c&address=ADDRESS", "nothing", 200),
    ("GET /v1/whoami", "", "login", 200),
    ("GET /metrics", "", "describe:cluster", 200),

    ("GET /v1/cluster", "", "describe:cluster", 200),
    ("POST /v1/cluster/nodes", r#"{"peer": "PEER"}"#, "manage:cluster", 200),
    ("PUT /v1/cluster/nodes/{node}/drain", "", "manage:cluster", 409),
    ("DELETE /v1/cluster/nodes/{node}/drain", "", "manage:cluster", 202),
    ("DELETE /v1/cluster/nodes/{node}", "", "manage:cluster", 409),
    ("POST /v1/cluster/takeover", "", "manage:cluster", 409),

    ("POST /v1/accounts", r#"{"name": "sensor-1"}"#, "admin", 201),
    ("GET /v1/accounts", "", "admin", 200),
    ("GET /v1/accounts/{account}", "", "admin", 200),
    ("PATCH /v1/accounts/{account}", r#"{"is_admin": false}"#, "admin", 200),
    ("POST /v1/accounts/{account}/credential", "", "admin", 200),
    ("DELETE /v1/accounts/{account}", "", "admin", 204),

    ("POST /v1/topics", r#"{"name": "orders"}"#, "manage:topic", 201),
    ("GET /v1/topics", "", "login", 200),
    ("GET /v1/topics/{topic}", "", "describe:topic", 200),
    ("POST /v1/topics/{topic}/messages", "first", "write:topic", 200),
    ("POST /v1/topics/{topic}/batches", r#"{"messages": [{"id": "later", "delay_ms": 3600000}]}"#, "write:topic", 200),
    ("GET /v1/topics/{topic}/messages", "", "read:topic", 200),
    ("GET /v1/topics/{topic}/tail", "", "read:topic", 200),

    ("GET /v1/topics/{topic}/schedule", "", "describe:topic", 200),
    ("GET /v1/topics/{topic}/schedule/messages", "", "read:topic", 200),
    ("GET /v1/topics/{topic}/schedule/message", "?id=later", "read:topic", 200),
    ("POST /v1/topics/{topic}/schedule/move", r#"{"id": "later", "delay_ms": 7200000}"#, "write:topic", 200),
    ("POST /v1/topics/{topic}/schedule/cancel", r#"{"id": "later"}"#, "write:topic", 200),

    ("POST /v1/groups/{group}/members", r#"{"topics": ["orders"], "session_timeout_ms": 300000}"#, "read:group read:topic", 201),
    ("GET /v1/groups/{group}/members/{member_id}", "", "read:group", 200),
    ("PATCH /v1/groups/{group}/members/{member_id}", r#"{"subscribe": ["orders"]}"#, "read:group read:topic", 200),
    ("POST /v1/groups/{group}/members/{member_id}/poll", "", "read:group read:topic", 200),
    ("POST /v1/groups/{group}/members/{member_id}/commit", r#"{"offsets": [{"topic": "orders", "partition": 0, "offset": 1}]}"#, "read:group read:topic", 204),
    ("DELETE /v1/groups/{group}/members/{member_id}", "", "read:group", 204),
    ("GET /v1/groups", "", "login", 200),
    ("GET /v1/groups/{group}", "", "describe:group", 200),
    ("POST /v1/groups/{group}/reset", r#"{"moves": [{"topic": "orders", "to": "earliest"}]}"#, "read:group read:topic", 200),
    ("DELETE /v1/groups/{group}", "", "manage:group", 204),

    ("PUT /v1/topics/{topic}/queues/{queue}", "", "manage:group read:topic", 200),
    ("GET /v1/topics/{topic}/queues", "", "describe:topic", 200),
    ("GET /v1/topics/{topic}/queues/{queue}", "", "describe:group describe:topic", 200),
    ("POST /v1/topics/{topic}/queues/{queue}/lease", "", "read:group read:topic", 200),
    ("POST /v1/topics/{topic}/queues/{queue}/extend", r#"{"receipts": []}"#, "read:group read:topic", 200),
    ("POST /v1/topics/{topic}/queues/{queue}/return", r#"{"receipts": []}"#, "read:group read:topic", 200),
    ("POST /v1/topics/{topic}/queues/{queue}/acknowledge", r#"{"receipts": []}"#, "read:group read:topic", 200),
    ("GET /v1/topics/{topic}/queues/{queue}/dead", "", "read:group read:topic", 200),
    ("POST /v1/topics/{topic}/queues/{queue}/dead/retry", r#"{"all": true}"#, "manage:group read:topic", 200),
    ("POST /v1/topics/{topic}/queues/{queue}/dead/discard", r#"{"all": true}"#, "manage:group read:topic", 200),
    ("DELETE /v1/topics/{topic}/queues/{queue}", "", "manage:group read:topic", 204),

    ("PUT /v1/mqtt/routes", r#"{"filter": "shop/#", "topic": "orders"}"#, "manage:cluster read:mqtt write:mqtt read:topic write:topic", 200),
    ("GET /v1/mqtt/routes", "", "login", 200),
    ("DELETE /v1/mqtt/routes", "?filter=shop/%23", "manage:cluster read:mqtt write:mqtt read:topic write:topic", 204),

    ("DELETE /v1/topics/{topic}", "", "manage:topic", 204),
];

const ACTIONS: [Action; 4] = [Action::Describe, Action::Read, Action::Write, Action::Manage];

/// Reads `read:topic` as leave to read the topic that the table uses.
fn permission(text: &str) -> Option<Permission> {
    let (action, scope) = text.split_once(':')?;
    let action = ACTIONS.into_iter().find(|known| format!("{known:?}").eq_ignore_ascii_case(action)).unwrap();
    let scope = match scope {
        "topic" => Scope::Topic("orders".into()),
        "group" => Scope::Group("workers".into()),
        "mqtt" => Scope::Mqtt("shop/#".into()),
        _ => Scope::Cluster,
    };
    Some(Permission { scope, action })
}

/// Every permission on the table's names, and on their neighbours, that does not give `lacking`.
fn all_but(lacking: Option<&Permission>) -> Vec<Permission> {
    let gives = |granted: &Permission| {
        lacking.is_some_and(|it| {
            it.scope == granted.scope && [granted.action, Action::Describe].contains(&it.action)
        })
    };
    let topics = ["orders", "order", "orders.*", "workers"].map(|name| Scope::Topic(name.into()));
    let groups = ["workers", "worker", "workers.*", "orders"].map(|name| Scope::Group(name.into()));
    let filters = ["shop/#", "shop/+", "shops/#"].map(|filter| Scope::Mqtt(filter.into()));
    let on = |scope: Scope, actions: &[Action]| {
        Vec::from_iter(actions.iter().map(|&action| Permission { scope: scope.clone(), action }))
    };
    let all = (topics.into_iter().flat_map(|scope| on(scope, &ACTIONS)))
        .chain(groups.into_iter().flat_map(|scope| on(scope, &[Action::Read, Action::Manage])))
        .chain(filters.into_iter().flat_map(|scope| on(scope, &[Action::Read, Action::Write])))
        .chain(on(Scope::Cluster, &[Action::Describe, Action::Manage]));
    all.filter(|granted| !gives(granted)).collect()
}

/// Leaves the account `billing` with exactly this.
async fn allow(node: &TestNode, grant: Vec<Permission>, is_admin: bool) {
    let access = node.broker.access();
    let revoke = access.account(&access.operator(), "billing").unwrap().permissions.clone();
    for change in [
        PermissionChange { revoke, ..PermissionChange::default() },
        PermissionChange { grant, is_admin: Some(is_admin), ..PermissionChange::default() },
    ] {
        access.change_permissions(&access.operator(), "billing", change, None).await.unwrap();
    }
}

#[tokio::test]
async fn the_table_has_every_operation_of_the_document() {
    let listed: BTreeSet<_> = TABLE.iter().map(|row| row.0).collect();
    for (method, path, _) in operations(&TestNode::start().await).await {
        assert!(listed.contains(&*format!("{method} {path}")), "add {method} {path} to the table");
    }
}

#[tokio::test]
async fn each_operation_is_for_those_who_have_all_that_it_needs() {
    let node = TestNode::start_peer("s1", None).await;
    node.token_for("admin", vec![]).await;
    let token = node.token_for("billing", vec![]).await;
    let mut names = vec![
        ("{node}", "s1".to_owned()),
        ("{account}", "sensor-1".to_owned()),
        ("{topic}", "orders".to_owned()),
        ("{group}", "workers".to_owned()),
        ("{queue}", "workers".to_owned()),
        ("ADDRESS", node.address.to_string()),
        ("PEER", node.broker.options().cluster.profile.peer.clone()),
    ];
    for &(operation, input, needs, status) in TABLE {
        let fill =
            |text: &str| names.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
        let (method, path) = operation.split_once(' ').unwrap();
        let (query, body) = if input.starts_with('?') { (input, "") } else { ("", input) };
        let call = || node.call(method.parse().unwrap(), &fill(&format!("{path}{query}"))).body(fill(body));
        let needed: Vec<_> = needs.split(' ').filter_map(permission).collect();
        println!("{operation}");

        if needs != "nothing" {
            call().await.problem(Code::LoginRequired);
        }
        for lacking in needed.iter().map(Some).chain((needs == "admin").then_some(None)) {
            allow(&node, all_but(lacking), false).await;
            call().with_token(&token).await.problem(Code::Forbidden);
        }
        allow(&node, needed, needs == "admin").await;
        let right = if needs == "nothing" { call() } else { call().with_token(&token) };
        // A tail's body has no end, so only one that is needed is read.
        let answer = crate::support::in_time(right.0.send()).await.unwrap();
        assert_eq!(answer.status(), status, "{:?}", answer.text().await);
        if path.ends_with("/members") {
            let joined: serde_json::Value = serde_json::from_slice(&answer.bytes().await.unwrap()).unwrap();
            names.push(("{member_id}", joined["member_id"].as_str().unwrap().to_owned()));
        }
    }
}

#[tokio::test]
async fn a_listing_and_a_denial_tell_nothing_of_other_topics() {
    let node = TestNode::start().await;
    node.token_for("admin", vec![]).await;
    let token = node.token_for("billing", Vec::from_iter(permission("write:topic"))).await;
    for name in ["orders", "payroll"] {
        node.topic(name, 1).await;
    }
    let listed = node.get("/v1/topics").with_token(&token).await.ok();
    assert!(listed["topics"][0]["name"] == "orders" && listed["topics"][1].is_null(), "{listed}");
    for name in ["payroll", "missing"] {
        for path in ["", "/messages", "/tail", "/schedule", "/schedule/messages"] {
            node.get(&format!("/v1/topics/{name}{path}")).with_token(&token).await.problem(Code::Forbidden);
        }
    }
}
