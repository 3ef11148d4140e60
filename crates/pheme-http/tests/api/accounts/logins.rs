use pheme_broker::BrokerOptions;
use pheme_client::api::Code;
use pheme_http::Phase;
use reqwest::Method;
use serde_json::json;

use super::{found, on_orders, secret_in};
use crate::support::{TestNode, in_time};

const PASSWORD: &str = "pass:wörd";

#[tokio::test]
async fn a_secret_goes_as_bearer_or_basic_and_a_password_as_basic() {
    let node = TestNode::start().await;
    let admin = found(&node).await;
    node.post("/v1/accounts")
        .with_secret(&admin)
        .json(json!({ "name": "billing", "password": PASSWORD }))
        .await
        .ok();
    let who = || node.get("/v1/whoami");

    assert_eq!(
        who().header("authorization", format!("bearer  {admin}")).await.ok()["account"]["name"],
        "admin"
    );
    assert_eq!(who().with_password("admin", &admin).await.ok()["account"]["name"], "admin");
    assert_eq!(who().with_password("billing", PASSWORD).await.ok()["account"]["name"], "billing");

    let nobody = who().await;
    nobody.problem(Code::LoginRequired);
    assert!(nobody.headers.contains_key("www-authenticate"));
    let wrong = who().with_password("billing", "wrong").await.problem(Code::LoginFailed);
    assert_eq!(who().with_password("nobody", PASSWORD).await.problem(Code::LoginFailed), wrong);
    for header in [&b"Bearer"[..], b"Basic !", b"Basic YQ==", b"Digest a", b"Bearer \xff", b"Bearer a"] {
        who().header("authorization", header).await.problem(Code::LoginFailed);
    }
}

#[tokio::test]
async fn a_client_that_keeps_failing_is_told_to_wait_and_the_right_password_still_works() {
    let node = TestNode::start().await;
    node.post("/v1/accounts").json(json!({ "name": "admin", "password": PASSWORD })).await.ok();
    let who = |password| node.get("/v1/whoami").with_password("admin", password);

    let refusal =
        crate::support::until(async || Some(who("old").await).filter(|answer| answer.status != 401)).await;
    refusal.problem(Code::TooManyLogins);
    assert!(refusal.headers.contains_key("retry-after"));
    who(PASSWORD).await.ok();
}

#[tokio::test]
async fn with_anonymous_clients_allowed_a_wrong_credential_is_still_refused_and_accounts_are_closed() {
    let node =
        TestNode::start_with(BrokerOptions { allow_anonymous: true, ..BrokerOptions::default() }).await;
    found(&node).await;

    node.post("/v1/topics").json(json!({ "name": "orders" })).await.ok();
    node.get("/v1/topics").with_secret("wrong").await.problem(Code::LoginFailed);
    node.post("/v1/accounts").json(json!({ "name": "intruder" })).await.problem(Code::Forbidden);
}

#[tokio::test]
async fn a_node_that_is_catching_up_serves_only_what_an_operator_needs() {
    let node = TestNode::start().await;
    let admin = found(&node).await;
    node.status.enter(Phase::CatchingUp);

    node.get("/v1/cluster").with_secret(&admin).await.ok();
    node.get("/v1/cluster").await.problem(Code::LoginRequired);
    node.get("/v1/topics").with_secret(&admin).await.problem(Code::Unavailable);
    node.get("/v1/topics").with_secret("not heard of yet").await.problem(Code::Unavailable);
}

#[tokio::test]
async fn a_node_that_may_have_missed_the_first_account_lets_nobody_do_more_than_look_and_take_over() {
    let node = TestNode::start_peer("s1", None).await;
    node.status.enter(Phase::CatchingUp);

    node.get("/v1/cluster").await.ok();
    node.post("/v1/cluster/takeover").await.problem(Code::Conflict);
    node.delete("/v1/cluster/nodes/s1").await.problem(Code::Unavailable);
    node.delete("/v1/cluster/nodes/s1/drain").await.problem(Code::Unavailable);
}

#[tokio::test]
async fn a_large_body_is_not_even_parsed_without_a_permission_on_what_it_is_for() {
    let node = TestNode::start().await;
    found(&node).await;
    let secret = node.token_for("billing", vec![]).await;
    let post = |path| node.post(path).with_secret(&secret).body(vec![b'x'; 3 << 20]);

    post("/v1/topics/orders/batches").await.problem(Code::Forbidden);
    post("/v1/topics/orders/queues/billing/lease").await.problem(Code::Forbidden);
    post("/v1/groups/billing/members").await.problem(Code::Forbidden);
    post("/v1/topics").await.problem(Code::TooLarge);
}

#[tokio::test]
async fn an_open_tail_ends_when_its_permission_or_its_credential_goes() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    let admin = found(&node).await;

    for (name, method, path, body) in [
        ("a", Method::PATCH, "", json!({ "revoke": on_orders("read") })),
        ("b", Method::POST, "/credential", json!({})),
        ("c", Method::DELETE, "", json!({})),
    ] {
        let new = json!({ "name": name, "permissions": on_orders("read") });
        let secret = secret_in(node.post("/v1/accounts").with_secret(&admin).json(new).await.ok());
        let refusal =
            node.post("/v1/topics/orders/messages").with_secret(&secret).await.problem(Code::Forbidden);
        assert!(refusal.contains("write:topic:orders"), "{refusal}");
        let tail = node.get("/v1/topics/orders/tail").with_secret(&secret).0.send().await.unwrap();
        assert_eq!(tail.status(), 200);

        node.call(method, &format!("/v1/accounts/{name}{path}")).with_secret(&admin).json(body).await.ok();
        in_time(tail.bytes()).await.unwrap();
    }
}
