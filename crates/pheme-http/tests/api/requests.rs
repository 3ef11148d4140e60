//! What all operations have in common, and the documents that describe them.

use std::collections::BTreeSet;

use pheme_client::api::Code;
use reqwest::Method;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{TestNode, in_time};

const MANUAL: &str = include_str!("../../../../docs/http.md");

/// Each operation of the OpenAPI document: its method in capitals, its path and its description.
pub(crate) async fn operations(node: &TestNode) -> Vec<(String, String, Value)> {
    let document = node.get("/v1/openapi.json").await.ok();
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, item)| {
        let methods = item.as_object().unwrap().iter();
        methods.map(|(method, operation)| (method.to_uppercase(), path.clone(), operation.clone()))
    });
    operations.collect()
}

#[test]
fn the_manual_lists_every_code_with_its_status() {
    for code in Code::ALL {
        assert!(MANUAL.contains(&format!("\n| {} | `{code}` |", code.status())), "docs/http.md lacks {code}");
    }
}

#[tokio::test]
async fn the_document_refers_to_nothing_that_it_lacks_and_describes_what_operations_share() {
    let node = TestNode::start().await;
    let document = node.get("/v1/openapi.json").await.ok();
    for reference in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "nothing is at {pointer}");
    }
    let mut ids = BTreeSet::new();
    for (method, path, operation) in operations(&node).await {
        let parameters = operation["parameters"].as_array().unwrap();
        let in_path = parameters.iter().filter(|parameter| parameter["in"] == "path").count();
        assert_eq!(in_path, path.matches('{').count(), "{method} {path}");
        assert_eq!(operation.to_string().contains("IdempotencyKey"), method != "GET", "{method} {path}");
        assert!(
            operation["summary"].is_string() && operation["responses"]["401"].is_object(),
            "{method} {path}"
        );
        assert!(ids.insert(operation["operationId"].to_string()), "{method} {path}");
    }
}

#[tokio::test]
async fn every_operation_refuses_an_unknown_query_and_a_web_page() {
    let node = TestNode::start().await;
    let operations = operations(&node).await.into_iter();
    // One with its own `security` is open to all.
    for (method, path, _) in operations.filter(|(.., operation)| operation["security"].is_null()) {
        let segments = path.split('/').map(|segment| if segment.starts_with('{') { "0" } else { segment });
        let (method, path) = (method.parse::<Method>().unwrap(), segments.collect::<Vec<_>>().join("/"));
        let detail =
            node.call(method.clone(), &format!("{path}?nonsense=1")).await.problem(Code::InvalidRequest);
        assert!(detail.contains("query"), "{method} {path}: {detail}");
        node.call(method, &path)
            .header("origin", "https://pages.example")
            .await
            .problem(Code::WebPageRefused);
    }
}

#[tokio::test]
async fn an_unknown_path_or_method_and_a_closed_store_are_problems_too() {
    let node = TestNode::start().await;
    assert!(node.get("/v1/topic").await.problem(Code::NotFound).contains("/v1/openapi.json"));
    let answer = node.put("/v1/topics").await;
    answer.problem(Code::MethodNotAllowed);
    assert_eq!(answer.headers["allow"], "GET,HEAD,POST");
    node.get("/v1/topics/%ff").await.problem(Code::InvalidRequest);

    node.status.detach();
    let answer = node.get("/v1/topics").await;
    answer.problem(Code::Unavailable);
    assert_eq!(answer.headers["retry-after"], "1");
}

#[tokio::test]
async fn a_body_may_come_in_chunks_and_one_that_is_too_large_is_refused_unread() {
    let node = TestNode::start().await;
    let exchange = async |rest: &str| {
        let head = "POST /v1/topics/orders/messages HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n";
        let (mut stream, mut answer) = (TcpStream::connect(node.address).await.unwrap(), String::new());
        stream.write_all(format!("{head}{rest}").as_bytes()).await.unwrap();
        in_time(stream.read_to_string(&mut answer)).await.unwrap();
        answer
    };
    assert!(exchange("Content-Length: 16777217\r\n\r\n").await.contains(r#""code":"too_large""#));
    exchange("Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n").await;
    assert_eq!(crate::support::values(&node.get_orders("").await.messages), ["abc"]);
}

#[tokio::test]
async fn a_compressed_body_is_refused_since_its_encoding_would_be_lost() {
    let node = TestNode::start().await;
    let call = node.post("/v1/topics/orders/messages").header("content-encoding", "gzip").body("a");
    assert!(call.await.problem(Code::InvalidRequest).contains("Content-Encoding"));
}
