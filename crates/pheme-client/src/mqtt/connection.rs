//! One MQTT connection to one node.

use std::pin::pin;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use reqwest::header::{self, HeaderValue};
use reqwest::{StatusCode, Upgraded};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::packet::{self, CONNACK, DISCONNECT, Login, Malformed, Packet};
use crate::Error;
use crate::api::{Code, Problem};
use crate::error::root_cause;
use crate::limits::{ANSWER_TIMEOUT, MQTT_PING_INTERVAL, PROBLEM_MAX_BYTES};
use crate::nodes::{Node, Nodes};

/// Why one attempt failed.
pub(super) enum Miss {
    /// The node cannot be reached.
    Absent(String),
    /// The connection broke, or the node hangs.
    Lost(String),
    Other(Error),
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

fn lost(error: impl std::error::Error + 'static) -> Miss {
    Miss::Lost(root_cause(&error))
}

/// One of a client's nodes.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) nodes: Arc<Nodes>,
    index: usize,
}

impl Place {
    /// The node to ask first.
    pub(super) fn first_of(nodes: Arc<Nodes>) -> Self {
        let first = nodes.round().next().expect("a client has a node");
        let index = nodes.iter().take_while(|&node| !std::ptr::eq(node, first)).count();
        Self { nodes, index }
    }

    pub(super) fn node(&self) -> &Node {
        self.nodes.iter().nth(self.index).expect("it was found among them")
    }

    /// Gives up on `work` if the node hangs.
    async fn watch<T>(&self, work: impl Future<Output = Result<T, Miss>>) -> Result<T, Miss> {
        let outcome = tokio::select! {
            biased;
            outcome = timeout(ANSWER_TIMEOUT, work) => outcome.ok(),
            () = self.node().hang() => None,
        };
        outcome.unwrap_or_else(|| Err(Miss::Lost("it has fallen silent".to_owned())))
    }
}

pub(super) struct Connection {
    place: Place,
    socket: WebSocketStream<Upgraded>,
    input: BytesMut,
    pings: Interval,
    packet_max_bytes: usize,
}

