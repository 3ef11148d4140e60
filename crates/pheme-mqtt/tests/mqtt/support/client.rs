//! A client that does only what it is told. Dropping it drops its socket.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use super::in_time;
use super::wire::*;

pub(crate) struct Client {
    stream: DuplexStream,
    input: BytesMut,
    /// What came while a reply was awaited.
    passed_over: VecDeque<Packet>,
    last_id: u16,
    /// How long the connection must be silent to count as having nothing more to send.
    pub(crate) quiet: Duration,
    pub(crate) version: u8,
    pub(crate) is_resumed: bool,
    /// Whether a read has found the end of the stream.
    pub(crate) is_closed: bool,
    /// The properties of the CONNACK.
    pub(crate) terms: Vec<Property>,
}

impl Client {
    pub(super) fn new(stream: DuplexStream, version: u8) -> Self {
        let (input, passed_over, terms) = Default::default();
        Self {
            stream,
            input,
            passed_over,
            last_id: 0,
            quiet: Duration::from_secs(1),
            version,
            is_resumed: false,
            is_closed: false,
            terms,
        }
    }

    /// Fails with the CONNACK's code, if one came.
    pub(crate) async fn greet(mut self, hello: &Hello) -> Result<Self, Option<u8>> {
        self.write(&hello.to_bytes()).await;
        match self.next().await.ok_or(None)? {
            Packet::Connack { is_resumed, code: 0, properties } => {
                Ok(Self { is_resumed, terms: properties, ..self })
            }
            Packet::Connack { code, is_resumed: false, .. } => Err(Some(code)),
            other => panic!("{other:?} came in place of a CONNACK"),
        }
    }

