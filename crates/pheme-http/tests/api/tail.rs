//! The live tail, each behaviour over both transports.

use futures_util::{SinkExt, StreamExt};
use pheme_broker::access::{Action, PermissionChange};
use pheme_client::api::messages::Message;
use pheme_client::api::reading::Page;
use pheme_client::api::{Code, Problem};
use pheme_http::Phase;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message as Frame};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::support::{TestCluster, TestNode, in_time, on_topic, values};

const TAIL: &str = "/v1/topics/orders/tail";

enum Tail {
    Events(Box<reqwest::Response>, Vec<u8>),
    Socket(Box<WebSocketStream<MaybeTlsStream<TcpStream>>>),
}

impl Tail {
    /// A tail of `orders` over each transport.
    async fn both(node: &TestNode, query: &str, headers: &[(&'static str, &str)]) -> [Self; 2] {
        let mut events = node.get(&format!("{TAIL}?{query}"));
        let mut socket = format!("ws://{}{TAIL}?{query}", node.address).into_client_request().unwrap();
        for &(name, value) in headers {
            events = events.header(name, value);
            socket.headers_mut().insert(name, value.parse().unwrap());
        }
        let events = in_time(events.0.send()).await.unwrap();
        assert_eq!(events.headers()["content-type"], "text/event-stream");
        let (socket, _) = in_time(connect_async(socket)).await.unwrap();
        [Self::Events(events.into(), Vec::new()), Self::Socket(socket.into())]
    }

    /// The next page, or the problem after which the stream ends.
    async fn next(&mut self) -> Result<Page, Code> {
        let code = |json: &str| serde_json::from_str::<Problem>(json).unwrap().code;
        match self {
            Self::Events(response, buffer) => {
                let end = loop {
                    match str::from_utf8(buffer).unwrap().find("\n\n") {
                        Some(end) => break end,
                        None => buffer.extend(in_time(response.chunk()).await.unwrap().unwrap()),
                    }
                };
                let rest = buffer.split_off(end + 2);
                let event = String::from_utf8(std::mem::replace(buffer, rest)).unwrap();
                let (head, data) = event.split_once("\ndata: ").unwrap();
                if head == "event: problem" {
                    assert_eq!(in_time(response.chunk()).await.unwrap(), None);
                    return Err(code(data));
                }
                let page: Page = serde_json::from_str(data).unwrap();
                assert_eq!(head, format!("id: {}", page.cursor));
                Ok(page)
            }
            Self::Socket(socket) => {
                let text = in_time(socket.next()).await.unwrap().unwrap().into_text().unwrap();
                if let Ok(page) = serde_json::from_str(&text) {
                    return Ok(page);
                }
                let Frame::Close(Some(close)) = in_time(socket.next()).await.unwrap().unwrap() else {
                    panic!()
                };
                assert_eq!(close.reason, code(&text).to_string());
                Err(code(&text))
            }
        }
    }

    /// Pages until they have this many messages, and the last cursor.
    async fn take(&mut self, count: usize) -> (Vec<Message>, String) {
        let mut messages = Vec::new();
        loop {
            let page = self.next().await.unwrap();
            messages.extend(page.messages);
            if messages.len() >= count {
                messages.sort_by_key(|message| message.partition);
                return (messages, page.cursor);
            }
        }
    }

    /// How many more messages come, and why no more do.
    async fn end(mut self) -> (usize, Code) {
        let mut count = 0;
        loop {
            match self.next().await {
                Ok(page) => count += page.messages.len(),
                Err(code) => return (count, code),
            }
        }
    }
}

#[tokio::test]
async fn a_tail_starts_with_a_cursor_and_then_shows_what_is_new_in_its_partitions() {
    let node = TestNode::start().await;
    node.topic("orders", 3).await;
    node.put_orders(0, &["old"]).await;
    let mut tails = Tail::both(&node, "partition=0,2", &[]).await;
    for (partition, value) in [(0, "line\n\nbreaks"), (1, "other"), (2, "last")] {
        node.put_orders(partition, &[value]).await;
    }
    for tail in &mut tails {
        assert_eq!(tail.next().await.unwrap().messages, []);
        assert_eq!(values(&tail.take(2).await.0), ["line\n\nbreaks", "last"]);
    }
}

#[tokio::test]
async fn a_tail_resumes_after_a_power_cut_with_no_gap_and_no_repeat() {
    let node = TestNode::start().await;
    node.topic("orders", 2).await;
    node.put_orders(0, &["seen", "a"]).await;
    let [mut first, _] = Tail::both(&node, "from=earliest&limit=1", &[]).await;
    let (_, cursor) = first.take(1).await;
    node.put_orders(1, &["b"]).await;
    let node = node.restart().await;
    assert_eq!(first.end().await.1, Code::Unavailable);

    // A browser repeats its first query, and adds the header.
    let by_header = Tail::both(&node, "from=earliest&limit=1", &[("last-event-id", &cursor)]).await;
    let by_query = Tail::both(&node, &format!("cursor={cursor}"), &[]).await;
    node.put_orders(1, &["c"]).await;
    for mut tail in by_header.into_iter().chain(by_query) {
        assert_eq!(values(&tail.take(3).await.0), ["a", "b", "c"]);
    }
}

#[tokio::test]
async fn a_tail_goes_on_through_the_death_of_a_leader() {
    let mut cluster = TestCluster::start().await;
    let topic = cluster.nodes[0].topic("orders", 3).await;
    let leader = cluster.leader_of(topic.partition(0).unwrap()).await;
    let put = async |node: &TestNode, value| {
        for partition in 0..3 {
            node.put_orders(partition, &[value]).await;
        }
    };
    put(cluster.node(leader), "before").await;
    let cursor = cluster.node(leader).get_orders("from=latest").await.cursor;
    let mut tails = Tail::both(cluster.other_than(leader), &format!("cursor={cursor}"), &[]).await;
    put(cluster.node(leader), "last").await;

    cluster.kill(leader).await;
    put(&cluster.nodes[1], "after").await;
    for tail in &mut tails {
        assert_eq!(values(&tail.take(6).await.0), ["last", "after"].repeat(3));
    }
}

#[tokio::test]
async fn a_tail_ends_when_its_permission_its_login_or_its_node_goes() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    let (access, reading) = (node.broker.access(), vec![on_topic(Action::Read, "orders")]);
    let open = async |name| {
        let bearer = format!("Bearer {}", node.token_for(name, reading.clone()).await);
        Tail::both(&node, "", &[("authorization", &bearer)]).await
    };
    let ends_with = async |tails: [Tail; 2], code| {
        for tail in tails {
            assert_eq!(tail.end().await, (0, code));
        }
    };
    let anonymous = Tail::both(&node, "", &[]).await;
    let (admin, billing, sensor) = (open("admin").await, open("billing").await, open("sensor-1").await);
    ends_with(anonymous, Code::LoginFailed).await;

    let change = PermissionChange { revoke: reading.clone(), ..PermissionChange::default() };
    access.change_permissions(&access.operator(), "billing", change, None).await.unwrap();
    ends_with(billing, Code::Forbidden).await;
    access.delete_account(&access.operator(), "sensor-1", None).await.unwrap();
    ends_with(sensor, Code::LoginFailed).await;
    node.status.enter(Phase::Stopping);
    ends_with(admin, Code::Unavailable).await;
}

#[tokio::test]
async fn a_stalled_readers_backlog_stays_in_the_log() {
    const MESSAGES: usize = 40;
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    let stalled = Tail::both(&node, "", &[]).await;
    for _ in 0..MESSAGES {
        node.post("/v1/topics/orders/messages").body(vec![b'x'; 1_000_000]).await.ok();
    }

    // What still arrives once the log is gone was in the node's memory, or in the sockets' buffers.
    node.delete("/v1/topics/orders").await.ok();
    for tail in stalled {
        let (count, code) = tail.end().await;
        assert!(count < MESSAGES / 2 && code == Code::UnknownTopic, "{count} and {code}");
    }
}

#[tokio::test]
async fn a_websocket_answers_pings_and_a_close_and_is_dropped_for_a_large_frame() {
    let node = TestNode::start().await;
    node.topic("orders", 1).await;
    let open = async || {
        let [_, mut tail] = Tail::both(&node, "", &[]).await;
        tail.next().await.unwrap();
        let Tail::Socket(socket) = tail else { unreachable!() };
        socket
    };
    let mut socket = open().await;
    for (sent, answer) in
        [(Frame::Ping("a".into()), Frame::Pong("a".into())), (Frame::Close(None), Frame::Close(None))]
    {
        socket.send(sent).await.unwrap();
        assert_eq!(in_time(socket.next()).await.unwrap().unwrap(), answer);
    }

    let mut socket = open().await;
    socket.send(Frame::binary(vec![0; 2000])).await.unwrap();
    assert!(!matches!(in_time(socket.next()).await, Some(Ok(_))));
}

#[tokio::test]
async fn a_tail_that_cannot_start_is_refused_before_any_upgrade() {
    let node = TestNode::start().await;
    node.get(TAIL).await.problem(Code::UnknownTopic);
    node.topic("orders", 1).await;
    node.get(TAIL).header("upgrade", "websocket").await.problem(Code::InvalidRequest);

    let mut request = format!("ws://{}{TAIL}", node.address).into_client_request().unwrap();
    request.headers_mut().insert("origin", "https://pages.example".parse().unwrap());
    let Err(tungstenite::Error::Http(refusal)) = in_time(connect_async(request)).await else { panic!() };
    assert_eq!(refusal.status(), 403);
}
