//! Accounts and logins.

mod logins;
mod web_pages;

use pheme_client::api::Code;
use pheme_client::api::accounts::{AccountList, Action, NewAccount, Permission, ResourceKind};
use pheme_client::{Client, Credentials};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Call, TestCluster, TestNode};

impl Call {
    fn with_secret(self, secret: &str) -> Self {
        Self(self.0.bearer_auth(secret))
    }

    fn with_password(self, name: &str, password: &str) -> Self {
        Self(self.0.basic_auth(name, Some(password)))
    }
}

/// Creates the first account, and gives its secret.
async fn found(node: &TestNode) -> String {
    secret_in(node.post("/v1/accounts").json(json!({ "name": "admin" })).once("first").patiently().await.ok())
}

fn secret_in(issued: Value) -> String {
    issued["secret"].as_str().unwrap().to_owned()
}

fn on_orders(action: &str) -> Value {
    json!([{ "action": action, "resource": "topic", "name": "orders*" }])
}

#[tokio::test]
async fn an_administrator_creates_changes_and_deletes_an_account() {
    let node = TestNode::start().await;
    let admin = found(&node).await;
    let call = |method, path: &str| node.call(method, &format!("/v1/accounts{path}")).with_secret(&admin);
    let new = json!({ "name": "billing", "permissions": on_orders("read") });

    let created = call(Method::POST, "").json(new.clone()).await;
    assert_eq!((created.status, &created.ok()["is_admin"]), (201, &json!(false)));
    call(Method::POST, "").json(new).await.problem(Code::AccountExists);
    let swap = json!({ "grant": on_orders("write"), "revoke": on_orders("read") });
    let changed = call(Method::PATCH, "/billing").json(swap.clone()).await.ok();
    assert_eq!((&changed["permissions"], &changed["login"]), (&on_orders("write"), &json!("secret")));
    call(Method::PATCH, "/billing").json(swap).await.problem(Code::Conflict);
    assert_eq!(call(Method::GET, "/billing").await.ok(), changed);
    assert_eq!(call(Method::GET, "?after=admin").await.ok(), json!({ "accounts": [changed], "next": null }));

    call(Method::DELETE, "/admin").await.problem(Code::LastAdmin);
    assert_eq!(call(Method::DELETE, "/billing").await.status, 204);
    call(Method::GET, "/billing").await.problem(Code::UnknownAccount);
}

#[tokio::test]
async fn an_account_that_makes_no_sense_is_refused_and_leaves_the_server_open() {
    let node = TestNode::start().await;
    let with = |permission: Value| json!({ "name": "a", "permissions": [permission] });

    for body in [
        json!({ "name": "" }),
        json!({ "name": "a:b" }),
        json!({ "name": "a".repeat(254) }),
        json!({ "name": "a", "password": "short" }),
        json!({ "name": "a", "password": "a".repeat(1025) }),
        json!({ "name": "a", "login": "password" }),
        json!({ "name": "a", "login": "certificate", "password": "long enough" }),
        json!({ "name": "a", "pasword": "long enough" }),
        with(json!({ "action": "read", "resource": "topic" })),
        with(json!({ "action": "read", "resource": "topic", "name": "*.eu" })),
        with(json!({ "action": "read", "resource": "mqtt", "name": "a#" })),
        with(json!({ "action": "manage", "resource": "cluster", "name": "a" })),
    ] {
        node.post("/v1/accounts").json(body).await.problem(Code::InvalidRequest);
    }
    assert_eq!(node.get("/v1/whoami").await.ok(), json!({ "account": null, "has_accounts": false }));
}

#[tokio::test]
async fn a_repeated_request_gets_the_same_secret_even_if_it_shut_its_sender_out() {
    let node = TestNode::start().await;
    let admin = found(&node).await;
    let node = node.restart().await;

    assert_eq!(found(&node).await, admin);
    let anonymously = |name, key| node.post("/v1/accounts").json(json!({ "name": name })).once(key);
    anonymously("admin", "second").await.problem(Code::LoginRequired);
    anonymously("intruder", "first").await.problem(Code::IdempotencyMismatch);
    node.get("/v1/accounts").once("first").await.problem(Code::Forbidden);

    let create = || anonymously("billing", "first").with_secret(&admin);
    let created = create().await.ok();
    assert_eq!(create().await.ok(), created);
    let reset = || node.post("/v1/accounts/billing/credential").once("first").with_secret(&admin);
    let secret = secret_in(reset().await.ok());
    assert_eq!(secret_in(reset().await.ok()), secret);
    node.get("/v1/whoami").with_secret(&secret).await.ok();
    node.get("/v1/whoami").with_secret(&secret_in(created)).await.problem(Code::LoginFailed);
}

#[tokio::test]
async fn the_client_lists_accounts_that_fill_several_pages() {
    let node = TestNode::start().await;
    let admin = found(&node).await;
    let client =
        Client::new([node.address]).unwrap().with_credentials(&Credentials::Token(admin.clone())).unwrap();
    let permission = |number: u32| Permission {
        action: Action::Read,
        resource: ResourceKind::Group,
        name: Some(number.to_string()),
    };
    for number in 0..7 {
        let permissions = (0..1000).map(permission).collect();
        let new = NewAccount { name: format!("sensor-{number}"), permissions, ..NewAccount::default() };
        client.create_account(&new).await.unwrap();
    }

    assert!(node.get("/v1/accounts").with_secret(&admin).await.parse::<AccountList>().next.is_some());
    assert_eq!(client.accounts().await.unwrap().len(), 8);
}

#[tokio::test]
async fn an_account_made_at_one_node_logs_in_at_the_others() {
    let cluster = TestCluster::start().await;
    let admin = found(&cluster.nodes[1]).await;

    for node in &cluster.nodes {
        crate::support::eventually(async || node.get("/v1/accounts").with_secret(&admin).await.status == 200)
            .await;
        node.get("/v1/topics").await.problem(Code::LoginRequired);
    }
}
