use std::net::Ipv4Addr;

use pheme_broker::BrokerOptions;
use pheme_client::api::Code;
use serde_json::json;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::found;
use crate::support::{Call, TestNode};

#[tokio::test]
async fn only_a_page_of_the_same_origin_is_served() {
    let node = TestNode::start().await;
    let create = || node.post("/v1/topics").json(json!({ "name": "orders" }));
    let other_port = format!("http://{}:1", Ipv4Addr::LOCALHOST);

    for origin in ["http://pages.example", "null", &other_port, &format!("http://{}.example", node.address)] {
        create().header("origin", origin).await.problem(Code::WebPageRefused);
        node.get("/v1/topics").header("origin", origin).await.problem(Code::WebPageRefused);
    }
    for site in ["cross-site", "same-site"] {
        node.get("/metrics").header("sec-fetch-site", site).await.problem(Code::WebPageRefused);
    }
    let own = |call: Call| call.header("origin", format!("http://{}", node.address));
    own(create()).header("sec-fetch-site", "same-origin").await.ok();
}

#[tokio::test]
async fn only_a_page_of_the_same_origin_opens_a_websocket() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    let open = async |origin: &str| {
        let mut request =
            format!("ws://{}/v1/topics/orders/tail", node.address).into_client_request().unwrap();
        request.headers_mut().insert("origin", origin.parse().unwrap());
        tokio_tungstenite::connect_async(request).await
    };

    assert!(matches!(open("http://pages.example").await, Err(Error::Http(answer)) if answer.status() == 403));
    open(&format!("http://{}", node.address)).await.unwrap();
}

#[tokio::test]
async fn a_name_that_was_rebound_to_the_server_works_only_with_a_token() {
    let mut options = BrokerOptions { allow_anonymous: true, ..BrokerOptions::default() };
    options.cluster.profile.clients.insert("http".to_owned(), "broker.example:443".to_owned());
    let node = TestNode::start_with(options).await;
    let admin = found(&node).await;
    let at =
        |host: &str| node.get("/v1/topics").header("host", host).header("origin", format!("http://{host}"));

    at("pages.example:8080").await.problem(Code::WebPageRefused);
    at("pages.example:8080").with_password("admin", "a guess").await.problem(Code::WebPageRefused);
    at("pages.example:8080").with_secret(&admin).await.ok();
    at("localhost:8080").await.ok();
    at("broker.example").await.ok();
}