impl Connection {
    /// Also returns whether the server had the client's state.
    pub(super) async fn open(place: Place, connect: Bytes) -> Result<(Self, bool), Miss> {
        let stream = place.watch(upgrade(place.node())).await?;
        let socket = WebSocketStream::from_raw_socket(stream, Role::Client, None).await;
        let mut pings = interval(MQTT_PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        pings.reset();
        let mut connection =
            Self { place, socket, input: BytesMut::new(), pings, packet_max_bytes: usize::MAX };
        let answer = connection.ask(connect, CONNACK).await?;
        check(&answer)?;
        connection.packet_max_bytes = answer.packet_max_bytes.map_or(usize::MAX, |bytes| bytes as usize);
        Ok((connection, answer.is_resumed))
    }

    pub(super) async fn send(&mut self, packets: impl Into<Bytes>) -> Result<(), Miss> {
        let packets = packets.into();
        if packets.len() > self.packet_max_bytes {
            let detail = format!("an MQTT message has at most {} bytes in all", self.packet_max_bytes);
            return Err(problem(Code::TooLarge, detail).into());
        }
        let sending = self.socket.send(Message::Binary(packets));
        self.place.watch(async { sending.await.map_err(lost) }).await
    }

    /// Sends a packet, and waits for one of this kind.
    pub(super) async fn ask(&mut self, request: impl Into<Bytes>, kind: u8) -> Result<Packet, Miss> {
        self.send(request).await?;
        loop {
            match self.take()? {
                Some(packet) if packet.kind == kind => return Ok(packet),
                Some(_) => {}
                None => self.read().await?,
            }
        }
    }

    /// The next packet, if it has arrived.
    pub(super) fn take(&mut self) -> Result<Option<Packet>, Miss> {
        let packet = Packet::take(&mut self.input);
        match packet.map_err(|Malformed| Miss::Lost("it sent a malformed MQTT packet".to_owned()))? {
            Some(packet) if packet.kind == DISCONNECT => {
                check(&packet)?;
                Err(Miss::Lost("it has disconnected".to_owned()))
            }
            packet => Ok(packet),
        }
    }

    /// Waits for more input. Pings tell a quiet node from one that hangs.
    pub(super) async fn read(&mut self) -> Result<(), Miss> {
        let Self { place, socket, input, pings, .. } = self;
        let reading = async {
            loop {
                tokio::select! {
                    biased;
                    _ = pings.tick() => socket.send(Message::binary(packet::PING)).await.map_err(lost)?,
                    frame = socket.next() => match frame.transpose().map_err(lost)? {
                        Some(Message::Binary(bytes)) => return Ok(bytes),
                        Some(Message::Close(_)) | None => return Err(Miss::Lost("it has closed".to_owned())),
                        Some(_) => {}
                    },
                }
            }
        };
        input.extend_from_slice(&place.watch(pin!(reading)).await?);
        Ok(())
    }

    /// Sends these last packets, and waits until the server has read them and closes.
    pub(super) async fn close(mut self, packets: Vec<u8>) {
        if self.send(packets).await.is_ok() {
            while let Some(Ok(Message::Binary(_))) = self.socket.next().await {}
        }
    }
}

async fn upgrade(node: &Node) -> Result<Upgraded, Miss> {
    let request = (node.connections.get(node.address.url("/mqtt")))
        .header(header::CONNECTION, "upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_PROTOCOL, "mqtt")
        .header(header::SEC_WEBSOCKET_KEY, generate_key());
    let unreached = |error: reqwest::Error| {
        if error.is_connect() { Miss::Absent(root_cause(&error)) } else { lost(error) }
    };
    let response = request.send().await.map_err(unreached)?;
    let status = response.status();
    if status == StatusCode::SWITCHING_PROTOCOLS {
        return response.upgrade().await.map_err(lost);
    }
    let is_small = response.content_length().is_some_and(|bytes| bytes <= PROBLEM_MAX_BYTES);
    let body = if is_small { response.bytes().await.map_err(lost)? } else { Bytes::new() };
    Err(match serde_json::from_slice::<Problem>(&body) {
        // Another node may serve MQTT.
        Ok(problem) if problem.code == Code::NotFound => Miss::Absent(problem.detail),
        Ok(problem) => Error::from(problem).into(),
        Err(_) => Miss::Absent(format!("something else answered, with {status}")),
    })
}

/// The credentials of an `Authorization` header, as CONNECT takes them.
pub(super) fn login(authorization: Option<&HeaderValue>) -> Login {
    let from = |header: &HeaderValue| match str::from_utf8(header.as_bytes()).ok()?.split_once(' ')? {
        ("Bearer", token) => Some([None, Some(token.to_owned())]),
        (_, pair) => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(pair).ok()?).ok()?;
            pair.split_once(':').map(|(name, password)| [Some(name.to_owned()), Some(password.to_owned())])
        }
    };
    authorization.and_then(from).unwrap_or_default()
}

/// Turns a reason code of failure into the API's error for the same cause.
pub(super) fn check(packet: &Packet) -> Result<(), Error> {
    let Some(&reason) = packet.reasons.iter().find(|&&reason| reason >= 0x80) else { return Ok(()) };
    let detail = packet.explanation.clone().unwrap_or_else(|| format!("MQTT reason code {reason:#x}"));
    Err(match reason {
        0x86 => problem(Code::LoginFailed, detail),
        0x87 if packet.kind == CONNACK => problem(Code::LoginRequired, detail + "; run `pheme login`"),
        0x87 => problem(Code::Forbidden, detail),
        // Unavailable, busy, shutting down, a lapsed keep-alive, and an earlier attempt that arrived late.
        0x88 | 0x89 | 0x8b | 0x8d | 0x8e => problem(Code::Unavailable, detail),
        0x95 => problem(Code::TooLarge, detail),
        0x97 => problem(Code::LimitReached, detail),
        0x9f => problem(Code::TooManyLogins, detail),
        _ => problem(Code::InvalidRequest, detail),
    })
}

pub(super) fn problem(code: Code, detail: String) -> Error {
    Problem { code, status: code.status(), title: code.to_string(), detail, index: None }.into()
}