    /// A closed connection shows when it is next read.
    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        let _ = in_time("room to write", self.stream.write_all(bytes)).await;
    }

    async fn read(&mut self) -> Option<Packet> {
        loop {
            if let Some((packet, bytes)) = Packet::read(self.version, &self.input) {
                self.input.advance(bytes);
                return Some(packet);
            }
            self.input.reserve(4096);
            if !matches!(in_time("a packet", self.stream.read_buf(&mut self.input)).await, Ok(1..)) {
                self.is_closed = true;
                return None;
            }
        }
    }

    /// `None` once the connection is closed.
    pub(crate) async fn next(&mut self) -> Option<Packet> {
        match self.passed_over.pop_front() {
            None => self.read().await,
            packet => packet,
        }
    }

    /// `None` also if the connection has gone quiet.
    pub(crate) async fn next_soon(&mut self) -> Option<Packet> {
        timeout(self.quiet, self.next()).await.ok()?
    }

    /// The next packet that is no part of a delivery.
    pub(crate) async fn reply(&mut self) -> Option<Packet> {
        loop {
            match self.read().await? {
                packet @ (Packet::Publish(_) | Packet::Ack(PUBREL, ..)) => self.passed_over.push_back(packet),
                packet => return Some(packet),
            }
        }
    }

    fn new_id(&mut self) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.last_id
    }

    pub(crate) async fn ack(&mut self, kind: u8, packet_id: u16) {
        self.write(&frame(kind, &[&packet_id.to_be_bytes()])).await;
    }

    /// Writes a PUBLISH, with a new packet id unless it has one, and gives that id.
    pub(crate) async fn send(&mut self, mut message: Message) -> u16 {
        if message.packet_id == 0 {
            message.packet_id = self.new_id();
        }
        self.write(&message.to_bytes(self.version)).await;
        message.packet_id
    }

    /// The reason in the acknowledgement that must come next, unless the connection ends.
    pub(crate) async fn acked(&mut self, kind: u8, packet_id: u16) -> Option<u8> {
        match self.reply().await? {
            Packet::Ack(came, id, reason) if (came, id) == (kind, packet_id) => Some(reason),
            Packet::Disconnect(_) => None,
            other => panic!("{other:?} came in place of {kind:#x} for {packet_id}"),
        }
    }

    /// Goes through all the steps of its QoS, and gives the reason code unless the connection ends.
    pub(crate) async fn try_publish(&mut self, message: Message) -> Option<u8> {
        let (qos, packet_id) = (message.qos, self.send(message).await);
        match qos {
            0 => Some(0),
            1 => self.acked(PUBACK, packet_id).await,
            _ => match self.acked(PUBREC, packet_id).await? {
                0 => {
                    self.ack(PUBREL, packet_id).await;
                    self.acked(PUBCOMP, packet_id).await
                }
                refusal => Some(refusal),
            },
        }
    }

    pub(crate) async fn publish(&mut self, message: Message) {
        assert_eq!(self.try_publish(message).await, Some(0));
    }

    /// Publishes at QoS 1, many at a time.
    pub(crate) async fn publish_all(&mut self, topic: &str, payloads: &[String]) {
        for some in payloads.chunks(1000) {
            let mut ids = Vec::new();
            for payload in some {
                ids.push(self.send(message(topic, payload, 1)).await);
            }
            for packet_id in ids {
                assert_eq!(self.acked(PUBACK, packet_id).await, Some(0));
            }
        }
    }

    /// Each filter goes with its QoS and options.
    pub(crate) async fn send_subscribe(&mut self, filters: &[(&str, u8)], properties: &[Property]) {
        let filters: Vec<_> =
            filters.iter().flat_map(|&(filter, options)| [string(filter), vec![options]].concat()).collect();
        let (packet_id, properties) = (self.new_id().to_be_bytes(), property_bytes(self.version, properties));
        self.write(&frame(0x82, &[&packet_id, &properties, &filters])).await;
    }

    /// The code for one filter, unless the connection ends.
    pub(crate) async fn try_subscribe(&mut self, filter: &str, options: u8, with: &[Property]) -> Option<u8> {
        self.send_subscribe(&[(filter, options)], with).await;
        match self.reply().await? {
            Packet::Suback(codes) => Some(codes[0]),
            Packet::Disconnect(_) => None,
            other => panic!("{other:?} came in place of a SUBACK"),
        }
    }

    pub(crate) async fn subscribe(&mut self, filter: &str, options: u8) {
        assert_eq!(self.try_subscribe(filter, options, &[]).await, Some(options % 4), "{filter}");
    }

    pub(crate) async fn send_unsubscribe(&mut self, filter: &str) {
        let (packet_id, properties) = (self.new_id().to_be_bytes(), property_bytes(self.version, &[]));
        self.write(&frame(0xa2, &[&packet_id, &properties, &string(filter)])).await;
    }

    /// Gives the codes, of which version 3 has none.
    pub(crate) async fn unsubscribe(&mut self, filter: &str) -> Vec<u8> {
        self.send_unsubscribe(filter).await;
        let Some(Packet::Unsuback(codes)) = self.reply().await else { panic!("no UNSUBACK came") };
        codes
    }

    /// Shows that the connection is open, and that the server has read all that went before.
    pub(crate) async fn ping(&mut self) {
        self.write(&[0xc0, 0]).await;
        assert_eq!(self.reply().await, Some(Packet::Pong));
    }

    /// The next message, which is not acknowledged. A PUBREL on the way is answered.
    pub(crate) async fn peek(&mut self) -> Message {
        loop {
            match self.next().await {
                Some(Packet::Publish(message)) => return message,
                Some(Packet::Ack(PUBREL, packet_id, _)) => self.ack(PUBCOMP, packet_id).await,
                other => panic!("{other:?} came in place of a message"),
            }
        }
    }

    /// Sends the PUBACK or PUBREC that a message needs.
    pub(crate) async fn accept(&mut self, message: &Message) {
        if message.qos > 0 {
            self.ack(if message.qos == 1 { PUBACK } else { PUBREC }, message.packet_id).await;
        }
    }

    pub(crate) async fn receive(&mut self) -> Message {
        let message = self.peek().await;
        self.accept(&message).await;
        message
    }

    /// Receives until the connection is quiet or closed.
    pub(crate) async fn drain(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        while let Some(packet) = self.next_soon().await {
            match packet {
                Packet::Publish(message) => {
                    self.accept(&message).await;
                    messages.push(message);
                }
                Packet::Ack(PUBREL, packet_id, _) => self.ack(PUBCOMP, packet_id).await,
                other => panic!("{other:?} came among messages"),
            }
        }
        messages
    }

    /// The payloads of [`Client::drain`].
    pub(crate) async fn texts(&mut self) -> Vec<String> {
        self.drain().await.iter().map(|message| message.text().to_owned()).collect()
    }

    /// Reads to the end, and gives the reason for it if the server gave one.
    pub(crate) async fn closed(mut self) -> Option<u8> {
        let mut reason = None;
        while let Some(packet) = self.next().await {
            assert_eq!(reason, None, "{packet:?} came after the last packet");
            if let Packet::Disconnect(code) | Packet::Connack { code: code @ 1.., .. } = packet {
                reason = Some(code);
            }
        }
        reason
    }

    pub(crate) async fn disconnect(mut self) {
        self.write(&[0xe0, 0]).await;
        assert_eq!(self.closed().await, None);
    }
}
