//! MQTT's WebSocket and its routes.

use futures_util::{SinkExt, StreamExt};
use pheme_broker::BrokerOptions;
use pheme_broker::access::{Action, Permission, Scope};
use pheme_client::api::Code;
use pheme_mqtt::{Mqtt, MqttOptions};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use tokio_util::sync::CancellationToken;

use crate::support::{TestNode, in_time};

const ROUTES: &str = "/v1/mqtt/routes";
const FOREIGN: (&str, &str) = ("origin", "https://pages.example");

async fn serving() -> (TestNode, CancellationToken, JoinHandle<()>) {
    let options =
        BrokerOptions { layers: vec![Mqtt::layer()], allow_anonymous: true, ..BrokerOptions::default() };
    let (node, stop) = (TestNode::start_with(options).await, CancellationToken::new());
    let serving = node.status.serve_mqtt(Mqtt::start(&node.broker, MqttOptions::default()), stop.clone());
    (node, stop, tokio::spawn(serving))
}

struct Socket {
    frames: WebSocketStream<MaybeTlsStream<TcpStream>>,
    input: Vec<u8>,
}

impl Socket {
    /// Fails with the status of a refusal.
    async fn open(node: &TestNode, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let mut request = format!("ws://{}/mqtt", node.address).into_client_request().unwrap();
        for (name, value) in [("sec-websocket-protocol", "mqtt")].iter().chain(headers) {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        // The library checks that one of the subprotocols is echoed.
        match in_time(connect_async(request)).await {
            Ok((frames, _)) => Ok(Self { frames, input: Vec::new() }),
            Err(Error::Http(answer)) => Err(answer.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.frames.send(Message::binary(bytes.to_vec())).await.unwrap();
    }

    async fn frame(&mut self) -> Message {
        in_time(self.frames.next()).await.unwrap().unwrap()
    }

    async fn read(&mut self, bytes: usize) -> Vec<u8> {
        while self.input.len() < bytes {
            let Message::Binary(more) = self.frame().await else { panic!("no data came") };
            self.input.extend(more);
        }
        self.input.drain(..bytes).collect()
    }

    /// Returns CONNACK's code.
    async fn log_in(&mut self, name: &str, password: &str) -> u8 {
        self.send(&connect(name, password)).await;
        self.read(4).await[3]
    }

    async fn close_code(&mut self) -> CloseCode {
        let Message::Close(Some(close)) = self.frame().await else { panic!("no close came") };
        close.code
    }
}

fn connect(name: &str, password: &str) -> Vec<u8> {
    let mut body = b"\0\x04MQTT\x04\xc2\0\0\0\0".to_vec();
    [name, password]
        .iter()
        .for_each(|text| body.extend([0, text.len() as u8].into_iter().chain(text.bytes())));
    [&[0x10, body.len() as u8], &body[..]].concat()
}

#[tokio::test]
async fn frames_are_a_stream_of_bytes_with_pings_between() {
    let (node, ..) = serving().await;
    let mut socket = Socket::open(&node, &[("sec-websocket-protocol", "chat, mqttv3.1")]).await.unwrap();
    for byte in connect("", "") {
        socket.send(&[byte]).await;
    }
    assert_eq!(socket.read(4).await, [0x20, 2, 0, 0]);
    socket.frames.send(Message::Ping("there?".into())).await.unwrap();
    assert_eq!(socket.frame().await, Message::Pong("there?".into()));

    // Of 8 MiB, which is many frames and more than a socket takes at once.
    let payload = (0..(8 << 20) - 4).map(|number| (number % 251) as u8);
    let publish: Vec<_> = b"\x30\x80\x80\x80\x04\0\x02ab".iter().copied().chain(payload).collect();
    socket.send(&[b"\x82\x07\0\x01\0\x02ab\0", &publish[..]].concat()).await;
    assert_eq!(socket.read(5).await, [0x90, 3, 0, 1, 0]);
    assert!(socket.read(publish.len()).await == publish);

    socket.frames.send(Message::text("hello")).await.unwrap();
    assert_eq!(socket.close_code().await, CloseCode::Unsupported);
    assert_eq!(Socket::open(&node, &[("sec-websocket-protocol", "chat")]).await.err(), Some(400));
    node.get("/mqtt").await.problem(Code::InvalidRequest);
}

#[tokio::test]
async fn a_foreign_page_gets_in_only_with_credentials() {
    let (node, ..) = serving().await;
    let own = format!("http://{}", node.address);
    let rebound = [("origin", "http://pages.example"), ("host", "pages.example")];
    for headers in [&[FOREIGN][..], &rebound] {
        assert_eq!(Socket::open(&node, headers).await.err(), Some(403));
    }
    node.token_for("admin", vec![]).await;
    let token = node.token_for("billing", vec![]).await;
    let code = async |headers: &[(&'static str, &str)], password: &str| {
        Socket::open(&node, headers).await.unwrap().log_in("billing", password).await
    };
    for headers in [&[FOREIGN][..], &rebound] {
        assert_eq!((code(headers, &token).await, code(headers, "").await), (0, 4));
    }
    assert_eq!((code(&[], "").await, code(&[("origin", &own)], "").await), (0, 0));
}

#[tokio::test]
async fn a_name_that_the_server_allows_needs_no_login() {
    let (node, ..) = serving().await;
    let list = || node.get("/v1/topics").header("host", "Broker.example:8080");
    assert!(list().await.problem(Code::WebPageRefused).contains("--http-allow-host"));
    node.status.allow_hosts(vec!["broker.example".to_owned()]);
    list().await.ok();
    let page = [("origin", "http://broker.example"), ("host", "broker.example")];
    assert_eq!(Socket::open(&node, &page).await.unwrap().log_in("", "").await, 0);
}

#[tokio::test]
async fn stopping_sees_clients_out_and_lets_no_more_in() {
    let (node, stop, serving) = serving().await;
    let mut socket = Socket::open(&node, &[]).await.unwrap();
    socket.log_in("", "").await;
    stop.cancel();
    assert_eq!(socket.close_code().await, CloseCode::Normal);
    in_time(serving).await.unwrap();
    assert_eq!(Socket::open(&node, &[]).await.err(), Some(404));
}

#[tokio::test]
async fn a_route_is_set_replaced_and_removed_once() {
    let node = TestNode::start().await;
    let set = |filter: &str, topic: &str| node.put(ROUTES).json(json!({ "filter": filter, "topic": topic }));
    set("a#", "stray").await.problem(Code::InvalidRequest);
    set("a/#", "no/name").await.problem(Code::InvalidTopic);
    assert!(node.broker.topic("stray").is_none());

    set("sensors/+/#", "first").once("set").await.ok();
    set("sensors/+/#", "telemetry").await.ok();
    set("sensors/+/#", "first").once("set").await.ok();
    let routes = json!([{ "filter": "sensors/+/#", "topic": "telemetry" }]);
    assert_eq!(node.get(ROUTES).await.ok()["routes"], routes);

    let remove = || node.delete(&format!("{ROUTES}?filter=sensors/%2B/%23"));
    for _ in 0..2 {
        remove().once("remove").await.ok();
    }
    remove().await.problem(Code::UnknownRoute);
    assert_eq!(node.get(ROUTES).await.ok()["routes"], json!([]));

    set("alarms/#", "mqtt").await.ok();
    assert_eq!(node.broker.topic("mqtt").unwrap().partition_count(), 1);
}

#[tokio::test]
async fn a_route_takes_no_messages_from_a_topic_that_the_caller_may_not_use() {
    let node = TestNode::start().await;
    node.put(ROUTES).json(json!({ "filter": "+/pay", "topic": "payroll" })).await.ok();
    node.topic("orders", 1).await;
    node.token_for("admin", vec![]).await;
    let scopes = [Scope::Mqtt("#".into()), Scope::Topic("orders*".into())].into_iter();
    let uses = scopes.flat_map(|scope| {
        [Action::Read, Action::Write].map(|action| Permission { scope: scope.clone(), action })
    });
    let manages = Permission { scope: Scope::Cluster, action: Action::Manage };
    let token = node.token_for("billing", uses.chain([manages]).collect()).await;
    let set = |filter: &str, topic: &str| {
        node.put(ROUTES).json(json!({ "filter": filter, "topic": topic })).with_token(&token)
    };

    for filter in ["+/pay", "staff/pay", "staff/#"] {
        assert!(set(filter, "orders").await.problem(Code::Forbidden).contains("payroll"));
    }
    node.delete(&format!("{ROUTES}?filter=%2B/pay")).with_token(&token).await.problem(Code::Forbidden);
    set("staff/orders", "orders.new").await.problem(Code::UnknownTopic);
    set("staff/orders", "orders").await.ok();

    let reads = Permission { scope: Scope::Topic("orders".into()), action: Action::Read };
    let listed = node.get(ROUTES).with_token(&node.token_for("sensor-1", vec![reads]).await).await.ok();
    assert_eq!(listed["routes"], json!([{ "filter": "staff/orders", "topic": "orders" }]));
}
