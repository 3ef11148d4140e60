//! The listener as an HTTP client sees it.

use std::net::SocketAddr;

use pheme_http::{Phase, Status};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn start() -> (SocketAddr, Status) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let status = Status::new(Registry::with_prefix("pheme"));
    tokio::spawn(pheme_http::serve(listener, status.clone()));
    (address, status)
}

/// Sends `request` and returns all that comes back before the server closes the connection.
async fn exchange(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

async fn get(address: SocketAddr, path: &str) -> String {
    exchange(address, &format!("GET {path} HTTP/1.1\r\nHost: pheme\r\nConnection: close\r\n\r\n")).await
}

#[tokio::test]
async fn the_node_is_ready_only_while_it_serves() {
    let (address, status) = start().await;
    assert!(get(address, "/readyz").await.ends_with("recovering\n"));

    for (phase, code, gauge) in
        [(Phase::Recovering, 503, 0), (Phase::Serving, 200, 1), (Phase::Stopping, 503, 0)]
    {
        status.enter(phase);
        assert!(get(address, "/readyz").await.starts_with(&format!("HTTP/1.1 {code} ")), "{phase:?}");
        assert!(get(address, "/metrics").await.contains(&format!("\npheme_ready {gauge}\n")), "{phase:?}");
    }
}

#[tokio::test]
async fn metrics_registered_after_the_start_are_served() {
    let (address, status) = start().await;
    let records = Counter::<u64>::default();
    status.register_metrics(|registry| registry.register("records", "Records", records.clone()));
    records.inc_by(7);

    let response = get(address, "/metrics").await;
    assert!(response.contains("content-type: application/openmetrics-text"), "{response}");
    assert!(response.ends_with("\npheme_records_total 7\n# EOF\n"), "{response}");
}

#[tokio::test]
async fn an_unknown_path_is_answered_with_the_known_ones() {
    let (address, _) = start().await;
    let response = get(address, "/").await;
    assert!(response.starts_with("HTTP/1.1 404 ") && response.contains("/readyz"), "{response}");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_finishes_its_request_is_dropped() {
    let (address, _) = start().await;
    assert!(!exchange(address, "GET /readyz HTTP/1.1\r\nHost:").await.contains("recovering"));
}
