use crate::support::Home;

const LOCAL: &str = "Host: localhost";

#[track_caller]
fn expect_problem(response: &str, status: u16, words: &str) {
    let is_problem = response.contains("content-type: application/problem+json");
    assert!(
        response.starts_with(&format!("HTTP/1.1 {status} ")) && is_problem && response.contains(words),
        "{response}"
    );
}

#[test]
fn a_web_page_can_neither_change_the_cluster_nor_read_it_under_its_own_name() {
    let home = Home::new();
    let server = home.start("");
    for change in ["POST /v1/cluster/nodes", "DELETE /v1/cluster/nodes/1", "POST /v1/cluster/takeover"] {
        expect_problem(&server.request(change, "Host: localhost\r\nOrigin: null", ""), 403, "Origin");
    }
    expect_problem(&server.request("GET /v1/cluster", "Host: pages.example", ""), 403, "loopback");
    assert!(server.request("GET /readyz", "Host: probe.example", "").starts_with("HTTP/1.1 200 "));
}

#[test]
fn a_bad_request_is_answered_with_a_problem() {
    let home = Home::new();
    let server = home.start("");
    let add = |body: &str| server.request("POST /v1/cluster/nodes", LOCAL, body);
    expect_problem(&add(r#"{"address": "a"}"#), 400, "`peer` or `http`");
    expect_problem(&add(&" ".repeat(4097)), 413, "4096 bytes");
    expect_problem(&server.request("DELETE /v1/cluster/nodes/9", LOCAL, ""), 404, "no node has");
    expect_problem(&server.request("DELETE /v1/cluster/nodes/%ff", LOCAL, ""), 400, "UTF-8");
    expect_problem(&server.get("/v1/cluster/takeover"), 405, "Allow");
}
